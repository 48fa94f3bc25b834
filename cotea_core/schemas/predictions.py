"""What a model says about one image."""

import base64
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel, Field

from cotea_core.errors import CoteaError

_CLASSES_IN_A_LINE = 4


class ClassScore(BaseModel):
    label: str
    confidence: float


class Prediction(ClassScore):
    has_mask: ClassVar[Literal[False]] = False

    top: list[ClassScore]
    """The likeliest classes, best first."""

    def summary(self) -> tuple[str, ...]:
        """Describes the prediction in the columns of one line of text."""
        return self.label, f"{self.confidence:.3f}"


class MaskPrediction(BaseModel):
    has_mask: ClassVar[Literal[True]] = True

    mask: str = Field(description="A base64 PNG of class indices, at the image's upright size.")
    width: int
    height: int
    shares: dict[str, float] = Field(description="Of the image, from 0 to 1, for every class.")
    overlay: str | None = Field(None, description="A base64 PNG of the mask over the image.")

    def summary(self) -> tuple[str, ...]:
        largest = sorted(self.shares.items(), key=lambda each: -each[1])[:_CLASSES_IN_A_LINE]
        return (", ".join(f"{name} {share:.0%}" for name, share in largest if share >= 0.005),)

    def save_mask(self, file: Path | str) -> None:
        Path(file).write_bytes(base64.b64decode(self.mask))

    def save_overlay(self, file: Path | str) -> None:
        if self.overlay is None:
            raise CoteaError("no_overlay", "No overlay was asked for. Predict with overlay=True.")
        Path(file).write_bytes(base64.b64decode(self.overlay))


AnyPrediction = Prediction | MaskPrediction

PREDICTION_TYPES: dict[str, type[AnyPrediction]] = {
    "classification": Prediction,
    "segmentation": MaskPrediction,
}

"""What a model says about one image. No torch."""

import base64
from pathlib import Path

from pydantic import BaseModel, Field

from cotea_core.errors import CoteaError


class ClassScore(BaseModel):
    label: str
    confidence: float


class Prediction(ClassScore):
    top: list[ClassScore]
    """The likeliest classes, best first."""


class MaskPrediction(BaseModel):
    mask: str = Field(description="A base64 PNG of class indices, at the image's upright size.")
    width: int
    height: int
    shares: dict[str, float] = Field(description="Of the image, from 0 to 1, for every class.")
    overlay: str | None = Field(None, description="A base64 PNG of the mask over the image.")

    def save_mask(self, file: Path | str) -> None:
        Path(file).write_bytes(base64.b64decode(self.mask))

    def save_overlay(self, file: Path | str) -> None:
        if self.overlay is None:
            raise CoteaError("no_overlay", "No overlay was asked for. Predict with overlay=True.")
        Path(file).write_bytes(base64.b64decode(self.overlay))

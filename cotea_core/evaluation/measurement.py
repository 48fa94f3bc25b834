"""The shape of a measurement. It needs pydantic alone, as the client reads it."""

from typing import Literal

from pydantic import BaseModel, Field

MetricName = Literal["accuracy", "miou"]

MATRIX_CLASSES = 40


class Interval(BaseModel):
    score: float
    low: float | None = Field(description="Of the 95% interval. Null for the mIoU of one image.")
    high: float | None


class ClassResult(BaseModel):
    label: str
    support: int = Field(description="The images or pixels that truly are of this class.")
    score: float | None = Field(description="Recall or IoU. Null where the class is absent.")
    precision: float | None = Field(description="Null where the class is never predicted.")


class Confusion(BaseModel):
    labels: list[str | None] = Field(
        description=f"Beyond {MATRIX_CLASSES} classes: the most confused, then null for the rest."
    )
    counts: list[list[int]] = Field(description="The truth in rows, the prediction in columns.")


class Mistake(BaseModel):
    truth: str
    predicted: str
    count: int
    share: float = Field(description="Of the true class, in percent.")


class Measurement(Interval):
    """Scores are in percent. Counts are of images for accuracy, and of pixels for mIoU."""

    metric: MetricName
    images: int
    balanced: Interval | None = Field(
        None, description="The mean of the classes' recalls. Null unless they are imbalanced."
    )
    chance: float | None = Field(
        None, description="What guessing would score: in `balanced`, if that is given."
    )
    per_class: list[ClassResult]
    confusion: Confusion
    mistakes: list[Mistake] = Field(description="The commonest, first.")

    @property
    def headline(self) -> Interval:
        """The score that a model cannot raise by ignoring rare classes."""
        return self.balanced or self

"""The shapes of the report's analyses. They need pydantic alone. Shares are in percent."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

from cotea_core.data.splits import SplitName

ModelName = Literal["source_teacher", "target_teacher", "student"]
MODELS: tuple[ModelName, ...] = get_args(ModelName)
Domain = Literal["source", "target", "expanded"]

LISTED_CLASSES = 150


class Group(BaseModel):
    """Some of a test set's images, or of its pixels."""

    count: int
    share: float = Field(description="Of the test set.")
    accuracy: dict[ModelName, float] = Field(description="Empty if the group is.")


class TeacherGroups(BaseModel):
    agree: Group
    disagree: Group
    ambiguous: Group = Field(
        description="Wrong by the teacher of its own domain, and right by the other's."
    )


class ClassShare(BaseModel):
    label: str
    source: float = Field(description="Of the source's training labels.")
    predicted: dict[ModelName, float] = Field(description="Of the predictions on the target.")


class Unlabelled(BaseModel):
    """The models on the target's training images. No target label is needed."""

    images: int = Field(description="All of them, or a sample where they are very many.")
    teachers_agree: float
    student_follows: dict[Literal["source_teacher", "target_teacher", "neither"], float] = Field(
        description="Where the teachers disagree. Empty if they never do."
    )
    confidence: dict[ModelName, float] = Field(description="The mean chance of the best class.")
    class_mix: list[ClassShare] = Field(
        description=f"The student's largest changes first, up to {LISTED_CLASSES} classes."
    )


class Answer(BaseModel):
    """What one model made of a pictured image."""

    label: str | None = Field(None, description="Null in segmentation.")
    confidence: float | None = None
    jpeg: str | None = Field(None, description="Its Grad-CAM or its mask over the image. Base64.")


class Example(BaseModel):
    name: str
    split: SplitName
    jpeg: str = Field(description="Base64.")
    truth: Answer | None = Field(description="Null for the target's training images.")
    answers: dict[ModelName, Answer]


class Pictures(BaseModel):
    examples: list[Example] = Field(description="Drawn at random from both domains.")
    hardest: list[Example] = Field(description="Of the target's training images.")
    hardest_by: Literal["disagreement", "doubt"] = Field(
        description="The teachers' disagreement or, if there is none, the student's doubt."
    )
    legend: dict[str, tuple[int, int, int]] = Field(description="The masks' classes, in RGB.")
    notes: list[str] = Field(description="Why a picture is missing.")


class LossCurves(BaseModel):
    steps: list[int]
    terms: dict[str, list[float | None]] = Field(description="Means since the step before.")


class Training(BaseModel):
    """How one of the three models came to be."""

    method: str | None = Field(description="Null for a stored model.")
    params: dict[str, Any]
    curves: dict[str, LossCurves] = Field(description="Each run of the method, warm starts too.")

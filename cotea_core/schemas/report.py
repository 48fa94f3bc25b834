"""The shape of a job's report and of a measurement. Scores and shares are in percent."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

from cotea_core.schemas.bundle import Served
from cotea_core.schemas.data_summary import DataSummary, Unit
from cotea_core.schemas.splits import Domain, Split

MATRIX_CLASSES = 40
LISTED_CLASSES = 150

MetricName = Literal["accuracy", "miou"]
ModelName = Literal["source_teacher", "target_teacher", "student"]
MODELS: tuple[ModelName, ...] = get_args(ModelName)
TEACHERS: dict[Domain, ModelName] = {
    Domain.SOURCE: "source_teacher",
    Domain.TARGET: "target_teacher",
}
ScoredDomain = Domain | Literal["expanded"]
Decision = Literal["ship", "check", "reject"]


@dataclass(frozen=True)
class MetricWords:
    """How the verdict, the report's page and the command speak of a metric."""

    name: str
    title: str
    sign: str
    """What follows a score that stands alone."""
    unit: Unit
    counts_as_shares: bool
    """Whether counts of `unit` are too large to read, and so are shown in percent."""
    class_score: str
    class_score_in_full: str
    unit_accuracy: str
    footnote: str


METRIC_WORDS: dict[MetricName, MetricWords] = {
    "accuracy": MetricWords(
        name="accuracy",
        title="Accuracy",
        sign="%",
        unit="images",
        counts_as_shares=False,
        class_score="recall",
        class_score_in_full="The share of each class’s images that a model gets right",
        unit_accuracy="Accuracy",
        footnote="Expanded accuracy is the mean of the two domains’.",
    ),
    "miou": MetricWords(
        name="mIoU",
        title="mIoU",
        sign="",
        unit="pixels",
        counts_as_shares=True,
        class_score="IoU",
        class_score_in_full="IoU",
        unit_accuracy="Pixel accuracy",
        footnote="mIoU is taken at each mask’s own size, and the expanded domain pools both test "
        "sets’ pixels. A class that a test set lacks is left out of the mean, unless the model "
        "predicts it there: then it counts as 0. The intervals come from resampling whole images.",
    ),
}


class Interval(BaseModel):
    score: float
    low: float | None = Field(description="The 95% interval's start. Null for one image's mIoU.")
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
    share: float = Field(description="The mistake's share of the true class, in percent.")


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
    mistakes: list[Mistake] = Field(description="The commonest mistakes come first.")

    @property
    def headline(self) -> Interval:
        """The score that a model cannot raise by ignoring rare classes."""
        return self.balanced or self


class Group(BaseModel):
    """Some of a test set's images, or of its pixels."""

    count: int
    share: float = Field(description="The group's share of the test set.")
    accuracy: dict[ModelName, float] = Field(description="Empty for an empty group.")


class TeacherGroups(BaseModel):
    agree: Group
    disagree: Group
    ambiguous: Group = Field(
        description="Wrong by the teacher of its own domain, and right by the other's."
    )


class ClassShare(BaseModel):
    label: str
    source: float = Field(description="The class's share of the source's training labels.")
    predicted: dict[ModelName, float] = Field(description="Its share of the target's predictions.")


class Unlabelled(BaseModel):
    """The models on the target's training images. No target label is needed."""

    images: int = Field(description="All of them, or a sample where they are very many.")
    teachers_agree: float
    student_follows: dict[Literal["source_teacher", "target_teacher", "neither"], float] = Field(
        description="Where the teachers disagree. Empty if they never do."
    )
    confidence: dict[ModelName, float] = Field(description="The top class's mean probability.")
    class_mix: list[ClassShare] = Field(
        description=f"The student's largest changes first, up to {LISTED_CLASSES} classes."
    )


class ExampleAnswer(BaseModel):
    """One model's prediction for an example image, or that image's ground truth."""

    label: str | None = Field(None, description="Null in segmentation.")
    confidence: float | None = None
    jpeg: str | None = Field(None, description="Its Grad-CAM or its mask over the image. Base64.")


class Example(BaseModel):
    name: str
    split: Split
    jpeg: str = Field(description="The image, in Base64.")
    truth: ExampleAnswer | None = Field(description="Null for the target's training images.")
    answers: dict[ModelName, ExampleAnswer]


class Pictures(BaseModel):
    examples: list[Example] = Field(description="Drawn at random from both domains.")
    hardest: list[Example] = Field(description="The hardest of the target's training images.")
    hardest_by: Literal["disagreement", "doubt"] = Field(
        description="The teachers' disagreement or, if there is none, the student's doubt."
    )
    legend: dict[str, tuple[int, int, int]] = Field(description="The masks' classes, in RGB.")
    notes: list[str] = Field(description="Why a picture is missing.")


class LossCurves(BaseModel):
    steps: list[int]
    terms: dict[str, list[float | None]] = Field(description="Means since the step before.")


class TrainingLog(BaseModel):
    """How one of the three models was trained."""

    method: str | None = Field(description="Null for a stored model.")
    params: dict[str, Any]
    curves: dict[str, LossCurves] = Field(description="Each run of the method, warm starts too.")


class DomainScores(BaseModel):
    """A score is null where there are no labelled images to measure it on."""

    source: float | None
    target: float | None
    expanded: float | None


class ModelScores(BaseModel):
    source_teacher: DomainScores
    target_teacher: DomainScores
    student: DomainScores


class Choice(BaseModel):
    """What `auto` took as the target's teacher."""

    teacher: str = Field(description="`consensus`, `mcc` or `source_teacher`.")
    reason: str


def distinct_models(choice: Choice | None) -> tuple[ModelName, ...]:
    """Lists the models, without the target teacher where `choice` made it the source teacher."""
    one_teacher = choice is not None and choice.teacher == "source_teacher"
    return ("source_teacher", "student") if one_teacher else MODELS


class VerdictWarning(BaseModel):
    code: Literal[
        "near_chance",
        "class_missed",
        "collapsed",
        "class_mix_shifted",
        "weak_features",
        "source_dropped",
        "few_images",
    ]
    message: str


class Verdict(BaseModel):
    """Whether the model can be used. Only `decision` and the wording look at a test set."""

    decision: Decision = Field(
        "check", description="`check` means: label a few target images, and score it, first."
    )
    summary: str
    estimated_target: float | None = Field(
        description="The student's score on the target, estimated without labels. Null where "
        "it should not be believed."
    )
    source_change: float | None = Field(
        description="The student's measured score on the source, less the source teacher's."
    )
    auto: Choice | None = Field(description="Null unless `uda_method` was `auto`.")
    warnings: list[VerdictWarning]


class Report(BaseModel):
    metric: MetricName
    verdict: Verdict
    scores: ModelScores
    balanced: DomainScores | None = Field(
        None, description="The student's mean recall per class. Null unless classes are imbalanced."
    )
    classes: list[str]
    data: DataSummary
    settings: dict[str, Any] = Field(description="With the data's hashes, they reproduce the run.")
    measured: dict[ScoredDomain, dict[ModelName, Measurement]] = Field(
        {},
        description="`scores` in full, for the domains that have labels. Beyond "
        f"{LISTED_CLASSES} classes, `per_class` lists the student's weakest.",
    )
    gain: dict[ScoredDomain, Interval] = Field(
        {}, description="The student's score less the source teacher's, on the same images."
    )
    teacher_groups: dict[ScoredDomain, TeacherGroups] = Field(
        {}, description="The test images, or their pixels, by what the teachers make of them."
    )
    served: Served | None = None
    unlabelled: Unlabelled | None = None
    training: dict[ModelName, TrainingLog] = {}
    pictures: Pictures | None = None

"""The report's shape. No torch. Scores are in percent."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from cotea_core.data.summary import DataSummary
from cotea_core.evaluation.findings import (
    LISTED_CLASSES,
    Domain,
    ModelName,
    Pictures,
    TeacherGroups,
    Training,
    Unlabelled,
)
from cotea_core.evaluation.measurement import Interval, Measurement, MetricName
from cotea_core.inference.bundle_info import Served

Decision = Literal["ship", "check", "reject"]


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


class Caution(BaseModel):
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
    warnings: list[Caution]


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
    measured: dict[Domain, dict[ModelName, Measurement]] = Field(
        {},
        description="`scores` in full, for the domains that have labels. Beyond "
        f"{LISTED_CLASSES} classes, `per_class` lists the student's weakest.",
    )
    gain: dict[Domain, Interval] = Field(
        {}, description="The student's score less the source teacher's, on the same images."
    )
    teacher_groups: dict[Domain, TeacherGroups] = Field(
        {}, description="The test images, or their pixels, by what the teachers make of them."
    )
    served: Served | None = None
    unlabelled: Unlabelled | None = None
    training: dict[ModelName, Training] = {}
    pictures: Pictures | None = None

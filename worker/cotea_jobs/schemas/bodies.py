"""What the API takes and answers. The client reads these too, so they need only pydantic."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from cotea_core.errors import CoteaError, Problem
from cotea_core.schemas.base import Schema
from cotea_core.schemas.data_summary import ArchiveSummary
from cotea_core.schemas.labels import Coding
from cotea_core.schemas.manifest import Manifest
from cotea_core.schemas.predictions import MaskPrediction, Prediction
from cotea_core.schemas.report import Decision, DomainScores, Measurement

DEFAULT_ALIAS = "default"
NO_MODEL = "none"

Item = TypeVar("Item")


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)


class Device(StrEnum):
    CPU = "cpu"
    GPU = "gpu"


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class ErrorView(View):
    code: str
    """The kind of error, as a stable name for programs to compare."""
    message: str
    """The cause and the remedy, for people."""
    problems: list[Problem] = []

    @classmethod
    def of(cls, error: CoteaError) -> Self:
        return cls.model_validate(error)


class Failure(View):
    error: ErrorView


class StageView(View):
    name: str
    status: Status
    progress: float
    """The share of the stage that is done, from 0 to 1."""
    attempts: int
    """How many times the stage has been started."""
    eta_seconds: float | None
    """The estimated time left. Null until the stage has run for long enough to tell."""
    losses: dict[str, float]
    """The latest value of each term of the loss."""
    started_at: datetime | None
    finished_at: datetime | None


class RunView(View):
    """What jobs and evaluations have in common."""

    id: str
    status: Status
    task: str
    stages: list[StageView]
    error: ErrorView | None
    notice: ErrorView | None
    """Why the job or evaluation cannot advance, as when no worker is alive."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Headline(View):
    """How a student did in the job that trained it. Null until that has succeeded."""

    decision: Decision | None = None
    """Whether to use the model. `check` means: first label a few target images, and score it."""
    metric: str | None = None
    scores: DomainScores | None = None
    balanced: DomainScores | None = None
    """The mean recall per class. Null unless a test set's classes are imbalanced."""
    estimated_target: float | None = None
    """The target score, estimated without labels. Null if unreliable. Prefer a measured score."""


class JobView(Headline, RunView):
    preset: str
    uda_method: str
    student_method: str
    source: str
    """Where the source's training images are, in a few words."""
    target: str
    model: str | None
    """The student's id, once the job has succeeded."""


class EvaluationView(RunView):
    """A model applied to a manifest. The counts and the score are null until it has succeeded."""

    model: str
    """The model's id. The model may have been deleted since."""
    data: str
    """Where the images are, in a few words."""
    images: int | None = None
    labelled: int | None = None
    """The readable images that had a label or a mask. They alone are scored."""
    unreadable: int | None = None
    metric: str | None = None
    score: float | None = None
    """The score on the labelled images, in percent. Null too if no image had a label."""
    interval: tuple[float, float] | None = None
    """The score's 95% confidence interval."""
    warnings: list[str] = []


class EvaluationDetail(EvaluationView):
    classes: list[str] | None = None
    measurement: Measurement | None = None
    """The overall score, with each class's score and the confusion matrix."""


class LossPoint(View):
    """A point on a stage's loss curves. `progress` rises from each of its points to the next."""

    time: datetime
    stage: str
    progress: float
    losses: dict[str, float]


class LogEntryView(View):
    time: datetime
    level: str
    event: str
    """The kind of event, as a stable name for programs to compare."""
    stage: str | None
    attempt: int | None
    message: str


class DatasetView(ArchiveSummary, frozen=True):
    id: str
    name: str | None
    created_at: datetime


class ModelInfo(Headline):
    decision: Decision = "check"
    task: str
    classes: list[str]
    coding: Coding | None = None
    """How the source's labels or masks stood for the classes. Null in lists."""
    backbone: str
    input_size: tuple[int, int]
    """The height and width to which images are resized."""
    size_bytes: int | None = None
    """The total size of the bundle's files."""
    precision: str | None = None
    """The precision in which /predict computes, on a machine like the one that exported it."""
    provenance: dict[str, Any] | None = None
    """The settings, versions and data hashes that made the model. Null in lists."""


class ModelView(ModelInfo):
    id: str
    name: str | None
    """The label that the model was imported with."""
    job: str | None
    """The job that trained the model, unless that job was deleted or ran on another server."""
    aliases: list[str]
    created_at: datetime


class AliasView(View):
    name: str
    model: str
    previous: str | None
    """The model that the alias pointed to before, unless that model was deleted."""


class FileView(View):
    name: str
    path: str
    """The path by which a job names this file or folder."""
    kind: Literal["folder", "image", "file"]
    size_bytes: int | None
    """The file's size. Null for a folder."""


class Page(View, Generic[Item]):
    items: list[Item]
    total: int
    """The number of items on all pages together."""


class Predictions(View):
    model: str
    predictions: list[Prediction | MaskPrediction | Failure]
    """A prediction or an error for each image, in the order sent."""


class MethodView(View):
    name: str
    summary: str
    citation: str
    tasks: list[str]
    presets: list[str]
    params: dict[str, Any]
    """The JSON Schema of the job's `uda_params` or `student_params`."""


class Methods(View):
    uda: list[MethodView]
    student: list[MethodView]


class Health(View):
    status: Literal["ok"] = "ok"
    version: str


class EvaluationSpec(Schema):
    model: str = Field(DEFAULT_ALIAS, min_length=1, max_length=200)
    """The model's id or alias. An alias is resolved on submission."""
    data: Manifest
    """The images to predict. Those with a label or a mask are also scored."""


class AliasMove(Schema):
    expected: str | None = Field(None, pattern=rf"^(model_[0-9a-z]{{1,58}}|{NO_MODEL})$")
    """The id of the model that the alias must point to now, or `none` if it must not exist yet."""
    force: bool = False
    """Whether to move the alias even to a model that was rejected."""


class AliasTarget(AliasMove):
    model: str = Field(examples=[DEFAULT_ALIAS])
    """A model's id, or an alias that points to it now."""

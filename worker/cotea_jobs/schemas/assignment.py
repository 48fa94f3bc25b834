"""One run of one stage, as plain values that can be sent to another process."""

from dataclasses import dataclass, field
from typing import Any

from cotea_jobs.schemas.bodies import ModelInfo

EXPORT_STAGE = "export"
SCORE_STAGE = "score"
"""An evaluation's only stage."""
# Where the last stages leave what outlives the work.
_RESULTS = {EXPORT_STAGE: "models", SCORE_STAGE: "predictions"}


@dataclass(frozen=True)
class Attempt:
    job_id: str
    stage: str
    token: int

    def __str__(self) -> str:
        return f"{self.job_id}.{self.stage}.{self.token}"

    @property
    def log_fields(self) -> dict[str, object]:
        return {"job_id": self.job_id, "stage": self.stage, "attempt": self.token}

    @property
    def output_key(self) -> str:
        if self.stage in _RESULTS:
            return f"{_RESULTS[self.stage]}/{self}"
        return f"{job_key(self.job_id)}/{self.stage}.{self.token}"

    @property
    def checkpoint_key(self) -> str:
        return f"{job_key(self.job_id)}/{self.stage}.{self.token}.checkpoint"


def job_key(job_id: str) -> str:
    """All of a job's artifacts lie under this key, except its last stage's output."""
    return f"jobs/{job_id}"


@dataclass(frozen=True)
class InputKeys:
    """Where the stored models and uploads are, by the names that a job gives them."""

    models: dict[str, str] = field(default_factory=dict)
    datasets: dict[str, str] = field(default_factory=dict)
    has_data_root: bool = True
    """False where this host's data root is not the job's, and so must not be read."""


@dataclass(frozen=True)
class Assignment:
    """An attempt with all that it reads."""

    attempt: Attempt
    spec: dict[str, Any]
    input_keys: dict[str, str]
    """The artifact keys of the outputs of the stages that this one needs."""
    references: InputKeys
    resume_key: str | None


@dataclass(frozen=True)
class ProgressUpdate:
    fraction: float
    eta_seconds: float | None = None
    losses: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class RunResult:
    """What the last stage gives the database."""

    report: dict[str, Any]
    summary: dict[str, Any]
    """The few fields of the report that lists show."""
    model: ModelInfo | None = None
    """The description of the stage's output, if that is a model."""

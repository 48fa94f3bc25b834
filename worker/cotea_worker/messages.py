"""What a stage's process tells its supervisor, besides `Progress`."""

from dataclasses import dataclass

from cotea_core.errors import CoteaError
from cotea_jobs.attempt import Progress, Result
from cotea_jobs.errors import StoreRefused, StoreUnavailable, is_disk_full
from cotea_jobs.views import ErrorView


@dataclass(frozen=True)
class CheckpointStored:
    pass


@dataclass(frozen=True)
class FellBack:
    """The slot's GPU has stopped working, so the stage runs on the CPU."""


@dataclass(frozen=True)
class Succeeded:
    result: Result | None


@dataclass(frozen=True)
class Failed:
    error: ErrorView


@dataclass(frozen=True)
class Interrupted:
    pass


@dataclass(frozen=True)
class Crashed:
    cause: str
    """Shown to users, so it holds no path and no exception's text."""


Outcome = Succeeded | Failed | Interrupted | Crashed
Message = Progress | CheckpointStored | FellBack | Outcome


def outcome_of(error: Exception, culprit: str) -> Failed | Crashed:
    if isinstance(error, CoteaError):
        return Failed(ErrorView.of(error))
    if is_disk_full(error):
        message = "The worker's disk is full. Free some space, then retry."
        return Failed(ErrorView(code="disk_full", message=message))
    if isinstance(error, StoreRefused):
        return Failed(ErrorView.of(error.reason))
    if isinstance(error, StoreUnavailable):
        return Crashed("S3 or the artifact store was unavailable")
    return Crashed(f"{culprit} raised {type(error).__name__}")

"""The one kind of error that is shown to users."""

import errno
from collections.abc import Sequence

from pydantic import BaseModel, Field

_SQLITE_DISK_FULL = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
_POSTGRES_DISK_FULL = "53100"


class Problem(BaseModel, frozen=True):
    """One fault among possibly many."""

    code: str
    message: str
    field: str | None = Field(None, description="The job's field at fault, as `source.train`.")
    file: str | None = Field(None, description="The file at fault, by the user's name for it.")
    line: int | None = None


class CoteaError(Exception):
    """A failure that running again would repeat.

    `code` is stable. `message` names the cause and the remedy, and holds no server paths.
    """

    def __init__(self, code: str, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(code, message, problems)
        self.code = code
        self.message = message
        self.problems = list(problems)

    def __str__(self) -> str:
        return self.message


def invalid_field(field: str, message: str) -> CoteaError:
    """The error for a job that cannot run because of one field."""
    problem = Problem(code="invalid_value", message=message, field=field)
    return CoteaError("invalid_job", f"{field}: {message}", [problem])


def is_disk_full(error: BaseException) -> bool:
    """Whether a file or the database could not be written for want of space."""
    cause = getattr(error, "orig", error)
    return (
        getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or getattr(cause, "sqlite_errorname", None) in _SQLITE_DISK_FULL
        or getattr(cause, "sqlstate", None) == _POSTGRES_DISK_FULL
    )

"""Failures that depend on what is stored, and users' text made safe to show in them."""

from typing import Self

from cotea_core.errors import CoteaError


class NotFound(CoteaError):
    pass


class Conflict(CoteaError):
    """The request is valid, but not in the present state."""


class ArtifactMissing(CoteaError):
    @classmethod
    def of(cls, key: str) -> Self:
        return cls(
            "artifact_missing",
            f"The artifact store has no {key}. Unless that was just deleted, check that every "
            "API and worker has the same COTEA_ARTIFACT_STORE, or else the same COTEA_HOME.",
        )


class StoreUnavailable(Exception):
    """An outage of the store, which may pass. Its text can name servers, so it is only logged."""


class StoreRefused(StoreUnavailable):
    """A refusal that lasts until the operator acts. `reason` tells users the cause and remedy.

    It is no `CoteaError`, which would be blamed on the one file that was being read.
    """

    def __init__(self, detail: str, reason: CoteaError) -> None:
        super().__init__(f"{reason.message} ({detail})")
        self.reason = reason


def unknown_dataset(dataset_id: str) -> NotFound:
    message = f"No upload has the id {dataset_id!r}. GET /datasets lists them."
    return NotFound("dataset_not_found", message)


def printable(text: str) -> str:
    """Escapes whatever could start a new line or command a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)

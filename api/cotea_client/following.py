"""Following a job or an evaluation to its end, across restarts of the server."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import httpx
from httpx_sse import EventSource

from cotea_client.connection import Connection, ServerError
from cotea_jobs.schemas.bodies import ErrorView, LogEntryView, LossPoint, RunView

Run = TypeVar("Run", bound=RunView)

_RECONNECT_SECONDS = 0.5
_FIRST_POLL_SECONDS = 0.05
# The server pings a quiet stream several times as often.
_STREAM_TIMEOUT = httpx.Timeout(60)


class Event(NamedTuple, Generic[Run]):
    id: str | None
    """The event's id. Passed as `after`, it resumes the stream behind this event."""
    data: LogEntryView | LossPoint | Run


def poll(fetch: Callable[[], Run], interval: float, patience: float) -> Iterator[Run]:
    outage, pause = _Outage(patience), _FIRST_POLL_SECONDS
    while True:
        try:
            run = fetch()
        except ServerError as error:
            outage.wait_or_raise(error)
            continue
        outage.end()
        yield run
        if run.status.is_final:
            return
        time.sleep(pause := min(1.5 * pause, interval))


def last_of(updates: Iterator[Run], timeout: float) -> Run:
    deadline = time.monotonic() + timeout
    for run in updates:
        if not run.status.is_final and time.monotonic() > deadline:
            raise TimeoutError(f"{run.id} is still {run.status} after {timeout:g} seconds.")
    return run


def events(
    connection: Connection, status: type[Run], path: tuple[str, ...], after: str | None
) -> Iterator[Event[Run]]:
    outage = _Outage(connection.patience)
    while True:
        try:
            for event in _one_stream(connection, status, path, after):
                outage.end()
                after = event.id
                yield event
                if isinstance(event.data, RunView) and event.data.status.is_final:
                    return
            message = f"{connection.url} closed the stream of events before its end."
            raise ServerError(None, ErrorView(code="unreachable", message=message))
        except ServerError as error:
            outage.wait_or_raise(error)


def _one_stream(
    connection: Connection, status: type[Run], path: tuple[str, ...], after: str | None
) -> Iterator[Event[Run]]:
    kinds: dict[str, type[LogEntryView | LossPoint | Run]]
    kinds = {"log": LogEntryView, "losses": LossPoint, "status": status}
    headers = {"Last-Event-ID": after} if after else {}
    with connection.stream("GET", *path, headers=headers, timeout=_STREAM_TIMEOUT) as response:
        for sent in EventSource(response).iter_sse():
            if sent.event in kinds:
                yield Event(sent.id or after, connection.parse(kinds[sent.event], sent.data))


class _Outage:
    """Waits for a server that has answered before. One that never did is likelier a typo."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._deadline: float | None = -math.inf

    def end(self) -> None:
        self._deadline = None

    def wait_or_raise(self, error: ServerError) -> None:
        if self._deadline is None:
            self._deadline = time.monotonic() + self._patience
        if not error.is_temporary or time.monotonic() >= self._deadline:
            raise error
        time.sleep(_RECONNECT_SECONDS)

"""Server-sent events. They come from the database, so any API process can resume a stream."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import ServerSentEvent

from cotea_api.limits import ConcurrencyLimiter
from cotea_jobs.db.database import OUTAGES, Database
from cotea_jobs.errors import NotFound
from cotea_jobs.resources.job_log import history_after
from cotea_jobs.resources.runs import Runs
from cotea_jobs.schemas.bodies import LogEntryView, LossPoint, RunView

Events = AsyncIterator[ServerSentEvent]

_MOST_STREAMS = 256
_NAP_SECONDS = 0.2
# Of all streams together: many of them each wait longer, and leave the CPU to other routes.
_POLLS_PER_SECOND = 50
_ENTRIES_PER_POLL = 500


class Streams(ConcurrencyLimiter):
    def __init__(self, database: Database, is_stopping: Callable[[], bool]) -> None:
        super().__init__("event streams", _MOST_STREAMS, threads=1)
        self._database, self._is_stopping = database, is_stopping

    async def open(self, runs: Runs[Any], job_id: str, last_id: int) -> Events:
        """Opens a stream. An unknown id raises at once, while the status can still say so."""
        await run_in_threadpool(self._find, runs, job_id)  # Not queued behind the polls.
        return self._follow(runs, job_id, last_id)

    async def _follow(self, runs: Runs[Any], job_id: str, last_id: int) -> Events:
        shown = None
        while not self._is_stopping():
            with suppress(*OUTAGES):
                try:
                    view, history = await self.run(partial(self._poll, runs, job_id, last_id))
                except NotFound:  # It was deleted.
                    return
                for entry_id, entry in history.items():
                    name = "losses" if isinstance(entry, LossPoint) else "log"
                    yield ServerSentEvent(event=name, id=str(entry_id), data=entry)
                    last_id = entry_id
                if len(history) == _ENTRIES_PER_POLL:
                    continue
                if view != shown:
                    yield ServerSentEvent(event="status", data=(shown := view))
                if view.status.is_final:
                    return
            await self._pause()

    async def _pause(self) -> None:
        """Waits for the next poll in short sleeps, so that a stopping server is soon noticed."""
        for _ in range(math.ceil(max(self.taken, 1) / (_POLLS_PER_SECOND * _NAP_SECONDS))):
            if not self._is_stopping():
                await anyio.sleep(_NAP_SECONDS)

    def _find(self, runs: Runs[Any], job_id: str) -> None:
        with self._database.read() as session:
            runs.find(session, job_id)

    def _poll(
        self, runs: Runs[Any], job_id: str, last_id: int
    ) -> tuple[RunView, dict[int, LogEntryView | LossPoint]]:
        with self._database.read() as session:
            # In this order, so that a final status comes with all of its history.
            view = runs.get(session, job_id)
            return view, history_after(session, job_id, last_id, _ENTRIES_PER_POLL)

"""Server-sent events. They come from the database, so any API process can resume a stream."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from fastapi.sse import ServerSentEvent

from cotea_api.lanes import Lane
from cotea_jobs.database import OUTAGES, Database
from cotea_jobs.errors import NotFound
from cotea_jobs.job_log import history_after
from cotea_jobs.runs import Runs
from cotea_jobs.views import LogEntryView, LossPoint, RunView

Events = AsyncIterator[ServerSentEvent]

_MOST_STREAMS = 256
_SHORTEST_PAUSE_SECONDS = 0.2
# Of all streams together: many of them each wait longer, and leave the CPU to other routes.
_POLLS_PER_SECOND = 100
_ENTRIES_PER_POLL = 500


class Streams(Lane):
    def __init__(self, database: Database, is_stopping: Callable[[], bool]) -> None:
        super().__init__("event streams", _MOST_STREAMS, threads=1)
        self._database, self._is_stopping = database, is_stopping

    async def open(self, runs: Runs[Any], job_id: str, last_id: int) -> Events:
        """Raises at once for an unknown id, while the answer can still say so."""
        await self.run(partial(self._poll, runs, job_id, last_id, limit=0))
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
            await anyio.sleep(max(_SHORTEST_PAUSE_SECONDS, self.taken / _POLLS_PER_SECOND))

    def _poll(
        self, runs: Runs[Any], job_id: str, last_id: int, limit: int = _ENTRIES_PER_POLL
    ) -> tuple[RunView, dict[int, LogEntryView | LossPoint]]:
        with self._database.read() as session:
            # In this order, so that a final status comes with all of its history.
            return runs.get(session, job_id), history_after(session, job_id, last_id, limit)

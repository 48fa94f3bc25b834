"""Threads for slow work, apart from those that answer every other request."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from starlette.requests import ClientDisconnect, Request

from cotea_api.errors import ApiError
from cotea_core.progress import Monitor, Progress, Stopped

Result = TypeVar("Result")


class Admission:
    """A bounded number of places. Used from the event loop only."""

    def __init__(self, what: str, places: int) -> None:
        self._what, self._places = what, places
        self.taken = 0

    @contextmanager
    def admit(self) -> Iterator[None]:
        if self.taken == self._places:
            message = f"Too many {self._what} are in progress. Try again in a moment."
            raise ApiError(429, "too_many_requests", message, headers={"Retry-After": "1"})
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


class Lane(Admission):
    def __init__(self, what: str, places: int, threads: int) -> None:
        super().__init__(what, places)
        self._threads = CapacityLimiter(threads)

    async def run(self, work: Callable[[], Result]) -> Result:
        return await to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)


class Lanes:
    def __init__(self) -> None:
        self.submits = Lane("submissions", places=1024, threads=4)
        self.dry_runs = Lane("dry runs", places=16, threads=2)
        self.uploads = Lane("uploads", places=32, threads=2)
        self.listings = Lane("listings of folders", places=64, threads=2)
        self.downloads = Lane("downloads", places=32, threads=2)
        self.samples = Lane("samples", places=16, threads=2)
        self.conversions = Lane("imports and exports of models", places=8, threads=1)
        self.probes = Lane("readiness checks", places=64, threads=2)


class _ClientMonitor(Monitor):
    def __init__(self, leaving: asyncio.Task[None]) -> None:
        self._leaving = leaving

    def should_stop(self) -> bool:
        return self._leaving.done()


@contextmanager
def watching_client(request: Request) -> Iterator[Progress]:
    """Gives a progress, for any thread, that stops once the client has left. Drains the body."""

    async def wait() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    leaving = asyncio.create_task(wait())
    try:
        yield Progress(_ClientMonitor(leaving))
    except Stopped:
        raise ClientDisconnect from None
    finally:
        leaving.cancel()

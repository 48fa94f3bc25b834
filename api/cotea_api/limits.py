"""Concurrency limits. Slow work gets threads of its own, and a 429 when too much of it waits."""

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
    """Admits up to `capacity` requests at once. It is used from the event loop only."""

    def __init__(self, what: str, capacity: int) -> None:
        self._what, self._capacity = what, capacity
        self.taken = 0

    @contextmanager
    def admit(self) -> Iterator[None]:
        if self.taken == self._capacity:
            message = f"Too many {self._what} are in progress. Try again in a moment."
            raise ApiError(429, "too_many_requests", message, headers={"Retry-After": "1"})
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


class ConcurrencyLimiter(Admission):
    def __init__(self, what: str, capacity: int, threads: int) -> None:
        super().__init__(what, capacity)
        self._threads = CapacityLimiter(threads)

    async def run(self, work: Callable[[], Result]) -> Result:
        return await to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)


class Limiters:
    def __init__(self) -> None:
        self.submits = ConcurrencyLimiter("submissions", capacity=1024, threads=4)
        self.dry_runs = ConcurrencyLimiter("dry runs", capacity=16, threads=2)
        self.uploads = ConcurrencyLimiter("uploads", capacity=32, threads=2)
        self.listings = ConcurrencyLimiter("listings of folders", capacity=64, threads=2)
        self.downloads = ConcurrencyLimiter("downloads", capacity=32, threads=2)
        self.samples = ConcurrencyLimiter("samples", capacity=16, threads=2)
        self.conversions = ConcurrencyLimiter(
            "imports and exports of models", capacity=8, threads=1
        )
        self.probes = ConcurrencyLimiter("readiness checks", capacity=64, threads=2)


class _ClientMonitor(Monitor):
    def __init__(self, leaving: asyncio.Task[None]) -> None:
        self._leaving = leaving

    def should_stop(self) -> bool:
        return self._leaving.done()


@contextmanager
def watching_disconnect(request: Request) -> Iterator[Progress]:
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

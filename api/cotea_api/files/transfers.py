"""Files as the bodies of requests and answers."""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from cotea_api.dependencies import BackendDep, LimitersDep
from cotea_api.errors import ApiError
from cotea_api.limits import ConcurrencyLimiter
from cotea_jobs.backend import Backend
from cotea_jobs.storage.disk import temporary_folder

ZIP, BYTES = "application/zip", "application/octet-stream"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
FILE_BODY = {"requestBody": {"required": True, "content": {BYTES: _BINARY}}}


def answers_with(*media_types: str) -> dict[str, Any]:
    """The options of a route that answers with a file."""
    content = dict.fromkeys(media_types, _BINARY)
    return {"response_class": FileResponse, "responses": {200: {"content": content}}}


@asynccontextmanager
async def received(request: Request, home: Path) -> AsyncIterator[Path]:
    """Saves the request's body as a file, alone in a temporary folder."""
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        how = "Send the archive itself as the body, not a form: curl -X POST -T FILE.zip"
        raise ApiError(415, "unsupported_media_type", how)
    async with _closed_off_the_loop() as held:
        path = held.enter_context(temporary_folder(home)) / "archive"
        async with await anyio.open_file(path, "wb") as file:
            async for chunk in request.stream():
                await file.write(chunk)
        yield path


class Download:
    """Keeps what an answer is made from on this host's disk, until it has been sent."""

    def __init__(self, backend: Backend, limiter: ConcurrencyLimiter, held: ExitStack) -> None:
        self._backend, self.run, self._held = backend, limiter.run, held

    def artifact(self, key: str) -> Path:
        return self._held.enter_context(self._backend.store.hold(key))

    def keep(self, file: Path) -> Path:
        """A path at which the file stays readable, even if it is deleted before it is sent."""
        return Path("/dev/fd", str(self._held.enter_context(file.open("rb")).fileno()))

    def new_file(self) -> Path:
        return self._held.enter_context(temporary_folder(self._backend.settings.home)) / "file"

    async def send(self, make: Callable[[], tuple[Path, str]], media_type: str) -> FileResponse:
        """Answers with the file that `make` returns, with a name to save it under."""
        file, name = await self.run(make)
        headers = {"X-Content-Type-Options": "nosniff"}
        return FileResponse(file, filename=name, media_type=media_type, headers=headers)


@asynccontextmanager
async def downloading(backend: Backend, limiter: ConcurrencyLimiter) -> AsyncIterator[Download]:
    with limiter.admit():
        async with _closed_off_the_loop() as held:
            yield Download(backend, limiter, held)


async def _download(backend: BackendDep, limiters: LimitersDep) -> AsyncIterator[Download]:
    async with downloading(backend, limiters.downloads) as download:
        yield download


@asynccontextmanager
async def _closed_off_the_loop() -> AsyncIterator[ExitStack]:
    held = ExitStack()
    try:
        yield held
    finally:
        await run_in_threadpool(held.close)  # It may have many files to remove.


DownloadDep = Annotated[Download, Depends(_download)]

"""Requests to one server: its refusals, waiting while it is busy, and files in both directions."""

import json
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from cotea_client.bodies import Body
from cotea_client.files import whole_file
from cotea_core.errors import CoteaError
from cotea_jobs.schemas.bodies import ErrorView, Failure

Reply = TypeVar("Reply", bound=BaseModel)
OnProgress = Callable[[int, int | None], None]
"""A callback that takes the bytes moved so far, and their total if that is known."""

# For calls that last as long as the data is large.
NO_TIMEOUT = httpx.Timeout(None, connect=30)


class ServerError(CoteaError):
    """The server's refusal. When there was no answer at all, `status` is None."""

    def __init__(self, status: int | None, error: ErrorView) -> None:
        super().__init__(error.code, error.message, error.problems)
        self.status = status

    @property
    def is_temporary(self) -> bool:
        return self.status in (None, 429, 502, 503, 504)


class Connection:
    def __init__(self, url: str, api_key: str, timeout: float, patience: float) -> None:
        self.patience = patience
        self._http = httpx.Client(
            base_url=_parse_url(url),
            headers=_authorization(api_key.strip()),
            timeout=timeout,
            # Loading the certificates takes longer than most calls.
            verify=url.lower().startswith("https:"),
            # A proxy from the environment cannot reach this machine's loopback.
            mounts=dict.fromkeys(("all://127.0.0.1", "all://localhost", "all://[::1]")),
        )
        self.url = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")

    def close(self) -> None:
        self._http.close()

    def call(self, schema: type[Reply], method: str, *path: str, **options: Any) -> Reply:
        return self.parse(schema, self.send(method, *path, **options).content)

    def parse(self, schema: type[Reply], content: bytes | str) -> Reply:
        try:
            return schema.model_validate_json(content)
        except ValidationError as error:
            raise self._unexpected(200) from error

    def send(self, method: str, *path: str, **options: Any) -> httpx.Response:
        with self.stream(method, *path, **options) as response:
            response.read()
        return response

    def upload(
        self, schema: type[Reply], path: str, body: Body, progress: OnProgress | None, **query: Any
    ) -> Reply:
        headers = {"Content-Length": str(body.size), "Content-Type": "application/octet-stream"}
        content = _Counted(body, progress) if progress else body
        request = {"content": content, "headers": headers, "timeout": NO_TIMEOUT}
        return self.call(schema, "POST", path, query=query, **request)

    def download(
        self, file: Path | str, progress: OnProgress | None, *path: str, **query: Any
    ) -> Path:
        with (
            self.stream("GET", *path, query=query, timeout=NO_TIMEOUT) as response,
            whole_file(Path(file)) as draft,
            draft.open("wb") as output,
        ):
            size = int(response.headers.get("Content-Length", 0)) or None
            for chunk in response.iter_bytes():
                output.write(chunk)
                if progress:
                    progress(response.num_bytes_downloaded, size)
        return Path(file)

    @contextmanager
    def stream(
        self, method: str, *path: str, query: Mapping[str, Any] | None = None, **options: Any
    ) -> Iterator[httpx.Response]:
        """Opens a successful response, unread. It retries on 429, which changes nothing."""
        params = {name: value for name, value in (query or {}).items() if value is not None}
        url, deadline = "/".join(map(_segment, path)), time.monotonic() + self.patience
        try:
            while True:
                with self._http.stream(method, url, params=params, **options) as response:
                    if response.is_success:
                        yield response
                        return
                    response.read()
                pause = _pause(response)
                if response.status_code != 429 or time.monotonic() + pause > deadline:
                    raise self._refusal(response)
                time.sleep(pause)
        except httpx.RequestError as error:
            message = f"No answer from {self.url} ({error}). Is `cotea serve` running there?"
            raise ServerError(None, ErrorView(code="unreachable", message=message)) from error

    def _refusal(self, response: httpx.Response) -> ServerError:
        try:
            failure = Failure.model_validate_json(response.content)
        except ValidationError:
            return self._unexpected(response.status_code)
        return ServerError(response.status_code, failure.error)

    def _unexpected(self, status: int) -> ServerError:
        message = f"{self.url} answered {status}, but not as this version of cotea. Check the URL."
        return ServerError(status, ErrorView(code="unexpected_answer", message=message))


def json_body(body: Any, headers: Mapping[str, bytes] | None = None) -> dict[str, Any]:
    """The options that send `body`."""

    def plain(value: object) -> object:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json", exclude_unset=True)
        if isinstance(value, Path):
            return value.as_posix()
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"{type(value).__name__} cannot be sent as JSON.")

    return {
        # httpx would raise for a NaN, where the server names the field.
        "content": json.dumps(body, default=plain),
        "headers": {"Content-Type": b"application/json", **(headers or {})},
    }


class _Counted:
    def __init__(self, body: Body, progress: OnProgress) -> None:
        self._body, self._progress = body, progress

    def __iter__(self) -> Iterator[bytes]:
        sent = 0
        for chunk in self._body:
            yield chunk
            self._progress(sent := sent + len(chunk), self._body.size)


def _parse_url(written: str) -> httpx.URL:
    try:
        url = httpx.URL(written if "://" in written else f"http://{written}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise CoteaError("invalid_url", "Write the server's address as http://HOST:PORT.")
    return url


def _authorization(key: str) -> dict[bytes, bytes]:
    if not key.isprintable():  # httpx's own error would repeat the key.
        raise CoteaError("invalid_key", "The key has a control character. Check COTEA_API_KEY.")
    return {b"Authorization": f"Bearer {key}".encode()} if key else {}


def _segment(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or not name.isprintable():  # It would change routes.
        raise CoteaError("invalid_name", f"{name!r} cannot be an id or an alias.")
    return quote(name, safe="")


def _pause(response: httpx.Response) -> float:
    asked = response.headers.get("Retry-After", "")
    # Callers that were refused together should not return together.
    return (int(asked) if asked.isdecimal() else 1) + random.uniform(0.05, 0.3)

"""HTTP load from a client light enough to share two cores with the server."""

import argparse
import asyncio
import random
import re
import time
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

import httpx
import numpy as np

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Measured(NamedTuple):
    statuses: np.ndarray
    milliseconds: np.ndarray
    seconds: float

    @property
    def rate(self) -> float:
        """Good answers a second."""
        return float((self.statuses == 200).sum() / self.seconds)

    def percentile(self, percent: float) -> float:
        return float(np.percentile(self.milliseconds[self.statuses == 200], percent))


def request(method: str, path: str, **options: object) -> bytes:
    built = httpx.Request(method, f"http://127.0.0.1{path}", **options)
    headers = b"".join(b"%b: %b\r\n" % pair for pair in built.headers.raw)
    return f"{method} {path} HTTP/1.1\r\n".encode() + headers + b"\r\n" + built.read()


def uploads(args: argparse.Namespace, path: str) -> list[bytes]:
    """A request for each test image of both domains, in a fixed random order."""
    folders = (args.data / name / "test" for name in (args.source, args.target))
    files = [file for folder in folders for file in sorted(folder.glob("*/*"))]
    random.Random(0).shuffle(files)
    return [request("POST", path, files={"file": (each.name, each.read_bytes())}) for each in files]


class _Run:
    def __init__(self, port: int, requests: Sequence[bytes]) -> None:
        self._port = port
        self._requests: Iterator[bytes] = cycle(requests)
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self._calls: list[tuple[int, float]] = []
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    async def call(self) -> None:
        sent = time.perf_counter()
        while self._idle and self._idle[-1][0].at_eof():
            self._idle.pop()[1].close()
        reader, writer = self._idle.pop() if self._idle else await self._connect()
        writer.write(next(self._requests))
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(_LENGTH.search(head)[1]))
        except (asyncio.IncompleteReadError, ConnectionError):
            head = b"HTTP/1.1 000"
        self._calls.append((int(head[9:12]), 1000 * (time.perf_counter() - sent)))
        self._idle.append((reader, writer))

    def finish(self) -> Measured:
        for _, writer in self._idle:
            writer.close()
        return Measured(*np.array(self._calls).T, self.seconds)

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await asyncio.open_connection("127.0.0.1", self._port)


async def with_clients(
    port: int, requests: Sequence[bytes], clients: int, seconds: float
) -> Measured:
    """Each client sends its next request as soon as it has an answer."""
    run = _Run(port, requests)

    async def client() -> None:
        while run.seconds < seconds:
            await run.call()

    await asyncio.gather(*(client() for _ in range(clients)))
    measured = run.finish()
    if (measured.statuses != 200).any():
        raise SystemExit(f"Some requests failed: {set(measured.statuses)}")
    return measured


async def at_rate(port: int, requests: Sequence[bytes], rate: float, seconds: float) -> Measured:
    """Sends `rate` requests a second, whether or not they are answered."""
    run = _Run(port, requests)
    async with asyncio.TaskGroup() as calls:
        for number in range(round(rate * seconds)):
            await asyncio.sleep(max(0, number / rate - run.seconds))
            calls.create_task(run.call())
    return run.finish()

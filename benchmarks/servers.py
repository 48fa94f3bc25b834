"""Servers for a benchmark to measure, and the job that they are measured on."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

import httpx

from cotea_client import Client


class Server(NamedTuple):
    port: int
    pid: int

    def client(self) -> Client:
        return Client(f"http://127.0.0.1:{self.port}", api_key="")


def task_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data",
        type=lambda path: Path(path).resolve(),
        required=True,
        help="holds <domain>/{train,test}/<class>/",
    )
    parser.add_argument("--source", default="photo")
    parser.add_argument("--target", default="sketch")
    return parser


def job_of(args: argparse.Namespace, **fields: Any) -> dict[str, Any]:
    domains = {"source": args.source, "target": args.target}
    return fields | {
        role: {split: f"{name}/{split}" for split in ("train", "test")}
        for role, name in domains.items()
    }


def train(client: Client, job: dict[str, Any]) -> Any:
    """The job once it has succeeded."""
    *_, last = client.watch(client.submit(job).id, interval=0.2)
    if last.model is None:
        raise SystemExit(f"The job {last.status}: {last.error}")
    return last


@contextmanager
def cotea(data: Path, home: Path | None = None) -> Iterator[Server]:
    """With no `home` it starts from nothing, but for the downloaded backbones."""
    with TemporaryDirectory() as fresh:
        options = ["--home", str(home or fresh), "--data-root", str(data), "--port"]
        with running(["cotea_cli", "serve", *options], "/ready") as server:
            yield server


@contextmanager
def running(arguments: list[str], probe: str) -> Iterator[Server]:
    """A module that takes a port as its last argument, once `probe` answers 200."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", *arguments, str(port)]
    with TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, process_group=0)
        try:
            while not _answers(f"http://127.0.0.1:{port}{probe}"):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(log.read().decode())
                time.sleep(0.5)
            yield Server(port, process.pid)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False

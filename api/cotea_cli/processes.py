"""Runs another `cotea` command so that it cannot outlive this one."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import IO


class Child:
    def __init__(
        self, command: str, environment: Mapping[str, str], log: IO[bytes] | None = None
    ) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cotea_cli", command, "--stop-with-stdin"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            process_group=0,
        )

    def stop(self, grace_seconds: float) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_seconds)
        # Also ends its helpers, which would take a while to notice that it has gone.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


def stop_with_stdin() -> None:
    """Stops this child process when its input ends, as it does when its parent dies."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1024):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="parent", daemon=True).start()


def exit_on_signals(*, cuts_short: bool = False) -> None:
    """Makes SIGTERM and Ctrl-C unwind the stack, so that children are stopped on the way out.

    A server is meant to end so, with status 0. Where that `cuts_short` work, the status says so.
    """
    is_exiting = threading.Event()

    def exit_once(number: int, _: object) -> None:
        if not is_exiting.is_set():  # A second signal would cut the cleaning up short.
            is_exiting.set()
            sys.exit(128 + number if cuts_short else 0)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, exit_once)

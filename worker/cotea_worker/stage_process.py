"""A stage's process, seen from the worker.

Each stage has its own, so that a native crash is contained and its exit frees the GPU. On Linux
it is forked from a server that has imported torch already, which saves seconds at every stage.
"""

import logging
import os
import signal
from contextlib import suppress
from pathlib import Path

from cotea_jobs.process import forking
from cotea_jobs.schemas.assignment import Assignment
from cotea_jobs.settings import Settings
from cotea_worker import stage_main
from cotea_worker.slots import Slot
from cotea_worker.stage_main import Crashed, Message

_GPU_CHECK_SECONDS = 120

log = logging.getLogger(__name__)


def start_fork_server() -> None:
    forking.start_fork_server("cotea_worker.work", stage_main.__name__)


def wait_for_fork_server() -> None:
    """Waits until processes start at once. Call it before a claim, or the lease may lapse."""
    probe = forking.CONTEXT.Process()
    probe.start()
    probe.join()


def usable_gpus(gpus: list[str], settings: Settings) -> list[str]:
    """The GPUs that run a kernel. Each is tried in its own process, which may crash or hang."""
    usable = []
    for gpu in gpus:
        start_fork_server()
        check = forking.CONTEXT.Process(
            target=stage_main.check_gpu, args=(gpu, settings), daemon=True
        )
        check.start()
        check.join(_GPU_CHECK_SECONDS)
        if check.exitcode == 0:
            usable.append(gpu)
        else:
            check.kill()
            log.warning("GPU %s cannot run a kernel, and gets no slot", gpu)
    return usable


class StageProcess:
    def __init__(
        self, assignment: Assignment, settings: Settings, slot: Slot, scratch: Path
    ) -> None:
        self._pipe, child_end = forking.CONTEXT.Pipe(duplex=False)
        self._process = forking.CONTEXT.Process(
            target=stage_main.main,
            args=(assignment, settings, slot, scratch, child_end),
            name=str(assignment.attempt),
        )
        with child_end:
            self._process.start()
        assert self._process.pid is not None
        self.pid = self._process.pid

    def receive(self, timeout: float) -> Message | None:
        """The next message, None if there is none yet, or `Crashed` if none can come."""
        try:
            # Its children may hold the pipe open after its death, so ask for the process too.
            if not self._pipe.poll(timeout) and self._exists():
                return None
            if self._pipe.poll():
                message: Message = self._pipe.recv()
                return message
        except (EOFError, OSError):
            pass
        self._process.join(timeout=1)
        return Crashed(_describe_exit(self._process.exitcode))

    def ask_to_stop(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        """Ends the process and all that it started."""
        self._process.kill()  # It may not have made its group yet.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.join()
        self._pipe.close()

    def _exists(self) -> bool:
        if self._process.is_alive():
            return True
        # When the fork server dies, multiprocessing takes its children for dead.
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return False
        return True


def _describe_exit(code: int | None) -> str:
    if code == -signal.SIGKILL:
        return "it was killed, as happens when memory runs out (lower training.batch_size)"
    if code is not None and code < 0:
        return f"it died of signal {-code} ({signal.strsignal(-code)})"
    return f"it exited with status {code}"

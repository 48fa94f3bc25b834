"""What runs inside a stage's process, and the messages that it sends its supervisor."""

import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from cotea_core.errors import CoteaError, is_disk_full
from cotea_core.progress import Eta, Monitor, Stopped
from cotea_core.stages import StageContext
from cotea_jobs.errors import ArtifactMissing, StoreRefused, StoreUnavailable
from cotea_jobs.process.logs import start_logging
from cotea_jobs.schemas.assignment import Assignment, Attempt, ProgressUpdate, RunResult
from cotea_jobs.schemas.bodies import ErrorView
from cotea_jobs.settings import Settings
from cotea_jobs.storage.artifacts import ArtifactStore, open_store
from cotea_jobs.storage.inputs import open_inputs
from cotea_worker.slots import VISIBLE_GPUS, Slot

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckpointStored:
    pass


@dataclass(frozen=True)
class FellBackToCpu:
    """The slot's GPU has stopped working, so the stage runs on the CPU."""


@dataclass(frozen=True)
class Succeeded:
    result: RunResult | None


@dataclass(frozen=True)
class Failed:
    error: ErrorView


@dataclass(frozen=True)
class Interrupted:
    pass


@dataclass(frozen=True)
class Crashed:
    cause: str
    """Why the stage crashed. Users see it, so it holds no path and no exception's text."""


Outcome = Succeeded | Failed | Interrupted | Crashed
Message = ProgressUpdate | CheckpointStored | FellBackToCpu | Outcome


def outcome_of(error: Exception, culprit: str) -> Failed | Crashed:
    if isinstance(error, CoteaError):
        return Failed(ErrorView.of(error))
    if is_disk_full(error):
        message = "The worker's disk is full. Free some space, then retry."
        return Failed(ErrorView(code="disk_full", message=message))
    if isinstance(error, StoreRefused):
        return Failed(ErrorView.of(error.reason))
    if isinstance(error, StoreUnavailable):
        return Crashed("S3 or the artifact store was unavailable")
    return Crashed(f"{culprit} raised {type(error).__name__}")


class _PipeMonitor(Monitor):
    def __init__(self, pipe: Connection, store: ArtifactStore, attempt: Attempt) -> None:
        self._pipe, self._store, self._attempt = pipe, store, attempt
        self._eta = Eta()
        self._asked_to_stop = False

    def device_chosen(self, device: str) -> None:
        if device == "cpu" and os.environ[VISIBLE_GPUS]:
            self._pipe.send(FellBackToCpu())

    def progress(self, fraction: float, losses: Mapping[str, float]) -> None:
        # JSON has no NaN.
        finite = {name: float(value) for name, value in losses.items() if math.isfinite(value)}
        self._pipe.send(
            ProgressUpdate(fraction, self._eta.seconds_left(time.monotonic(), fraction), finite)
        )

    def checkpoint_saved(self, file: Path) -> None:
        try:
            self._store.put_file(self._attempt.checkpoint_key, file)
        except StoreUnavailable as error:  # Stopping would lose more than going on can.
            log.warning("Could not store a checkpoint: %s", error, extra=self._attempt.log_fields)
        else:
            self._pipe.send(CheckpointStored())

    def should_stop(self) -> bool:
        return self._asked_to_stop

    def ask_to_stop(self, *_: object) -> None:
        self._asked_to_stop = True


def main(
    assignment: Assignment, settings: Settings, slot: Slot, scratch: Path, pipe: Connection
) -> None:
    os.setpgid(0, 0)
    os.nice(settings.niceness)
    # torch is imported already, but CUDA reads this only when it is first used.
    os.environ[VISIBLE_GPUS] = slot.gpu or ""
    start_logging(settings)
    store = open_store(settings)
    monitor = _PipeMonitor(pipe, store, assignment.attempt)
    signal.signal(signal.SIGTERM, monitor.ask_to_stop)
    threading.Thread(target=_die_with_supervisor, daemon=True).start()

    outcome: Outcome
    try:
        outcome = Succeeded(_run(assignment, settings, slot, scratch, store, monitor))
    except Stopped:
        outcome = Interrupted()
    except Exception as error:
        outcome = outcome_of(error, "it")
        if isinstance(outcome, Crashed) or error.__cause__:
            log.exception("The stage raised an error", extra=assignment.attempt.log_fields)
    pipe.send(outcome)


def check_gpu(gpu: str, settings: Settings) -> None:
    """Exits with status 0 if a stage could train on this GPU, and otherwise logs why not."""
    from cotea_core.networks.device import best_device

    os.environ[VISIBLE_GPUS] = gpu
    start_logging(settings)
    sys.exit(best_device("cuda").type != "cuda")


def _die_with_supervisor() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os.killpg(0, signal.SIGKILL)


def _run(
    assignment: Assignment,
    settings: Settings,
    slot: Slot,
    scratch: Path,
    store: ArtifactStore,
    monitor: Monitor,
) -> RunResult | None:
    # The worker imports this module too, and must stay free of torch.
    from cotea_worker.work import do_work

    attempt, output = assignment.attempt, scratch / "output"
    output.mkdir()
    with ExitStack() as held:
        access, models = held.enter_context(open_inputs(assignment.references, settings, store))
        context = StageContext(
            access=access,
            monitor=monitor,
            models=models,
            cache_folder=settings.home / "cache",
            cache_bytes=settings.cache_size,
            checkpoint_file=scratch / "checkpoint",
            checkpoint_seconds=settings.checkpoint_seconds,
            resume_from=_hold_checkpoint(assignment, store, held),
            threads=slot.threads,
        )
        inputs = {
            name: held.enter_context(store.hold(key)) for name, key in assignment.input_keys.items()
        }
        kept, result = do_work(attempt.stage, assignment.spec, inputs, output, context)
    store.put_folder(attempt.output_key, kept)
    return result


def _hold_checkpoint(assignment: Assignment, store: ArtifactStore, held: ExitStack) -> Path | None:
    if assignment.resume_key is None:
        return None
    try:
        return held.enter_context(store.hold(assignment.resume_key))
    except ArtifactMissing:
        log.warning("Starting afresh: the checkpoint is lost", extra=assignment.attempt.log_fields)
        return None

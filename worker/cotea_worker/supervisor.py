"""Runs one attempt: watches its process, keeps its lease, and records how it ended."""

import logging
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cotea_jobs.db.database import OUTAGES
from cotea_jobs.scheduling.transitions import Transitions
from cotea_jobs.schemas.assignment import Assignment, Attempt, ProgressUpdate
from cotea_jobs.settings import Settings
from cotea_jobs.storage.disk import if_free, temporary_folder
from cotea_worker.slots import Slot
from cotea_worker.stage_main import (
    CheckpointStored,
    Crashed,
    Failed,
    FellBackToCpu,
    Interrupted,
    Outcome,
    Succeeded,
    outcome_of,
)
from cotea_worker.stage_process import StageProcess

# How often the lease is renewed, progress is published and a cancellation is noticed.
_TICK_SECONDS = 0.5

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self,
        assignment: Assignment,
        settings: Settings,
        slot: Slot,
        transitions: Transitions,
        stopping: threading.Event,
    ) -> None:
        self._assignment, self._attempt = assignment, assignment.attempt
        self._settings, self._slot = settings, slot
        self._transitions = transitions
        self._stopping = stopping
        self._unrecorded: list[ProgressUpdate] = []
        self._has_new_checkpoint = False
        self._unrenewed_since: float | None = None

    def run(self) -> None:
        about = self._attempt.log_fields
        outcome: Outcome
        try:
            with scratch_folder(self._settings.home, self._attempt) as scratch:
                process = StageProcess(self._assignment, self._settings, self._slot, scratch)
                log.info("Process %d, GPU: %s", process.pid, self._slot.gpu, extra=about)
                try:
                    outcome = self._watch(process)
                finally:
                    process.kill()
        except Exception as error:
            log.exception("The stage could not be run", extra=about)
            outcome = outcome_of(error, "its worker")
        if isinstance(outcome, Crashed) and self._stopping.is_set():
            outcome = Interrupted()
        log.info("Process ended: %s", type(outcome).__name__.lower(), extra=about)
        self._record_with_retries(outcome)

    def _watch(self, process: StageProcess) -> Outcome:
        last_heard = next_tick = time.monotonic()
        stop_by: float | None = None
        while True:
            message = process.receive(timeout=max(0, next_tick - time.monotonic()))
            now = time.monotonic()
            if isinstance(message, Outcome):
                return message
            if message is not None:
                last_heard = now
            if isinstance(message, ProgressUpdate):
                self._unrecorded.append(message)
            elif isinstance(message, CheckpointStored):
                self._has_new_checkpoint = True
            elif isinstance(message, FellBackToCpu):
                with suppress(*OUTAGES):
                    self._transitions.log_cpu_fallback(self._attempt)
            if now < next_tick:
                continue

            if not self._keep_claim():
                return Interrupted()
            if now - last_heard > self._settings.stall_seconds:
                return Crashed(f"it made no progress for {self._settings.stall_seconds:g} seconds")
            if stop_by is None and self._stopping.is_set():
                process.ask_to_stop()
                stop_by = now + self._settings.stop_seconds
            if stop_by is not None and now > stop_by:
                return Interrupted()
            next_tick = time.monotonic() + _TICK_SECONDS

    def _keep_claim(self) -> bool:
        """Renews the lease. False once the job is cancelled, or another worker may take over."""
        started = time.monotonic()
        try:
            is_held = self._renew()
        except OUTAGES:
            self._unrenewed_since = self._unrenewed_since or started
            return time.monotonic() - self._unrenewed_since < self._settings.lease_seconds * 2 / 3
        self._unrenewed_since = None
        return is_held

    def _renew(self) -> bool:
        if self._has_new_checkpoint:
            self._transitions.record_checkpoint(self._attempt)
            self._has_new_checkpoint = False
        is_held = self._transitions.renew(self._attempt, *self._unrecorded)
        self._unrecorded.clear()
        return is_held

    def _record_with_retries(self, outcome: Outcome) -> None:
        """Records the outcome, retrying through a database outage so that no work is lost."""
        while True:
            try:
                return self._record(outcome)
            except OUTAGES:
                if self._stopping.wait(1):
                    raise

    def _record(self, outcome: Outcome) -> None:
        self._renew()
        match outcome:
            case Succeeded(result):
                self._transitions.succeed(self._attempt, result)
            case Failed(error):
                self._transitions.fail(self._attempt, error)
            case Crashed(cause):
                self._transitions.crash(self._attempt, cause)
            case Interrupted():
                self._transitions.requeue(self._attempt)
        self._transitions.discard_leftovers(self._attempt)


@contextmanager
def scratch_folder(home: Path, attempt: Attempt) -> Iterator[Path]:
    folder = home / "scratch" / str(attempt)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with temporary_folder(home) as held:
        held.rename(folder)  # Named only once it is held, or it would look abandoned for a moment.
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def abandoned_attempts(home: Path) -> Iterator[Attempt]:
    """Yields the attempts whose worker died, and removes each one's scratch folder afterwards."""
    for folder in home.glob("scratch/*_*.*.*"):
        with if_free(folder) as is_abandoned:
            if is_abandoned:
                job_id, stage, token = folder.name.split(".")
                yield Attempt(job_id, stage, int(token))
                shutil.rmtree(folder, ignore_errors=True)

"""The Celery worker: one task, which runs ready stages until there are none."""

import logging
import os
import secrets
import signal
import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from celery.exceptions import WorkerShutdown
from celery.worker import state as celery_state

from cotea_jobs.backend import Backend
from cotea_jobs.db.database import OUTAGES, log_outage
from cotea_jobs.db.heartbeats import Pool, report_alive, report_gone
from cotea_jobs.queue import WAKE_TASK, queue_of
from cotea_jobs.scheduling.dispatch import wake_workers
from cotea_jobs.scheduling.reconciler import Reconciler
from cotea_jobs.scheduling.transitions import Transitions
from cotea_jobs.schemas.bodies import Device
from cotea_worker.slots import Slot, find_gpus, plan_slots
from cotea_worker.stage_process import start_fork_server, usable_gpus, wait_for_fork_server
from cotea_worker.supervisor import Supervisor, abandoned_attempts

_LONGEST_SILENCE_SECONDS = 20

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._settings = backend, backend.settings
        self._transitions = Transitions(backend.database, backend.settings)
        # Containers on one host can have the same name and process id.
        self._name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        gpus = usable_gpus(find_gpus(), self._settings)
        self._device = Device.GPU if gpus else Device.CPU
        self._slots = plan_slots(self._settings.slots, gpus)
        self._free_slots = SimpleQueue[Slot]()
        for slot in self._slots:
            self._free_slots.put(slot)
        self._report_at = 0.0
        self._stopping = threading.Event()

    def run(self) -> int:
        """Works until SIGTERM or SIGINT, then hands its stages back. Returns the exit status."""
        start_fork_server()
        pool = Pool(self._device, self._backend.database.data_root)
        self._backend.queue.prepare(pool)
        celery = self._backend.queue.celery
        celery.set_default()  # The pool's threads look the task up there.

        def run_ready_stages() -> None:
            slot = self._free_slots.get()
            try:
                self._run_ready_stages(slot)
            except OUTAGES as error:  # The reconciler sends another message when it is back.
                log_outage(error)
            finally:
                self._free_slots.put(slot)

        celery.task(run_ready_stages, name=WAKE_TASK, shared=False)
        # Unlike Celery's `Worker`, the controller leaves signals and logging alone.
        controller = celery.WorkController(
            hostname=f"cotea@{self._name}",
            pool_cls="threads",
            concurrency=len(self._slots),
            queues=[queue_of(pool)],
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        log.info("Worker %s has %d %s slot(s)", self._name, len(self._slots), self._device.name)
        with Reconciler(self._backend, [self._send_heartbeat, self._recover_abandoned]).running():
            try:
                controller.start()
            finally:
                self._stopping.set()
        with suppress(*OUTAGES), self._backend.database.write() as session:
            report_gone(session, self._name)
        return int(controller.exitcode or 0)

    def _stop(self, *_: object) -> None:
        if not self._stopping.is_set():
            self._stopping.set()
            celery_state.should_stop = 0
            # Celery would look at the flag only after seconds spent waiting for the broker.
            raise WorkerShutdown(0)

    def _run_ready_stages(self, slot: Slot) -> None:
        if self._transitions.next_ready(self._device) is None:
            return
        wait_for_fork_server()
        while not self._stopping.is_set() and (
            assignment := self._transitions.claim(self._name, self._device)
        ):
            # In the background, so that a slow broker does not delay this stage.
            threading.Thread(target=wake_workers, args=[self._backend], daemon=True).start()
            Supervisor(assignment, self._settings, slot, self._transitions, self._stopping).run()

    def _recover_abandoned(self) -> None:
        for attempt in abandoned_attempts(self._settings.home):
            self._transitions.crash(attempt, "its worker died")
            self._transitions.discard_leftovers(attempt)

    def _send_heartbeat(self) -> None:
        if self._settings.heartbeat_file is not None:
            self._settings.heartbeat_file.touch()
        if time.monotonic() >= self._report_at:
            seconds = min(self._settings.lease_seconds, _LONGEST_SILENCE_SECONDS)
            with self._backend.database.write() as session:
                report_alive(session, self._name, self._device, len(self._slots), seconds)
            self._report_at = time.monotonic() + seconds / 6

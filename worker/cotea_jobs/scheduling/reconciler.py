"""Repairs what crashes and lost messages leave behind.

Every API and worker process runs one. All that they do is safe to do twice, so none leads.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cotea_jobs.backend import Backend
from cotea_jobs.db.database import OUTAGES, log_outage
from cotea_jobs.db.heartbeats import Pool, forget_dead_workers
from cotea_jobs.errors import StoreUnavailable
from cotea_jobs.resources.garbage import collect_garbage
from cotea_jobs.resources.references import awaited_data_roots
from cotea_jobs.scheduling.dispatch import waiting_work
from cotea_jobs.scheduling.transitions import Transitions
from cotea_jobs.schemas.assignment import Attempt
from cotea_jobs.storage.disk import remove_abandoned_temporaries

_INTERVAL_SECONDS = 1.0
_LONGEST_RESEND_SECONDS = 15.0
_TIDY_SECONDS = 60.0

log = logging.getLogger(__name__)


class Reconciler:
    def __init__(self, backend: Backend, chores: Sequence[Callable[[], None]] = ()) -> None:
        """`chores` are the calling process's own periodic tasks, run at the start of each pass."""
        self._backend = backend
        self._chores = chores
        self._lease = backend.settings.lease_seconds
        self._transitions = Transitions(backend.database, backend.settings)
        # The wall clock, because the monotonic one stands still while a laptop sleeps.
        self._last_pass = time.time()
        self._spare_leases_until = 0.0
        self._announced: dict[Pool, tuple[Attempt, float]] = {}
        self._tidy_at = 0.0
        self._awaited: set[str] = set()

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        # Apart, so that a slow store delays no recovery.
        threads = [
            threading.Thread(target=_repeat, args=[work, stop], name=work.__name__, daemon=True)
            for work in (self.reconcile, self.free_space)
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join(timeout=2)

    def reconcile(self) -> None:
        for chore in self._chores:
            chore()
        self._expire_leases()
        self._announce_ready_stages()
        self._last_pass = time.time()

    def free_space(self) -> None:
        collect_garbage(self._backend.database, self._backend.store)
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + _TIDY_SECONDS
            remove_abandoned_temporaries(self._backend.settings.home)
            with self._backend.database.write() as session:
                forget_dead_workers(session)
                awaited = awaited_data_roots(session)
            for data_root in awaited - self._awaited:
                log.warning("Jobs wait for a worker with the data root %s", data_root)
            self._awaited = awaited
            self._backend.queue.tidy()
            self._backend.store.tidy()

    def _expire_leases(self) -> None:
        if time.time() - self._last_pass > self._lease / 2 + _INTERVAL_SECONDS:
            # After a sleep or an outage, workers have had no chance to renew.
            self._spare_leases_until = time.time() + self._lease
        if time.time() >= self._spare_leases_until:
            self._transitions.expire_leases()

    def _announce_ready_stages(self) -> None:
        """Wakes one worker per pool. A worker that claims a stage wakes the next if need be."""
        for pool, ready in waiting_work(self._backend).items():
            announced, resend_at = self._announced.get(pool, (None, 0.0))
            is_due = ready != announced or time.monotonic() >= resend_at
            if is_due and self._backend.queue.wake(pool):
                pause = min(self._lease / 4, _LONGEST_RESEND_SECONDS)
                self._announced[pool] = ready, time.monotonic() + pause


def _repeat(work: Callable[[], None], stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            work()
        except OUTAGES as error:
            log_outage(error)
        except StoreUnavailable as error:
            log.warning("The artifact store is unavailable: %s", error)
        except Exception:
            log.exception("%s failed, and will be tried again", work.__name__)
        stop.wait(_INTERVAL_SECONDS)

"""Waking workers. A message names no stage, so a lost or repeated one does no harm."""

import hashlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlencode

from celery import Celery
from kombu.transport import sqlalchemy as sqla_transport
from sqlalchemy import URL

from cotea_core.errors import CoteaError
from cotea_jobs.db.heartbeats import Pool
from cotea_jobs.settings import Settings
from cotea_jobs.storage.disk import one_at_a_time

WAKE_TASK = "cotea.run_ready_stages"
_DEFAULT_QUEUE = "cotea"

log = logging.getLogger(__name__)


def queue_of(pool: Pool) -> str:
    """The pool's own queue, so that no worker uses up a message that it cannot act on."""
    return f"cotea.{pool.device}.{hashlib.sha256(str(pool.data_root).encode()).hexdigest()[:16]}"


def _verified(url: str) -> str:
    """The URL with certificate checks, which Kombu omits by default. Its own options still win."""
    address, _, query = url.partition("?")
    checks = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}
    return f"{address}?{urlencode(checks | dict(parse_qsl(query)))}"


class Queue:
    def __init__(self, settings: Settings) -> None:
        self._is_embedded = settings.broker_url is None
        self._lock_file = settings.home / "broker.lock"
        if settings.broker_url is None:
            file = URL.create("sqla+sqlite", database=str(settings.home / "broker.db"))
            url, options = file.render_as_string(), {}
            # As a transport option, this would be handed to `create_engine`, which refuses it.
            sqla_transport.Transport.polling_interval = 0.1
            # About Kombu's own tables, so nothing that this project could change.
            warnings.filterwarnings("ignore", "The ``noload`` loader", DeprecationWarning)
        else:
            url = settings.broker_url.get_secret_value()
            options = {"socket_timeout": 2, "socket_connect_timeout": 2}
            if not url.startswith(("redis://", "rediss://")):
                raise CoteaError(
                    "invalid_setting", "COTEA_BROKER_URL must look like redis://HOST:6379/0."
                )
            if url.startswith("rediss://"):
                url = _verified(url)
        self.celery = Celery("cotea", set_as_current=False)
        self.celery.conf.update(
            # Unlike `broker_url`, these outrank a CELERY_BROKER_URL meant for another program.
            broker_read_url=url,
            broker_write_url=url,
            broker_transport_options={**options, "max_retries": 0},
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            task_default_queue=_DEFAULT_QUEUE,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_disable_prefetch=not self._is_embedded,
            worker_enable_remote_control=False,
            worker_prefetch_multiplier=1,
        )

    def prepare(self, *pools: Pool) -> None:
        """Creates the embedded broker's tables, and the queues of these pools."""
        if self._is_embedded:
            with self._channel() as channel:
                for name in (_DEFAULT_QUEUE, *map(queue_of, pools)):
                    channel.queue_declare(name)

    def tidy(self) -> None:
        """Drops the delivered messages, which the embedded broker would keep for ever."""
        if self._is_embedded:
            with self._channel() as channel:
                channel.session.query(channel.message_cls).filter_by(visible=False).delete()
                channel.session.commit()

    @contextmanager
    def _channel(self) -> Iterator[Any]:
        # Kombu looks for its tables before it creates them, so two first starts would collide.
        with one_at_a_time(self._lock_file), self.celery.connection_for_write() as connection:
            yield connection.default_channel

    def wake(self, pool: Pool) -> bool:
        """Asks one of the pool's workers to look for ready stages. False if the broker is down."""
        try:
            self.celery.send_task(WAKE_TASK, queue=queue_of(pool), ignore_result=True)
        except Exception as error:  # Each transport raises its own kinds.
            log.warning("Could not reach the broker, and will try again: %s", error)
            return False
        return True

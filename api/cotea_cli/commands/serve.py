"""`cotea serve`."""

import logging
import os
import signal
import socket
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import uvicorn

from cotea_api.app import create_app
from cotea_api.middleware.auth import (
    is_own_user,
    require_key_beyond_loopback,
    require_key_unless_users_are_known,
)
from cotea_cli.commands.service import start_service
from cotea_cli.inputs.settings import read_settings
from cotea_cli.processes import Child, exit_on_signals, stop_with_stdin
from cotea_core.errors import CoteaError
from cotea_jobs.settings import Settings

_MOST_FAILED_STARTS = 3
_START_SECONDS = 30

log = logging.getLogger(__name__)


def serve(options: Namespace) -> int:
    exit_on_signals()
    if options.stop_with_stdin:
        stop_with_stdin()
    settings = read_settings(options)
    require_key_beyond_loopback(settings)
    needs_worker = settings.broker_url is None if options.worker is None else options.worker
    with _listen(settings.host, settings.port) as listener:
        require_key_unless_users_are_known(settings)
        backend = start_service(settings)
        with _worker(settings) if needs_worker else nullcontext():
            app = create_app(backend, lambda: server.should_exit, is_own_user)
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            log.info("Serving http://%s:%d", host, settings.port)
            log.info("Home: %s. Data root: %s", settings.home, settings.data_root)
            config = uvicorn.Config(
                app,
                http="h11",  # Unlike httptools, it limits the size of a request's headers.
                # Otherwise X-Forwarded-For could name a connection of the server's own user.
                proxy_headers=bool(settings.api_key),
                log_config=None,
                access_log=False,
                timeout_graceful_shutdown=5,
            )
            server: uvicorn.Server = uvicorn.Server(config)
            server.run([listener])
    return 0


def _listen(host: str, port: int) -> socket.socket:
    """Binds the port. Call it first, so that a second server fails before it starts a worker."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        message = f"Cannot listen: {error.strerror}. Choose another --port or --host."
        raise CoteaError("cannot_listen", message) from error
    # Connections inherit this. Without it, each answer waits 40 ms for the client's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _worker(settings: Settings) -> Iterator[None]:
    """Keeps a worker running. If none will stay up, the server stops: it could run no job."""
    closing, gave_up = threading.Event(), threading.Event()

    def keep_running() -> None:
        failed_starts = 0
        while failed_starts < _MOST_FAILED_STARTS:
            started = time.monotonic()
            child = Child("worker", os.environ | settings.as_environment())
            while child.process.poll() is None and not closing.wait(0.5):
                pass
            child.stop(grace_seconds=settings.stop_seconds + 5)
            if closing.wait(1):
                return
            status = child.process.returncode
            log.warning("The worker ended, with status %d", status)
            failed_to_start = status > 0 and time.monotonic() - started < _START_SECONDS
            failed_starts = failed_starts + 1 if failed_to_start else 0
        gave_up.set()
        os.kill(os.getpid(), signal.SIGTERM)

    thread = threading.Thread(target=keep_running, name="worker")
    thread.start()
    try:
        yield
    finally:
        closing.set()
        thread.join()
        if gave_up.is_set():
            raise CoteaError("worker_failed", "The worker cannot start. The log above says why.")

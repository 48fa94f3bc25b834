"""`cotea worker` and `cotea migrate`, and the start that they share with `serve`."""

from argparse import Namespace

from cotea_cli.inputs.settings import read_settings
from cotea_cli.processes import stop_with_stdin
from cotea_core.errors import CoteaError
from cotea_jobs.backend import Backend
from cotea_jobs.db.database import OUTAGES
from cotea_jobs.errors import StoreUnavailable
from cotea_jobs.process.logs import hide_secrets, start_logging
from cotea_jobs.settings import Settings
from cotea_migrations.upgrade import upgrade
from cotea_worker.worker import Worker


def worker(options: Namespace) -> int:
    if options.stop_with_stdin:
        stop_with_stdin()
    return Worker(start_service(read_settings(options))).run()


def migrate(options: Namespace) -> int:
    open_backend(read_settings(options))
    print("The database is up to date.")
    return 0


def open_backend(settings: Settings) -> Backend:
    """Opens the backend, and brings its database's schema up to date."""
    try:
        backend = Backend.open(settings)
        with backend.database.using_reserve():  # A server must start for anything to be deleted.
            upgrade(backend.database)
            backend.queue.prepare()
            # While a connection is open, SQLite keeps the files that it needs even for reading.
            backend.database.engine.connect().close()
    except OSError as error:
        message = (
            f"Cannot use {error.filename}: {error.strerror}. Check --home and COTEA_ARTIFACT_STORE."
        )
        raise CoteaError("invalid_setting", message) from error
    except OUTAGES as error:
        message = f"Cannot open the database: {getattr(error, 'orig', error)}"
        raise CoteaError("database_unavailable", hide_secrets(message, settings)) from error
    except StoreUnavailable as error:
        raise _unusable_store(error, settings) from error
    return backend


def start_service(settings: Settings) -> Backend:
    start_logging(settings)
    if not settings.data_root.is_relative_to(settings.home) and not settings.data_root.is_dir():
        message = f"The data root {settings.data_root} is not a folder. Check --data-root."
        raise CoteaError("invalid_setting", message)
    backend = open_backend(settings)
    try:
        backend.store.check()
    except StoreUnavailable as error:
        raise _unusable_store(error, settings) from error
    settings.data_root.mkdir(parents=True, exist_ok=True)
    return backend


def _unusable_store(error: StoreUnavailable, settings: Settings) -> CoteaError:
    message = f"Check COTEA_ARTIFACT_STORE, and for S3 the AWS_ variables: {error}"
    return CoteaError("store_unavailable", hide_secrets(message, settings))

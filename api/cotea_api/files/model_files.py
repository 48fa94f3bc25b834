"""Importing a bundle and exporting ONNX. Both load a model, so each runs in a child process."""

import logging
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cotea_api.errors import ApiError
from cotea_api.files.subprocess_call import call_in_subprocess
from cotea_core.inference.bundle_zip import invalid_bundle
from cotea_jobs.backend import Backend
from cotea_jobs.db.database import Database
from cotea_jobs.db.tables import Model
from cotea_jobs.errors import ArtifactMissing
from cotea_jobs.resources import models
from cotea_jobs.resources.garbage import discard
from cotea_jobs.resources.models import locate_model
from cotea_jobs.schemas.bodies import ModelView
from cotea_jobs.storage.disk import sync, temporary_folder

_UNPACK_BUNDLE = "cotea_core.inference.validate:unpack_bundle"
_WRITE_ONNX = "cotea_core.inference.onnx_export:write_onnx"

log = logging.getLogger(__name__)


def import_bundle(backend: Backend, archive: Path, name: str | None) -> ModelView:
    """Unpacks a bundle's zip beside itself, checks that it loads, and stores the model."""
    if not zipfile.is_zipfile(archive):  # No need to wait for a process to say so.
        raise invalid_bundle("It is not a zip, or it is cut short.")
    folder = archive.with_name("unpacked")
    try:
        call_in_subprocess(_UNPACK_BUNDLE, archive, folder, niceness=backend.settings.niceness)
    except ChildProcessError as error:
        log.warning("Could not import a model: %s", error)
        raise invalid_bundle("Loading it crashed, or took too much memory or time.") from error
    return models.import_model(backend, folder, name)


def store_onnx(backend: Backend, model: Model) -> None:
    """Writes and stores the model's ONNX file, unless an earlier request has."""
    try:
        with backend.store.hold(model.onnx_key):
            return
    except ArtifactMissing:
        pass
    with temporary_folder(backend.settings.home) as folder:
        with (
            unless_deleted(backend.database, model.id),
            backend.store.hold(model.bundle_key) as bundle,
        ):
            _write_onnx(bundle, file := folder / "model.onnx", backend.settings.niceness)
        sync(file)
        backend.store.put_file(model.onnx_key, file)
    with backend.database.write() as session:
        if session.get(Model, model.id, with_for_update=True) is None:  # Deleted meanwhile.
            discard(session, model.onnx_key)


@contextmanager
def unless_deleted(database: Database, model_id: str) -> Iterator[None]:
    """Raises `NotFound` if the model is gone after the block, however that ended.

    A missing file may cause any error, or none at all.
    """
    try:
        yield
    finally:
        with database.read() as session:
            locate_model(session, model_id)


def _write_onnx(bundle: Path, file: Path, niceness: int) -> None:
    try:
        call_in_subprocess(_WRITE_ONNX, bundle, file, niceness=niceness)
    except ChildProcessError as error:
        log.warning("Could not write ONNX: %s", error)
        message = "Writing the ONNX file crashed, or took too long. The server's log has more."
        raise ApiError(500, "export_failed", message) from error

"""All that a job reads from outside itself, brought to this host."""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from obstore import exceptions

from cotea_core.data.files.access import NOT_TEXT, DataAccess, is_image_name
from cotea_core.errors import CoteaError
from cotea_core.schemas import limits
from cotea_jobs.errors import unknown_dataset
from cotea_jobs.schemas.assignment import InputKeys
from cotea_jobs.settings import HOME_FOLDERS, Settings
from cotea_jobs.storage.artifacts import ArtifactStore
from cotea_jobs.storage.disk import temporary_folder
from cotea_jobs.storage.s3 import as_store_errors, connect, permanent_fault, retry_when_throttled

# A file is read just after it is fetched, by one of a few threads, so the newest ones must stay.
_ALWAYS_KEPT = 256
_MAX_KEY_BYTES = 1024


class S3Inputs:
    """A thread-safe cache, in `folder`, of the S3 objects that one job reads."""

    def __init__(self, prefixes: Sequence[str], folder: Path, max_bytes: int) -> None:
        self._prefixes, self._folder, self._max_bytes = tuple(prefixes), folder, max_bytes
        self._connect = cache(connect)
        self._files: OrderedDict[str, Path] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def fetch(self, uri: str) -> Path | None:
        """A local copy of the object, or None if there is no such object."""
        with self._lock:
            if uri in self._files:
                self._files.move_to_end(uri)
                return self._files[uri]
        file = self._download(uri)
        return file and self._keep(uri, file)

    @retry_when_throttled
    def _download(self, uri: str) -> Path | None:
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        if not uri.startswith(self._prefixes) or ".." in key.split("/"):
            raise CoteaError(
                "s3_not_allowed",
                "Jobs may not read this place. The operator allows places in COTEA_S3_PREFIXES.",
            )
        is_odd = NOT_TEXT.search(key) or not {"", "."}.isdisjoint(key.split("/"))
        if is_odd or len(key.encode()) > _MAX_KEY_BYTES:
            return None
        with as_store_errors():
            try:
                download = self._connect(f"s3://{bucket}").get(key)
            except (FileNotFoundError, ValueError):  # The second is for a key that none can have.
                return None
            except exceptions.PermissionDeniedError as error:
                if (fault := permanent_fault(error)) and fault.code != "s3_denied":
                    raise  # It is no fault of this one object.
                message = "The server's credentials may not read it, or it does not exist."
                raise CoteaError("s3_denied", message) from None
            if download.meta["size"] == 0 and not is_image_name(key):  # It stands for a folder.
                return None
            limit = limits.MAX_IMAGE_BYTES if is_image_name(key) else limits.MAX_MANIFEST_BYTES
            if download.meta["size"] > limit:
                raise CoteaError("file_too_large", f"It has more than {limit:,} bytes.")
            file = self._folder / secrets.token_hex(8)
            with file.open("wb") as stream:
                stream.writelines(download)
        return file

    def _keep(self, uri: str, file: Path) -> Path:
        with self._lock:
            if self._files.setdefault(uri, file) != file:
                file.unlink()
                return self._files[uri]
            self._bytes += file.stat().st_size
            while self._bytes > self._max_bytes and len(self._files) > _ALWAYS_KEPT:
                _, oldest = self._files.popitem(last=False)
                self._bytes -= oldest.stat().st_size
                oldest.unlink()
        return file


@contextmanager
def open_inputs(
    keys: InputKeys, settings: Settings, store: ArtifactStore
) -> Iterator[tuple[DataAccess, dict[str, Path]]]:
    """The job's data, which is fetched as it is read, and its stored teachers' bundles."""
    with ExitStack() as held:

        @cache
        def dataset(dataset_id: str) -> Path:
            if dataset_id not in keys.datasets:
                raise unknown_dataset(dataset_id)
            return held.enter_context(store.hold(keys.datasets[dataset_id]))

        fetch_s3 = None
        if settings.s3_prefixes:
            folder = held.enter_context(temporary_folder(settings.home))
            fetch_s3 = S3Inputs(settings.s3_prefixes, folder, settings.copies_size).fetch
        bundles = {name: held.enter_context(store.hold(key)) for name, key in keys.models.items()}
        root = settings.data_root
        if not keys.has_data_root:  # A manifest in a bucket may still list local paths.
            root = held.enter_context(temporary_folder(settings.home))
        private = _private_folders(settings)
        yield DataAccess(root, dataset, fetch_s3, is_shared=True, private=private), bundles


def _private_folders(settings: Settings) -> list[Path]:
    """The service's own folders. The data root may hold the home, or be the home."""
    store = [Path(settings.artifact_store)] if settings.artifact_store else []
    return [settings.home, *(settings.home / name for name in HOME_FOLDERS), *store]

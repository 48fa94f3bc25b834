"""All that a job reads from outside itself, brought to this host."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from cotea_core.data.access import DataAccess
from cotea_jobs.attempt import InputKeys
from cotea_jobs.errors import unknown_dataset
from cotea_jobs.settings import Settings
from cotea_jobs.storage.artifacts import ArtifactStore
from cotea_jobs.storage.disk import temporary_folder
from cotea_jobs.storage.s3_inputs import S3Inputs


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
        yield DataAccess(root, dataset, fetch_s3, is_shared=True, private=_own(settings)), bundles


def _own(settings: Settings) -> list[Path]:
    """The service's own folders. The data root may hold the home, or be the home."""
    inner = ("artifacts", "cache", "copies", "scratch", "tmp")
    store = [Path(settings.artifact_store)] if settings.artifact_store else []
    return [settings.home, *(settings.home / name for name in inner), *store]

"""The uploads, stored models and data root that a job names."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from sqlalchemy.orm import Session

from cotea_core.data.files.access import DataAccess
from cotea_core.errors import invalid_field
from cotea_core.schemas.manifest import Manifest, options_of
from cotea_core.spec import JobSpec, StoredTeachers
from cotea_jobs.backend import Backend
from cotea_jobs.db.database import own_data_root
from cotea_jobs.db.heartbeats import expected_pools
from cotea_jobs.db.tables import LIVE_JOBS, Job
from cotea_jobs.errors import Conflict, NotFound, printable
from cotea_jobs.resources.datasets import find_dataset
from cotea_jobs.resources.models import find_model
from cotea_jobs.schemas.assignment import InputKeys
from cotea_jobs.storage.inputs import open_inputs


def named_models(spec: JobSpec) -> list[str]:
    return sorted({name for _, name in spec.teachers if name is not None})


def named_datasets(spec: JobSpec) -> list[str]:
    return datasets_in(*spec.manifests().values())


def datasets_in(*manifests: Manifest) -> list[str]:
    return sorted({dataset for each in manifests if (dataset := options_of(each).dataset)})


def describe_origin(session: Session, manifest: Manifest) -> str:
    """Where the images are, in a few words."""
    options = options_of(manifest)
    if options.items is not None:
        return f"{len(options.items):,} listed image{'s' * (len(options.items) != 1)}"
    upload = options.dataset and (find_dataset(session, options.dataset).name or options.dataset)
    return printable(": ".join(filter(None, [upload, options.path])))


def pin_teachers(session: Session, spec: JobSpec) -> JobSpec:
    """Replaces aliases by ids, so that moving an alias cannot change a job."""
    ids = {}
    for role, name in spec.teachers:
        try:
            ids[role] = None if name is None else find_model(session, name).id
        except NotFound as error:
            raise invalid_field(f"teachers.{role}", error.message) from None
    return spec.model_copy(update={"teachers": StoredTeachers(**ids)})


def lock_references(session: Session, models: Iterable[str], datasets: Iterable[str]) -> None:
    """Locks a job's models and uploads against deletion. Raises `NotFound` if one is gone.

    The order is always the same, so that two jobs cannot wait for each other.
    """
    for model in sorted(models):
        find_model(session, model, lock=True)
    for dataset in sorted(datasets):
        find_dataset(session, dataset, lock=True)


def input_keys(
    session: Session, models: Iterable[str], datasets: Iterable[str], has_data_root: bool
) -> InputKeys:
    """The artifact keys of these models and uploads, leaving out those that do not exist."""
    keys = InputKeys(has_data_root=has_data_root)
    for model in models:
        with suppress(NotFound):
            keys.models[model] = find_model(session, model).bundle_key
    for dataset in datasets:
        with suppress(NotFound):
            keys.datasets[dataset] = find_dataset(session, dataset).key
    return keys


def open_references(
    backend: Backend, models: Iterable[str], datasets: Iterable[str], has_data_root: bool = True
) -> AbstractContextManager[tuple[DataAccess, dict[str, Path]]]:
    with backend.database.read() as session:
        keys = input_keys(session, models, datasets, has_data_root)
    return open_inputs(keys, backend.settings, backend.store)


def names_local_files(*manifests: Manifest) -> bool:
    """Whether any of the manifests has a path that is neither in an upload nor in a bucket."""
    for options in map(options_of, manifests):
        paths = [options.path, options.root, options.masks, *options.prefixes.values()]
        paths += (path for item in options.items or () for path in (item.image, item.mask))
        if not options.dataset and any(path and not path.startswith("s3://") for path in paths):
            return True
    return False


def shares_data_root(session: Session, job: Job) -> bool:
    """Whether this process has the data root that the job was submitted to."""
    return job.data_root == own_data_root(session)


def awaited_data_roots(session: Session) -> set[str]:
    """The other data roots that unfinished jobs need, and that no live worker has."""
    query = LIVE_JOBS.where(Job.needs_data_root).with_only_columns(Job.data_root).distinct()
    served = {pool.data_root for pool, is_alive in expected_pools(session).items() if is_alive}
    return set(filter(None, session.scalars(query))) - served - {own_data_root(session)}


def foreign_images(job: Job) -> Conflict:
    """The refusal to read a job's images from this server's data root."""
    if job.data_root is None:
        return Conflict(
            "data_root_unknown",
            "An earlier version stored this job without its data root, and nothing shows that this "
            "server's has the same images. Ask the server that has them, or submit the job again.",
        )
    return Conflict(
        "other_data_root",
        "The job's images are in another data root than this server's. "
        "Ask a server that has the same --data-root as the one that it was submitted to.",
    )

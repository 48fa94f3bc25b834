"""A job's paths mean files in the data root that it was submitted to, and in no other."""

from sqlalchemy.orm import Session

from cotea_core.data.manifest_spec import Manifest, options_of
from cotea_jobs.database import own_data_root
from cotea_jobs.errors import Conflict
from cotea_jobs.presence import expected_pools
from cotea_jobs.tables import LIVE_JOBS, Job


def names_local_files(*manifests: Manifest) -> bool:
    """Whether any of them has a path that is neither in an upload nor in a bucket."""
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

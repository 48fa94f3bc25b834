"""The folder in which an attempt works.

Its worker holds it, so any worker with the same home can tell at once that a dead worker's
attempt is over, without waiting for its lease.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cotea_jobs.attempt import Attempt
from cotea_jobs.storage.disk import if_free, temporary_folder


@contextmanager
def scratch_folder(home: Path, attempt: Attempt) -> Iterator[Path]:
    folder = home / "scratch" / str(attempt)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with temporary_folder(home) as held:
        held.rename(folder)  # Named only once it is held, or it would look abandoned for a moment.
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def abandoned_attempts(home: Path) -> Iterator[Attempt]:
    """Those whose worker died. Each one's folder is removed once the caller has dealt with it."""
    for folder in home.glob("scratch/*_*.*.*"):
        with if_free(folder) as is_abandoned:
            if is_abandoned:
                job_id, stage, token = folder.name.split(".")
                yield Attempt(job_id, stage, int(token))
                shutil.rmtree(folder, ignore_errors=True)

"""A job whose data and teachers are all on this machine."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from cotea_cli import places
from cotea_cli.job_body import job_of, with_manifests
from cotea_cli.offline import bundle_folder
from cotea_core.data.access import DataAccess
from cotea_core.errors import CoteaError
from cotea_core.spec import JobSpec


class LocalJob(NamedTuple):
    spec: JobSpec
    access: DataAccess
    models: dict[str, Path]


@contextmanager
def local_job(options: Namespace) -> Iterator[LocalJob]:
    root: Path | None = options.data_root
    if root and not root.is_dir():
        raise CoteaError("invalid_argument", f"--data-root: {root} is not a folder.")
    spec = job_of(options, may_be_local=root is None, teachers_are_paths=True)
    place = places.there if root else places.here
    spec = with_manifests(spec, {split: place(each) for split, each in spec.manifests().items()})
    with ExitStack() as scratch:
        models = {name: _bundle_folder(name, scratch) for _, name in spec.teachers if name}
        yield LocalJob(spec, DataAccess(root), models)


def _bundle_folder(name: str, scratch: ExitStack) -> Path:
    if not Path(name).exists():
        message = f"With no server, a teacher is a bundle's zip or folder, and {name!r} is neither."
        raise CoteaError("needs_server", message)
    return scratch.enter_context(bundle_folder(Path(name)))

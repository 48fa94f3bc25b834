"""Jobs and bundles that are all on this machine. Each function imports only what it needs."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from cotea_cli.inputs import paths
from cotea_cli.inputs.job import job_of, with_manifests
from cotea_client.files import whole_file
from cotea_client.predicting import Result
from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError
from cotea_core.inference.bundle_zip import extract_bundle, pack_bundle
from cotea_core.schemas.bundle import INFO_FILE
from cotea_core.spec import JobSpec
from cotea_core.stages import BUNDLE_FOLDER
from cotea_jobs.schemas.bodies import ErrorView, Failure


def find_bundle(path: Path) -> Path:
    """Finds a bundle's zip or folder. What `cotea train` leaves stands for the bundle inside it."""
    for place in (path, path / BUNDLE_FOLDER):
        if place.is_file() or (place / INFO_FILE).is_file():
            return place
    raise CoteaError("cannot_read", f"There is no bundle at {path}. Give its zip or its folder.")


@contextmanager
def bundle_folder(path: Path) -> Iterator[Path]:
    if (bundle := find_bundle(path)).is_dir():
        yield bundle
        return
    with TemporaryDirectory(prefix="cotea-") as folder:
        extract_bundle(bundle, Path(folder))
        yield Path(folder)


def export_bundle(path: Path, file: Path, as_onnx: bool) -> None:
    with bundle_folder(path) as folder, whole_file(file) as draft, redirect_stdout(sys.stderr):
        if as_onnx:
            from cotea_core.inference.onnx_export import write_onnx

            write_onnx(folder, draft)
        else:
            pack_bundle(folder, draft)


def predict_each(path: Path, images: Sequence[str], overlay: bool) -> Iterator[Result]:
    bundle = find_bundle(path)
    from cotea_core.inference.predictor import Predictor

    for result in Predictor(bundle).predict_each(images, overlay=overlay):
        yield Failure(error=ErrorView.of(result)) if isinstance(result, CoteaError) else result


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
    place = paths.to_server if root else paths.to_local
    spec = with_manifests(spec, {split: place(each) for split, each in spec.manifests().items()})
    with ExitStack() as scratch:
        models = {name: _bundle_folder(name, scratch) for _, name in spec.teachers if name}
        yield LocalJob(spec, DataAccess(root), models)


def _bundle_folder(name: str, scratch: ExitStack) -> Path:
    if not Path(name).exists():
        message = f"With no server, a teacher is a bundle's zip or folder, and {name!r} is neither."
        raise CoteaError("needs_server", message)
    return scratch.enter_context(bundle_folder(Path(name)))

"""Using a bundle on this machine. Each function imports only as much as it needs."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from cotea_client.files import whole_file
from cotea_client.predicting import Result
from cotea_core.errors import CoteaError
from cotea_core.inference.bundle_info import INFO_FILE
from cotea_core.inference.bundle_zip import extract_bundle, pack_bundle
from cotea_core.stages import BUNDLE_FOLDER
from cotea_jobs.views import ErrorView, Failure

if TYPE_CHECKING:
    from cotea_core.inference.predictor import Predictor


def find_bundle(path: Path) -> Path:
    """A bundle's zip or folder. What `cotea train` leaves stands for the bundle inside it."""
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
            from cotea_core.inference.onnx_file import write_onnx

            write_onnx(folder, draft)
        else:
            pack_bundle(folder, draft)


def predict_each(path: Path, images: Sequence[str], overlay: bool) -> Iterator[Result]:
    bundle = find_bundle(path)
    from cotea_core.inference.predictor import Predictor

    predictor = Predictor(bundle)
    for start in range(0, len(images), predictor.batch_size):
        yield from _predict(predictor, images[start : start + predictor.batch_size], overlay)


def _predict(predictor: "Predictor", images: Sequence[str], overlay: bool) -> Sequence[Result]:
    try:
        return predictor.predict(images, overlay=overlay)
    except CoteaError as error:
        if error.code == "out_of_memory":  # It is no image's fault.
            raise
        if len(images) == 1:
            return [Failure(error=ErrorView.of(error))]
    return [result for image in images for result in _predict(predictor, [image], overlay)]

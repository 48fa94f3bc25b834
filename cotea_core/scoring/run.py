"""Predicting every image of a manifest, and scoring those that have labels."""

import base64
import hashlib
import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from cotea_core.cpu import available_cores
from cotea_core.data.dataset.near_copies import (
    appearance_of,
    find_copies,
    fingerprints_of,
    parse_fingerprints,
)
from cotea_core.data.dataset.scoring_set import ModelData, read_for_model
from cotea_core.data.files.access import DataAccess
from cotea_core.data.images.load import Decoded
from cotea_core.errors import CoteaError, Problem
from cotea_core.evaluation.metrics import summarise
from cotea_core.inference.bundle_zip import read_fingerprints
from cotea_core.inference.predictor import Predictor
from cotea_core.networks.device import explaining_out_of_memory
from cotea_core.progress import Monitor, Progress
from cotea_core.schemas.manifest import Manifest
from cotea_core.schemas.predictions import MaskPrediction, Prediction
from cotea_core.schemas.report import Measurement
from cotea_core.scoring.prediction_files import open_prediction_files
from cotea_core.tasks import TASKS

_BATCH_SIZE = 64


def overlap_warnings(
    bundle: Path, data: ModelData, rows: Sequence[int], threads: int, progress: Progress
) -> list[str]:
    """A warning if some of these rows are copies or near copies of the source's training images."""

    def look_at(row: int) -> tuple[bytes | None, bytes, str]:
        with suppress(CoteaError):  # The file may have changed since it was scored.
            content = data.read_image(row)
            return appearance_of(content), hashlib.sha256(content).digest(), data.names[row]
        return None, hashlib.sha256().digest(), data.names[row]

    if not len(trained_on := parse_fingerprints(read_fingerprints(bundle))):
        return []
    images: list[tuple[bytes | None, bytes, str]] = []
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(rows), _BATCH_SIZE):
            progress.poll()
            images += pool.map(look_at, rows[start : start + _BATCH_SIZE])
    if not (
        copies := list(compress(rows, find_copies(fingerprints_of(images), trained_on, progress)))
    ):
        return []
    return [
        f"{len(copies):,} of the {len(rows):,} labelled images are the model's own training "
        f"images, or near copies of them, so the score may be too high. One is "
        f"{data.names[copies[0]]!r}. Score it on images that it has not seen."
    ]


class Scoring(BaseModel):
    images: int
    labelled: int = Field(description="The readable images with a label or a mask.")
    unreadable: int
    classes: list[str]
    measurement: Measurement | None = Field(description="Null if nothing is labelled.")
    warnings: list[str]


class _Output(NamedTuple):
    kept: np.ndarray
    image: Decoded


@explaining_out_of_memory("Scoring", "score fewer or smaller images")
def score_model(
    bundle: Path | str,
    manifest: Manifest,
    folder: Path | str,
    access: DataAccess | None = None,
    monitor: Monitor | None = None,
    threads: int | None = None,
) -> Scoring:
    """Leaves `predictions.csv`, `predictions.jsonl` and, for segmentation, `masks.zip` in `folder`.

    It holds one batch of images at a time. A failure leaves the folder as it was.
    """
    progress, threads = Progress(monitor), threads or available_cores()
    predictor = Predictor(bundle, threads)
    if monitor:
        monitor.device_chosen(predictor.device.type)
    data = read_for_model(manifest, predictor.info, access or DataAccess(), progress)
    Path(folder).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        scoring = _score(Path(bundle), predictor, data, Path(scratch), progress, threads)
        for file in list(Path(scratch).iterdir()):
            file.replace(Path(folder, file.name))
    return scoring


def _score(
    bundle: Path,
    predictor: Predictor,
    data: ModelData,
    folder: Path,
    progress: Progress,
    threads: int,
) -> Scoring:
    task, classes = predictor.info.task, predictor.info.classes
    answers, tally = TASKS[task].postprocessor, TASKS[task].metric(len(classes))
    unreadable, first_fault, scored = 0, None, []
    with open_prediction_files(folder, task, classes) as files:
        for row, output in enumerate(_outputs(predictor, data, threads)):
            progress.advance(row / len(data.names))
            name = data.names[row]
            if isinstance(output, CoteaError):
                files.add(name, output)
                unreadable += 1
                first_fault = first_fault or Problem(
                    code=output.code, message=output.message, file=name
                )
                continue
            answer, label = answers.decode(output.kept, classes, output.image.size), None
            if (truth := data.truth(row)) is not None:
                scored.append(row)
                tally.add(truth, _predicted(answer, classes))
                label = None if truth.ndim else classes[int(truth)]
            files.add(name, answer, label)

    progress.advance(1)
    warnings = data.warnings + overlap_warnings(bundle, data, scored, threads, progress)
    if first_fault is not None:
        example = f"{first_fault.file!r}: {first_fault.message}"
        if unreadable == len(data.names):
            message = f"No image could be read. {example}"
            raise CoteaError("no_readable_image", message, [first_fault])
        warnings.append(f"{unreadable:,} of the images could not be read. The first is {example}")
    return Scoring(
        images=len(data.names),
        labelled=len(tally),
        unreadable=unreadable,
        classes=classes,
        measurement=summarise([tally], classes) if len(tally) else None,
        warnings=warnings,
    )


def _predicted(answer: Prediction | MaskPrediction, classes: list[str]) -> np.ndarray:
    """Reading a mask back is quicker than scaling it again."""
    if isinstance(answer, MaskPrediction):
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(answer.mask))))
    return np.asarray(classes.index(answer.label))


def _outputs(predictor: Predictor, data: ModelData, threads: int) -> Iterator[_Output | CoteaError]:
    """One per row."""

    def decode(row: int) -> Decoded | CoteaError:
        try:
            return predictor.decode(data.read_image(row))
        except CoteaError as error:
            return error

    rows = range(len(data.names))
    with ThreadPoolExecutor(threads) as pool:
        for start in rows[:: predictor.batch_size]:
            batch = list(pool.map(decode, rows[start : start + predictor.batch_size]))
            readable = [each for each in batch if isinstance(each, Decoded)]
            kept = iter(predictor.outputs(readable) if readable else ())
            for each in batch:
                yield _Output(next(kept), each) if isinstance(each, Decoded) else each

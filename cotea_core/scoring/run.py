"""Predicting every image of a manifest, and scoring those that have labels."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, Field

from cotea_core.cpu import available_cores
from cotea_core.data.dataset.near_copies import (
    appearance_of,
    find_copies,
    fingerprints_of,
    parse_fingerprints,
)
from cotea_core.data.dataset.scoring_set import ScoringSet, read_for_model
from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError, Problem
from cotea_core.evaluation.metrics import summarise
from cotea_core.inference.bundle_zip import read_fingerprints
from cotea_core.inference.predictor import Predictor
from cotea_core.networks.device import explaining_out_of_memory
from cotea_core.progress import Monitor, Progress
from cotea_core.schemas.manifest import Manifest
from cotea_core.schemas.report import Measurement
from cotea_core.scoring.prediction_files import PredictionFiles
from cotea_core.tasks import TASKS

_BATCH_SIZE = 64


def overlap_warnings(
    bundle: Path, data: ScoringSet, rows: Sequence[int], threads: int, progress: Progress
) -> list[str]:
    """Warns if some of these rows are copies or near copies of the source's training images."""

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
    is_copy = find_copies(fingerprints_of(images), trained_on, progress)
    if not (copies := list(compress(rows, is_copy))):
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
    data: ScoringSet,
    folder: Path,
    progress: Progress,
    threads: int,
) -> Scoring:
    task, classes = TASKS[predictor.info.task], predictor.info.classes
    metric, unreadable, first_fault, scored = task.metric(len(classes)), 0, None, []
    readers = (partial(data.read_image, row) for row in range(len(data.names)))
    with ExitStack() as opened:
        files = PredictionFiles(opened, folder, task.postprocessor.columns(classes))
        for row, output in enumerate(predictor.outputs_each(readers)):
            progress.advance(row / len(data.names))
            name = data.names[row]
            if isinstance(output, CoteaError):
                files.add_error(name, output)
                unreadable += 1
                first_fault = first_fault or Problem(
                    code=output.code, message=output.message, file=name
                )
                continue
            ground_truth, add_mask = data.ground_truth(row), partial(files.add_mask, name)
            fields, cells, predicted = task.postprocessor.row(output, ground_truth, add_mask)
            files.add(name, fields, cells)
            if ground_truth is not None:
                scored.append(row)
                metric.add(ground_truth, predicted)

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
        labelled=len(metric),
        unreadable=unreadable,
        classes=classes,
        measurement=summarise([metric], classes) if len(metric) else None,
        warnings=warnings,
    )

"""One manifest, with labels, some or none, matched to a stored model's classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from cotea_core.data.annotations.base import UNANNOTATED, Annotation, AnnotationReader
from cotea_core.data.annotations.classes import ClassFinder
from cotea_core.data.dataset.job_manifests import ANNOTATION_READERS
from cotea_core.data.files.access import DataAccess
from cotea_core.data.files.problems import Problems, problem_at
from cotea_core.data.images.load import read_file
from cotea_core.data.manifests.read import Listing, read_manifest
from cotea_core.errors import CoteaError
from cotea_core.progress import UNWATCHED, Progress
from cotea_core.schemas.labels import Coding
from cotea_core.schemas.manifest import Manifest
from cotea_core.schemas.splits import DATA_FIELD


class Model(Protocol):
    @property
    def task(self) -> str: ...
    @property
    def classes(self) -> list[str]: ...
    @property
    def coding(self) -> Coding | None: ...


@dataclass(frozen=True)
class ScoringSet:
    """Holds the images to score and their ground truth, in the manifest's order."""

    names: list[str]
    warnings: list[str]
    _listing: Listing
    _annotation_reader: AnnotationReader
    _annotations: list[Annotation]

    def read_image(self, row: int) -> bytes:
        """Raises `CoteaError` if the file cannot be read. Thread-safe."""
        return read_file(self._listing.area.locate(self.names[row]))

    def ground_truth(self, row: int) -> np.ndarray | None:
        """Gives a 0-d class index, a mask, or None for an unlabelled image. Thread-safe."""
        annotation = self._annotations[row]
        return (
            None if annotation is UNANNOTATED else self._annotation_reader.ground_truth(annotation)
        )


def check_for_model(manifest: Manifest, model: Model, access: DataAccess) -> None:
    """Raises for what `read_for_model` would find before it opens an image or a mask."""
    _read_listing(manifest, model, access, Problems(), UNWATCHED)


def read_for_model(
    manifest: Manifest,
    model: Model,
    access: DataAccess,
    progress: Progress = UNWATCHED,
) -> ScoringSet:
    """Raises one `CoteaError` with every fault in the manifest, its labels and its masks.

    An unreadable image is left for its reader to find.
    """
    problems = Problems()
    listing, annotation_reader = _read_listing(manifest, model, access, problems, progress)
    inspected = {}
    for row, record in enumerate(listing.records):
        try:
            if record.mask:
                progress.poll()
            if record.label or record.mask:
                inspected[row] = annotation_reader.inspect(record, listing.area, None)
        except CoteaError as error:
            problems.add(
                DATA_FIELD, error.problems or [problem_at(error.code, error.message, record.image)]
            )
    found = dict(
        zip(
            inspected, annotation_reader.annotate(DATA_FIELD, list(inspected.values())), strict=True
        )
    )
    problems.raise_if_any()
    names = [record.image for record in listing.records]
    annotations = [found.get(row, UNANNOTATED) for row in range(len(names))]
    return ScoringSet(
        names,
        listing.warnings + annotation_reader.warnings,
        listing,
        annotation_reader,
        annotations,
    )


def _read_listing(
    manifest: Manifest,
    model: Model,
    access: DataAccess,
    problems: Problems,
    progress: Progress,
) -> tuple[Listing, AnnotationReader]:
    task, classes = model.task, model.classes
    annotation_reader = ANNOTATION_READERS[task](
        classes, problems, "the model's classes", model.coding
    )
    listing = read_manifest(manifest, None, classes, access, problems, progress, task=task)
    if listing:
        listing = _without_wrapper(listing, classes)
        problems.add(DATA_FIELD, annotation_reader.check(listing, complete=False))
    problems.raise_if_any()
    assert listing
    annotation_reader.settle_classes({DATA_FIELD: listing})
    problems.raise_if_any()
    return listing, annotation_reader


def _without_wrapper(listing: Listing, classes: Sequence[str]) -> Listing:
    """The one folder that holds every image is a label only if it is a class."""
    (label, file), *others = {(record.label, record.file) for record in listing.records} or {
        (None, None)
    }
    if others or file or listing.options.items or not label:
        return listing
    if ClassFinder(list(classes)).candidates(label):
        return listing
    return replace(
        listing,
        records=[record._replace(label=None) for record in listing.records],
        warnings=[f"{DATA_FIELD}: {label!r} is no class, so the images count as unlabelled."],
    )

"""Classification: one label for each image."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import numpy as np

from cotea_core.data.annotations.base import (
    UNANNOTATED,
    Annotation,
    AnnotationReader,
    Codes,
    Entry,
    Inspected,
    Listings,
    codes_by_class,
)
from cotea_core.data.annotations.classes import match_classes
from cotea_core.data.annotations.hold_out import choose_held_out
from cotea_core.data.files.access import is_image_name
from cotea_core.data.files.problems import problem_at, quoted
from cotea_core.data.manifests.read import Listing, problem_of
from cotea_core.data.manifests.records import Record
from cotea_core.data.manifests.walk import role_of
from cotea_core.errors import Problem
from cotea_core.schemas.labels import Coding, number_of

_FEW_IMAGES = 5
_STRONG_IMBALANCE = 10
_OTHER_TASK = 'To learn from masks, set "task": "segmentation".'
_LABEL = (
    "1. Open labels.csv. For each image, write {} in the `label` column. "
    "Save the file as CSV, under the same name.\n"
)


class LabelReader(AnnotationReader):
    unit = "images"
    time_share = 0.0

    def check(self, listing: Listing, *, complete: bool) -> Iterator[Problem]:
        records, path = listing.records, listing.options.path
        distinct = {record.label for record in records if record.label}
        if cause := _signs_of_masks(records, distinct.difference(self.classes)):
            yield problem_at("wrong_task", f"{cause} {_OTHER_TASK}", path)
            return
        if complete and records and not distinct:
            cause = (
                "No image has a label. Put the images in a folder for each class, or list labels."
            )
            yield problem_at("missing_label", f"{cause} {_OTHER_TASK}", path)
            return
        labels: dict[str, str] = {}
        for record in records:
            if record.label is None:
                if complete:
                    cause = "has no label. Give it a class, or leave it out."
                    yield problem_of(record, "missing_label", cause)
            elif labels.setdefault(record.image, record.label) != record.label:
                cause = (
                    f"is listed as both {labels[record.image]!r} and {record.label!r}. "
                    "Give each image one class."
                )
                yield problem_of(record, "multi_label", cause)

    def settle_classes(self, listings: Listings) -> None:
        records = {field: listing.records for field, listing in listings.items()}
        match = match_classes(records, self._given, self._title, self._problems, self._learned)
        self.classes, self.warnings, self.indices = match.classes, match.warnings, match.indices
        self.coding = match.coding

    def annotate(self, field: str, inspected: Sequence[Inspected]) -> list[Annotation]:
        annotations: dict[str | None, Annotation] = {
            label: Annotation(index.to_bytes(4), ((index, 1),))
            for label, index in self.indices.get(field, {}).items()
        }
        return [annotations.get(each.record.label, UNANNOTATED) for each in inspected]

    def choose_held_out(self, entries: Sequence[Entry], seed: int) -> set[bytes]:
        return choose_held_out(((entry.digest, entry.annotation.key) for entry in entries), seed)

    def ground_truth(self, annotation: Annotation) -> np.ndarray:
        return np.array(int.from_bytes(annotation.key), np.int64)

    def save(self, stem: Path, ground_truth: Iterable[np.ndarray]) -> None:
        np.save(f"{stem}.labels.npy", np.fromiter(ground_truth, np.int64))

    def scarce_classes(self, sizes: Counter[str]) -> dict[str, str]:
        largest = max(sizes.values(), default=0)
        return {
            name: f"{name!r} ({size} {'image' if size == 1 else 'images'})"
            for name, size in sizes.items()
            if size == 1 or (size < _FEW_IMAGES and 2 * size <= largest)
        }

    def imbalance_warnings(self, sizes: Counter[str]) -> Iterator[str]:
        if sizes and max(sizes.values()) >= _STRONG_IMBALANCE * min(sizes.values()):
            (common, largest), *_, (rare, smallest) = sizes.most_common()
            yield (
                f"source.train: The classes are imbalanced: {common!r} has {largest:,} images and "
                f"{rare!r} has {smallest:,}. Accuracy can be high while a rare class is always "
                "wrong, so check each class's score."
            )

    @staticmethod
    def how_to_annotate(classes: Sequence[str], coding: Coding | None) -> tuple[str, Codes]:
        numbers = coding.numbers if coding else {}
        names = {
            number: at for at, name in enumerate(classes) if (number := number_of(name)) is not None
        }
        # A name that is a number would be read as the source's label of that number.
        if numbers and not names.items() <= numbers.items():
            what = "the number that stands before its class below"
            return _LABEL.format(what), codes_by_class(numbers)
        return _LABEL.format("its class, as the job spells it,"), {}

    @staticmethod
    def add_blanks(sample: ZipFile, images: Iterable[str]) -> None:
        table = "image,label\r\n" + "".join(f"{image},\r\n" for image in images)
        sample.writestr(ZipInfo("labels.csv"), table.encode("utf-8-sig"))  # Excel needs the BOM.


def load_labels(stem: Path) -> np.ndarray:
    return np.asarray(np.load(f"{stem}.labels.npy"))


def _signs_of_masks(records: Sequence[Record], labels: set[str]) -> str | None:
    if any(record.mask for record in records):
        return "It holds masks."
    if labels and all(map(is_image_name, labels)):
        return f"Its labels are files, such as {min(labels)!r}."
    roles = {label: role for label in sorted(labels) if (role := role_of(label))}
    if len(set(roles.values())) > 1 and 2 * len(roles) >= len(labels):
        return (
            f"{quoted(roles)} look like folders of images and masks. "
            "If they are classes, list the job's `classes`."
        )
    return None

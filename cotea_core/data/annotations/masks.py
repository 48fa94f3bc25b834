"""Segmentation: a mask for each image."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, overload
from zipfile import ZipFile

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
from cotea_core.data.annotations.classes import ClassFinder, check_class_list
from cotea_core.data.annotations.hold_out import choose_held_out_scenes
from cotea_core.data.annotations.mask_classes import MaskClasses
from cotea_core.data.annotations.mask_files import MaskSummary, read_mask
from cotea_core.data.files.access import Area
from cotea_core.data.files.problems import error_at, problem_at
from cotea_core.data.images.load import Size, read_file, upright_size
from cotea_core.data.manifests.read import Listing, problem_of
from cotea_core.data.manifests.records import MaskSource, Record, colour_text
from cotea_core.errors import CoteaError, Problem
from cotea_core.schemas import limits
from cotea_core.schemas.labels import IGNORE, Coding
from cotea_core.schemas.splits import SOURCE_FIELD

_UNREADABLE = {
    "missing_file": "missing_mask",
    "unreadable_image": "unreadable_mask",
    "unreadable_mask": "unreadable_mask",
    "image_too_large": "image_too_large",
}
_DRAW = "1. For images/0001.jpg, draw masks/0001.png, and so on. A mask has its image's size. "
_TOO_EARLY = (
    "The values to draw with are known once the job has succeeded. Download the sample again "
    "then, with the same seed: the images will be the same, and this file will list the values.\n"
)
_BY_COLOUR = "Give every pixel exactly the colour of its class, as listed below.\n"
_BY_VALUE = "Give each class the value listed below. "
_LEAVING_OUT = f"Give a pixel the value {IGNORE} to leave it out.\n"
_LEAVING_NONE_OUT = (
    f"Do not use {IGNORE} to leave pixels out, unless you then score with "
    f'"ignore_values": [{IGNORE}]: it could be read as a class.\n'
)
_WHITE_IS_A_CLASS = "Label every pixel.\n"


class _Mask(NamedTuple):
    name: str
    source: MaskSource
    area: Area
    digest: bytes
    indices: list[int]


class MaskReader(AnnotationReader):
    unit = "pixels"
    time_share = 0.05

    def check(self, listing: Listing, *, complete: bool) -> Iterator[Problem]:
        records = listing.records
        if complete and records and not any(record.mask for record in records):
            cause = (
                "No image has a mask. Put them in `images` and `masks` under the same names, set "
                '`masks` to their folder, or list them. For one label an image, set "task": '
                '"classification".'
            )
            yield problem_at("missing_mask", cause, listing.options.path)
            return
        masks: dict[str, MaskSource] = {}
        for record in records:
            if record.mask == record.image:
                yield problem_of(record, "invalid_row", "is its own mask. Name the mask's file.")
            elif record.mask and masks.setdefault(record.image, record.mask) != record.mask:
                cause = "is listed with several masks. Merge them into one, with a value a class."
                yield problem_of(record, "several_masks", cause)

    def settle_classes(self, listings: Listings) -> None:
        self._listings = listings
        self._masks: dict[bytes, _Mask] = {}
        title = self._title
        if not self._given and (source := listings.get(SOURCE_FIELD)):
            self.classes = source.legend.classes
            if self.classes:
                title = f"the classes of {source.legend.title}"
                self.warnings += ClassFinder(self.classes, title).near_misses()
        self._matcher: MaskClasses | None = None
        if self._check_classes() if self.classes else SOURCE_FIELD in listings:
            self._matcher = MaskClasses(self.classes, bool(self._given), title, self._learned)

    def inspect(self, record: Record, area: Area, image: bytes | None) -> Inspected:
        if record.mask is None:
            raise CoteaError("missing_mask", "It has no mask. Add one, or leave the image out.")
        name = _name_of(record)
        try:
            mask = read_mask(record.mask, area).summary
        except CoteaError as error:
            if error.code in _UNREADABLE:
                raise error_at(_UNREADABLE[error.code], error.message, name) from error
            return Inspected(record, fault=problem_at(error.code, error.message, name))
        size = upright_size(image) if image else _size_of(record.image, area)
        if size and size != mask.size:
            return Inspected(record, fault=_mismatch(record, mask.size, size))
        return Inspected(record, mask)

    def annotate(self, field: str, inspected: Sequence[Inspected]) -> list[Annotation]:
        listing = self._listings[field]
        self._problems.add(field, (each.fault for each in inspected if each.fault))
        masks = {_name_of(each.record): each.mask for each in inspected if each.mask}
        indices = self._match(field, masks)
        annotations = []
        for record, mask, _ in inspected:
            name = _name_of(record)
            if mask and record.mask and name in indices:
                annotation = _annotation(mask, indices[name])
                found = _Mask(name, record.mask, listing.area, mask.digest, indices[name])
                self._masks[annotation.key] = found
                annotations.append(annotation)
            else:
                annotations.append(UNANNOTATED)
        if indices and not any(each.amounts for each in annotations):
            cause = "Every pixel of its masks is ignored. Check the masks and `ignore_values`."
            self._problems.add(field, [problem_at("missing_label", cause, listing.options.path)])
        return annotations

    def choose_held_out(self, entries: Sequence[Entry], seed: int) -> set[bytes]:
        scenes = [(each.digest, [at for at, _ in each.annotation.amounts]) for each in entries]
        return choose_held_out_scenes(scenes, seed)

    def ground_truth(self, annotation: Annotation) -> np.ndarray:
        name, source, area, digest, indices = self._masks[annotation.key]
        try:
            mask = read_mask(source, area)
        except CoteaError as error:
            raise error_at("data_changed", error.message, name) from error
        if mask.summary.digest != digest:
            raise error_at("data_changed", "The file changed while it was read. Try again.", name)
        return mask.class_indices(indices)

    def save(self, stem: Path, ground_truth: Iterable[np.ndarray]) -> None:
        places = []
        with Path(f"{stem}.masks").open("wb") as stream:
            for mask in ground_truth:
                start = stream.tell()
                places.append((start, stream.write(zlib.compress(mask.data, 1)), *mask.shape))
        np.save(f"{stem}.masks.npy", np.array(places, np.int64))

    def _match(self, field: str, masks: dict[str, MaskSummary]) -> dict[str, list[int]]:
        matcher, inferring = self._matcher, not self.classes
        if not matcher or not masks or (inferring and field != SOURCE_FIELD):
            return {}
        try:
            indices, problems, warnings = matcher.match(masks, self._listings[field].legend)
        except CoteaError as error:
            self._problems.add(field, error.problems)
            return {}
        self.classes, self.coding = matcher.classes, matcher.coding
        if inferring and not self._check_classes():
            self._matcher = None
            return {}
        self._problems.add(field, problems)
        self.warnings += [f"{field}: {warning}" for warning in warnings]
        return indices

    def _check_classes(self) -> bool:
        before = len(self._problems)
        check_class_list(self.classes, bool(self._given), limits.MAX_MASK_CLASSES, self._problems)
        return len(self._problems) == before

    @staticmethod
    def how_to_annotate(classes: Sequence[str], coding: Coding | None) -> tuple[str, Codes]:
        if coding is None:
            return _DRAW + _TOO_EARLY, {}
        values = codes_by_class(coding.scored_numbers or {at: at for at in range(len(classes))})
        colours = codes_by_class(coding.colours)
        needs_colours = coding.mapped is None or len(values) < len(colours)
        if coding.from_colour_map and colours and needs_colours:
            return _DRAW + _BY_COLOUR, {at: colour_text(colour) for at, colour in colours.items()}
        if coding.numbers.get(IGNORE, IGNORE) != IGNORE:
            return _DRAW + _BY_VALUE + _WHITE_IS_A_CLASS, values
        return _DRAW + _BY_VALUE + (_LEAVING_OUT if len(classes) > 2 else _LEAVING_NONE_OUT), values

    @staticmethod
    def add_blanks(sample: ZipFile, images: Iterable[str]) -> None:
        sample.mkdir("masks")


class _SavedMasks(Sequence[np.ndarray]):
    """Masks that lie in one file, each compressed on its own."""

    def __init__(self, file: Path, places: np.ndarray) -> None:
        self._file = file
        self._places = places

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, row: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, row: slice) -> "_SavedMasks": ...
    def __getitem__(self, row: int | slice) -> "np.ndarray | _SavedMasks":
        if isinstance(row, slice):
            return _SavedMasks(self._file, self._places[row])
        start, length, height, width = self._places[int(row)].tolist()
        with self._file.open("rb") as stream:
            stream.seek(start)
            pixels = bytearray(zlib.decompress(stream.read(length)))
        return np.frombuffer(pixels, np.uint8).reshape(height, width)


def load_masks(stem: Path) -> Sequence[np.ndarray]:
    return _SavedMasks(Path(f"{stem}.masks"), np.load(f"{stem}.masks.npy"))


def _size_of(image: str, area: Area) -> Size | None:
    with suppress(CoteaError):
        return upright_size(read_file(area.locate(image)))
    return None


def _name_of(record: Record) -> str:
    return record.mask if isinstance(record.mask, str) else f"{record.file}: {record.image}"


def _annotation(mask: MaskSummary, indices: list[int]) -> Annotation:
    pixels = dict.fromkeys(sorted(set(indices) - {IGNORE}), 0)
    for index, count in zip(indices, mask.pixels, strict=True):
        if index != IGNORE:
            pixels[index] += count
    key = hashlib.sha256(mask.digest + repr(mask.size).encode() + bytes(indices)).digest()
    return Annotation(key, tuple(pixels.items()))


def _mismatch(record: Record, mask: Size, image: Size) -> Problem:
    remedy = (
        "Turn the mask: an image is read upright, as its EXIF orientation says."
        if mask == image[::-1]
        else "Resize the mask by nearest neighbour."
    )
    cause = (
        f"The mask is {mask[1]} x {mask[0]} pixels, but {record.image!r} is "
        f"{image[1]} x {image[0]}. {remedy}"
    )
    return problem_at("mask_size", cause, _name_of(record))

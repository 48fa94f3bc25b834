"""The pass over a job's files that a dry run and `prepare` share."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from cotea_core.data.annotations.base import Inspected
from cotea_core.data.dataset.feature_cache import FeatureCache
from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.dataset.near_copies import (
    appearance_key,
    appearance_of,
    fingerprints_of,
    group_copies,
)
from cotea_core.data.dataset.prepared import PreparedWriter
from cotea_core.data.dataset.statistics import UNANNOTATED, Entry, describe, find_duplicates
from cotea_core.data.files.access import Area, DataAccess
from cotea_core.data.files.problems import Problems, problem_at, quoted
from cotea_core.data.images.load import Size, is_deep, load_samples, load_sizes, read_file
from cotea_core.data.images.value_ranges import (
    SAMPLE_IMAGES,
    ImageValues,
    fit_ranges,
    fit_to_8_bit,
    loses_contrast,
    measure,
)
from cotea_core.data.manifests.records import Record
from cotea_core.errors import CoteaError, Problem
from cotea_core.progress import UNWATCHED, Progress
from cotea_core.schemas.data_summary import NO_RANGES, DataSummary, Validation, ValueRanges
from cotea_core.schemas.splits import SPLITS, TRAINING_SPLITS, UNLABELLED, SplitName, field_of
from cotea_core.spec import JobSpec

BATCH_SIZE = 32
_SMALLEST_BATCH = 4
_BATCH_PIXELS = BATCH_SIZE * 512 * 512
_HASHING_SHARE = 0.05
_FINGERPRINT_SHARE = 0.1
_FINGERPRINT_BATCH = 256
_GLANCE = (16, 16)
# Fewer deep images than this share of a domain are strays, such as a few 16-bit photos.
_LEAST_DEEP_SHARE = 0.02

Result = TypeVar("Result")


class View(NamedTuple):
    """How a network takes an image."""

    size: Size
    ranges: ValueRanges | None


Pixels = dict[View, np.ndarray]
"""One image, by view."""


class Request(NamedTuple):
    """What a consumer wants of one batch."""

    views: Sequence[Iterable[View]]
    """For each image. With no views it is known to be readable, and is not decoded."""
    receive: Callable[[Sequence[Pixels | None]], None]
    """Takes the batch, with None for skipped images. Not called once the job is bound to fail."""


Consumer = Callable[[SplitName, Sequence[Entry], ValueRanges], Request]
Preview = Callable[[Iterator[bytes], ValueRanges], None]
"""Draws what it needs of a training split's readable files, in order of content. It may raise."""


class Scan(NamedTuple):
    summary: DataSummary
    problems: Problems
    skipped: Problems


def scan_data(
    spec: JobSpec,
    access: DataAccess,
    consumer: Consumer,
    threads: int,
    progress: Progress,
    writer: PreparedWriter | None = None,
    image_pixels: int = 1,
    preview: Preview | None = None,
    cache: FeatureCache | None = None,
) -> Scan:
    """Hashes every file, fixes the splits, and decodes in order of content for `consumer`.

    If all is well, `writer` gets the names and the annotations. A few batches are in memory at
    once, so they shrink as `image_pixels`, the largest area that `consumer` asks for, grows.
    """
    batch_size = min(max(_BATCH_PIXELS // image_pixels, _SMALLEST_BATCH, threads), BATCH_SIZE)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="decode")
    try:
        scanner = _Scanner(spec, access, pool, threads, batch_size, progress, cache)
        return scanner.run(consumer, writer, preview)
    finally:
        pool.shutdown(cancel_futures=True)


_Hashed = tuple[bytes, Inspected]


class _Fault(NamedTuple):
    name: str
    """The image's."""
    file: str
    """The image or its mask."""
    code: str
    message: str


class _Scanner:
    def __init__(
        self,
        spec: JobSpec,
        access: DataAccess,
        pool: ThreadPoolExecutor,
        threads: int,
        batch_size: int,
        progress: Progress,
        cache: FeatureCache | None,
    ) -> None:
        self._cache = cache
        self._appearances: dict[bytes, bytes] = {}
        self._spec = spec
        self._pool = pool
        self._threads = threads
        self._batch_size = batch_size
        self._batches_ahead = 2 + threads // BATCH_SIZE
        self._progress = progress
        self._manifests = read_job_manifests(spec, access, progress)
        self._problems = self._manifests.problems
        self._annotation_reader = self._manifests.annotation_reader
        self._skipped = Problems()
        self._unreadable: dict[SplitName, list[_Fault]] = {}
        self._images = sum(len(listing.records) for listing in self._manifests.listings.values())
        self._fraction = 0.0
        self._deep: set[bytes] = set()
        self._ranges = NO_RANGES
        self._range_warnings: list[str] = []

    def run(
        self, consumer: Consumer, writer: PreparedWriter | None, preview: Preview | None
    ) -> Scan:
        entries = {split: self._gather(split, consumer) for split in self._manifests.listings}
        for split, each in entries.items():
            self._look_at(split, each)
        if self._spec.source.test is None and (source := entries.get("source_train")) is not None:
            held_out = self._hold_out(source)
            entries["source_train"] = [entry for entry in source if entry.digest not in held_out]
            entries["source_test"] = [entry for entry in source if entry.digest in held_out]
        self._fit_ranges(entries)
        if preview and not self._is_doomed:
            for split in TRAINING_SPLITS:
                preview(self._readable_files(split, entries[split]), self._ranges)
        entries = {
            split: self._decode(split, entries[split], consumer, deliver=True)
            for split in SPLITS
            if split in entries
        }
        for split, faults in self._unreadable.items():
            found = _unreadable_problems(faults, self._manifests.listings[split].records)
            ledger = self._skipped if self._spec.skip_unreadable else self._problems
            ledger.add(field_of(split), found)
        if not self._problems:
            self._check_what_is_left(entries)
        if writer and not self._problems:
            for split, each in entries.items():
                self._write(split, each, writer)
            writer.write_fingerprints(self._fingerprints(entries["source_train"]))
        summary = self._summarise(entries)
        self._progress.advance(1.0)
        return Scan(summary, self._problems, self._skipped)

    @property
    def _is_doomed(self) -> bool:
        return bool(self._problems or (self._unreadable and not self._spec.skip_unreadable))

    def _fit_ranges(self, entries: dict[SplitName, list[Entry]]) -> None:
        """Decodes nothing unless the training images are deep."""
        every = {split: entries.get(split, []) for split in SPLITS}
        deep = {split: [it for it in every[split] if it.digest in self._deep] for split in SPLITS}
        domains = [
            split
            for split in TRAINING_SPLITS
            if len(deep[split]) > _LEAST_DEEP_SHARE * len(every[split])
        ]
        if not domains:
            self._range_warnings = [
                f"{field_of(split)}: The job trains on 8-bit images, so each deep image is scaled "
                f"on its own, and may lose its brightness: {quoted(names, 5)}."
                for split in SPLITS
                if (names := sorted(each.name for each in deep[split]))
            ]
            return
        measured = {split: self._measure(split, deep[split]) for split in SPLITS}
        fitted_to = [list(measured[split].values()) for split in domains]
        if shallow := [split for split in TRAINING_SPLITS if split not in domains]:
            like = self._measure(shallow[0], every[shallow[0]])
            ranges = fit_to_8_bit(fitted_to[0], list(like.values()))
        else:
            ranges, self._range_warnings = fit_ranges(*fitted_to)
        self._range_warnings += [
            f"{field_of(split)}: {len(names)} of {len(images)} deep images that were measured "
            f"lose their contrast in the job's value range: {quoted(names, 5)}. If they are in "
            "other units than the training images, convert them."
            for split, images in measured.items()
            if (names := sorted(name for name in images if loses_contrast(images[name], ranges)))
        ]
        with_8_bit = any(len(deep[split]) < len(every[split]) for split in TRAINING_SPLITS)
        self._ranges = ranges.model_copy(update={"with_8_bit": with_8_bit})

    def _measure(self, split: SplitName, entries: list[Entry]) -> dict[str, ImageValues]:
        """Entries are in order of content, so the first are a fair sample whatever their names."""

        def measure_file(entry: Entry) -> ImageValues | None:
            with suppress(CoteaError):  # Decoding will report it.
                content = _read_unchanged(self._manifests.listings[self._origin(split)].area, entry)
                return measure(load_samples(content))
            return None

        measured, sample = {}, entries[:SAMPLE_IMAGES]
        for entry, values in zip(sample, self._pool.map(measure_file, sample), strict=True):
            self._progress.poll()
            if values:
                measured[entry.name] = values
        return measured

    def _look_at(self, split: SplitName, entries: list[Entry]) -> None:
        """Notes each image's appearance, from the cache if that has it."""
        area = self._manifests.listings[split].area

        def look_at(entry: Entry) -> np.ndarray | None:
            with suppress(CoteaError):  # Decoding will report it.
                return np.frombuffer(appearance_of(_read_unchanged(area, entry)), np.uint8)
            return None

        for batch in _batches(entries, _FINGERPRINT_BATCH):
            by_key = {appearance_key(entry.digest): entry for entry in batch}
            known = self._cache.get(by_key) if self._cache else {}
            missing = {key: entry for key, entry in by_key.items() if key not in known}
            new = {}
            for key, row in zip(missing, self._pool.map(look_at, missing.values()), strict=True):
                self._progress.poll()
                if row is not None:
                    new[key] = row
            if self._cache and new:
                self._cache.put(new)
            for key, row in (known | new).items():
                self._appearances[by_key[key].digest] = row.tobytes()
            self._advance(_FINGERPRINT_SHARE * len(batch))

    def _fingerprints(self, entries: list[Entry]) -> np.ndarray:
        return fingerprints_of(
            (self._appearances.get(entry.digest), entry.digest, entry.name) for entry in entries
        )

    def _hold_out(self, source: list[Entry]) -> set[bytes]:
        """Near copies stay on one side, unless no group of them can be spared."""
        firsts = group_copies(self._fingerprints(source), self._progress)
        grouped = [
            entry._replace(digest=source[first].digest)
            for entry, first in zip(source, firsts, strict=True)
        ]
        chosen = self._annotation_reader.hold_out(grouped, self._spec.seed)
        pairs = zip(source, grouped, strict=True)
        held_out = {entry.digest for entry, group in pairs if group.digest in chosen}
        return held_out or self._annotation_reader.hold_out(source, self._spec.seed)

    def _readable_files(self, split: SplitName, entries: list[Entry]) -> Iterator[bytes]:
        area = self._manifests.listings[split].area
        for entry in entries:
            self._progress.poll()
            with suppress(CoteaError):  # Decoding will report it.
                load_sizes(content := _read_unchanged(area, entry), [_GLANCE])
                yield content

    def _gather(self, split: SplitName, consumer: Consumer) -> list[Entry]:
        """The split's images with their annotations, in order of content."""
        found = self._hash(split)
        # The held-out set, and classes that masks name, must come from the images that stay.
        decides = self._spec.source.test is None or not self._annotation_reader.classes
        if split == "source_train" and self._spec.skip_unreadable and decides:
            self._images += len(found)
            bare = [Entry(digest, UNANNOTATED, each.record.image) for digest, each in found]
            kept = {entry.name for entry in self._decode(split, bare, consumer, deliver=False)}
            found = [pair for pair in found if pair[1].record.image in kept]
        annotations = (
            [UNANNOTATED] * len(found)
            if split == UNLABELLED
            else self._annotation_reader.annotate(field_of(split), [each for _, each in found])
        )
        pairs = zip(found, annotations, strict=True)
        return sorted(Entry(digest, it, each.record.image) for (digest, each), it in pairs)

    def _hash(self, split: SplitName) -> list[_Hashed]:
        listing = self._manifests.listings[split]

        def hash_file(record: Record) -> _Hashed | CoteaError:
            try:
                content = read_file(listing.area.locate(record.image))
                inspected = (
                    Inspected(record)
                    if split == UNLABELLED
                    else self._annotation_reader.inspect(record, listing.area, content)
                )
            except CoteaError as error:
                # Its traceback would keep the files' contents in memory.
                return CoteaError(error.code, error.message, error.problems)
            digest = hashlib.sha256(content).digest()
            if is_deep(content):
                self._deep.add(digest)
            return digest, inspected

        # A task for each file would cost more than hashing it.
        batches = list(_batches(listing.records, BATCH_SIZE))
        tasks = (
            self._pool.submit(lambda each: list(map(hash_file, each)), batch) for batch in batches
        )
        found = []
        for batch, task in zip(batches, _running_ahead(tasks, 2 * BATCH_SIZE), strict=True):
            for record, result in zip(batch, task.result(), strict=True):
                if isinstance(result, CoteaError):
                    self._note_unreadable(split, record.image, result)
                else:
                    found.append(result)
            self._advance(self._shares(split)[0] * len(batch))
        return found

    def _decode(
        self, split: SplitName, entries: list[Entry], consumer: Consumer, *, deliver: bool
    ) -> list[Entry]:
        """Returns the entries that could be read."""
        origin = self._origin(split)
        area = self._manifests.listings[origin].area

        def start(batch: Sequence[Entry]) -> tuple[Sequence[Entry], Request, list[Future[Pixels]]]:
            request = consumer(split, batch, self._ranges)
            pairs = zip(batch, request.views, strict=True)
            return batch, request, [self._pool.submit(_load, area, *pair) for pair in pairs]

        readable = []
        hashing, writing = self._shares(split)
        started = map(start, _batches(entries, self._batch_size))
        for batch, request, tasks in _running_ahead(started, self._batches_ahead):
            images: list[Pixels | None] = []
            for entry, task in zip(batch, tasks, strict=True):
                try:
                    images.append(task.result())
                    readable.append(entry)
                except CoteaError as error:
                    images.append(None)
                    self._note_unreadable(origin, entry.name, error)
            if deliver and not self._is_doomed:
                request.receive(images)
            self._advance((1 - hashing - _FINGERPRINT_SHARE - writing) * len(batch))
        return readable

    def _write(self, split: SplitName, entries: list[Entry], writer: PreparedWriter) -> None:
        def truths() -> Iterator[np.ndarray]:
            tasks = (
                self._pool.submit(self._annotation_reader.truth, each.annotation)
                for each in entries
            )
            for count, task in enumerate(_running_ahead(tasks, self._threads), 1):
                yield task.result()
                if count % BATCH_SIZE == 0:
                    self._advance(self._annotation_reader.share * BATCH_SIZE)

        upload = self._manifests.listings[self._origin(split)].options.dataset
        writer.write_origins(split, entries, upload)
        if split != UNLABELLED:
            self._annotation_reader.write(writer, split, truths())

    def _origin(self, split: SplitName) -> SplitName:
        """Held-out images are listed by the source."""
        return split if split in self._manifests.listings else "source_train"

    def _shares(self, split: SplitName) -> tuple[float, float]:
        """Of an image's time, before it is decoded and after."""
        annotation = 0.0 if split == UNLABELLED else self._annotation_reader.share
        return _HASHING_SHARE + annotation, annotation

    def _note_unreadable(self, split: SplitName, name: str, error: CoteaError) -> None:
        problem = (
            error.problems[0] if error.problems else problem_at(error.code, error.message, name)
        )
        self._unreadable.setdefault(split, []).append(
            _Fault(name, problem.file or name, problem.code, problem.message)
        )

    def _advance(self, images: float) -> None:
        self._fraction = min(self._fraction + images / self._images, 1.0)
        self._progress.advance(self._fraction)

    def _check_what_is_left(self, entries: dict[SplitName, list[Entry]]) -> None:
        for split in self._manifests.listings:
            if not entries[split]:
                cause = "None of its images can be read. Check the paths, or set `root`."
                self._problems.add(field_of(split), [problem_at("no_images", cause, None)])
        if not entries["source_train"]:
            return
        shown = {
            index for entry in entries["source_train"] for index, _ in entry.annotation.amounts
        }
        if len(shown) < 2:
            cause = "Its readable images show one class. Give images of two classes or more."
            self._problems.add("source.train", [problem_at("too_few_classes", cause, None)])
        elif self._spec.source.test is None and not entries["source_test"]:
            cause = "No class has an image to spare for scoring. Add images, or give `source.test`."
            self._problems.add("source.train", [problem_at("too_few_images", cause, None)])

    def _summarise(self, entries: dict[SplitName, list[Entry]]) -> DataSummary:
        warnings = [
            each for listing in self._manifests.listings.values() for each in listing.warnings
        ]
        warnings += self._annotation_reader.warnings + self._range_warnings
        skipped = self._unreadable if self._spec.skip_unreadable else {}
        for split, faults in skipped.items():
            names = quoted(sorted(fault.file for fault in faults), 5)
            warnings.append(f"{field_of(split)}: Unreadable images were left out: {names}.")
        fingerprints = {split: self._fingerprints(each) for split, each in entries.items()}
        summary = describe(
            entries,
            self._annotation_reader.classes,
            coding=self._annotation_reader.coding,
            unit=self._annotation_reader.unit,
            skipped={split: len(faults) for split, faults in skipped.items()},
            held_out=self._spec.source.test is None,
            duplicates=list(find_duplicates(entries, fingerprints, self._progress)),
            warnings=warnings,
        )
        return summary.model_copy(update={"value_ranges": self._ranges})


def _unreadable_problems(faults: list[_Fault], records: list[Record]) -> Iterator[Problem]:
    names = {fault.name for fault in faults}
    listed = {record.image: record for record in records if record.file and record.image in names}
    for name, file, code, message in sorted(faults):
        record = listed.get(name)
        place = f" It is listed in {record.file}, line {record.line}." if record else ""
        yield Problem(code=code, message=message + place, file=file)


def _load(area: Area, entry: Entry, views: Iterable[View]) -> Pixels:
    if not (wanted := list(views)):
        return {}
    content, pixels = _read_unchanged(area, entry), Pixels()
    for ranges in {view.ranges for view in wanted}:
        loaded = load_sizes(
            content, [view.size for view in wanted if view.ranges == ranges], ranges
        )
        pixels |= {View(size, ranges): each.pixels for size, each in loaded.items()}
    return pixels


def _read_unchanged(area: Area, entry: Entry) -> bytes:
    content = read_file(area.locate(entry.name))
    # Rows of other content must never be cached under this hash.
    if hashlib.sha256(content).digest() != entry.digest:
        raise CoteaError("unreadable_image", "The file changed while it was read. Try again.")
    return content


def _batches(items: Sequence[Result], size: int) -> Iterator[Sequence[Result]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _running_ahead(started: Iterable[Result], ahead: int) -> Iterator[Result]:
    """Keeps `ahead` items drawn from `started` beyond the one in hand, and no more."""
    window: deque[Result] = deque()
    for item in started:
        window.append(item)
        if len(window) > ahead:
            yield window.popleft()
    yield from window


def validate_job(
    spec: JobSpec,
    access: DataAccess,
    threads: int,
    progress: Progress = UNWATCHED,
) -> Validation:
    """Decodes every image as `prepare` does and finds the same problems, but keeps nothing."""
    scan = scan_data(spec, access, _decode_only, threads, progress)
    return Validation(
        ok=not scan.problems,
        summary=scan.summary,
        problems=scan.problems.listed(),
        skipped=scan.skipped.listed(),
    )


def _decode_only(_: SplitName, batch: Sequence[Entry], ranges: ValueRanges) -> Request:
    return Request(views=[[View((1, 1), ranges)]] * len(batch), receive=lambda _: None)

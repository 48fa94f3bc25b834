"""A job's images by split, and the steps over them that a dry run and `prepare` share."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice

import numpy as np

from cotea_core.data.annotations.base import UNANNOTATED, Entry, Inspected
from cotea_core.data.annotations.hold_out import hold_out
from cotea_core.data.dataset.decoding import (
    BATCH_SIZE,
    AnyBatch,
    Batch,
    DecodedImages,
    ImageReader,
    View,
    batched,
    running_ahead,
)
from cotea_core.data.dataset.feature_cache import FeatureCache
from cotea_core.data.dataset.job_manifests import JobManifests, read_job_manifests
from cotea_core.data.dataset.near_copies import fingerprints_of, group_copies, read_appearances
from cotea_core.data.dataset.statistics import describe, find_duplicates
from cotea_core.data.dataset.value_ranges import fit_job_ranges
from cotea_core.data.files.access import DataAccess
from cotea_core.data.files.problems import Problems, problem_at, quoted
from cotea_core.data.images.load import is_deep, read_file
from cotea_core.data.manifests.records import Record
from cotea_core.errors import CoteaError
from cotea_core.progress import UNWATCHED, Progress
from cotea_core.schemas.data_summary import NO_RANGES, DataSummary, Validation, ValueRanges
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec

# Roughly how much of an image's time each step takes, for reporting progress.
_HASHING_SHARE = 0.05
_FINGERPRINT_SHARE = 0.1
_FINGERPRINT_BATCH = 256

_HashedFile = tuple[Entry, Inspected]


class DatasetIndex:
    """Each split's entries, in order of content. Use it through `index_dataset`.

    Pass every split through `decode`, and then call `check` and `summarise`.
    """

    def __init__(
        self, manifests: JobManifests, images: ImageReader, cache: FeatureCache | None
    ) -> None:
        self.manifests, self.images = manifests, images
        self.problems, self.skipped = manifests.problems, Problems()
        self._spec, self._annotations = manifests.spec, manifests.annotation_reader
        self._deep: set[bytes] = set()
        self._appearances: dict[bytes, bytes] = {}

        hashed = {split: self._hash(split) for split in manifests.listings}
        for split, files in hashed.items():
            for batch in batched(sorted(entry for entry, _ in files), _FINGERPRINT_BATCH):
                self._appearances |= read_appearances(images, split, batch, cache)
                images.advance(_FINGERPRINT_SHARE * len(batch))
        entries = {split: self._annotate(split, hashed.pop(split)) for split in list(hashed)}
        if self._spec.source.test is None and Split.SOURCE_TRAIN in entries:
            source = entries[Split.SOURCE_TRAIN]
            groups = group_copies(self.fingerprints(source), images.progress)
            entries |= hold_out(self._annotations, source, groups, self._spec.seed)
        self.entries = {split: entries[split] for split in Split if split in entries}
        self.value_ranges, self._range_warnings = fit_job_ranges(images, entries, self._deep)

    @property
    def will_fail(self) -> bool:
        """Whether a fault that will fail the job has been found already."""
        return bool(self.problems or (self.images.unreadable and not self._spec.skip_unreadable))

    def readable(self, *splits: Split) -> Iterator[Entry]:
        """Yields the splits' entries whose files have been decoded before, if only in small."""
        for entry in (entry for split in splits for entry in self.entries[split]):
            self.images.progress.poll()
            if entry.digest in self._appearances:
                yield entry

    def sample(self, split: Split, count: int) -> list[bytes]:
        """The contents of the split's first readable files, which are a fair sample of it."""
        return list(
            filter(None, self.images.map(bytes, split, islice(self.readable(split), count)))
        )

    def fingerprints(self, entries: Iterable[Entry]) -> np.ndarray:
        return fingerprints_of(
            (self._appearances.get(entry.digest), entry.digest, entry.name) for entry in entries
        )

    def decode(
        self, split: Split, batches: Iterable[AnyBatch]
    ) -> Iterator[tuple[AnyBatch, DecodedImages]]:
        """Decodes `batches`, which cover the split, and drops the entries that cannot be read."""
        readable = []
        share = 1 - _HASHING_SHARE - _FINGERPRINT_SHARE - 2 * self._annotation_share(split)
        for batch, decoded in self.images.decode(split, batches):
            readable += [entry for entry, _ in decoded]
            yield batch, decoded
            self.images.advance(share * len(batch.images))
        self.entries[split] = readable

    def ground_truth(self, split: Split) -> Iterator[np.ndarray]:
        """Yields the label or the mask of each entry."""
        read, pool = self._annotations.ground_truth, self.images.pool
        futures = (pool.submit(read, entry.annotation) for entry in self.entries[split])
        for count, future in enumerate(running_ahead(futures, self.images.threads), 1):
            yield future.result()
            if count % BATCH_SIZE == 0:
                self.images.advance(self._annotations.time_share * BATCH_SIZE)

    def check(self) -> None:
        """Adds to `problems` and `skipped` what only decoding could show."""
        for split in self.images.unreadable:
            found = self.skipped if self._spec.skip_unreadable else self.problems
            found.add(split.field, self.images.problems(split))
        if self.problems:
            return
        for split in self.manifests.listings:
            if not self.entries[split]:
                cause = "None of its images can be read. Check the paths, or set `root`."
                self.problems.add(split.field, [problem_at("no_images", cause, None)])
        if not (source := self.entries[Split.SOURCE_TRAIN]):
            return
        if len({index for entry in source for index, _ in entry.annotation.amounts}) < 2:
            cause = "Its readable images show one class. Give images of two classes or more."
            self.problems.add("source.train", [problem_at("too_few_classes", cause, None)])
        elif self._spec.source.test is None and not self.entries[Split.SOURCE_TEST]:
            cause = "No class has an image to spare for scoring. Add images, or give `source.test`."
            self.problems.add("source.train", [problem_at("too_few_images", cause, None)])

    def summarise(self) -> DataSummary:
        warnings = [
            each for listing in self.manifests.listings.values() for each in listing.warnings
        ]
        warnings += self._annotations.warnings + self._range_warnings
        skipped = self.images.unreadable if self._spec.skip_unreadable else {}
        for split, faults in skipped.items():
            names = quoted(sorted(fault.file for fault in faults), 5)
            warnings.append(f"{split.field}: Unreadable images were left out: {names}.")
        fingerprints = {split: self.fingerprints(each) for split, each in self.entries.items()}
        summary = describe(
            self.entries,
            self._annotations,
            value_ranges=self.value_ranges,
            skipped={split: len(faults) for split, faults in skipped.items()},
            held_out=self._spec.source.test is None,
            duplicates=list(find_duplicates(self.entries, fingerprints, self.images.progress)),
            warnings=warnings,
        )
        self.images.progress.advance(1)
        return summary

    def _hash(self, split: Split) -> list[_HashedFile]:
        """Reads each file once to hash it, and opens its annotation."""
        listing = self.manifests.listings[split]

        def hash_file(record: Record) -> _HashedFile | CoteaError:
            try:
                content = read_file(listing.area.locate(record.image))
                inspected = (
                    self._annotations.inspect(record, listing.area, content)
                    if split.labelled
                    else Inspected(record)
                )
            except CoteaError as error:
                # Its traceback would keep the files' contents in memory.
                return CoteaError(error.code, error.message, error.problems)
            digest = hashlib.sha256(content).digest()
            if is_deep(content):
                self._deep.add(digest)
            return Entry(digest, UNANNOTATED, record.image), inspected

        # A future for each file would cost more than hashing it.
        started = (
            (batch, self.images.pool.submit(lambda each: list(map(hash_file, each)), batch))
            for batch in batched(listing.records, BATCH_SIZE)
        )
        files = []
        for batch, future in running_ahead(started, 2 * BATCH_SIZE):
            for record, result in zip(batch, future.result(), strict=True):
                if isinstance(result, CoteaError):
                    self.images.note_unreadable(split, record.image, result)
                else:
                    files.append(result)
            self.images.advance((_HASHING_SHARE + self._annotation_share(split)) * len(batch))
        return files

    def _annotate(self, split: Split, files: list[_HashedFile]) -> list[Entry]:
        if not split.labelled:
            return sorted(entry for entry, _ in files)
        # The held-out set, and classes that masks name, must come from the images that stay.
        decides = self._spec.source.test is None or not self._annotations.classes
        if split == Split.SOURCE_TRAIN and self._spec.skip_unreadable and decides:
            unreadable = {entry for entry, _ in files if entry.digest not in self._appearances}
            for _, decoded in self.images.decode(
                split, _trial_batches(list(unreadable), NO_RANGES)
            ):
                unreadable -= {entry for entry, _ in decoded}
                self.images.progress.poll()
            files = [(entry, each) for entry, each in files if entry not in unreadable]
        annotations = self._annotations.annotate(split.field, [each for _, each in files])
        pairs = zip(files, annotations, strict=True)
        return sorted(
            Entry(entry.digest, annotation, entry.name) for (entry, _), annotation in pairs
        )

    def _annotation_share(self, split: Split) -> float:
        return self._annotations.time_share if split.labelled else 0.0


@contextmanager
def index_dataset(
    manifests: JobManifests, threads: int, progress: Progress, cache: FeatureCache | None = None
) -> Iterator[DatasetIndex]:
    """Hashes, fingerprints and annotates the files, holds some out, and fits the value ranges."""
    with closing(ImageReader(manifests.listings, threads, progress)) as images:
        yield DatasetIndex(manifests, images, cache)


def validate_job(
    spec: JobSpec, access: DataAccess, threads: int, progress: Progress = UNWATCHED
) -> Validation:
    """Decodes every image as `prepare` does and finds the same problems, but keeps nothing."""
    with index_dataset(read_job_manifests(spec, access, progress), threads, progress) as dataset:
        for split, entries in dataset.entries.items():
            for _ in dataset.decode(split, _trial_batches(entries, dataset.value_ranges)):
                pass
        dataset.check()
        return Validation(
            ok=not dataset.problems,
            summary=dataset.summarise(),
            problems=dataset.problems.listed(),
            skipped=dataset.skipped.listed(),
        )


def _trial_batches(entries: Sequence[Entry], ranges: ValueRanges) -> Iterator[Batch]:
    """Yields batches that ask for one pixel of each image, to learn whether it can be decoded."""
    views = [View((1, 1), ranges)]
    return (Batch([(entry, views) for entry in batch]) for batch in batched(entries, BATCH_SIZE))

"""Reading and decoding a job's image files on a pool of threads, a little ahead of their use."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from cotea_core.data.annotations.base import Entry
from cotea_core.data.files.problems import problem_at
from cotea_core.data.images.load import Size, load_sizes, read_file
from cotea_core.data.manifests.read import Listing
from cotea_core.errors import CoteaError, Problem
from cotea_core.progress import Progress
from cotea_core.schemas.data_summary import ValueRanges
from cotea_core.schemas.splits import Split

BATCH_SIZE = 32
_SMALLEST_BATCH = 4
_BATCH_PIXELS = BATCH_SIZE * 512 * 512


class View(NamedTuple):
    """The size and the value ranges in which a network takes an image."""

    size: Size
    ranges: ValueRanges | None


Pixels = dict[View, np.ndarray]


@dataclass
class Batch:
    """Images to decode, each with the views that are wanted. One with none is not even read."""

    images: Sequence[tuple[Entry, Collection[View]]]


Item = TypeVar("Item")
AnyBatch = TypeVar("AnyBatch", bound=Batch)
DecodedImages = list[tuple[Entry, Pixels]]


class Unreadable(NamedTuple):
    name: str
    file: str
    """The file at fault, which is the image or its mask."""
    code: str
    message: str


class ImageReader:
    """Opens the images of a job's listings, and records those that cannot be read."""

    def __init__(self, listings: Mapping[Split, Listing], threads: int, progress: Progress) -> None:
        self.threads, self.progress = threads, progress
        self.pool = ThreadPoolExecutor(threads, thread_name_prefix="decode")
        self.unreadable: defaultdict[Split, list[Unreadable]] = defaultdict(list)
        self._listings = listings
        self._images = sum(len(listing.records) for listing in listings.values())
        self._fraction = 0.0

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)

    def advance(self, images: float) -> None:
        """Reports that work worth this many whole images has been done."""
        self._fraction = min(self._fraction + images / self._images, 1.0)
        self.progress.advance(self._fraction)

    def listed_in(self, split: Split) -> Split:
        """The split whose manifest lists these images. Held-out ones are in the source's."""
        return split if split in self._listings else Split.SOURCE_TRAIN

    def batch_size(self, image_pixels: int) -> int:
        """A few batches are in memory at once, so they shrink as their images grow."""
        return min(max(_BATCH_PIXELS // image_pixels, _SMALLEST_BATCH, self.threads), BATCH_SIZE)

    def read(self, split: Split, entry: Entry) -> bytes:
        content = read_file(self._listings[self.listed_in(split)].area.locate(entry.name))
        # Rows of other content must never be cached under this hash.
        if hashlib.sha256(content).digest() != entry.digest:
            raise CoteaError("unreadable_image", "The file changed while it was read. Try again.")
        return content

    def map(
        self, function: Callable[[bytes], Item], split: Split, entries: Iterable[Entry]
    ) -> Iterator[Item | None]:
        """Applies `function` to each file's content. A fault gives None: `decode` records it."""

        def apply(entry: Entry) -> Item | None:
            with suppress(CoteaError):
                return function(self.read(split, entry))
            return None

        for result in self.pool.map(apply, entries):
            self.progress.poll()
            yield result

    def decode(
        self, split: Split, batches: Iterable[AnyBatch]
    ) -> Iterator[tuple[AnyBatch, DecodedImages]]:
        """Yields each batch with its readable images, while the next few are being decoded."""

        def start(batch: Batch) -> list[Future[Pixels]]:
            return [self.pool.submit(self._load, split, *image) for image in batch.images]

        started = ((batch, start(batch)) for batch in batches)
        for batch, futures in running_ahead(started, 2 + self.threads // BATCH_SIZE):
            decoded = []
            for (entry, _), future in zip(batch.images, futures, strict=True):
                try:
                    decoded.append((entry, future.result()))
                except CoteaError as error:
                    self.note_unreadable(split, entry.name, error)
            yield batch, decoded

    def note_unreadable(self, split: Split, name: str, error: CoteaError) -> None:
        problem = next(iter(error.problems), problem_at(error.code, error.message, name))
        fault = Unreadable(name, problem.file or name, problem.code, problem.message)
        self.unreadable[self.listed_in(split)].append(fault)

    def problems(self, split: Split) -> Iterator[Problem]:
        """Yields a problem for each unreadable image, with the line that lists it."""
        names = {fault.name for fault in self.unreadable[split]}
        listed = {
            it.image: it for it in self._listings[split].records if it.image in names and it.file
        }
        for name, file, code, message in sorted(self.unreadable[split]):
            record = listed.get(name)
            place = f" It is listed in {record.file}, line {record.line}." if record else ""
            yield Problem(code=code, message=message + place, file=file)

    def _load(self, split: Split, entry: Entry, views: Collection[View]) -> Pixels:
        if not views:
            return {}
        content, pixels = self.read(split, entry), Pixels()
        for ranges in {view.ranges for view in views}:
            loaded = load_sizes(content, [it.size for it in views if it.ranges == ranges], ranges)
            pixels |= {View(size, ranges): each.pixels for size, each in loaded.items()}
        return pixels


def batched(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def running_ahead(started: Iterable[Item], ahead: int) -> Iterator[Item]:
    """Keeps `ahead` items drawn from `started` beyond the one in hand, and no more."""
    window: deque[Item] = deque()
    for item in started:
        window.append(item)
        if len(window) > ahead:
            yield window.popleft()
    yield from window

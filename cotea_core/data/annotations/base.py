"""An image's label or mask, and the steps by which a job's are read."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple
from zipfile import ZipFile

import numpy as np

from cotea_core.data.annotations.mask_files import MaskSummary
from cotea_core.data.files.access import Area
from cotea_core.data.files.problems import Problems
from cotea_core.data.manifests.read import Listing
from cotea_core.data.manifests.records import Record
from cotea_core.errors import Problem
from cotea_core.schemas.data_summary import Unit
from cotea_core.schemas.labels import IGNORE, Coding

Listings = Mapping[str, Listing]
"""The labelled manifests, by the field that names them. The first fixes the classes."""
Codes = Mapping[int, int | str]
"""What to write or draw for each class, by its place. Empty where that is its name, or unknown."""


class Annotation(NamedTuple):
    """An image's label or mask."""

    key: bytes
    """Two annotations have the same key if they have the same content."""
    amounts: tuple[tuple[int, int], ...]
    """Each class that it shows, as its index with its number of images or pixels."""


UNANNOTATED = Annotation(b"", ())


class Entry(NamedTuple):
    """One image of a split. Entries sort by content, so names cannot influence training."""

    digest: bytes
    annotation: Annotation
    name: str


class Inspected(NamedTuple):
    """A record whose files could be opened."""

    record: Record
    mask: MaskSummary | None = None
    fault: Problem | None = None
    """This is a fault that `skip_unreadable` does not excuse."""


class AnnotationReader(ABC):
    """Reads one job's labels or masks. The methods are called in the order in which they stand."""

    unit: ClassVar[Unit]
    """A class's size is counted in these."""
    time_share: ClassVar[float]
    """Opening an annotation once takes about this share of its image's time."""

    def __init__(
        self,
        given: Sequence[str] | None,
        problems: Problems,
        title: str,
        learned: Coding | None = None,
    ) -> None:
        """`given` is the class list, if there is one already, and `title` its name in messages.

        With a model's coding as `learned`, a manifest is read as its job would read a test set.
        """
        self.classes = list(given or ())
        """The list is empty while only the masks' pixels can tell the classes."""
        self.coding = Coding()
        self.warnings: list[str] = []
        self._learned = learned
        self._given = given
        self._title = title
        self._problems = problems

    @abstractmethod
    def check(self, listing: Listing, *, complete: bool) -> Iterable[Problem]:
        """Yields the faults in the rows. If `complete`, every image needs an annotation."""

    @abstractmethod
    def settle_classes(self, listings: Listings) -> None:
        """Settles the classes, as far as that opens no image or mask."""

    def inspect(self, record: Record, area: Area, image: bytes | None) -> Inspected:
        """Opens what annotates the image, whose content may be given, or raises. Thread-safe."""
        return Inspected(record)

    @abstractmethod
    def annotate(self, field: str, inspected: Sequence[Inspected]) -> list[Annotation]:
        """Gives each image's annotation. Manifests come in the order of `settle_classes`."""

    @abstractmethod
    def choose_held_out(self, entries: Sequence[Entry], seed: int) -> set[bytes]:
        """Gives the content hashes of the images to keep for scoring."""

    @abstractmethod
    def ground_truth(self, annotation: Annotation) -> np.ndarray:
        """Gives a 0-d class index, or a mask of class indices. Thread-safe."""

    @abstractmethod
    def save(self, stem: Path, ground_truth: Iterable[np.ndarray]) -> None:
        """Stores a split's labels or masks in files whose paths start with `stem`."""

    def scarce_classes(self, sizes: Counter[str]) -> dict[str, str]:
        """Describes each class that is too small to learn. A count of pixels cannot show that."""
        return {}

    def imbalance_warnings(self, sizes: Counter[str]) -> Iterable[str]:
        """Warns of unequal classes, unless the task's metric already weighs them alike."""
        return ()

    @staticmethod
    @abstractmethod
    def how_to_annotate(classes: Sequence[str], coding: Coding | None) -> tuple[str, Codes]:
        """Gives the first step in a labelling sample's notes, and the codes that those list."""

    @staticmethod
    @abstractmethod
    def add_blanks(sample: ZipFile, images: Iterable[str]) -> None:
        """Adds the place where a person annotates a labelling sample's numbered images."""


def codes_by_class(classes_by_code: Mapping[int, int]) -> dict[int, int]:
    return {at: code for code, at in classes_by_code.items() if at != IGNORE}

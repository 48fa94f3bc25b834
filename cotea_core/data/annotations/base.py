"""An image's label or mask, and the steps by which a job's are read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from cotea_core.data.annotations.mask_files import MaskFacts
from cotea_core.data.dataset.prepared import PreparedWriter
from cotea_core.data.dataset.statistics import Annotation, Entry
from cotea_core.data.files.access import Area
from cotea_core.data.files.problems import Problems
from cotea_core.data.manifests.read import Listing
from cotea_core.data.manifests.records import Record
from cotea_core.errors import Problem
from cotea_core.schemas.data_summary import Unit
from cotea_core.schemas.labels import Coding
from cotea_core.schemas.splits import SplitName

Listings = Mapping[str, Listing]
"""The labelled manifests, by the field that names them. The first fixes the classes."""


class Inspected(NamedTuple):
    """A record whose files could be opened."""

    record: Record
    mask: MaskFacts | None = None
    fault: Problem | None = None
    """One that `skip_unreadable` does not excuse."""


class AnnotationReader(ABC):
    """One job's annotations. The methods are called in the order in which they stand."""

    unit: ClassVar[Unit]
    """What a class's amount counts."""
    share: ClassVar[float]
    """About how much of an image's time goes to opening its annotation once."""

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
        """Empty while only the masks can tell."""
        self.coding = Coding()
        self.warnings: list[str] = []
        self._learned = learned
        self._given = given
        self._title = title
        self._problems = problems

    @abstractmethod
    def check(self, listing: Listing, *, complete: bool) -> Iterable[Problem]:
        """Faults in the rows. If `complete`, every image needs an annotation."""

    @abstractmethod
    def settle_classes(self, listings: Listings) -> None:
        """Settles the classes, as far as that opens no image or mask."""

    def inspect(self, record: Record, area: Area, image: bytes | None) -> Inspected:
        """Opens what annotates the image, whose content may be given, or raises. Thread-safe."""
        return Inspected(record)

    @abstractmethod
    def annotate(self, field: str, inspected: Sequence[Inspected]) -> list[Annotation]:
        """For each of a manifest's images. Manifests come in the order of `settle_classes`."""

    @abstractmethod
    def hold_out(self, entries: Sequence[Entry], seed: int) -> set[bytes]:
        """Which contents to keep for scoring."""

    @abstractmethod
    def truth(self, annotation: Annotation) -> np.ndarray:
        """A 0-d class index, or a mask of them. Thread-safe."""

    @abstractmethod
    def write(self, writer: PreparedWriter, split: SplitName, truths: Iterable[np.ndarray]) -> None:
        """Stores a split's annotations."""

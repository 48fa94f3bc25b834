"""The domains, and the sets of images that a job gives for each."""

from enum import StrEnum
from typing import Literal, Self


class Domain(StrEnum):
    """Where images come from. As text it is its name, which is also its field in a job."""

    SOURCE = "source"
    TARGET = "target"

    @property
    def number(self) -> int:
        """Its place among the domains, which seeds the order of its batches."""
        return list(Domain).index(self)


class Split(StrEnum):
    """One set of a domain's images. As text it is its name, such as `source_train`."""

    SOURCE_TRAIN = Domain.SOURCE, "train", True
    SOURCE_TEST = Domain.SOURCE, "test", True
    TARGET_TRAIN = Domain.TARGET, "train", False
    TARGET_TEST = Domain.TARGET, "test", True

    domain: Domain
    role: Literal["train", "test"]
    labelled: bool

    def __new__(cls, domain: Domain, role: Literal["train", "test"], labelled: bool) -> Self:
        split = str.__new__(cls, f"{domain}_{role}")
        split._value_ = f"{domain}_{role}"
        split.domain, split.role, split.labelled = domain, role, labelled
        return split

    @property
    def field(self) -> str:
        """The job's field that names the split's manifest, such as `source.train`."""
        return f"{self.domain}.{self.role}"


TRAINING_SPLITS = tuple(split for split in Split if split.role == "train")
TEST_SPLITS = tuple(split for split in Split if split.role == "test")
SOURCE_FIELD = Split.SOURCE_TRAIN.field
DATA_FIELD = "data"
"""The field of a manifest that is scored on its own."""

"""The domains, and the sets of images that a job gives for each."""

from enum import StrEnum
from typing import Literal, Self, get_args

Domain = Literal["source", "target"]
DOMAINS: tuple[Domain, ...] = get_args(Domain)


class Split(StrEnum):
    """One set of a domain's images. As text it is its name, such as `source_train`."""

    SOURCE_TRAIN = "source", "train", True
    SOURCE_TEST = "source", "test", True
    TARGET_TRAIN = "target", "train", False
    TARGET_TEST = "target", "test", True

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

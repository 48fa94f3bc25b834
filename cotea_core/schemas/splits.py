"""The domains, and the sets of images that a job gives for each."""

from typing import Literal, get_args

SplitName = Literal["source_train", "source_test", "target_train", "target_test"]
SPLITS: tuple[SplitName, ...] = get_args(SplitName)
TRAINING_SPLITS: tuple[SplitName, ...] = ("source_train", "target_train")
UNLABELLED: SplitName = "target_train"
SOURCE_FIELD = "source.train"
DATA_FIELD = "data"
"""The field of a manifest that is scored on its own."""


def field_of(split: SplitName) -> str:
    """The job's field that names the split, as `source.train`."""
    return split.replace("_", ".")

"""Whether a folder's or a file's name says that it holds images or masks."""

import re
from functools import lru_cache
from typing import Literal

from cotea_core.data.readers.records import known_split

Role = Literal["image", "mask"]

_IMAGE_WORDS = frozenset(
    {"image", "images", "img", "imgs", "jpegimages", "rgb", "input", "inputs", "leftimg8bit"}
    | {"photos", "frames", "original", "originals", "raw", "sat", "anon"}
)
_MASK_WORDS = frozenset(
    {"mask", "masks", "label", "labels", "annotation", "annotations", "ann", "anno", "annot"}
    | {"gt", "gts", "gtfine", "gtcoarse", "groundtruth", "truth", "seg", "segs", "segmentation"}
    | {"segmentations", "manual", "manual1", "manual2", "1stho", "2ndho", "trimaps", "semantic"}
    | {"segmentationclass", "segmentationobject", "labelids", "labeltrainids"}
)
_FILLER_WORDS = frozenset({"dir", "ground", "1st", "2nd"})
_SEPARATORS = re.compile(r"[\s_.-]+")
_JOINED_TO_SPLIT = re.compile(r"^(train|val|test)(?=annot|mask|label|im)")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=Masks?$|Labels?$|Images?$)")


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """In lower case. `trainannot` and `PedMasks` are two words each."""
    text = _JOINED_TO_SPLIT.sub(r"\1 ", _CAMEL_HUMP.sub(" ", name).casefold())
    return tuple(filter(None, _SEPARATORS.split(text)))


def role_of_word(word: str) -> Role | None:
    return "mask" if word in _MASK_WORDS else "image" if word in _IMAGE_WORDS else None


@lru_cache(maxsize=4096)
def role_of(folder: str) -> Role | None:
    """`mask_images` holds masks."""
    roles = set(map(role_of_word, words_of(folder)))
    return "mask" if "mask" in roles else "image" if "image" in roles else None


@lru_cache(maxsize=4096)
def split_of(folder: str) -> str | None:
    """Of a folder such as `val`, `train_images` or `train2017`."""
    words = [word.rstrip("0123456789") for word in words_of(folder)]
    splits = {split for word in words if (split := known_split(word))}
    return splits.pop() if len(splits) == 1 and (len(words) == 1 or role_of(folder)) else None


@lru_cache(maxsize=4096)
def without_role(folder: str) -> str:
    """What a folder of images and its folder of masks have in common."""
    words = words_of(folder)
    return " ".join(word for word in words if not role_of_word(word) and word not in _FILLER_WORDS)

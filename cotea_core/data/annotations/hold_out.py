"""Choosing the source images that are kept for scoring."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from cotea_core.data.annotations.base import AnnotationReader, Entry
from cotea_core.schemas.splits import Split

_HELD_OUT_ONE_IN = 5
_MAX_HELD_OUT = 100


def hold_out(
    reader: AnnotationReader, source: Sequence[Entry], groups: Sequence[int], seed: int
) -> dict[Split, list[Entry]]:
    """Divides the source in two. Near copies stay on one side, unless no group can be spared.

    `groups` gives, for each entry, the row of the first of its near copies.
    """
    pairs = [(entry, source[first].digest) for entry, first in zip(source, groups, strict=True)]
    chosen = reader.choose_held_out([entry._replace(digest=group) for entry, group in pairs], seed)
    held_out = {entry.digest for entry, group in pairs if group in chosen}
    held_out = held_out or reader.choose_held_out(source, seed)
    return {
        Split.SOURCE_TRAIN: [entry for entry in source if entry.digest not in held_out],
        Split.SOURCE_TEST: [entry for entry in source if entry.digest in held_out],
    }


def choose_held_out(images: Iterable[tuple[bytes, Hashable]], seed: int) -> set[bytes]:
    """Chooses the contents to hold out, from each image's content hash and class.

    Images with one hash go together, even where their labels differ.
    """
    copies: defaultdict[bytes, list[Hashable]] = defaultdict(list)
    for digest, label in images:
        copies[digest].append(label)
    sizes = Counter(label for labels in copies.values() for label in labels)
    room = {label: _room(size) for label, size in sizes.items()}
    held_out: set[bytes] = set()
    taken: Counter[Hashable] = Counter()
    order = _shuffled(copies, seed)
    # A small class may have no group of copies that fits. It can then spare up to half.
    for is_second_try in (False, True):
        for digest in order:
            if digest in held_out or (is_second_try and all(map(taken.get, copies[digest]))):
                continue
            needed = Counter(copies[digest])
            if all(
                taken[label] + count <= (sizes[label] // 2 if is_second_try else room[label])
                for label, count in needed.items()
            ):
                held_out.add(digest)
                taken.update(needed)
    return held_out


def choose_held_out_scenes(images: Sequence[tuple[bytes, Sequence[int]]], seed: int) -> set[bytes]:
    """Chooses among images that show many classes, so that each class keeps a training image."""
    copies = Counter(digest for digest, _ in images)
    shown: defaultdict[bytes, set[int]] = defaultdict(set)
    for digest, classes in images:
        shown[digest].update(classes)
    left = Counter(label for classes in shown.values() for label in classes)
    room = _room(len(images))
    held_out: set[bytes] = set()
    for digest in _shuffled(shown, seed):
        fits = copies[digest] <= (room if held_out else max(room, len(images) // 2))
        if fits and min((left[each] for each in shown[digest]), default=0) > 1:
            held_out.add(digest)
            room -= copies[digest]
            left.subtract(shown[digest])
    return held_out


def _room(images: int) -> int:
    return min(max(images // _HELD_OUT_ONE_IN, 1), _MAX_HELD_OUT, images - 1)


def _shuffled(digests: Iterable[bytes], seed: int) -> list[bytes]:
    salt = seed.to_bytes(8)
    return sorted(digests, key=lambda digest: hashlib.sha256(salt + digest).digest())

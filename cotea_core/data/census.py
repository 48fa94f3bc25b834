"""Counting a job's images, and noticing what could mislead its scores."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from cotea_core.data.coding import Coding
from cotea_core.data.problems import quoted
from cotea_core.data.splits import TRAINING_SPLITS, UNLABELLED, SplitName, field_of
from cotea_core.data.summary import DataSummary, Duplicates, SplitSummary, Unit

_EXAMPLES = 5
_TEST: tuple[SplitName, ...] = ("source_test", "target_test")


class Annotation(NamedTuple):
    """An image's label or mask."""

    key: bytes
    """Stands for its content."""
    amounts: tuple[tuple[int, int], ...]
    """The index of each class in it, and how many images or pixels that has."""


UNANNOTATED = Annotation(b"", ())


class Entry(NamedTuple):
    """One image of a split. Entries sort by content, so names cannot influence training."""

    digest: bytes
    annotation: Annotation
    name: str


def describe(
    entries: Mapping[SplitName, Sequence[Entry]],
    classes: list[str],
    *,
    coding: Coding,
    unit: Unit,
    skipped: Mapping[SplitName, int],
    held_out: bool,
    warnings: Sequence[str],
) -> DataSummary:
    splits = {
        split: _describe_split(
            each, None if split == UNLABELLED else classes, skipped.get(split, 0)
        )
        for split, each in entries.items()
    }
    duplicates = list(_find_duplicates(entries))
    return DataSummary(
        classes=classes,
        coding=coding,
        unit=unit,
        splits=splits,
        source_test_held_out=held_out,
        duplicates=duplicates,
        warnings=[*warnings, *_doubts(entries, splits, duplicates)],
    )


def _describe_split(
    entries: Sequence[Entry], classes: list[str] | None, skipped: int
) -> SplitSummary:
    content = hashlib.sha256()
    counts: Counter[int] = Counter()
    for digest, annotation, _ in entries:
        content.update(digest + annotation.key)
        for index, amount in annotation.amounts:
            counts[index] += amount
    per_class = None if classes is None else {name: counts[at] for at, name in enumerate(classes)}
    return SplitSummary(
        images=len(entries), per_class=per_class, skipped=skipped, content_hash=content.hexdigest()
    )


def _find_duplicates(entries: Mapping[SplitName, Sequence[Entry]]) -> Iterator[Duplicates]:
    for train, test in product(TRAINING_SPLITS, _TEST):
        trained_on = {entry.digest for entry in entries.get(train, ())}
        if names := sorted(
            each.name for each in entries.get(test, ()) if each.digest in trained_on
        ):
            yield Duplicates(train=train, test=test, images=len(names), examples=names[:_EXAMPLES])


def _doubts(
    entries: Mapping[SplitName, Sequence[Entry]],
    splits: Mapping[SplitName, SplitSummary],
    duplicates: Sequence[Duplicates],
) -> Iterator[str]:
    for each in duplicates:
        yield (
            f"{field_of(each.test)}: {each.images:,} of its {splits[each.test].images:,} images "
            f"also appear in {field_of(each.train)}, so its scores may be too high. "
            f"One is {each.examples[0]!r}."
        )
    source = splits.get("source_train")
    if source and (
        empty := [name for name, count in (source.per_class or {}).items() if not count]
    ):
        yield f"source.train: Classes without examples cannot be learnt: {quoted(empty)}."
    for split, images in entries.items():
        if disputed := [
            f"{first.name} = {second.name}"
            for first, second in pairwise(images)
            if first.digest == second.digest and first.annotation != second.annotation
        ]:
            pairs = quoted(disputed, _EXAMPLES)
            yield f"{field_of(split)}: Identical files differ in label: {pairs}."

"""Counting a job's images, and noticing what could mislead its scores."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, pairwise, product

import numpy as np

from cotea_core.data.annotations.base import AnnotationReader, Entry
from cotea_core.data.dataset.near_copies import find_copies
from cotea_core.data.files.problems import quoted
from cotea_core.progress import Progress
from cotea_core.schemas.data_summary import DataSummary, Duplicates, SplitSummary, ValueRanges
from cotea_core.schemas.splits import TEST_SPLITS, TRAINING_SPLITS, Split

_EXAMPLES = 5


def describe(
    entries: Mapping[Split, Sequence[Entry]],
    annotations: AnnotationReader,
    *,
    value_ranges: ValueRanges,
    skipped: Mapping[Split, int],
    held_out: bool,
    duplicates: list[Duplicates],
    warnings: Sequence[str],
) -> DataSummary:
    classes = annotations.classes
    splits = {
        split: _describe_split(each, classes if split.labelled else None, skipped.get(split, 0))
        for split, each in entries.items()
    }
    return DataSummary(
        classes=classes,
        coding=annotations.coding,
        value_ranges=value_ranges,
        unit=annotations.unit,
        splits=splits,
        source_test_held_out=held_out,
        duplicates=duplicates,
        warnings=[
            *warnings,
            *_duplicate_warnings(entries, splits, duplicates),
            *_class_warnings(splits, annotations, held_out),
        ],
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


def find_duplicates(
    entries: Mapping[Split, Sequence[Entry]],
    fingerprints: Mapping[Split, np.ndarray],
    progress: Progress,
) -> Iterator[Duplicates]:
    """Finds the test images that are copies or near copies of training images."""
    for train, test in product(TRAINING_SPLITS, TEST_SPLITS):
        if train not in entries or test not in entries:
            continue
        copied = find_copies(fingerprints[test], fingerprints[train], progress)
        if names := sorted(each.name for each in compress(entries[test], copied)):
            yield Duplicates(train=train, test=test, images=len(names), examples=names[:_EXAMPLES])


def _duplicate_warnings(
    entries: Mapping[Split, Sequence[Entry]],
    splits: Mapping[Split, SplitSummary],
    duplicates: Sequence[Duplicates],
) -> Iterator[str]:
    for each in duplicates:
        yield (
            f"{each.test.field}: {each.images:,} of its {splits[each.test].images:,} images "
            f"also appear in {each.train.field}, as they are or as near copies, so its scores "
            f"may be too high. One is {each.examples[0]!r}."
        )
    for split, images in entries.items():
        if disputed := [
            f"{first.name} = {second.name}"
            for first, second in pairwise(images)
            if first.digest == second.digest and first.annotation != second.annotation
        ]:
            pairs = quoted(disputed, _EXAMPLES)
            yield f"{split.field}: Identical files differ in label: {pairs}."


def _class_warnings(
    splits: Mapping[Split, SplitSummary], annotations: AnnotationReader, held_out: bool
) -> Iterator[str]:
    trained, scored = (
        Counter(splits[split].per_class if split in splits else None)
        for split in (Split.SOURCE_TRAIN, Split.SOURCE_TEST)
    )
    if empty := [name for name, count in trained.items() if not count]:
        yield f"source.train: Classes without examples cannot be learnt: {quoted(empty)}."
    sizes = trained + scored if held_out else +trained
    few = annotations.scarce_classes(sizes)
    if few:
        yield (
            "source.train: These classes have too few images to be learnt and scored reliably: "
            f"{quoted(few.values(), show=str)}. Add images."
        )
    if held_out and (unscored := [it for it in sizes if not scored[it] and it not in few]):
        yield (
            "source.train: No held-out image shows these classes, so the source's scores say "
            f"nothing of them: {quoted(unscored)}. Add other images of them, or give `source.test`."
        )
    yield from annotations.imbalance_warnings(sizes)

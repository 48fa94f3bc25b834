"""The domains in a folder, the tasks between them, and targets with a changed class mix."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any

from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.files.access import DataAccess
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec

SHIFTS = ("none", "partial", "long-tailed", "same-domain")
_PARTIAL_SHARE = 0.4
_TAIL_RATIO = 20

ByClass = dict[str, list[str]]
"""Image paths, in the order of the class list."""


@dataclass(frozen=True)
class Domain:
    name: str
    train: Path
    test: Path | None
    """None for a domain that was published unsplit, as Office-Home is."""


def find_tasks(collection: Path) -> Iterator[tuple[Domain, Domain]]:
    """Every ordered pair of the collection's domains."""
    domains = []
    for folder in sorted(collection.resolve().iterdir()):
        lists = [folder.with_name(f"{folder.name}_{split}.txt") for split in ("train", "test")]
        if all(file.exists() for file in lists):  # DomainNet
            domains.append(Domain(folder.name, *lists))
        elif (folder / "train").is_dir():
            domains.append(Domain(folder.name, folder / "train", folder / "test"))
        elif folder.is_dir() and any(child.is_dir() for child in folder.iterdir()):
            domains.append(Domain(folder.name, folder, None))
    return permutations(domains, 2)


def manifests(source: Domain, target: Domain, shift: str, seed: int) -> dict[str, Any]:
    """A job's `source` and `target`. Labels shape a shifted target; training never gets them."""
    rng = random.Random(seed)
    source_train, source_test = _read(source)
    target_train, target_test = _read(target)
    if shift == "same-domain":
        (source_train, target_train), target_test = _halve(source_train, rng), source_test
    elif shift != "none":
        target_train, target_test = (_cut(each, shift, rng) for each in (target_train, target_test))
    unlabelled = [{"image": image} for images in target_train.values() for image in images]
    return {
        "source": {"train": _items(source_train), "test": _items(source_test)},
        "target": {"train": {"items": unlabelled}, "test": _items(target_test)},
    }


@cache
def _read(domain: Domain) -> tuple[ByClass, ByClass]:
    paths = {"train": str(domain.train), "test": domain.test and str(domain.test)}
    spec = JobSpec.model_validate({"source": paths, "target": {"train": paths["train"]}})
    manifests = read_job_manifests(spec, DataAccess())
    manifests.problems.raise_if_any()
    classes, splits = manifests.classes, []
    for split in (Split.SOURCE_TRAIN, Split.SOURCE_TEST)[: 2 if domain.test else 1]:
        images, indices = defaultdict(list), manifests.annotation_reader.indices[split.field]
        for record in manifests.listings[split].records:
            images[classes[indices[record.label or ""]]].append(record.image)
        splits.append({name: sorted(images[name]) for name in classes})
    return (splits[0], splits[1]) if domain.test else _halve(splits[0], random.Random(0))


def _halve(images: ByClass, rng: random.Random) -> tuple[ByClass, ByClass]:
    shuffled = {name: rng.sample(each, len(each)) for name, each in images.items()}
    first, second = ({name: each[at::2] for name, each in shuffled.items()} for at in (0, 1))
    return first, second


def _cut(images: ByClass, shift: str, rng: random.Random) -> ByClass:
    if shift == "partial":
        return dict(list(images.items())[: round(_PARTIAL_SHARE * len(images))])
    shares = [_TAIL_RATIO ** (-rank / (len(images) - 1)) for rank in range(len(images))]
    return {
        name: rng.sample(each, min(len(each), max(1, round(share * len(each)))))
        for (name, each), share in zip(images.items(), shares, strict=True)
    }


def _items(images: ByClass) -> dict[str, Any]:
    return {"items": [{"image": i, "label": name} for name, each in images.items() for i in each]}

"""The folder that `prepare` writes and later stages read."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from cotea_core.data.annotations.base import Entry
from cotea_core.data.annotations.labels import load_labels
from cotea_core.data.annotations.masks import load_masks
from cotea_core.data.dataset.decoding import Batch, DecodedImages, View, batched
from cotea_core.data.dataset.feature_cache import CacheLookup, Encoder, FeatureCache, cache_key
from cotea_core.data.dataset.index import DatasetIndex
from cotea_core.data.files.access import DataAccess
from cotea_core.data.files.problems import error_at
from cotea_core.data.images.load import read_file
from cotea_core.errors import CoteaError
from cotea_core.schemas.data_summary import DataSummary, ValueRanges
from cotea_core.schemas.splits import Split

_INDEX_FILE = "data.json"
_FINGERPRINTS_FILE = "source_train.fingerprints"
_MOST_FINGERPRINTS = 50_000


class _RowLayout(BaseModel):
    dtype: str
    shape: tuple[int, ...]


class _Index(BaseModel):
    summary: DataSummary
    layouts: dict[str, _RowLayout]
    uploads: dict[Split, str | None]


def _inputs_file(split: Split, encoder_name: str) -> str:
    return f"{split}.{encoder_name}.raw"


class PreparedData:
    """A split's inputs, labels or masks, and names are in the same order."""

    def __init__(self, folder: Path) -> None:
        index = _Index.model_validate_json((folder / _INDEX_FILE).read_bytes())
        self._folder = folder
        self._layouts = index.layouts
        self._uploads = index.uploads
        self._names: dict[Split, list[str]] = {}
        self.summary: DataSummary = index.summary
        self.classes: list[str] = index.summary.classes
        self.splits: list[Split] = list(index.summary.splits)

    def inputs(self, split: Split, encoder_name: str) -> np.ndarray:
        """Gives the encoder's rows, mapped read-only from disk."""
        file = _inputs_file(split, encoder_name)
        layout = self._layouts[file]
        shape = (self.summary.splits[split].images, *layout.shape)
        return np.memmap(self._folder / file, layout.dtype, "r", shape=shape)

    def labels(self, split: Split) -> np.ndarray:
        """Gives each image's index into `classes`, as int64."""
        if not split.labelled:
            raise ValueError("The target's training images have no labels.")
        return load_labels(self._folder / split)

    def masks(self, split: Split) -> Sequence[np.ndarray]:
        """Gives uint8 masks of class indices or `IGNORE`, each at its image's upright size."""
        if not split.labelled:
            raise ValueError("The target's training images have no masks.")
        return load_masks(self._folder / split)

    def read_image(self, split: Split, row: int, access: DataAccess) -> bytes:
        """Reads the original file, and raises if it has changed since it was prepared."""
        if split not in self._names:
            self._names[split] = self.names(split)
        name = self._names[split][row]
        digest = np.load(self._folder / f"{split}.digests.npy", mmap_mode="r")[row].tobytes()
        cause = "The file has gone or changed since the job read it. Submit the job again."
        try:
            content = read_file(access.area(self._uploads[split]).locate(name))
        except CoteaError as error:
            raise error_at("data_changed", cause, name) from error
        if hashlib.sha256(content).digest() != digest:
            raise error_at("data_changed", cause, name)
        return content

    def fingerprints(self) -> bytes:
        """Gives the source's training fingerprints. An earlier release stored none."""
        file = self._folder / _FINGERPRINTS_FILE
        return file.read_bytes() if file.exists() else b""

    def names(self, split: Split) -> list[str]:
        """Gives the images' paths, as the user knows them."""
        return list(json.loads((self._folder / f"{split}.names.json").read_bytes()))


def write_prepared(
    folder: Path,
    dataset: DatasetIndex,
    ranged_encoders: Iterable[tuple[Encoder, ValueRanges | None]],
    cache: FeatureCache | None,
) -> None:
    """Fills `folder` for `PreparedData`, or raises one `CoteaError` with every problem.

    Each encoder comes with the value ranges in which it takes deep images.
    """
    # Encoders with one name give the same rows, so only one of them runs.
    encoders = dict({pair[0].name: pair for pair in ranged_encoders}.values())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _INDEX_FILE).unlink(missing_ok=True)
    layouts: dict[str, _RowLayout] = {}
    largest = max(math.prod(encoder.size(split)) for encoder in encoders for split in Split)
    for split, entries in dataset.entries.items():
        views = {encoder: View(encoder.size(split), ranges) for encoder, ranges in encoders.items()}
        chunks = batched(entries, dataset.images.batch_size(largest))
        batches = (_EncodingBatch(chunk, views, cache) for chunk in chunks)
        for batch, decoded in dataset.decode(split, batches):
            # A job that will fail still decodes everything, so that one answer names every fault.
            for encoder in encoders if decoded and not dataset.will_fail else ():
                file = folder / _inputs_file(split, encoder.name)
                _append_rows(file, batch.encode(encoder, decoded), layouts)
    dataset.check()
    dataset.problems.raise_if_any()

    uploads = {}
    for split, entries in dataset.entries.items():
        uploads[split] = dataset.manifests.listings[dataset.images.listed_in(split)].options.dataset
        names = [entry.name for entry in entries]
        (folder / f"{split}.names.json").write_text(json.dumps(names), "utf-8")
        digests = np.frombuffer(b"".join(entry.digest for entry in entries), np.uint8)
        np.save(folder / f"{split}.digests.npy", digests.reshape(len(entries), -1))
        if split.labelled:
            dataset.manifests.annotation_reader.save(folder / split, dataset.ground_truth(split))
    # Entries are in order of content, so the first ones are a fair sample.
    sample = dataset.entries[Split.SOURCE_TRAIN][:_MOST_FINGERPRINTS]
    (folder / _FINGERPRINTS_FILE).write_bytes(dataset.fingerprints(sample).tobytes())
    index = _Index(summary=dataset.summarise(), layouts=layouts, uploads=uploads)
    (folder / _INDEX_FILE).write_text(index.model_dump_json(), "utf-8")


class _EncodingBatch(Batch):
    """A batch that has an image decoded only for the encoders whose rows of it are not cached."""

    def __init__(
        self, entries: Sequence[Entry], views: Mapping[Encoder, View], cache: FeatureCache | None
    ) -> None:
        self._views = views
        self._lookups = {
            encoder: CacheLookup(
                cache if encoder.cacheable else None,
                {each.digest: cache_key(encoder, each.digest, view.ranges) for each in entries},
            )
            for encoder, view in views.items()
        }
        self.images = [
            (entry, {views[it] for it in views if entry.digest not in self._lookups[it].hits})
            for entry in entries
        ]

    def encode(self, encoder: Encoder, decoded: DecodedImages) -> np.ndarray:
        pixels, view = {entry.digest: each for entry, each in decoded}, self._views[encoder]
        rows = self._lookups[encoder].get_or_compute(
            lambda misses: encoder(np.stack([pixels[each][view] for each in misses])), only=pixels
        )
        return np.stack([rows[entry.digest] for entry, _ in decoded])


def _append_rows(file: Path, rows: np.ndarray, layouts: dict[str, _RowLayout]) -> None:
    layout = _RowLayout(dtype=rows.dtype.str, shape=rows.shape[1:])
    mode = "ab" if file.name in layouts else "wb"
    if layouts.setdefault(file.name, layout) != layout:
        raise ValueError(f"The rows of {file.name} changed their shape or dtype.")
    with file.open(mode) as stream:
        stream.write(rows.tobytes())

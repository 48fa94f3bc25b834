"""The folder that `prepare` writes and later stages read."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import overload

import numpy as np
from pydantic import BaseModel

from cotea_core.data.dataset.statistics import Entry
from cotea_core.data.files.access import DataAccess
from cotea_core.data.files.problems import error_at
from cotea_core.data.images.load import read_file
from cotea_core.errors import CoteaError
from cotea_core.schemas.data_summary import DataSummary
from cotea_core.schemas.splits import UNLABELLED, SplitName

_INDEX_FILE = "data.json"
_FINGERPRINTS_FILE = "source_train.fingerprints"
_MOST_FINGERPRINTS = 50_000


class _RowLayout(BaseModel):
    dtype: str
    shape: tuple[int, ...]


class _Index(BaseModel):
    summary: DataSummary
    layouts: dict[str, _RowLayout]
    uploads: dict[SplitName, str | None]


def _inputs_file(split: SplitName, encoder_name: str) -> str:
    return f"{split}.{encoder_name}.raw"


class _Masks(Sequence[np.ndarray]):
    """Compressed one by one, in one file."""

    def __init__(self, file: Path, places: np.ndarray) -> None:
        self._file = file
        self._places = places

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, row: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, row: slice) -> "_Masks": ...
    def __getitem__(self, row: int | slice) -> "np.ndarray | _Masks":
        if isinstance(row, slice):
            return _Masks(self._file, self._places[row])
        start, length, height, width = self._places[int(row)].tolist()
        with self._file.open("rb") as stream:
            stream.seek(start)
            pixels = bytearray(zlib.decompress(stream.read(length)))
        return np.frombuffer(pixels, np.uint8).reshape(height, width)


class PreparedData:
    """A split's inputs, labels or masks, and names are in the same order."""

    def __init__(self, folder: Path) -> None:
        index = _Index.model_validate_json((folder / _INDEX_FILE).read_bytes())
        self._folder = folder
        self._layouts = index.layouts
        self._uploads = index.uploads
        self._names: dict[SplitName, list[str]] = {}
        self.summary: DataSummary = index.summary
        self.classes: list[str] = index.summary.classes
        self.splits: list[SplitName] = list(index.summary.splits)

    def inputs(self, split: SplitName, encoder_name: str) -> np.ndarray:
        """The encoder's rows, mapped read-only from disk."""
        file = _inputs_file(split, encoder_name)
        layout = self._layouts[file]
        shape = (self.summary.splits[split].images, *layout.shape)
        return np.memmap(self._folder / file, layout.dtype, "r", shape=shape)

    def labels(self, split: SplitName) -> np.ndarray:
        """Indices into `classes`, as int64."""
        if split == UNLABELLED:
            raise ValueError("The target's training images have no labels.")
        return np.asarray(np.load(self._folder / f"{split}.labels.npy"))

    def masks(self, split: SplitName) -> Sequence[np.ndarray]:
        """Indices into `classes` or `IGNORE`, as uint8, each at its image's own upright size."""
        if split == UNLABELLED:
            raise ValueError("The target's training images have no masks.")
        return _Masks(self._folder / f"{split}.masks", np.load(self._folder / f"{split}.masks.npy"))

    def read_image(self, split: SplitName, row: int, access: DataAccess) -> bytes:
        """The original file, as it was when it was prepared."""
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
        """Of the source's training images. Empty if an earlier release prepared the data."""
        file = self._folder / _FINGERPRINTS_FILE
        return file.read_bytes() if file.exists() else b""

    def names(self, split: SplitName) -> list[str]:
        """The files, as the user knows them."""
        return list(json.loads((self._folder / f"{split}.names.json").read_bytes()))


class PreparedWriter:
    """Fills the folder. `PreparedData` can open it only after `finish`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _INDEX_FILE).unlink(missing_ok=True)
        self._folder = folder
        self._layouts: dict[str, _RowLayout] = {}
        self._uploads: dict[SplitName, str | None] = {}

    def append_inputs(self, split: SplitName, encoder_name: str, rows: np.ndarray) -> None:
        file = _inputs_file(split, encoder_name)
        layout = _RowLayout(dtype=rows.dtype.str, shape=rows.shape[1:])
        mode = "ab" if file in self._layouts else "wb"
        if self._layouts.setdefault(file, layout) != layout:
            raise ValueError(f"The encoder {encoder_name} changed its rows' shape or dtype.")
        with (self._folder / file).open(mode) as stream:
            stream.write(rows.tobytes())

    def write_labels(self, split: SplitName, labels: Iterable[np.ndarray]) -> None:
        np.save(self._folder / f"{split}.labels.npy", np.fromiter(labels, np.int64))

    def write_masks(self, split: SplitName, masks: Iterable[np.ndarray]) -> None:
        places = []
        with (self._folder / f"{split}.masks").open("wb") as stream:
            for mask in masks:
                start = stream.tell()
                places.append((start, stream.write(zlib.compress(mask.data, 1)), *mask.shape))
        np.save(self._folder / f"{split}.masks.npy", np.array(places, np.int64))

    def write_origins(self, split: SplitName, entries: Sequence[Entry], upload: str | None) -> None:
        names = [entry.name for entry in entries]
        (self._folder / f"{split}.names.json").write_text(json.dumps(names), "utf-8")
        digests = np.frombuffer(b"".join(entry.digest for entry in entries), np.uint8)
        np.save(self._folder / f"{split}.digests.npy", digests.reshape(len(entries), -1))
        self._uploads[split] = upload

    def write_fingerprints(self, fingerprints: np.ndarray) -> None:
        """They are in order of content, so the first ones are a fair sample."""
        (self._folder / _FINGERPRINTS_FILE).write_bytes(fingerprints[:_MOST_FINGERPRINTS].tobytes())

    def finish(self, summary: DataSummary) -> None:
        index = _Index(summary=summary, layouts=self._layouts, uploads=self._uploads)
        (self._folder / _INDEX_FILE).write_text(index.model_dump_json(), "utf-8")

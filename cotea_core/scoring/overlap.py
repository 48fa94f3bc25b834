"""Noticing that a model is scored on the images whose labels it learnt."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress
from pathlib import Path

from cotea_core.data.fingerprints import appearance_of, fingerprints_of, parse_fingerprints
from cotea_core.data.near_copies import Tick, find_copies
from cotea_core.data.reading_one import ModelData
from cotea_core.errors import CoteaError
from cotea_core.inference.bundle_zip import read_fingerprints

_BATCH_SIZE = 64


def overlap_warnings(
    bundle: Path, data: ModelData, rows: Sequence[int], threads: int, tick: Tick
) -> list[str]:
    """A warning if some of these rows are copies or near copies of the source's training images."""

    def look_at(row: int) -> tuple[bytes | None, bytes, str]:
        with suppress(CoteaError):  # The file may have changed since it was scored.
            content = data.read_image(row)
            return appearance_of(content), hashlib.sha256(content).digest(), data.names[row]
        return None, hashlib.sha256().digest(), data.names[row]

    if not len(trained_on := parse_fingerprints(read_fingerprints(bundle))):
        return []
    images: list[tuple[bytes | None, bytes, str]] = []
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(rows), _BATCH_SIZE):
            tick()
            images += pool.map(look_at, rows[start : start + _BATCH_SIZE])
    if not (copies := list(compress(rows, find_copies(fingerprints_of(images), trained_on, tick)))):
        return []
    return [
        f"{len(copies):,} of the {len(rows):,} labelled images are the model's own training "
        f"images, or near copies of them, so the score may be too high. One is "
        f"{data.names[copies[0]]!r}. Score it on images that it has not seen."
    ]

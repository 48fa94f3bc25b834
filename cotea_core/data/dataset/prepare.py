"""From a job's manifests to arrays on disk."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from cotea_core.data.dataset.feature_cache import Encoder, FeatureCache, cache_key
from cotea_core.data.dataset.prepared import PreparedWriter
from cotea_core.data.dataset.scan import Pixels, Preview, Request, View, scan_data
from cotea_core.data.dataset.statistics import Entry
from cotea_core.data.files.access import DataAccess
from cotea_core.progress import Progress
from cotea_core.schemas.data_summary import ValueRanges
from cotea_core.schemas.splits import SPLITS, SplitName
from cotea_core.spec import JobSpec

Rows = dict[bytes, np.ndarray]
"""One encoder's output, by the image's content hash."""


def prepare_data(
    spec: JobSpec,
    access: DataAccess,
    encoders: Sequence[Encoder],
    output: Path,
    *,
    cache: FeatureCache | None,
    threads: int,
    progress: Progress,
    preview: Preview | None = None,
    own_ranges: Mapping[str, ValueRanges | None] | None = None,
) -> None:
    """Fills `output` for `PreparedData`, or raises one `CoteaError` with every problem.

    Encoders see deep images in the job's value ranges, but for those named in `own_ranges`.
    """
    writer = PreparedWriter(output)
    request = _Encoding(encoders, cache, writer, own_ranges or {}).request
    pixels = max(math.prod(encoder.size(split)) for encoder in encoders for split in SPLITS)
    scan = scan_data(spec, access, request, threads, progress, writer, pixels, preview, cache)
    scan.problems.raise_if_any()
    writer.finish(scan.summary)


class _Encoding:
    def __init__(
        self,
        encoders: Sequence[Encoder],
        cache: FeatureCache | None,
        writer: PreparedWriter,
        own_ranges: Mapping[str, ValueRanges | None],
    ) -> None:
        if not encoders:
            raise ValueError("Give at least one encoder.")
        self._encoders = {encoder.name: encoder for encoder in encoders}
        self._cache = cache
        self._writer = writer
        self._own_ranges = own_ranges

    def request(self, split: SplitName, batch: Sequence[Entry], ranges: ValueRanges) -> Request:
        views = {
            name: View(encoder.size(split), self._own_ranges.get(name, ranges))
            for name, encoder in self._encoders.items()
        }
        # Rows are fetched now, since another process could evict them before they are written.
        cached = {name: self._fetch(self._encoders[name], batch, views[name]) for name in views}
        wanted = [
            {view for name, view in views.items() if entry.digest not in cached[name]}
            for entry in batch
        ]
        return Request(wanted, partial(self._receive, split, batch, views, cached))

    def _receive(
        self,
        split: SplitName,
        batch: Sequence[Entry],
        views: dict[str, View],
        cached: dict[str, Rows],
        images: Sequence[Pixels | None],
    ) -> None:
        pairs = zip(batch, images, strict=True)
        kept = [(entry.digest, pixels) for entry, pixels in pairs if pixels is not None]
        if not kept:
            return
        for name, encoder in self._encoders.items():
            rows, view = cached[name], views[name]
            if new := {digest: pixels[view] for digest, pixels in kept if digest not in rows}:
                encoded = dict(zip(new, encoder(np.stack(list(new.values()))), strict=True))
                if self._cache and encoder.cacheable:
                    self._cache.put(
                        {
                            cache_key(encoder, each, view.ranges): row
                            for each, row in encoded.items()
                        }
                    )
                rows = rows | encoded
            self._writer.append_inputs(split, name, np.stack([rows[digest] for digest, _ in kept]))

    def _fetch(self, encoder: Encoder, batch: Sequence[Entry], view: View) -> Rows:
        if not (self._cache and encoder.cacheable):
            return {}
        digests = {cache_key(encoder, entry.digest, view.ranges): entry.digest for entry in batch}
        return {digests[key]: row for key, row in self._cache.get(digests).items()}

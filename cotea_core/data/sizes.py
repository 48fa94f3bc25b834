"""How large a job's images are, from their headers."""

from collections.abc import Iterator
from contextlib import suppress
from statistics import median_low

from cotea_core.data.access import DataAccess
from cotea_core.data.images import Size, header_size
from cotea_core.data.listing import read_manifest
from cotea_core.data.manifest_spec import Manifest
from cotea_core.data.problems import Problems
from cotea_core.data.splits import UNLABELLED, SplitName
from cotea_core.errors import CoteaError
from cotea_core.spec import JobSpec

_ANY_SIZE = (224, 224)


def longest_side_within(limit: int, spec: JobSpec, access: DataAccess) -> int | None:
    """Among the training images; None as soon as one exceeds `limit`."""
    longest = 0
    for sizes in (
        _sizes(spec.source.train, "source_train", spec, access),
        _sizes(spec.target.train, UNLABELLED, spec, access),
    ):
        for size in sizes:
            if (longest := max(longest, *size)) > limit:
                return None
    return longest


def typical_size(spec: JobSpec, access: DataAccess) -> Size:
    """The median height and the median width of the source's training images, upright."""
    sizes = list(_sizes(spec.source.train, "source_train", spec, access))
    if not sizes:
        return _ANY_SIZE  # The job is about to fail with the reasons.
    return median_low(size[0] for size in sizes), median_low(size[1] for size in sizes)


def _sizes(
    manifest: Manifest, split: SplitName, spec: JobSpec, access: DataAccess
) -> Iterator[Size]:
    """Faults are reported when the images are decoded."""
    listing = read_manifest(manifest, split, spec.classes or [], access, Problems(), task=spec.task)
    if listing is None:
        return
    for record in listing.records:
        with suppress(CoteaError):
            if size := header_size(listing.area.locate(record.image)):
                yield size

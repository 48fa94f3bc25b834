"""What a job's manifests and its images' headers say, before any image is decoded."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_low

from cotea_core.data.annotations.base import AnnotationReader
from cotea_core.data.annotations.labels import LabelReader
from cotea_core.data.annotations.masks import MaskReader
from cotea_core.data.files.access import DataAccess
from cotea_core.data.files.problems import Problems
from cotea_core.data.images.load import Size, header_size
from cotea_core.data.manifests.read import Listing, read_manifest
from cotea_core.errors import CoteaError
from cotea_core.progress import UNWATCHED, Progress
from cotea_core.schemas.splits import TRAINING_SPLITS, Split
from cotea_core.spec import JobSpec

ANNOTATION_READERS: dict[str, type[AnnotationReader]] = {
    "classification": LabelReader,
    "segmentation": MaskReader,
}

_ANY_SIZE = (224, 224)


@dataclass(frozen=True)
class JobManifests:
    """A job's parsed manifests. Indexing their files adds to the reader and to the problems."""

    spec: JobSpec
    listings: dict[Split, Listing]
    annotation_reader: AnnotationReader
    problems: Problems

    @property
    def classes(self) -> list[str]:
        """The job's classes, or none while only the masks' pixels can tell."""
        return self.annotation_reader.classes


def read_job_manifests(
    spec: JobSpec, access: DataAccess, progress: Progress = UNWATCHED
) -> JobManifests:
    """Parses each manifest once. Faults are gathered in the result's `problems`."""
    problems = Problems()
    title = "the job's `classes`" if spec.classes else "the source's classes"
    annotation_reader = ANNOTATION_READERS[spec.task](spec.classes, problems, title)
    listings, labelled = {}, {}
    for split, manifest in spec.manifests().items():
        listing = read_manifest(
            manifest, split, spec.classes or [], access, problems, progress, task=spec.task
        )
        if not listing:
            continue
        if split.labelled:
            faults = list(annotation_reader.check(listing, complete=True))
            problems.add(split.field, faults)
            # Each of its images would otherwise repeat the fault.
            if any(fault.code in ("wrong_task", "missing_mask") for fault in faults):
                continue
            labelled[split.field] = listing
        listings[split] = listing
    annotation_reader.settle_classes(labelled)
    return JobManifests(spec, listings, annotation_reader, problems)


def longest_side_within(limit: int, manifests: JobManifests) -> int | None:
    """The longest side of any training image, or None as soon as one exceeds `limit`."""
    longest = 0
    for split in TRAINING_SPLITS:
        for size in _image_sizes(manifests.listings.get(split)):
            if (longest := max(longest, *size)) > limit:
                return None
    return longest


def typical_size(manifests: JobManifests) -> Size:
    """The median height and the median width of the source's training images, upright."""
    sizes = list(_image_sizes(manifests.listings.get(Split.SOURCE_TRAIN)))
    if not sizes:
        return _ANY_SIZE  # The job is about to fail with the reasons.
    return median_low(size[0] for size in sizes), median_low(size[1] for size in sizes)


def _image_sizes(listing: Listing | None) -> Iterator[Size]:
    if listing is None:
        return
    for record in listing.records:
        with suppress(CoteaError):  # Decoding will report it.
            if size := header_size(listing.area.locate(record.image)):
                yield size

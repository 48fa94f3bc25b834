"""What a job's manifests and its images' headers say, before any image is decoded."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_low

from cotea_core.data.annotations.base import Annotator
from cotea_core.data.annotations.labels import LabelAnnotator
from cotea_core.data.annotations.masks import MaskAnnotator
from cotea_core.data.files.access import DataAccess
from cotea_core.data.files.problems import Problems
from cotea_core.data.images.load import Size, header_size
from cotea_core.data.manifests.read import Listing, read_manifest
from cotea_core.errors import CoteaError
from cotea_core.progress import UNWATCHED, Progress
from cotea_core.schemas.manifest import Manifest
from cotea_core.schemas.splits import UNLABELLED, SplitName, field_of
from cotea_core.spec import JobSpec

ANNOTATORS: dict[str, type[Annotator]] = {
    "classification": LabelAnnotator,
    "segmentation": MaskAnnotator,
}

_ANY_SIZE = (224, 224)


@dataclass(frozen=True)
class Survey:
    listings: dict[SplitName, Listing]
    annotator: Annotator
    problems: Problems

    @property
    def classes(self) -> list[str]:
        """Empty if only the masks can tell."""
        return self.annotator.classes


def survey_manifests(spec: JobSpec, access: DataAccess, progress: Progress = UNWATCHED) -> Survey:
    problems = Problems()
    title = "the job's `classes`" if spec.classes else "the source's classes"
    annotator = ANNOTATORS[spec.task](spec.classes, problems, title)
    listings, labelled = {}, {}
    for split, manifest in spec.manifests().items():
        listing = read_manifest(
            manifest, split, spec.classes or [], access, problems, progress, task=spec.task
        )
        if not listing:
            continue
        if split != UNLABELLED:
            faults = list(annotator.check(listing, complete=True))
            problems.add(field_of(split), faults)
            # Each of its images would otherwise repeat the fault.
            if any(fault.code in ("wrong_task", "missing_mask") for fault in faults):
                continue
            labelled[field_of(split)] = listing
        listings[split] = listing
    annotator.survey(labelled)
    return Survey(listings, annotator, problems)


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

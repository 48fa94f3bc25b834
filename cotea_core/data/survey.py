"""What a job's manifests say, before any image is opened."""

from collections.abc import Callable
from dataclasses import dataclass

from cotea_core.data.access import DataAccess
from cotea_core.data.annotators import ANNOTATORS, Annotator
from cotea_core.data.listing import Listing, read_manifest
from cotea_core.data.problems import Problems
from cotea_core.data.splits import UNLABELLED, SplitName, field_of
from cotea_core.spec import JobSpec


@dataclass(frozen=True)
class Survey:
    listings: dict[SplitName, Listing]
    annotator: Annotator
    problems: Problems

    @property
    def classes(self) -> list[str]:
        """Empty if only the masks can tell."""
        return self.annotator.classes


def survey_manifests(
    spec: JobSpec, access: DataAccess, tick: Callable[[], None] = lambda: None
) -> Survey:
    problems = Problems()
    title = "the job's `classes`" if spec.classes else "the source's classes"
    annotator = ANNOTATORS[spec.task](spec.classes, problems, title)
    listings, labelled = {}, {}
    for split, manifest in spec.manifests().items():
        listing = read_manifest(
            manifest, split, spec.classes or [], access, problems, tick, task=spec.task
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

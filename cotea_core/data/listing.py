"""One manifest, read to its end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cotea_core.data import limits
from cotea_core.data.access import Area, DataAccess
from cotea_core.data.manifest_spec import Manifest, ManifestOptions, options_of
from cotea_core.data.masks.legend import Legend
from cotea_core.data.problems import Problems, error_at, problem_at
from cotea_core.data.readers.formats import read_records
from cotea_core.data.readers.notations import NOTATIONS
from cotea_core.data.readers.records import Reading, Record
from cotea_core.data.splits import DATA_FIELD, UNLABELLED, SplitName, field_of
from cotea_core.errors import CoteaError, Problem

_ROWS_PER_TICK = 32


@dataclass(frozen=True)
class Listing:
    area: Area
    options: ManifestOptions
    records: list[Record]
    legend: Legend
    warnings: list[str]


def read_manifest(
    manifest: Manifest,
    split: SplitName | None,
    classes: Sequence[str],
    access: DataAccess,
    problems: Problems,
    tick: Callable[[], None] = lambda: None,
    *,
    task: str,
) -> Listing | None:
    """The split's records, or None if a fault spoils them all. Faults go to `problems`.

    With no `split` the manifest stands alone, as for scoring, and may lack labels.
    """
    options, job_field = options_of(manifest), field_of(split) if split else DATA_FIELD
    problems_before = len(problems)
    try:
        area = access.area(options.dataset)
        role = split.partition("_")[2] if split else "test"
        labelled = split != UNLABELLED
        complete = labelled and split is not None
        reading = Reading(
            area, options, NOTATIONS[task], role, labelled, complete, tick, frozenset(classes)
        )
        records = []
        for count, row in enumerate(read_records(reading)):
            if count % _ROWS_PER_TICK == 0:
                tick()
            if count == limits.MAX_MANIFEST_ROWS:
                cause = f"It lists more than {count:,} images. Use a sample of them."
                raise error_at("too_many_rows", cause, options.path)
            if isinstance(row, Problem):
                problems.add(job_field, [row])
            else:
                records.append(row)
        if not records and len(problems) == problems_before:
            raise error_at("no_images", "It holds no images. Check the path.", options.path)
        if not reading.split_taken:
            splits = reading.take_splits({record.split for record in records}, options.path)
            records = [record for record in records if record.split in splits]
        legend = reading.notation.find_legend(records, reading) if labelled else Legend()
    except CoteaError as error:
        problems.add(job_field, error.problems or [problem_at(error.code, error.message, None)])
        return None
    warnings = [f"{job_field}: {warning}" for warning in dict.fromkeys(reading.warnings)]
    return Listing(area, options, records, legend, warnings)


def problem_of(record: Record, code: str, predicate: str) -> Problem:
    """A problem with an image's entry, placed at the manifest's line if it has one."""
    if record.file:
        return problem_at(code, f"{record.image!r} {predicate}", record.file, record.line)
    return Problem(code=code, message=f"{record.image!r} {predicate}", file=record.image)

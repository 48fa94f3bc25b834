"""The dry run."""

from collections.abc import Callable, Sequence

from cotea_core.data.access import DataAccess
from cotea_core.data.census import Entry
from cotea_core.data.scan import Request, View, scan_data
from cotea_core.data.splits import SplitName
from cotea_core.data.summary import Validation
from cotea_core.data.value_ranges import ValueRanges
from cotea_core.spec import JobSpec


def validate_job(
    spec: JobSpec,
    access: DataAccess,
    threads: int,
    progress: Callable[[float], None] = lambda _: None,
) -> Validation:
    """Decodes every image as `prepare` does and finds the same problems, but keeps nothing."""
    scan = scan_data(spec, access, _decode_only, threads, progress)
    return Validation(
        ok=not scan.problems,
        summary=scan.summary,
        problems=scan.problems.listed(),
        skipped=scan.skipped.listed(),
    )


def _decode_only(_: SplitName, batch: Sequence[Entry], ranges: ValueRanges) -> Request:
    return Request(views=[[View((1, 1), ranges)]] * len(batch), receive=lambda _: None)

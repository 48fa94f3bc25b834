"""Everything that would make a job fail before it trains. Imports torch."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from cotea_core.checks import check_networks, check_stored_teachers
from cotea_core.data.access import DataAccess
from cotea_core.data.summary import Validation
from cotea_core.data.validate import validate_job
from cotea_core.errors import CoteaError, Problem
from cotea_core.networks.hub import licence_warnings
from cotea_core.plan import architecture_for
from cotea_core.spec import JobSpec, StoredTeachers


def dry_run(
    spec: JobSpec,
    access: DataAccess,
    models: Mapping[str, Path],
    threads: int,
    progress: Callable[[float], None],
) -> Validation:
    data = validate_job(spec, access, threads, progress)
    found: list[Problem] = []
    for check in _checks(spec, data.summary.classes, models):
        try:
            check()
        except CoteaError as error:
            found += error.problems or [Problem(code=error.code, message=error.message)]
    problems = [*dict.fromkeys(found), *data.problems]
    named = filter(None, (spec.backbone, spec.student_backbone)) if not found else ()
    warnings = [*data.summary.warnings, *licence_warnings(named)]
    summary = data.summary.model_copy(update={"warnings": warnings})
    return data.model_copy(update={"ok": not problems, "problems": problems, "summary": summary})


def _checks(
    spec: JobSpec, classes: list[str], models: Mapping[str, Path]
) -> Iterator[Callable[[], object]]:
    """A check stops at its first fault, so each part of the job is also checked alone."""
    yield partial(check_networks, spec)
    yield partial(check_networks, spec.model_copy(update={"student_backbone": None}))
    yield partial(architecture_for, spec, "student")
    for role, name in spec.teachers:
        alone = spec.model_copy(update={"teachers": StoredTeachers(**{role: name})})
        yield partial(check_stored_teachers, alone, classes, models)

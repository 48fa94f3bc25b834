"""Everything that would make a job fail before it trains."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

from cotea_core.data.annotations.classes import class_columns
from cotea_core.data.dataset.index import validate_job
from cotea_core.data.dataset.job_manifests import JobManifests, read_job_manifests
from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError, Problem, invalid_field
from cotea_core.methods.registry import check_method
from cotea_core.networks.backbones import licence_warnings
from cotea_core.pipeline.plan import architecture_for
from cotea_core.progress import Progress
from cotea_core.schemas.bundle import read_bundle_info
from cotea_core.schemas.data_summary import Validation
from cotea_core.spec import JobSpec
from cotea_core.tasks import TASKS


def check_job(spec: JobSpec, access: DataAccess, models: Mapping[str, Path]) -> JobManifests:
    """Gives the parsed manifests, or raises a `CoteaError` that names the fields at fault."""
    check_networks(spec)
    manifests = read_job_manifests(spec, access)
    manifests.problems.raise_if_any()
    _raise_if_any(list(_stored_teacher_errors(spec, manifests.classes, models)))
    return manifests


def check_networks(spec: JobSpec) -> None:
    """Checks the part of a job that needs none of its data."""
    _raise_if_any(list(_network_errors(spec)))


def dry_run(
    spec: JobSpec,
    access: DataAccess,
    models: Mapping[str, Path],
    threads: int,
    progress: Progress,
) -> Validation:
    """Decodes every image as well, and returns all of the job's problems."""
    data = validate_job(spec, access, threads, progress)
    errors = [*_network_errors(spec), *_stored_teacher_errors(spec, data.summary.classes, models)]
    problems = [*_problems(errors), *data.problems]
    named = filter(None, (spec.backbone, spec.student_backbone)) if not errors else ()
    warnings = [*data.summary.warnings, *licence_warnings(named)]
    summary = data.summary.model_copy(update={"warnings": warnings})
    return data.model_copy(update={"ok": not problems, "problems": problems, "summary": summary})


def _network_errors(spec: JobSpec) -> Iterator[CoteaError]:
    task = TASKS[spec.task]
    yield from task.planning.errors(spec.training)
    for role in ("teachers", "student"):
        try:
            architecture = architecture_for(spec, role)
            if role == "teachers" and spec.teachers.target is None:
                check_method(spec.uda_method, spec.preset, architecture, task.networks)
        except CoteaError as error:
            yield error
    if spec.teachers.target is not None and spec.uda_method != "auto":
        yield invalid_field("uda_method", "teachers.target takes its place. Leave one of them out.")


def _stored_teacher_errors(
    spec: JobSpec, classes: list[str], models: Mapping[str, Path]
) -> Iterator[CoteaError]:
    for domain, name in spec.teachers:
        if name is None:
            continue
        try:
            if name not in models:
                raise invalid_field(f"teachers.{domain}", f"There is no stored model {name!r}.")
            model = read_bundle_info(models[name])
            if model.task != spec.task:
                message = f"{name!r} is a model for {model.task}. Use one for {spec.task}."
                raise invalid_field(f"teachers.{domain}", message)
            class_columns(model, classes, domain)
        except CoteaError as error:
            yield error


def _problems(errors: list[CoteaError]) -> list[Problem]:
    """Lists each problem once: both roles fail alike when they share a backbone."""
    each = (error.problems or [Problem(code=error.code, message=error.message)] for error in errors)
    return list(dict.fromkeys(chain.from_iterable(each)))


def _raise_if_any(errors: list[CoteaError]) -> None:
    if errors:
        raise CoteaError(errors[0].code, errors[0].message, _problems(errors))

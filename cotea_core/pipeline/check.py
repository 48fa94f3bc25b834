"""Everything that would make a job fail before it trains."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from cotea_core.data.annotations.classes import class_columns
from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.dataset.scan import validate_job
from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError, Problem, invalid_field
from cotea_core.methods.registry import check_method
from cotea_core.networks.pretrained import licence_warnings
from cotea_core.pipeline.plan import architecture_for
from cotea_core.progress import Progress
from cotea_core.schemas.bundle import read_bundle_info
from cotea_core.schemas.data_summary import Validation
from cotea_core.spec import JobSpec, StoredTeachers


def check_job(spec: JobSpec, access: DataAccess, models: Mapping[str, Path]) -> None:
    """Raises a `CoteaError` whose problems name the fields at fault."""
    check_networks(spec)
    manifests = read_job_manifests(spec, access)
    manifests.problems.raise_if_any()
    check_stored_teachers(spec, manifests.classes, models)


def check_networks(spec: JobSpec) -> None:
    if spec.task == "classification" and spec.training.batch_size == 1:
        raise invalid_field("training.batch_size", "Classification needs 2 or more.")
    if spec.task == "classification" and spec.training.crop_size:
        raise invalid_field("training.crop_size", "It is for segmentation. Leave it out.")
    teachers = architecture_for(spec, "teachers")
    architecture_for(spec, "student")
    if spec.teachers.target is None:
        check_method(spec.uda_method, spec.preset, teachers)
    elif spec.uda_method != "auto":
        raise invalid_field("uda_method", "teachers.target takes its place. Leave one of them out.")


def check_stored_teachers(spec: JobSpec, classes: list[str], models: Mapping[str, Path]) -> None:
    for domain, name in spec.teachers:
        if name is None:
            continue
        if name not in models:
            raise invalid_field(f"teachers.{domain}", f"There is no stored model {name!r}.")
        model = read_bundle_info(models[name])
        if model.task != spec.task:
            message = f"{name!r} is a model for {model.task}. Use one for {spec.task}."
            raise invalid_field(f"teachers.{domain}", message)
        class_columns(model, classes, domain)


def dry_run(
    spec: JobSpec,
    access: DataAccess,
    models: Mapping[str, Path],
    threads: int,
    progress: Progress,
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

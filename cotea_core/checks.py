"""What can be known to be wrong with a job before any image is opened."""

from collections.abc import Mapping
from pathlib import Path

from cotea_core.data.access import DataAccess
from cotea_core.data.survey import survey_manifests
from cotea_core.errors import invalid_field
from cotea_core.inference.bundle_info import read_bundle_info
from cotea_core.methods.compatibility import check_method
from cotea_core.plan import architecture_for
from cotea_core.spec import JobSpec
from cotea_core.stored_teachers import class_columns


def check_job(spec: JobSpec, access: DataAccess, models: Mapping[str, Path]) -> None:
    """Raises a `CoteaError` whose problems name the fields at fault."""
    check_networks(spec)
    survey = survey_manifests(spec, access)
    survey.problems.raise_if_any()
    check_stored_teachers(spec, survey.classes, models)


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

"""The `prepare` stage: every image is read once, and run through whatever is frozen."""

from cotea_core.data.annotations.classes import class_columns
from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.pipeline.artifacts import (
    ModelFolder,
    ModelNotes,
    Preparation,
    PreparedFolder,
    Stage,
)
from cotea_core.pipeline.features import StoredModelEncoder, encode_data
from cotea_core.pipeline.plan import Role, fit_to_images, make_plan
from cotea_core.tasks import TASKS


def prepare(stage: Stage) -> None:
    context = stage.context
    manifests = read_job_manifests(stage.spec, context.access, stage.progress)
    spec, architectures = fit_to_images(stage.spec, manifests)
    stored = {
        domain: StoredModelEncoder(context.models[name], stage.device)
        for domain, name in spec.teachers
        if name is not None
    }
    roles: tuple[Role, ...] = ("student",) if len(stored) == 2 else ("teachers", "student")
    encoders = encode_data(stage, spec, {r: architectures[r] for r in roles}, stored.values())

    prepared = PreparedFolder(stage.output, TASKS[spec.task])
    splits = prepared.data.summary.splits
    plan = make_plan(
        spec, architectures, splits["source_train"].images, splits["target_train"].images
    )
    prepared.write(Preparation(plan=plan, encoders=encoders))
    for domain, encoder in stored.items():
        _write_stored_teacher(prepared, domain, encoder)


def _write_stored_teacher(
    prepared: PreparedFolder, domain: str, encoder: StoredModelEncoder
) -> None:
    data = prepared.data
    columns = class_columns(encoder.info, data.classes, domain)
    teacher = ModelFolder(prepared.path / f"{domain}_teacher")
    teacher.path.mkdir()
    teacher.write_notes(ModelNotes(method=None))
    for split in data.splits:
        rows = data.inputs(split, encoder.name)
        narrowed = (prepared.task.postprocessor.select_classes(row[None], columns) for row in rows)
        teacher.write_outputs(split, len(rows), narrowed)

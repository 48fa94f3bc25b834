"""The `prepare` stage: every image is read once, and run through whatever is frozen."""

import torch

from cotea_core.data.annotations.classes import class_columns
from cotea_core.data.dataset.index import index_dataset
from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.dataset.prepared import write_prepared
from cotea_core.pipeline.artifacts import (
    ModelFolder,
    ModelNotes,
    Preparation,
    PreparedFolder,
    Stage,
)
from cotea_core.pipeline.features import StoredModelEncoder, choose_encoders, open_cache
from cotea_core.pipeline.plan import fit_to_images, make_plan
from cotea_core.schemas.splits import Split
from cotea_core.tasks import TASKS


def prepare(stage: Stage) -> None:
    context, task = stage.context, TASKS[stage.spec.task]
    manifests = stage.manifests or read_job_manifests(stage.spec, context.access, stage.progress)
    spec, architectures = fit_to_images(stage.spec, manifests)
    stored = {
        domain: StoredModelEncoder(context.models[name], stage.device)
        for domain, name in spec.teachers
        if name is not None
    }
    roles = ["student"] if len(stored) == 2 else list(architectures)
    needed = {role: architectures[role] for role in roles}
    with (
        open_cache(context) as cache,
        index_dataset(manifests, torch.get_num_threads(), stage.progress, cache) as dataset,
    ):
        inputs = choose_encoders(needed, task, dataset, stage.device, cache)
        encoders = [(each, dataset.value_ranges) for each in inputs.values()]
        # A stored model takes deep images in the value ranges that it was trained with.
        teachers = [(each, each.info.value_ranges) for each in stored.values()]
        write_prepared(stage.output, dataset, [*encoders, *teachers], cache)

    prepared = PreparedFolder(stage.output, task)
    splits = prepared.data.summary.splits
    plan = make_plan(
        spec, architectures, splits[Split.SOURCE_TRAIN].images, splits[Split.TARGET_TRAIN].images
    )
    prepared.write(Preparation(plan=plan, encoders={role: inputs[role].name for role in roles}))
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

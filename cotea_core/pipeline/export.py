"""The `export` stage: the student as a bundle that is known to load, and the report on it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import Layers, compile_in_fp32, load_layers, write_bundle
from cotea_core.pipeline.artifacts import ModelFolder, Stage
from cotea_core.pipeline.features import open_cache
from cotea_core.pipeline.plan import Role
from cotea_core.pipeline.precision import ImageChanged, JobImages, choose_precision
from cotea_core.pipeline.train import choose_teacher, chosen_models, load_network
from cotea_core.progress import Progress
from cotea_core.report.build import build_report
from cotea_core.runtime.compiled_model import CompiledModel
from cotea_core.schemas.bundle import FINGERPRINTS_FILE, Served, read_bundle_info
from cotea_core.schemas.splits import TEST_SPLITS, Split
from cotea_core.stages import BUNDLE_FOLDER, REPORT_FILE
from cotea_core.tasks.base import TrainedJob, TrainedModel


def export(stage: Stage) -> None:
    architecture, layers = stage.prepared.plan.student.architecture, _student(stage)
    checking, testing, reporting = stage.progress.split(2, 1, 2)
    with TemporaryDirectory(dir=stage.output) as scratch:
        with open_cache(stage.context) as cache:
            images = JobImages(stage, cache)
            fp32 = compile_in_fp32(layers, stage.prepared.task, architecture, stage.device)
            model, served, scales = choose_precision(fp32, images, checking)
            outputs, changed = _test_outputs(model, images, ModelFolder(Path(scratch)), testing)
            if model.runtime.precision != served.precision:
                served = Served(summary=f"Served in fp32: {served.precision} stopped compiling.")
        report = build_report(trained_job(stage), reporting, outputs)
    if changed:
        summary = (
            f"{served.summary} {changed:,} of the test images were changed, moved or deleted "
            "during the job. They are scored as the job first read them, in training's precision."
        )
        served = served.model_copy(update={"summary": summary, "changed_test_images": changed})
    report = report.model_copy(update={"served": served})

    bundle = stage.output / BUNDLE_FOLDER
    write_bundle(
        bundle,
        layers,
        scales,
        task=stage.spec.task,
        classes=stage.prepared.data.classes,
        coding=stage.prepared.data.summary.coding,
        value_ranges=stage.prepared.data.summary.value_ranges,
        architecture=architecture,
        served=served,
        provenance={
            **report.settings,
            "data": report.data.model_dump(mode="json")["splits"],
            "metric": report.metric,
            "scores": report.scores.student.model_dump(mode="json"),
            "balanced": report.balanced and report.balanced.model_dump(mode="json"),
            "decision": report.verdict.decision,
            "estimated_target": report.verdict.estimated_target,
        },
    )
    (bundle / FINGERPRINTS_FILE).write_bytes(stage.prepared.data.fingerprints())
    load_layers(bundle, read_bundle_info(bundle))
    (stage.output / REPORT_FILE).write_text(report.model_dump_json(), encoding="utf-8")


def trained_job(stage: Stage) -> TrainedJob:
    """Gathers what the report needs from the earlier stages' folders."""
    prepared, notes = stage.prepared, stage.model("student").notes
    # A student that 0.1.0 trained has no record of its choice.
    choice = notes.choice if "choice" in notes.model_fields_set else choose_teacher(stage)
    splits = [split for split in prepared.data.splits if split != Split.SOURCE_TRAIN]
    models = {}
    for name, folder in chosen_models(stage, choice).items():
        role: Role = "student" if name == "student" else "teachers"
        models[name] = TrainedModel(
            **folder.notes.model_dump(exclude={"choice"}),
            architecture=prepared.plan.roles[role].architecture,
            outputs={split: np.asarray(folder.outputs(split)) for split in splits},
            load_setup=partial(stage.setup, role),
            load_network=partial(load_network, stage, role, folder),
        )
    return TrainedJob(
        stage.spec,
        prepared.task,
        prepared.data,
        stage.context.access,
        stage.device,
        models,
        choice,
        plan=prepared.plan.model_dump(mode="json"),
        stage_devices=stage.earlier_devices() | {"export": stage.device.type},
    )


def _student(stage: Stage) -> Layers:
    prepared, weights = stage.prepared, stage.model("student").weights()
    if not all(each.isfinite().all() for each in weights.values()):
        raise _diverged()
    architecture, classes = prepared.plan.student.architecture, len(prepared.data.classes)
    layers = Layers(
        prepared.task.networks, architecture, classes, pretrained=not architecture.trains_all_layers
    )
    layers.top.load_state_dict(weights)
    return layers


def _test_outputs(
    model: CompiledModel, images: JobImages, folder: ModelFolder, progress: Progress
) -> tuple[dict[Split, np.ndarray], int]:
    """Gives the served model's outputs, and for how many changed files the student's stand in.

    Masks are too large to hold, so they go through files.
    """
    stage, changed = images.stage, 0

    def predict(split: Split, rows: range) -> np.ndarray:
        nonlocal changed
        try:
            return images.outputs(model, split, rows)
        except ImageChanged:
            if len(rows) > 1:
                return np.concatenate([predict(split, range(row, row + 1)) for row in rows])
            changed += 1
            return np.asarray(stage.model("student").outputs(split)[list(rows)])

    def batches(split: Split, count: int, part: Progress) -> Iterator[np.ndarray]:
        for start in range(0, count, model.batch_size):
            part.advance(start / count)
            yield predict(split, range(start, min(start + model.batch_size, count)))

    summary = stage.prepared.data.summary
    counts = {name: summary.splits[name].images for name in TEST_SPLITS if name in summary.splits}
    for (split, count), part in zip(counts.items(), progress.split(*counts.values()), strict=True):
        folder.write_outputs(split, count, batches(split, count, part))
    outputs = {split: folder.outputs(split) for split in counts}
    if not all(np.isfinite(rows[0]).all() for rows in outputs.values()):
        raise _diverged()
    return outputs, changed


def _diverged() -> CoteaError:
    return CoteaError("nan_loss", "The student diverged. Lower training.learning_rate.")

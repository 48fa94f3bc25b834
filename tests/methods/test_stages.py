"""Every UDA method, through the pipeline's stages."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

from cotea_core.inference.bundle import load_model
from cotea_core.pipeline import run_stage
from cotea_core.pipeline.artifacts import ModelFolder, Stage
from cotea_core.pipeline.train import load_network
from cotea_core.progress import Monitor, Stopped
from cotea_core.schemas.bundle import read_bundle_info
from cotea_core.spec import JobSpec
from cotea_core.stages import BUNDLE_FOLDER, StageContext
from tests.methods.toys import CLASSES, CLASSIFIERS, CUTS, SIDE, accepts, domain, scan_logits

CONTEXT = StageContext(threads=1)
# Epochs are then two steps long, so a stop after an odd step falls inside one.
STEPS = 6


class StopAt(Monitor):
    def __init__(self, poll):
        self.polls_left = poll

    def should_stop(self):
        self.polls_left -= 1
        return self.polls_left == 0


def run(name, spec, inputs, folder, context=CONTEXT):
    folder.mkdir()
    run_stage(name, spec, inputs, folder, context)
    return folder


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Gives a method's spec at a cut, and the folders of the stages that all methods share."""
    images, labels = tmp_path_factory.mktemp("images"), [0, 1, 2] * 4
    for shift, name in enumerate(("source", "target")):
        for number, pixels in enumerate(domain("cnn pixels", labels, shift).rows):
            file = images / name / f"class {labels[number]}" / f"{number}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(file)

    @cache
    def shared(cut):
        preset, backbone, blocks, _ = CUTS[cut]
        spec = JobSpec(
            source={"train": str(images / "source")},
            target={"train": str(images / "target")},
            preset=preset,
            backbone=backbone,
            training={
                "steps": STEPS,
                "batch_size": 4,
                "image_size": SIDE,
                "trainable_blocks": blocks,
            },
        )
        folder, inputs = tmp_path_factory.mktemp("shared"), {}
        for stage in ("prepare", "source_teacher"):
            inputs[stage] = run(stage, spec, inputs, folder / stage)
        return spec, inputs

    def for_method(name, *cuts):
        spec, inputs = shared(next(cut for cut in cuts if accepts(name, cut)))
        return spec.model_copy(update={"uda_method": name}), dict(inputs)

    return for_method


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_trains_resumes_to_the_same_weights_and_exports(name, job, tmp_path):
    spec, inputs = job(name, "features", "tokens", "cnn pixels")
    undisturbed = ModelFolder(run("target_teacher", spec, inputs, tmp_path / "undisturbed"))

    checkpoint = tmp_path / "checkpoint"
    context = replace(CONTEXT, checkpoint_file=checkpoint)
    # The second stop falls after a warm start, in the method's own run, or else after training.
    for poll in (3, STEPS - 2):
        stopping = replace(context, monitor=StopAt(poll))
        with pytest.raises(Stopped):
            run("target_teacher", spec, inputs, tmp_path / f"stopped {poll}", stopping)
        context = replace(context, resume_from=checkpoint)
        runs = torch.load(checkpoint, weights_only=True).values()
        assert any(state["steps_done"] < STEPS for state in runs)
    inputs["target_teacher"] = run("target_teacher", spec, inputs, tmp_path / "resumed", context)
    resumed = ModelFolder(inputs["target_teacher"])
    torch.testing.assert_close(resumed.weights(), undisturbed.weights(), rtol=0, atol=0)

    inputs["student"] = run("student", spec, inputs, tmp_path / "student")
    exported = run("export", spec, inputs, tmp_path / "export")
    bundle = exported / BUNDLE_FOLDER
    model = load_model(bundle, read_bundle_info(bundle), torch.device("cpu"))
    logits = model.outputs(np.zeros((2, SIDE, SIDE, 3), np.uint8))
    assert logits.shape == (2, CLASSES)
    assert np.isfinite(logits).all()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_teaches_live_under_the_paper_preset(name, job, tmp_path):
    spec, inputs = job(name, "cnn pixels", "vit pixels")
    inputs["target_teacher"] = run("target_teacher", spec, inputs, tmp_path / "teacher")
    stage, teacher = Stage(spec, inputs, tmp_path, CONTEXT), ModelFolder(tmp_path / "teacher")
    assert stage.prepared.plan.live_teachers

    target = stage.setup("teachers").data.target
    reloaded = scan_logits(load_network(stage, "teachers", teacher), target)
    torch.testing.assert_close(reloaded.cpu(), torch.tensor(teacher.outputs("target_train")))
    student = ModelFolder(run("student", spec, inputs, tmp_path / "student"))
    assert torch.tensor(student.outputs("target_train")).isfinite().all()

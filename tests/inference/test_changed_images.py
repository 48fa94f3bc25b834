"""Files that change after `prepare` do not cost the trained model."""

import shutil

import pytest
import torch

from cotea_core.inference.predictor import Predictor
from cotea_core.pipeline import run_stage
from cotea_core.runtime.select import fast_runtimes
from cotea_core.schemas.report import Report
from cotea_core.stages import stage_graph
from tests.core.jobs import DINO, context_for, run_stages, small_job
from tests.core.test_segmentation import lines, lines_job  # noqa: F401
from tests.inference.conftest import compiled_job


def export(spec, folders, data, output):
    output.mkdir()
    inputs = {need: folders[need] for need in stage_graph(spec)["export"]}
    run_stage("export", spec, inputs, output, context_for(data))
    Predictor(output / "bundle", threads=1)
    return Report.model_validate_json((output / "report.json").read_bytes())


def test_the_precision_check_leaves_out_a_changed_image(trained, predictor, tmp_path):
    if not fast_runtimes(predictor.info.architecture, torch.device("cpu"), int8=True):
        pytest.skip("This CPU has no lower precision to try.")
    data = shutil.copytree(trained.data, tmp_path / "data")
    min(data.glob("optdigits/train/*/*")).write_bytes(b"changed")
    served = export(compiled_job(), trained.folders, data, tmp_path / "export").served
    assert served.trials[0].images == trained.report.served.trials[0].images - 1
    assert "were left out of this check" in served.summary


def test_with_every_image_gone_the_model_is_served_in_fp32(trained, tmp_path):
    report = export(compiled_job(), trained.folders, tmp_path, tmp_path / "export")
    assert report.served.precision == "fp32"
    assert report.scores.student.source == pytest.approx(
        trained.report.scores.student.source, abs=5
    )
    if report.served.changed_test_images:
        assert "48 of the test images were changed" in report.served.summary


@pytest.mark.parametrize("preset", ["fast", "finetune", "paper"])
def test_a_classifier_of_any_preset_survives_its_images(preset, trained, tmp_path):
    spec = small_job({"image_size": 96, "steps": 1}, preset=preset, uda_method="mcc")
    folders = run_stages(spec, tmp_path / "job", context_for(trained.data), until="student")
    assert export(spec, folders, tmp_path, tmp_path / "export").scores.student.target is not None


@pytest.mark.parametrize("preset", ["fast", "finetune", "paper"])
def test_a_segmenter_of_any_preset_survives_its_images(preset, lines, tmp_path):  # noqa: F811
    backbone = "resnet18.tv_in1k" if preset == "paper" else DINO
    training = {"steps": 1, "batch_size": 2, "image_size": 128}
    spec = lines_job(preset=preset, backbone=backbone, training=training)
    folders = run_stages(spec, tmp_path / "job", context_for(lines), until="student")
    assert export(spec, folders, tmp_path, tmp_path / "export").scores.student.target is not None

"""A model of deep images scales them alike in training, in `Predictor` and in ONNX."""

import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from cotea_core.inference.onnx_export import write_onnx
from cotea_core.inference.predictor import Predictor
from cotea_core.pipeline import run_job
from cotea_core.report_page.render import render_html
from tests.core.jobs import context_for, small_job
from tests.data.deep_images import tiff, write_set


def train(root, source, target, name="model", **fields):
    domains = {}
    for domain, units in (("source", source), ("target", target)):
        domains[domain] = {role: f"{name}-{domain}-{role}" for role in ("train", "test")}
        for folder in domains[domain].values():
            write_set(root, folder, units, images=8)
    spec = small_job({"steps": 60, "batch_size": 12}, uda_method="mcc", **domains, **fields)
    context = context_for(root, models={"stored": root / "model/bundle"})
    return run_job(spec, root / name, context)


@pytest.mark.parametrize(
    ("source", "target"),
    [("12-bit", "12-bit"), ("8-bit", "12-bit"), ("16-bit", "12-bit"), ("12-bit", "float counts")],
)
def test_brightness_is_learnt_and_served(source, target, tmp_path):
    report = train(tmp_path, source, target)
    assert report.data.value_ranges.describe() in render_html(report)
    write_onnx(tmp_path / "model/bundle", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    files = sorted(tmp_path.glob("*-test/*/*"))
    answers = Predictor(tmp_path / "model/bundle", threads=1).predict(files)
    right = [each.label == file.parent.name for each, file in zip(answers, files, strict=True)]
    assert np.mean(right) >= 0.95
    for file, answer in zip(files, answers, strict=True):
        image = Image.open(file)
        inputs = {"image": np.atleast_3d(np.asarray(image, np.float32))}
        inputs |= {"is_8_bit": np.array(True)} if image.mode == "L" else {}
        [label], probabilities = session.run(None, inputs)
        assert label == answer.label
        assert probabilities.max() == pytest.approx(answer.confidence, abs=0.02)


def test_a_stored_teacher_sees_images_in_its_own_range(tmp_path):
    train(tmp_path, "12-bit", "12-bit")
    write_set(tmp_path, "second-target-train", "16-bit", levels={"glare": 0.15})
    report = train(tmp_path, "12-bit", "12-bit", "second", teachers={"source": "stored"})
    assert report.data.value_ranges.main.white > 9000
    assert report.scores.source_teacher.source >= 95


def test_a_model_of_format_2_still_scales_each_image_by_its_extremes(tmp_path):
    train(tmp_path, "12-bit", "12-bit")
    file = tmp_path / "model/bundle/bundle.json"
    info = json.loads(file.read_text())
    assert info["format_version"] == 3
    del info["value_ranges"]
    file.write_text(json.dumps(info | {"format_version": 2}))
    predictor, samples = Predictor(file.parent, threads=1), np.full((32, 32), 1000, np.uint16)
    assert predictor.decode(tiff(samples)).pixels[9, 9, 0] == 249
    samples[0, 0] = 65535
    assert predictor.decode(tiff(samples)).pixels[9, 9, 0] == 4

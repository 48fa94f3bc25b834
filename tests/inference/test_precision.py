"""Lower precision is served only where it agrees with fp32, and the report scores what is."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from cotea_core.data.dataset.prepared import PreparedData
from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import load_model
from cotea_core.inference.predictor import Predictor
from cotea_core.pipeline import run_job, run_stage
from cotea_core.pipeline.features import FrozenLayersEncoder
from cotea_core.runtime import select
from cotea_core.runtime.compiled_model import TrainableLayers, replace_low_margins
from cotea_core.runtime.engine import Engine
from cotea_core.runtime.onnx_trace import Untraceable
from cotea_core.runtime.quantise import calibrate
from cotea_core.schemas.bundle import Runtime, Served, Trial, read_bundle_info
from tests.core.jobs import context_for, run_stages, small_job
from tests.inference.conftest import compiled_job

CPU = torch.device("cpu")
INT8 = Runtime(engine="openvino", device="cpu", precision="int8", floats="fp32")
needs_int8 = pytest.mark.skipif(not select._weight_bits(), reason="The CPU has no AVX2.")


def export_again(trained, output, data=None):
    context = context_for(data or trained.data, cache_folder=trained.data / "cache")
    run_stage("export", compiled_job(), trained.folders, output, context)
    return json.loads((output / "report.json").read_bytes())


def accuracy(predictor, images):
    labels = [answer.label for answer in predictor.predict(images)]
    return 100 * np.mean([a == b.parent.name for a, b in zip(labels, images, strict=True)])


@needs_int8
def test_the_report_says_what_is_served_and_scores_it(trained, predictor):
    served, scores = trained.report.served, trained.report.scores.student
    assert served == predictor.info.served
    assert served.precision == predictor.precision != "fp32"
    assert served.agreement >= 99
    assert served.trials[0].runtime.precision == "int8"
    assert served.trials[0].images >= 100
    assert accuracy(predictor, trained.images("mnist")) == pytest.approx(scores.source)
    assert accuracy(predictor, trained.images("optdigits")) == pytest.approx(scores.target)
    assert scores.source > 80


def test_an_answer_does_not_depend_on_the_batch(trained, predictor):
    images = trained.images("optdigits")[::3]
    assert predictor.predict(images) == [predictor.predict([image])[0] for image in images]


def test_an_unreadable_image_gets_an_error_in_its_place(trained, predictor):
    first, last = trained.images("optdigits")[:2]
    results = list(predictor.predict_each([first, b"text", last]))
    assert results[::2] == predictor.predict([first, last])
    assert results[1].code == "unreadable_image"
    with pytest.raises(CoteaError, match=re.escape(results[1].message)):
        predictor.predict([first, b"text"])


@needs_int8
def test_a_model_that_does_not_compile_in_int8_is_served_in_fp32(trained, monkeypatch):
    def refuse(*_):
        raise Untraceable

    info, pixels = read_bundle_info(trained.bundle), np.zeros((2, 96, 96, 3), np.uint8)
    trial = info.served.trials[0].model_copy(update={"passed": True})
    model = load_model(
        trained.bundle, info.model_copy(update={"served": Served(trials=[trial])}), CPU
    )
    assert model.runtime.precision == "int8"
    monkeypatch.setattr("cotea_core.runtime.engine.quantise", refuse)
    np.testing.assert_array_equal(model.outputs(pixels), model.fallback.outputs(pixels))
    assert model.runtime.precision == "fp32"


@needs_int8
def test_a_precision_that_disagrees_is_not_served(trained, tmp_path, monkeypatch):
    build, run = TrainableLayers.__init__, TrainableLayers.__call__

    def noting(self, network, task, architecture, runtime, scales):
        build(self, network, task, architecture, runtime, scales)
        self.turns = int(runtime.precision != "fp32")

    monkeypatch.setattr(TrainableLayers, "__init__", noting)
    monkeypatch.setattr(
        TrainableLayers, "__call__", lambda top, rows: np.roll(run(top, rows), top.turns, 1)
    )
    monkeypatch.setattr("cotea_core.pipeline.precision.safe_margin", lambda *_: 0)
    served = export_again(trained, tmp_path)["served"]
    assert (served["precision"], served["agreement"]) == ("fp32", None)
    assert {(each["agreement"], each["passed"]) for each in served["trials"]} == {(0, False)}
    assert "short of 99%" in served["summary"]
    assert not (tmp_path / "bundle/int8.safetensors").exists()
    assert Predictor(tmp_path / "bundle", threads=1).precision == "fp32"


@needs_int8
def test_a_near_tie_gets_fp32s_answer(trained):
    pixels = np.random.default_rng(0).integers(256, size=(3, 96, 96, 3), dtype=np.uint8)
    info = read_bundle_info(trained.bundle)
    trial = info.served.trials[-1].model_copy(update={"close_call": 1e9})
    outputs = []
    for served in (Served(), Served(trials=[trial])):
        changed = info.model_copy(update={"served": served})
        outputs.append(load_model(trained.bundle, changed, CPU).outputs(pixels))
    np.testing.assert_array_equal(*outputs)
    logits = np.array([[0, 5, 4.9], [9, 0, 1], [0, np.nan, 1]])
    assert replace_low_margins(logits, 0.2, np.eye(3).__getitem__) == [0, 2]
    assert logits.tolist() == [[1, 0, 0], [9, 0, 1], [0, 0, 1]]


@pytest.mark.parametrize(
    ("has", "passed", "expected"),
    [
        ("int8 bf16 openvino", "int8/bf16", "int8/bf16"),
        ("int8 openvino", "int8/bf16", "int8/fp32"),
        ("int8 bf16 openvino", "int8/fp32", "int8/fp32"),
        ("int8 bf16 openvino", "bf16/bf16", "bf16/bf16"),
        ("bf16 openvino", "int8/bf16", None),
        ("openvino", "bf16/bf16", None),
        ("int8 bf16", "bf16/bf16", None),
    ],
)
def test_another_machine_uses_only_what_passed(has, passed, expected, trained, monkeypatch):
    monkeypatch.setattr(select, "_weight_bits", lambda: 8 * ("int8" in has))
    monkeypatch.setattr(select, "gains_from_bf16", lambda _: "bf16" in has)
    monkeypatch.setattr(select, "find_spec", lambda _: "openvino" in has)
    trials = [
        Trial(
            runtime=INT8.model_copy(update={"precision": name[:4], "floats": name[5:]}),
            images=100,
            agreement=99,
            close_call=0,
            close_calls=0,
            passed=name == passed,
        )
        for name in ("int8/bf16", "int8/fp32", "bf16/bf16")
    ]
    architecture = read_bundle_info(trained.bundle).architecture
    chosen = select.passed_trial(Served(trials=trials), architecture, CPU)
    assert (chosen and f"{chosen.runtime.precision}/{chosen.runtime.floats}") == expected


@pytest.mark.parametrize(("here", "tried", "expected"), [(8, 7, 7), (7, 7, 7), (7, 8, None)])
def test_weights_keep_the_bits_they_were_tried_with(here, tried, expected, trained, monkeypatch):
    monkeypatch.setattr(select, "_weight_bits", lambda: here)
    runtime = INT8.model_copy(update={"weight_bits": tried})
    trial = Trial(
        runtime=runtime, images=100, agreement=99, close_call=0, close_calls=0, passed=True
    )
    architecture = read_bundle_info(trained.bundle).architecture
    chosen = select.passed_trial(Served(trials=[trial]), architecture, CPU)
    assert (chosen and chosen.runtime.weight_bits) == expected


def test_without_openvino_a_bundle_predicts_alike(trained, predictor, monkeypatch):
    monkeypatch.setattr(select, "find_spec", lambda _: None)
    monkeypatch.setattr("cotea_core.runtime.engine.OpenVinoEngine", None)
    plain, images = Predictor(trained.bundle, threads=1), trained.images("optdigits")
    assert plain.precision == "fp32"
    assert [a.label for a in plain.predict(images)] == [a.label for a in predictor.predict(images)]


@pytest.fixture
def encoded(monkeypatch):
    """Each call of a trunk, with its name and its number of images."""
    encode, calls = FrozenLayersEncoder.__call__, []

    def counting(self, pixels):
        calls.append((self.name, len(pixels)))
        return encode(self, pixels)

    monkeypatch.setattr(FrozenLayersEncoder, "__call__", counting)
    return calls


@needs_int8
def test_an_unreadable_image_does_not_stop_the_look_at_int8(trained, tmp_path):
    data = shutil.copytree(trained.data, tmp_path / "data")
    for number in range(40):
        (data / f"optdigits/train/0/bad{number}.png").write_bytes(b"%d" % number)
    spec = compiled_job().model_copy(update={"skip_unreadable": True})
    context = context_for(data, cache_folder=data / "cache")
    folder = run_stages(spec, tmp_path, context, "prepare")["prepare"]
    assert PreparedData(folder).summary.splits["target_train"].images == 75


def test_a_later_job_computes_only_its_new_image(trained, tmp_path, encoded):
    data = shutil.copytree(trained.data, tmp_path / "data")
    with next(data.glob("optdigits/test/*/*")).open("ab") as file:
        file.write(b"changed")
    run_stages(compiled_job(), tmp_path, context_for(data, cache_folder=data / "cache"), "prepare")
    assert {count for _, count in encoded} == {1}
    assert len(encoded) == len(dict(encoded))


@needs_int8
def test_int8_that_no_longer_compiles_is_dropped_though_cached(trained, tmp_path, monkeypatch):
    def refuse(*_):
        raise Untraceable

    data = shutil.copytree(trained.data, tmp_path / "data")
    with next(data.glob("optdigits/test/*/*")).open("ab") as file:
        file.write(b"changed")
    monkeypatch.setattr("cotea_core.pipeline.features._MOST_ERROR", 100)
    monkeypatch.setattr("cotea_core.runtime.engine.quantise", refuse)
    context = context_for(data, cache_folder=data / "cache")
    folder = run_stages(compiled_job(), tmp_path, context, "prepare")["prepare"]
    assert "int8" not in json.loads((folder / "plan.json").read_bytes())["encoders"]["student"]


@needs_int8
def test_a_skipped_image_does_not_make_a_cached_job_compile_again(trained, tmp_path, monkeypatch):
    data = shutil.copytree(trained.data, tmp_path / "data")
    (data / "optdigits/train/bad.png").write_bytes(b"no image")
    monkeypatch.setattr("cotea_core.pipeline.features._MOST_ERROR", 100)
    spec = compiled_job().model_copy(update={"skip_unreadable": True})
    context = context_for(data, cache_folder=data / "cache")
    run_stages(spec, tmp_path / "first", context, "prepare")
    monkeypatch.setattr("cotea_core.runtime.engine.Engine.__call__", None)
    folder = run_stages(spec, tmp_path / "second", context, "prepare")["prepare"]
    assert "int8" in json.loads((folder / "plan.json").read_bytes())["encoders"]["student"]


@needs_int8
def test_int8_that_blurs_is_dropped_after_a_few_images(trained, tmp_path, monkeypatch, encoded):
    monkeypatch.setattr("cotea_core.pipeline.features._MOST_ERROR", 0)
    folder = run_stages(compiled_job(), tmp_path, context_for(trained.data), "prepare")["prepare"]
    assert [count for name, count in encoded if "int8" in name] == [12]
    name = json.loads((folder / "plan.json").read_bytes())["encoders"]["student"]
    assert "int8" not in name
    assert len(PreparedData(folder).inputs("target_train", name)) == 75
    assert not list(folder.glob("*int8*"))


@needs_int8
@pytest.mark.parametrize("bits", range(7, select._weight_bits() + 1))
@pytest.mark.parametrize("kind", ["tokens", "grid", "convolution"])
def test_int8_layers_compute_nearly_the_same(kind, bits):
    def layer():
        return nn.Conv2d(32, 32, 3, padding=1) if kind == "convolution" else nn.Linear(32, 32)

    module = nn.Sequential(layer(), nn.ReLU(), layer(), nn.GELU(), layer()).requires_grad_(False)
    inputs = torch.randn(12, 32, 6, 32) + torch.randn(32)
    inputs = inputs.flatten(1, 2) if kind == "tokens" else inputs
    scales = calibrate(module, inputs[:8].split(1))
    assert list(scales) == ["0", "2", "4"]
    runtime = INT8.model_copy(update={"weight_bits": bits})
    outputs, expected = Engine(module, runtime, scales, 32)(inputs[8:].numpy()), module(inputs[8:])
    assert 1e-3 < np.linalg.norm(outputs - expected.numpy()) / expected.norm() < 0.05


def test_a_network_that_does_not_compile_runs_in_torch():
    class Unusual(nn.Module):
        def forward(self, values):
            return values.cummax(1)[0]

    exact = INT8.model_copy(update={"precision": "fp32"})
    assert Engine(Unusual(), exact, {}, 32)(np.float32([[2, 1, 3]])).tolist() == [[2, 2, 3]]


def test_openvino_is_imported_without_its_telemetry():
    program = (
        "import sys; from cotea_core.runtime.openvino_engine import _core; _core();"
        "sys.exit(any('telemetry' in name or 'ovc' in name for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@needs_int8
def test_a_trained_backbone_is_calibrated_checked_and_scored_as_served(trained, tmp_path):
    spec = small_job({"image_size": 96, "steps": 2}, preset="paper", uda_method="mcc")
    report = run_job(spec, tmp_path, context_for(trained.data))
    predictor = Predictor(tmp_path / "bundle", threads=1)
    assert report.served.trials[0].runtime.precision == "int8"
    assert predictor.precision == report.served.precision
    served = accuracy(predictor, trained.images("optdigits"))
    assert served == pytest.approx(report.scores.student.target)

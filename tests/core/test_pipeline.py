"""Whole jobs through the library, on real digits and pretrained backbones."""

import errno
import random
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from cotea_core.data.annotations.classes import class_columns
from cotea_core.errors import CoteaError
from cotea_core.inference.predictor import Predictor
from cotea_core.pipeline import run_job
from cotea_core.pipeline.features import FrozenLayersEncoder
from cotea_core.stages import stage_graph
from tests.core.jobs import DINO, context_for, run_stages, small_job

MODELS = ("source_teacher", "target_teacher", "student")


def accuracy(predictor, folder):
    images = sorted(folder.glob("*/*"))
    predictions = predictor.predict(images)
    right = [p.label == image.parent.name for p, image in zip(predictions, images, strict=True)]
    return 100 * sum(right) / len(right)


@pytest.fixture(scope="module")
def stored(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    report = run_job(small_job({"steps": 40, "batch_size": 16}), folder, context_for(digits))
    return folder / "bundle", report


@pytest.mark.parametrize(
    "fields",
    [
        {"backbone": DINO},
        {"backbone": DINO, "preset": "finetune"},
        {"preset": "paper", "uda_method": "dann"},
        {"backbone": DINO, "student_backbone": "mobilenetv3_large_100.ra_in1k"},
    ],
    ids=["fast", "finetune", "paper", "own student"],
)
def test_the_bundle_alone_reproduces_the_report(fields, digits, tmp_path, monkeypatch):
    report = run_job(small_job(**fields), tmp_path, context_for(digits))
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    predictor = Predictor(tmp_path / "bundle", threads=1)
    scores = report.scores.student
    assert accuracy(predictor, digits / "mnist/test") == pytest.approx(scores.source)
    assert accuracy(predictor, digits / "optdigits/test") == pytest.approx(scores.target)
    assert scores.expanded == pytest.approx((scores.source + scores.target) / 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bundle", "report.json"]


@pytest.mark.parametrize(
    "fields", [{}, {"preset": "paper", "uda_method": "mcc"}], ids=["fast", "paper"]
)
def test_target_labels_and_test_sets_change_no_weight(fields, digits, tmp_path):
    shuffled = shutil.copytree(digits, tmp_path / "shuffled")
    rng = random.Random(0)
    for split in ("optdigits/train", "optdigits/test", "mnist/test"):
        for number, image in enumerate(sorted((shuffled / split).glob("*/*"))):
            image.rename(shuffled / split / rng.choice("012") / f"{rng.random()}-{number}.png")
    next((shuffled / "optdigits/test").glob("*/*")).unlink()

    runs = [
        run_stages(small_job(**fields), tmp_path / name, context_for(root), until="student")
        for name, root in (("first", digits), ("second", shuffled))
    ]
    for model in MODELS:
        first, second = ((run[model] / "top.safetensors").read_bytes() for run in runs)
        assert first == second


def test_the_trunk_runs_once_per_image_across_stages_and_jobs(digits, tmp_path, monkeypatch):
    encode, encoded = FrozenLayersEncoder.__call__, []

    def counting(self, pixels):
        encoded.append(len(pixels))
        return encode(self, pixels)

    monkeypatch.setattr(FrozenLayersEncoder, "__call__", counting)
    context = context_for(digits, cache_folder=tmp_path / "cache")
    cold, warm = (run_job(small_job(), tmp_path / name, context) for name in ("cold", "warm"))
    assert sum(encoded) == len(list(digits.rglob("*.png")))
    assert warm == cold


def test_without_test_sets_the_source_is_held_out_and_the_target_estimated(digits, tmp_path):
    spec = small_job(
        {"steps": 40, "batch_size": 16},
        source={"train": "mnist/train"},
        target={"train": "mnist/test"},
    )
    report = run_job(spec, tmp_path, context_for(digits))
    assert report.data.source_test_held_out
    assert report.scores.student.source is not None
    assert (report.scores.student.target, report.scores.student.expanded) == (None, None)
    truth = accuracy(Predictor(tmp_path / "bundle", threads=1), digits / "mnist/test")
    bounded = min(truth, report.scores.student.source)
    assert report.verdict.estimated_target == pytest.approx(bounded, abs=10)
    assert report.verdict.auto.reason


@pytest.mark.parametrize("domains", [("source",), ("target",), ("source", "target")])
def test_a_stored_model_teaches_in_place_of_a_stage(domains, stored, digits, tmp_path):
    bundle, earlier = stored
    spec = small_job(
        teachers=dict.fromkeys(domains, "old"), classes=["2", "0", "1"], preset="paper"
    )
    report = run_job(spec, tmp_path, context_for(digits, models={"old": bundle}))
    assert earlier.scores.student.source > 80
    for domain in domains:
        assert f"{domain}_teacher" not in stage_graph(spec)
        assert getattr(report.scores, f"{domain}_teacher") == earlier.scores.student


def test_a_stored_model_must_know_the_classes(stored, digits, tmp_path):
    renamed = shutil.copytree(digits, tmp_path / "renamed")
    for folder in renamed.glob("*/*/2"):
        folder.rename(folder.with_name("two"))
    context = context_for(renamed, models={"old": stored[0]})
    with pytest.raises(CoteaError, match=r"teachers.source: .*'two'"):
        run_job(small_job(teachers={"source": "old"}), tmp_path / "out", context)


def test_a_stored_models_classes_may_be_spelt_otherwise():
    model = SimpleNamespace(classes=["Alarm_Clock", "Bed", "bed", "Desk"])
    assert class_columns(model, ["bed", "alarm clock"], "source") == [2, 0]
    with pytest.raises(CoteaError, match="BED"):
        class_columns(model, ["BED", "Desk"], "source")


def test_an_earlier_model_is_not_overwritten(stored, digits):
    with pytest.raises(CoteaError, match="already holds a model"):
        run_job(small_job(), stored[0].parent, context_for(digits))


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "disk_full"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "out_of_memory"),
    ],
)
def test_exhausted_resources_have_a_code(fault, code, digits, tmp_path, monkeypatch):
    def failing(*_):
        raise fault

    monkeypatch.setattr(FrozenLayersEncoder, "__call__", failing)
    with pytest.raises(CoteaError) as failure:
        run_job(small_job(), tmp_path, context_for(digits))
    assert failure.value.code == code


def test_the_library_imports_without_the_services_packages():
    absent = ("alembic", "celery", "fastapi", "pillow_heif", "redis", "sklearn", "sqlalchemy")
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}));"
        "import cotea_core.pipeline, cotea_core.inference.predictor"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0

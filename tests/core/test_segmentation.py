"""Whole segmentation jobs."""

import base64
import io

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pydantic import ValidationError
from sklearn.metrics import jaccard_score

from cotea_core.errors import CoteaError
from cotea_core.inference.predictor import Predictor
from cotea_core.pipeline import run_job
from cotea_core.pipeline.check import check_networks
from cotea_core.pipeline.plan import architecture_for
from cotea_core.spec import JobSpec
from tests.core.jobs import DINO, RESNET, context_for


def lines_job(**fields):
    domains = {
        role: {"train": f"{role}/train", "test": f"{role}/test"} for role in ("source", "target")
    }
    return JobSpec.model_validate({"task": "segmentation", **domains, **fields})


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """Lines two pixels wide, in images of mixed sizes. The target is darker."""
    root, rng = tmp_path_factory.mktemp("lines"), np.random.default_rng(0)
    for role, light in (("source", 200), ("target", 110)):
        for split in ("train", "test"):
            for kind in ("images", "masks"):
                (root / role / split / kind).mkdir(parents=True)
            for number in range(5):
                mask = Image.new("L", (64 + number, 48))
                ImageDraw.Draw(mask).line(rng.integers(64, size=8).tolist(), 255, 2)
                noise = rng.normal(0, 4, (48, 64 + number))
                image = light * (1 - np.asarray(mask) / 600) + noise
                Image.fromarray(image.astype(np.uint8)).save(
                    root / role / split / f"images/{number}.png"
                )
                mask.save(root / role / split / f"masks/{number}.gif")
    return root


@pytest.fixture(scope="module")
def trained(lines, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    job = lines_job(backbone=DINO, training={"steps": 60, "batch_size": 2})
    return folder / "bundle", run_job(job, folder, context_for(lines))


def test_thin_lines_survive_and_predictions_reproduce_the_report(lines, trained):
    bundle, report = trained
    predictor, truth, predicted = Predictor(bundle, threads=1), {}, {}
    for role in ("source", "target"):
        answers = predictor.predict(sorted((lines / role / "test/images").iterdir()))
        masks = [Image.open(io.BytesIO(base64.b64decode(answer.mask))) for answer in answers]
        assert [mask.size for mask in masks] == [(64 + number, 48) for number in range(5)]
        predicted[role] = np.concatenate([np.ravel(mask) for mask in masks])
        files = sorted((lines / role / "test/masks").iterdir())
        truth[role] = np.concatenate(
            [np.ravel(Image.open(file).convert("L")) > 0 for file in files]
        )
    for each in (truth, predicted):
        each["expanded"] = np.concatenate([each["source"], each["target"]])
    assert report.metric == "miou"
    for name, score in report.scores.student:
        assert score == pytest.approx(
            100 * jaccard_score(truth[name], predicted[name], average="macro")
        )
        assert score > 80
    assert abs(report.verdict.estimated_target - report.scores.student.target) < 15


def test_a_stored_segmenter_teaches_deeplab_at_another_size(lines, trained, tmp_path):
    job = lines_job(
        preset="paper",
        backbone=RESNET,
        uda_method="fda",
        teachers={"source": "old"},
        training={"steps": 2, "image_size": 48},
    )
    report = run_job(job, tmp_path, context_for(lines, models={"old": trained[0]}))
    assert report.scores.source_teacher == trained[1].scores.student


def test_the_network_takes_the_datas_shape_up_to_a_limit():
    assert architecture_for(lines_job(), "student", (360, 480)).input_size == (360, 480)
    assert architecture_for(lines_job(), "student", (1024, 2048)).input_size == (520, 1020)
    deeplab = architecture_for(lines_job(preset="paper"), "student", (1024, 2048))
    assert (deeplab.backbone, deeplab.input_size) == ("resnet101.tv_in1k", (512, 1024))


@pytest.mark.parametrize(
    "fields",
    [
        {"uda_method": "mcc"},
        {"student_method": "mict"},
        {"task": "classification", "uda_method": "fda"},
    ],
)
def test_a_method_of_the_other_task_is_refused(fields):
    with pytest.raises(ValidationError, match="is not for"):
        lines_job(**fields)


@pytest.mark.parametrize(
    ("fields", "remedy"),
    [
        ({"uda_method": "fda"}, "preset to finetune or paper"),
        ({"preset": "paper", "backbone": DINO}, "needs a ResNet"),
    ],
)
def test_a_network_that_cannot_be_trained_is_refused(fields, remedy):
    with pytest.raises(CoteaError, match=remedy):
        check_networks(lines_job(**fields))

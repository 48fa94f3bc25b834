"""Cutting a backbone changes nothing that it computes."""

import shutil

import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError
from cotea_core.pipeline.check import check_networks
from cotea_core.pipeline.plan import (
    Plan,
    architecture_for,
    fit_to_images,
    make_plan,
)
from cotea_core.tasks import TASKS
from tests.core.jobs import DINO, RESNET, small_job

MOBILENET = "mobilenetv3_large_100.ra_in1k"


def plan_of(spec, *images):
    return make_plan(spec, fit_to_images(spec, read_job_manifests(spec, DataAccess()))[1], *images)


def imagenet_normalised(pixels):
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return ((pixels / 255 - mean) / std).permute(0, 3, 1, 2)


def through_the_cut(backbone, blocks, pixels):
    spec = small_job({"trainable_blocks": blocks, "image_size": 28}, backbone=backbone)
    architecture = architecture_for(spec, "teachers")
    trunk, body = TASKS["classification"].networks.split_backbone(architecture, pretrained=True)
    features = body.eval()(trunk.eval()(pixels))
    assert features.shape == (len(pixels), architecture.width)
    return features


@pytest.mark.parametrize("blocks", [0, "all"])
def test_a_cnn_gives_timms_features(blocks):
    pixels = torch.randint(256, (2, 28, 28, 3), dtype=torch.uint8)
    whole = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
    expected = whole(imagenet_normalised(pixels))
    torch.testing.assert_close(through_the_cut(RESNET, blocks, pixels), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("blocks", "tokens"), [(0, 2), (1, 1), (3, 2)])
def test_a_transformer_gives_its_last_class_tokens(blocks, tokens):
    pixels = torch.randint(256, (2, 28, 28, 3), dtype=torch.uint8)
    whole = timm.create_model(DINO, pretrained=True, num_classes=0, img_size=28).eval()
    layers = whole.get_intermediate_layers(
        imagenet_normalised(pixels), tokens, return_prefix_tokens=True, norm=True
    )
    expected = torch.cat([F.normalize(prefix[:, 0]) * 384**0.5 for _, prefix in layers], 1)
    torch.testing.assert_close(through_the_cut(DINO, blocks, pixels), expected, atol=1e-3, rtol=0)


def test_image_size_is_rounded_to_whole_patches():
    spec = small_job({"image_size": 128}, backbone=DINO)
    assert architecture_for(spec, "teachers").image_size == 126


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"backbone": "resnet_18"}, "backbone"),
        ({"backbone": "resnet18.no_such_tag"}, "backbone"),
        ({"student_backbone": "nothing"}, "student_backbone"),
        ({"backbone": "inception_v3.tv_in1k"}, "training.image_size"),
    ],
)
def test_an_unusable_backbone_names_its_field(fields, field):
    with pytest.raises(CoteaError) as failure:
        plan_of(small_job(**fields), 10, 10)
    assert [problem.field for problem in failure.value.problems] == [field]


def test_one_check_names_every_field_at_fault():
    training = {"batch_size": 1, "crop_size": 64}
    with pytest.raises(CoteaError) as failure:
        check_networks(small_job(training, uda_method="cdtrans", student_backbone="nothing"))
    fields = [problem.field for problem in failure.value.problems]
    assert fields == ["training.batch_size", "training.crop_size", "uda_method", "student_backbone"]


def test_weights_that_fail_to_load_are_an_error(monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    with pytest.raises(CoteaError) as failure:
        TASKS["classification"].networks.split_backbone(
            architecture_for(small_job(), "teachers"), pretrained=True
        )
    assert failure.value.code == "weights_unavailable"


def test_paper_preset_is_the_papers_recipe():
    unset = dict.fromkeys(("steps", "batch_size", "image_size"))
    plan = plan_of(small_job(unset, preset="paper", backbone=None), 3200, 9000)
    recipe, architecture = plan.student.recipe, plan.student.architecture
    assert (architecture.backbone, architecture.image_size) == ("resnet50.tv_in1k", 224)
    assert (recipe.optimiser, recipe.learning_rate, recipe.weight_decay) == ("sgd", 0.005, 5e-4)
    assert (recipe.steps, recipe.batch_size, recipe.flip) == (100 * 100, 32, True)
    assert plan.live_teachers
    assert not plan.student_starts_from_teacher


def test_a_student_with_its_own_backbone_is_fine_tuned():
    plan = plan_of(small_job(backbone=DINO, student_backbone=MOBILENET), 10, 10)
    assert plan.teachers.architecture.trainable_blocks == 0
    assert plan.student.architecture.trainable_blocks == "all"
    assert plan.student.architecture.width == 1280


def test_finetune_takes_a_small_cnn_only_for_thumbnails_and_only_unasked(digits, tmp_path):
    def network(root, **fields):
        spec = small_job({"image_size": None}, **{"preset": "finetune", "backbone": None} | fields)
        manifests = read_job_manifests(spec, DataAccess(root))
        architecture = fit_to_images(spec, manifests)[1]["teachers"]
        return architecture.backbone, architecture.image_size

    assert network(digits) == (RESNET, 32)
    for fields in ({"backbone": DINO}, {"preset": "fast"}, {"uda_method": "cdtrans"}):
        assert network(digits, **fields) == (DINO, 224)
    copy = shutil.copytree(digits, tmp_path / "copy")
    for split, side, expected in (
        ("test", 500, (RESNET, 32)),
        ("train", 50, (RESNET, 64)),
        ("train", 65, (DINO, 224)),
    ):
        Image.new("L", (side, 8)).save(copy / f"optdigits/{split}/0/other.png")
        assert network(copy) == expected


def test_training_blocks_under_fast_takes_the_recipe_that_spares_them():
    plans = (
        plan_of(small_job({"trainable_blocks": 2}, backbone=DINO, preset=preset), 10, 10)
        for preset in ("fast", "finetune")
    )
    assert next(plans) == next(plans)


def test_a_plan_holds_further_candidate_teachers_and_otherwise_keeps_its_shape():
    spec = small_job(backbone=DINO)
    fields = ["teachers", "student", "live_teachers", "student_starts_from_teacher"]
    assert list(plan_of(spec, 10, 10).model_dump()) == fields
    frozen, other = (architecture_for(each, "teachers") for each in (spec, small_job()))
    plan = make_plan(spec, {"teachers": frozen, "cnn": other, "student": frozen}, 10, 10)
    roles = Plan.model_validate_json(plan.model_dump_json()).roles
    assert [(role, each.architecture.backbone) for role, each in roles.items()] == [
        ("teachers", DINO),
        ("cnn", RESNET),
        ("student", DINO),
    ]

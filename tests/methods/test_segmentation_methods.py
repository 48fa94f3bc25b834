"""Segmentation's networks, crops, losses and methods."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from cotea_core.methods.registry import look_up, train_teacher
from cotea_core.methods.segmentation.adaptsegnet import MaskDiscriminator
from cotea_core.methods.segmentation.dacs import PseudoLabels, class_mix_mask
from cotea_core.methods.segmentation.fda import charbonnier_entropy, swap_amplitudes
from cotea_core.methods.students import KdCt
from cotea_core.progress import Progress, Stopped
from cotea_core.schemas.catalog import STUDENT_METHODS, UDA_METHODS
from cotea_core.schemas.labels import IGNORE
from cotea_core.schemas.presets import PRESETS
from cotea_core.schemas.splits import Domain
from cotea_core.stages import StageContext
from cotea_core.tasks import TASKS
from cotea_core.tasks.segmentation.decoders import Aspp, pack_cells, unpack_cells
from cotea_core.tasks.segmentation.network import fit_segmenter
from cotea_core.tasks.segmentation.task import SegmentationTraining
from cotea_core.training.batches import Batch, Sampler, TrainingData
from cotea_core.training.checkpoints import Checkpoints
from cotea_core.training.method import Clock, Setup
from cotea_core.training.predict import recompute_batch_norm
from cotea_core.training.trainer import Trainer
from tests.methods.test_stages import StopAt
from tests.methods.toys import scan_logits

CLASSES, SIZE, CPU = 3, (32, 48), torch.device("cpu")
CNN, VIT = "test_resnet.r160_in1k", "test_vit.r160_in1k"
CUTS = {
    "features": ("fast", VIT, 0),
    "cnn features": ("fast", CNN, 0),
    "tokens": ("finetune", VIT, 2),
    "vit pixels": ("finetune", VIT, "all"),
    "cnn pixels": ("finetune", CNN, "all"),
    "deeplab": ("paper", CNN, "all"),
}
SEGMENTERS = [name for name, entry in UDA_METHODS.items() if "segmentation" in entry.tasks]
MASKS = TASKS["segmentation"].postprocessor


def scenes(count, seed):
    """Blocks of red, green and blue, each a class."""
    rng = np.random.default_rng(seed)
    masks = rng.integers(CLASSES, size=(count, 4, 6), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
    return (np.eye(3)[masks] * 150 + rng.uniform(0, 100, (count, *SIZE, 3))).astype(np.uint8), masks


def dense_setup(cut, **changes):
    preset, backbone, blocks = CUTS[cut]
    preset = PRESETS["segmentation"][preset]
    recipe = preset.recipe.model_copy(update={"steps": 4, "batch_size": 2, "crop": 4} | changes)
    architecture = fit_segmenter(backbone, SIZE, blocks, preset.neck, "backbone")
    trunk, task = (
        SegmentationTraining.networks.split_backbone(architecture, pretrained=True)[0].eval(),
        SegmentationTraining(),
    )
    (source, masks), (target, _) = scenes(4, 0), scenes(3, 1)
    with torch.no_grad():
        rows = [trunk(torch.tensor(pixels).float()).half().numpy() for pixels in (source, target)]
    source, target = (task.inputs(each, architecture, recipe, CPU) for each in rows)
    data = TrainingData(source, masks, target)
    return Setup(task.for_recipe(recipe), CLASSES, architecture, data), recipe


def build(name, setup):
    method, params = look_up(UDA_METHODS[name].for_task("segmentation"), {})
    return method(setup, params)


def a_batch(setup):
    return Batch(Sampler(setup.data, 2, 0), 0)


@pytest.mark.parametrize("cut", CUTS)
def test_every_cut_learns_full_size_masks(cut):
    # DeepLabv2 has no branch for the pixels, and must learn these tiny blocks by heart.
    by_heart = {"steps": 60, "learning_rate": 0.02, "crop": None, "flip": False}
    quick = {"steps": 30, "learning_rate": 0.01}
    setup, recipe = dense_setup(cut, **(by_heart if cut == "deeplab" else quick))
    method = train_teacher(
        "auto", {}, setup, Trainer(recipe, 0, Checkpoints(StageContext())), Progress()
    )
    predicted = scan_logits(method.network, setup.data.source).argmax(1)
    assert (predicted.numpy() == setup.data.source_labels).mean() > 0.6


@pytest.mark.parametrize("name", SEGMENTERS)
def test_resumes_to_the_same_weights(name, tmp_path):
    setup, recipe = dense_setup("deeplab", batch_size=1)

    def train(monitor=None, **context):
        trainer = Trainer(recipe, 0, Checkpoints(StageContext(**context)))
        return train_teacher(name, {}, setup, trainer, Progress(monitor)).state_dict()

    with pytest.raises(Stopped):
        train(StopAt(3), checkpoint_file=tmp_path / "checkpoint")
    assert_close(train(resume_from=tmp_path / "checkpoint"), train(), rtol=0, atol=0)


def test_cutting_a_transformer_changes_nothing():
    pixels, wholes = torch.tensor(scenes(2, 0)[0]).float(), []
    for blocks in (0, 2, 4, "all"):
        architecture = fit_segmenter(VIT, SIZE, blocks, "decoder", "backbone")
        trunk, body = SegmentationTraining.networks.split_backbone(architecture, pretrained=True)
        wholes.append(body.eval()(trunk.eval()(pixels)))
    for whole in wholes[1:]:
        assert_close(whole, wholes[0], atol=1e-4, rtol=1e-4)


def test_cells_carry_their_own_pixels():
    pixels, features = torch.rand(2, 8, 12, 3), torch.rand(2, 2, 3, 5)
    assert_close(
        unpack_cells(pack_cells([features], pixels)[:, 1:, 1:], 4),
        (features[:, 1:, 1:], pixels[:, 4:, 4:]),
    )


@pytest.mark.parametrize(
    ("cut", "changes"),
    [("features", {}), ("cnn pixels", {"flip": True}), ("cnn pixels", {"zoom": True})],
)
def test_windows_of_masks_of_any_size_match_the_inputs(cut, changes):
    setup, _ = dense_setup(cut, **changes)
    samples = setup.data.source.draw(Domain.SOURCE, np.arange(16) % 4, np.random.default_rng(0))
    pixels = unpack_cells(samples.inputs, 8)[1] if cut == "features" else samples.inputs
    masks = [
        mask.repeat(row + 1, 0).repeat(3, 1) for row, mask in enumerate(setup.data.source_labels)
    ]
    assert (pixels.argmax(3) == samples.take(masks)).float().mean() > (
        0.97 if "zoom" in changes else 0.9999
    )


def test_deeplab_is_dilated_with_four_branches_and_frozen_batch_norm():
    setup, _ = dense_setup("deeplab", crop=None)
    network = setup.new_network()
    features, logits = network(a_batch(setup).source.inputs)
    assert (features.shape[2:], logits.shape[2:]) == ((4, 6), SIZE)
    logits.square().sum().backward()
    assert [branch.dilation[0] for branch in network.head.branches] == [6, 12, 18, 24]
    assert all(branch.weight.grad.any() for branch in network.head.branches)
    resnet = network.body[1]
    for stage, dilation in ((resnet.layer3, 2), (resnet.layer4, 4)):
        assert {
            m.dilation[0] for m in stage.modules() if getattr(m, "kernel_size", 0) == (3, 3)
        } == {dilation}
    assert resnet.bn1.weight.grad is None
    assert resnet.bn1.running_mean.any()


def test_deeplabs_logits_peak_where_their_features_look():
    head, features = Aspp(1, 8, 1), torch.zeros(1, 1, 4, 6)
    features[..., 2, 3] = 1
    logits = (head(features) - head(features * 0)).abs()[0, 0]
    assert (logits == logits.max()).nonzero().tolist() == [[16, 24]]


def test_taps_beyond_every_window_add_nothing():
    setup, recipe = dense_setup("deeplab")
    trainer = Trainer(recipe, 0, Checkpoints(StageContext()))
    for branch in train_teacher("auto", {}, setup, trainer, Progress()).network.head.branches:
        assert branch.weight.abs().sum((0, 1)).nonzero().tolist() == [[1, 1]]


def test_batch_norm_settles_on_whole_images_of_both_domains():
    setup, _ = dense_setup("deeplab")
    setup.data.target.rows[:] = setup.data.target.rows[0] / 4
    network, seen = setup.new_network().eval(), []
    norm = next(each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d))
    with norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].float())):
        for domain in (setup.data.source, setup.data.target):
            scan_logits(network, domain)
    recompute_batch_norm(network.body, setup.data)
    source, target = (torch.cat(each).mean((0, 2, 3)) for each in (seen[:4], seen[4:]))
    assert_close(norm.running_mean, (source + target) / 2, atol=0.01, rtol=0.01)
    assert not norm.training


def test_loss_is_cross_entropy_over_labelled_pixels_and_zero_without_any():
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    masks = torch.randint(3, (2, 4, 4), dtype=torch.uint8)
    masks[0, :2] = IGNORE
    assert_close(
        SegmentationTraining().loss(logits, masks),
        F.cross_entropy(logits, masks.long(), ignore_index=IGNORE),
    )
    nothing = SegmentationTraining(iou_weight=1).loss(logits, torch.full_like(masks, IGNORE))
    assert nothing == 0
    assert not torch.autograd.grad(nothing, logits)[0].any()


def test_overlap_loss_is_one_less_the_mean_iou():
    masks = torch.tensor([[[0, 0, 0, 1, IGNORE]]], dtype=torch.uint8)
    logits = 30.0 * F.one_hot(torch.tensor([[[0, 0, 1, 1, 2]]])).permute(0, 3, 1, 2)
    extra = SegmentationTraining(iou_weight=1).loss(logits, masks) - SegmentationTraining().loss(
        logits, masks
    )
    assert_close(extra, torch.tensor(1 - (2 / 3 + 1 / 2) / 2))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(classes=st.integers(2, 30), seed=st.integers(0, 99))
def test_what_is_kept_is_the_two_likeliest_classes(classes, seed):
    logits = torch.randn(2, classes, 5, 7, generator=torch.Generator().manual_seed(seed)) * 3
    kept, best = MASKS.to_stored(logits.numpy()), logits.softmax(1).topk(2, 1)
    assert (kept[..., :2] == best.indices.permute(0, 2, 3, 1).numpy()).all()
    assert np.abs(kept[..., 2:] / 255 - best.values.permute(0, 2, 3, 1).numpy()).max() < 0.003
    assert_close(
        SegmentationTraining().probabilities(torch.tensor(kept), classes).sum(1),
        torch.ones(2, 5, 7),
        atol=0.005,
        rtol=0,
    )


def test_a_mask_is_scaled_as_its_probabilities_would_be():
    logits = F.interpolate(torch.randn(1, 5, 4, 4) * 8, (24, 24), mode="bilinear")
    expected = F.interpolate(logits.softmax(1), (61, 90), mode="bilinear").argmax(1)[0]
    assert (
        MASKS.class_indices(MASKS.to_stored(logits.numpy())[0], (61, 90)) == expected.numpy()
    ).mean() > 0.99


def test_a_stored_teachers_other_classes_give_way_to_the_runner_up():
    kept = np.array([[[[2, 0, 200, 50], [1, 2, 150, 100]]]], np.uint8)
    assert MASKS.select_classes(kept, [2, 0]).tolist() == [[[[0, 1, 200, 50], [0, 0, 243, 0]]]]


def test_ct_means_kdct():
    assert look_up(STUDENT_METHODS["ct"].for_task("segmentation"), {})[0] is KdCt


def test_each_adaptsegnet_loss_trains_only_its_own_network():
    setup, _ = dense_setup("features")
    method = build("adaptsegnet", setup)
    for term, moved in (("adversarial", "network"), ("discriminator", "adversary")):
        method.zero_grad()
        method.losses(a_batch(setup), Clock(0, 10, 5))[term].backward()
        assert {
            name.split(".")[0] for name, p in method.named_parameters() if p.grad is not None
        } == {moved}
    assert MaskDiscriminator(3)(torch.rand(1, 3, 64, 96)).shape == (1, 1, 2, 3)


def test_fda_takes_only_the_styles_lowest_frequencies():
    image, style = torch.rand(2, 1, 20, 31, 3) * torch.tensor([255, 90]).view(2, 1, 1, 1, 1)
    assert_close(swap_amplitudes(image, image, 0.2), image, atol=1e-3, rtol=0)
    moved = image - image.mean((1, 2)) + style.mean((1, 2))
    assert_close(swap_amplitudes(image, style, 0), moved, atol=1e-3, rtol=0)
    changed = (
        torch.fft.fft2(swap_amplitudes(image, style, 0.1) - image, dim=(1, 2))[0, ..., 0].abs()
        > 0.5
    )
    assert changed.sum() == 25
    assert changed[[-2, 2], [2, -2]].all()
    assert_close(charbonnier_entropy(torch.zeros(1, 7, 2, 2)), torch.tensor(1.0))


def test_dacs_pastes_half_the_classes_whole_and_never_the_unlabelled():
    masks = torch.tensor([[[0, 4, 4, 7, IGNORE]], [[IGNORE] * 5]], dtype=torch.uint8).repeat(
        20, 1, 1
    )
    pasted = class_mix_mask(masks)
    assert not pasted[masks == IGNORE].any()
    assert (pasted[::2, 0, 1] == pasted[::2, 0, 2]).all()
    assert (pasted[::2, 0, [0, 1, 3]].sum(1) == 2).all()
    assert len(pasted[::2].unique(dim=0)) == 3


def test_dacs_on_a_source_of_one_class_is_the_sources_loss_twice():
    setup, _ = dense_setup("features")
    setup.data.source_labels[:] = 1
    pseudo = PseudoLabels(torch.zeros(2, 32, 32, dtype=torch.long), torch.tensor(0.3))
    losses = build("dacs", setup).eval().mixing_losses(a_batch(setup), pseudo)
    assert_close(losses["mixed"], losses["source"])

"""DDC, and the methods built on a discriminator: DANN, CDAN, DAAN, SDAT, ELS and MIC."""

import math
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from cotea_core.methods.cdan import MultilinearMap
from cotea_core.methods.common.adversarial import ClassDiscriminators, domain_loss
from cotea_core.methods.common.pseudo_labels import patch_mask
from cotea_core.methods.daan import class_share
from cotea_core.methods.ddc import linear_mmd
from cotea_core.methods.mcc import class_confusion
from cotea_core.methods.sdat import sam_perturbation
from cotea_core.networks.network import Output, forward_per_domain
from cotea_core.training.method import Clock
from tests.methods.toys import MIDWAY, a_batch, build, flat_gradient, toy_setup


def outputs(width, rows=6):
    features, logits = torch.randn(rows, width), torch.randn(rows, 3)
    return Output(features.requires_grad_(), logits.requires_grad_())


def test_ddc_measures_the_shift_whatever_the_order_of_rows():
    rows, shift = torch.randn(8, 5), torch.randn(5)
    assert_close(linear_mmd(rows, (rows + shift).flip(0)), shift @ shift)


def test_dann_reverses_the_gradient_of_the_features_and_not_the_discriminators():
    dann = build("dann", toy_setup()).eval()
    source, target = outputs(256), outputs(256)
    plain, features = deepcopy(dann.discriminator), torch.cat([source.features, target.features])
    verdicts = plain(features).sigmoid()
    loss = -torch.cat([verdicts[:6], 1 - verdicts[6:]]).log().mean()
    unreversed, *learnt = torch.autograd.grad(loss, [source.features, *plain.parameters()])

    dann.adapt(source, target, Clock(step=10, steps=100, epoch_steps=1))["domain"].backward()
    assert_close(source.features.grad, -math.tanh(0.5) * unreversed, atol=1e-8, rtol=1e-3)
    assert_close([parameter.grad for parameter in dann.discriminator.parameters()], learnt)


def test_an_undecided_discriminator_loses_ln_2():
    assert domain_loss(torch.zeros(6)) == pytest.approx(math.log(2))


def test_cdan_multiplies_inner_products():
    features, logits = torch.randn(4, 16), torch.randn(4, 3)
    joint, p = MultilinearMap(16, 3)(features, logits), logits.softmax(1)
    assert_close(joint @ joint.T, (features @ features.T) * (p @ p.T))


def test_cdans_random_map_does_so_on_average():
    features, logits = torch.rand(4, 128), torch.randn(4, 40)
    maps = [MultilinearMap(128, 40) for _ in range(40)]
    assert not maps[0].exact
    joints, p = torch.stack([each(features, logits) for each in maps]), logits.softmax(1)
    expected = (features @ features.T) * (p @ p.T)
    assert_close((joints @ joints.mT).mean(0), expected, rtol=0.1, atol=0)


def test_cdan_e_is_cdan_at_equal_entropies_and_leaves_the_predictions_alone():
    weighted = build("cdan", toy_setup()).eval()
    plain = build("cdan", toy_setup(), entropy_conditioning=False).eval()
    plain.load_state_dict(weighted.state_dict())
    logits = torch.eye(3).repeat(2, 1).requires_grad_()
    source, target = (outputs(256)._replace(logits=logits) for _ in range(2))
    loss = weighted.adapt(source, target, MIDWAY)["domain"]
    assert_close(loss, plain.adapt(source, target, MIDWAY)["domain"])
    loss.backward()
    assert logits.grad is None


@pytest.mark.parametrize(
    ("errors", "share"),
    [((0.2, 0.2), 0.5), ((0.4, 0.2), 0.75), ((0.1, 0.9), 0.0), ((0.5, 0.7), 0.5)],
)
def test_daan_shares_by_a_distance(errors, share):
    assert class_share(torch.tensor(errors)) == pytest.approx(share)


def test_daans_batched_discriminators_equal_a_loop():
    together = ClassDiscriminators(width=5, classes=3, hidden=64).eval()
    features, p = torch.randn(7, 5), torch.rand(7, 3)
    weights, biases = together.first.weight.chunk(3), together.first.bias.chunk(3)
    for k in range(3):
        values = F.linear(p[:, k, None] * features, weights[k], biases[k])
        for layer in together.rest[1::2]:
            values = values.relu() @ layer.weight[k] + layer.bias[k]
        assert_close(together(features, p)[:, k], values[:, 0])


def test_sdat_takes_the_gradient_uphill_and_comes_back():
    layer, curvature = nn.Linear(4, 1, bias=False), torch.tensor([1.0, 2, 3, 4])
    start = layer.weight.detach().clone()
    (curvature * layer.weight.square()).sum().div(2).backward()
    with sam_perturbation(layer, 0.1):
        assert (layer.weight - start).norm().item() == pytest.approx(0.1, rel=1e-4)
        (curvature * layer.weight.square()).sum().div(2).backward()
    assert_close(layer.weight.grad, curvature * (start + 0.1 * F.normalize(curvature * start)))
    assert torch.equal(layer.weight, start)


def test_sdat_without_a_radius_is_cdan_with_mcc():
    setup = toy_setup()
    sdat, batch = build("sdat", setup, radius=0), a_batch(setup)
    base = deepcopy(sdat)
    source, target = forward_per_domain(base.network, batch.source.inputs, batch.target.inputs)
    loss = F.cross_entropy(source.logits, batch.source_labels) + class_confusion(target.logits, 2)
    (loss + domain_loss(base.discriminator(source, target, MIDWAY))).backward()
    sdat.gradients(batch, MIDWAY)
    assert_close(flat_gradient(sdat), flat_gradient(base))
    assert_close(sdat.state_dict(), base.state_dict())


def test_els_without_smoothing_is_sdat():
    setup = toy_setup()
    sdat, els = build("sdat", setup), build("els", setup, smoothing=0)
    els.load_state_dict(sdat.state_dict())
    assert_close(els.gradients(a_batch(setup), MIDWAY), sdat.gradients(a_batch(setup), MIDWAY))


def test_els_is_least_at_the_entropy_of_its_smoothing():
    els = build("els", toy_setup(), smoothing=0.2)
    losses = [els.domain_loss(torch.stack([z, -z])) for z in torch.linspace(-4, 4, 401)]
    assert min(losses) == pytest.approx(-0.2 * math.log(0.2) - 0.8 * math.log(0.8), abs=1e-4)


def test_mic_hides_whole_blocks():
    visible = patch_mask(torch.empty(200, 16, 16, 3), grid=4, mask_ratio=0.7)
    blocks = visible.reshape(200, 4, 4, 4, 4).float().mean((2, 4))
    assert set(blocks.unique().tolist()) == {0, 1}
    assert blocks.mean() == pytest.approx(0.3, abs=0.03)


def test_mics_teacher_averages_the_weights_and_gets_no_gradient():
    setup = toy_setup("cnn pixels")
    mic = build("mic", setup)
    for step, bias in enumerate((1.0, 2.0, 6.0)):
        nn.init.constant_(mic.network.head.bias, bias)
        losses = mic.gradients(a_batch(setup), Clock(step, 100, 10))
    assert_close(mic.teacher.head.bias, torch.full((3,), 3.0))
    assert losses["masked"].requires_grad
    assert all(parameter.grad is None for parameter in mic.teacher.parameters())

"""What holds for every UDA method, wherever the network is cut."""

import pytest
import torch

from tests.methods.toys import (
    CLASSIFIERS,
    CUTS,
    accepts,
    domain,
    scan_logits,
    toy_setup,
    toy_trainer,
    train,
)


def methods_at(*cuts):
    return [(name, cut) for name in CLASSIFIERS for cut in cuts if accepts(name, cut)]


def first_cut(name):
    return next(cut for cut in CUTS if accepts(name, cut))


def assert_trains(name, cut, setup, batch_size):
    method = train(name, setup, toy_trainer(CUTS[cut][0], steps=3, batch_size=batch_size))
    assert all(value.isfinite().all() for value in method.state_dict().values())
    logits = scan_logits(method.network, setup.data.target)
    assert logits.shape == (len(setup.data.target), setup.classes)
    assert logits.isfinite().all()


@pytest.mark.parametrize(("name", "cut"), methods_at("features", "tokens", "cnn pixels"))
def test_trains_with_absent_classes_and_domains_smaller_than_a_batch(name, cut):
    assert_trains(name, cut, toy_setup(cut, source=(0, 0, 2), target=(1, 1)), batch_size=5)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_trains_on_one_target_image_with_the_smallest_batch(name):
    cut = first_cut(name)
    assert_trains(name, cut, toy_setup(cut, source=(0, 1), target=(1,)), batch_size=2)


@pytest.mark.parametrize(("name", "cut"), methods_at("features"))
def test_learns_a_shifted_target(name, cut):
    setup = toy_setup(cut)
    method = train(name, setup, toy_trainer(steps=20, batch_size=12))
    predicted = scan_logits(method.network, setup.data.target).argmax(1)
    assert (predicted == torch.arange(24) % 3).float().mean() > 0.9


@pytest.mark.parametrize(("name", "cut"), methods_at("cnn pixels"))
def test_keeps_the_batch_norm_statistics_of_the_target(name, cut):
    setup = toy_setup(cut, source=(0, 1, 2), target=(0, 1, 2))
    setup.data.source.rows[:] //= 4
    setup.data.target.rows[:] = domain(cut, [0, 1, 2], 0).rows // 4 + 190
    trainer = toy_trainer("paper", steps=2, batch_size=3, learning_rate=0.0)
    body = train(name, setup, trainer).network.body
    kept = next(m for m in body.modules() if isinstance(m, torch.nn.BatchNorm2d))
    seen = []
    kept.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].mean((0, 2, 3))))
    body(next(setup.data.target.plain()))
    # Every update that was counted moved the mean, from 0, a tenth of the way to the target's.
    expected = (1 - 0.9 ** int(kept.num_batches_tracked)) * seen[0]
    assert kept.num_batches_tracked >= 2
    torch.testing.assert_close(kept.running_mean, expected, atol=0.02, rtol=0.02)

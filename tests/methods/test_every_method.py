"""What holds for every UDA method, wherever the network is cut."""

from functools import partial

import numpy as np
import pytest
import torch

from cotea_core.methods.source_only import SourceOnly
from cotea_core.progress import Progress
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

LABELS = np.arange(72) % 3
LEARNT = 0.9
# From the source's class means to the target's.
SHIFTS = {
    # Each class moves almost halfway to the next. The domain's mean stays, so AdaBN is no help.
    "drift": lambda means: 0.52 * means + 0.48 * np.roll(means, -1, axis=0),
    # All classes move alike, which takes the second across the border of the first.
    "offset": lambda means: means + 0.7 * (means[0] - means[1]),
}
# These take the gap between the domains for one offset, so they are given one.
MODEL_AN_OFFSET = ("auto", "propagation", "ddc")
DDC_FAILS = pytest.mark.xfail(
    reason="Its side branch brings the MMD to 0 by itself, and leaves the features unaligned.",
    raises=AssertionError,
    strict=True,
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


def shifted_setup(shift):
    setup, rng = toy_setup(source=LABELS.tolist(), target=LABELS.tolist()), np.random.default_rng(1)
    source, target = setup.data.source.rows, setup.data.target.rows
    means = np.random.default_rng(0).normal(size=(3, source.shape[1]))
    source[:] = means[LABELS] + 0.4 * rng.normal(size=source.shape)
    target[:] = SHIFTS[shift](means)[LABELS] + 0.4 * rng.normal(size=target.shape)
    return setup, toy_trainer(steps=200, batch_size=24)


def accuracy(method, inputs):
    return np.mean(scan_logits(method.network, inputs).argmax(1).numpy() == LABELS)


@pytest.mark.parametrize("shift", SHIFTS)
def test_the_source_alone_fails_on_the_shifted_target(shift):
    setup, trainer = shifted_setup(shift)
    method = trainer.train("source_only", partial(SourceOnly, setup), setup.data, Progress())
    assert accuracy(method, setup.data.source) == 1
    assert accuracy(method, setup.data.target) < 0.8


@pytest.mark.parametrize("name", ["dann", "cdan", "mcc"])
def test_a_method_without_its_adaptation_loss_fails_on_the_drift(name):
    setup, trainer = shifted_setup("drift")
    assert accuracy(train(name, setup, trainer, weight=0), setup.data.target) < LEARNT


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[DDC_FAILS] * (name == "ddc")) for name, _ in methods_at("features")],
)
def test_learns_a_shifted_target(name):
    setup, trainer = shifted_setup("offset" if name in MODEL_AN_OFFSET else "drift")
    assert accuracy(train(name, setup, trainer), setup.data.target) > LEARNT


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
    body(next(setup.data.target.unaugmented()))
    # Every update that was counted moved the mean, from 0, a tenth of the way to the target's.
    expected = (1 - 0.9 ** int(kept.num_batches_tracked)) * seen[0]
    assert kept.num_batches_tracked >= 2
    torch.testing.assert_close(kept.running_mean, expected, atol=0.02, rtol=0.02)

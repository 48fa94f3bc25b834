import numpy as np
import pytest
from torch.testing import assert_close

from cotea_core.methods import pda
from cotea_core.methods.pda import pareto_weights
from cotea_core.networks.network import forward_per_domain
from tests.methods.toys import MIDWAY, a_batch, build, flat_gradient, toy_setup

SIMPLEX = np.array([(i, j, 200 - i - j) for i in range(201) for j in range(201 - i)]) / 200


def problem(seed):
    *gradients, validation = np.random.default_rng(seed).normal(size=(4, 6))
    return np.inner(gradients, gradients), np.inner(gradients, validation)


@pytest.mark.parametrize("seed", range(12))
def test_the_weights_are_as_good_as_a_grid_search(seed):
    gram, agreement = problem(seed)
    floors = np.zeros(3)
    if agreement.max() > 0:
        floors = np.where(agreement <= 0, agreement, -np.inf)
        floors[agreement.argmax()] = 0
    best = (SIMPLEX[(SIMPLEX @ gram >= floors).all(1)] @ agreement).max()
    # Tiny gradients must not fall under the solver's tolerance.
    weights = pareto_weights(1e-12 * gram, 1e-12 * agreement, validation_loss=1)
    assert weights.sum() == pytest.approx(1)
    assert (gram @ weights >= floors - 1e-6).all()
    assert best - 1e-6 <= weights @ agreement <= best + 0.05


@pytest.mark.parametrize("seed", range(6))
def test_once_validation_is_solved_no_objective_gets_worse(seed):
    gram, agreement = problem(seed)
    agreement = np.abs(agreement)
    weights = pareto_weights(gram, agreement, validation_loss=0)
    assert (gram @ weights >= -1e-6).all()
    assert (gram @ weights).sum() >= (SIMPLEX @ gram)[(SIMPLEX @ gram >= 0).all(1)].sum(
        1
    ).max() - 1e-6


def test_vanished_gradients_get_equal_weights():
    assert pareto_weights(np.zeros((3, 3)), np.zeros(3), 1).tolist() == [1 / 3] * 3


@pytest.mark.parametrize("alignment", ["dann", "cdan", "ddc"])
def test_shared_layers_follow_the_weights_and_the_classifier_its_own_loss(alignment, monkeypatch):
    monkeypatch.setattr(pda, "pareto_weights", lambda *_: np.array([1.0, 0, 0]))
    setup = toy_setup()
    method, batch = build("pda", setup, alignment=alignment), a_batch(setup)
    network = method.network
    method.gradients(batch, MIDWAY)
    assert all(parameter.grad is not None for parameter in method.parameters())
    neck, head = flat_gradient(network.neck), flat_gradient(network.head)

    network.zero_grad()
    source, _ = forward_per_domain(network, batch.source.inputs, batch.target.inputs)
    setup.task.loss(source.logits, batch.source_labels).backward()
    assert_close(neck, 3 * flat_gradient(network.neck))
    assert_close(head, flat_gradient(network.head))


def test_a_tenth_of_the_target_is_held_out():
    method = build("pda", toy_setup(target=(0, 1, 2) * 10))
    assert len(method.held_out) == 3
    assert sorted([*method.held_out, *method.trained_on]) == list(range(30))

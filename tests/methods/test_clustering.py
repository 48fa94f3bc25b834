"""The methods that lean on the target's own structure: MCC, SRDC, SHOT, GSFDA and propagation."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from torch.testing import assert_close

from cotea_core.evaluation import neighbours
from cotea_core.evaluation.neighbours import centroid_labels, k_means
from cotea_core.methods.common.adaptation import mutual_information
from cotea_core.methods.mcc import class_confusion
from cotea_core.methods.srdc import auxiliary_distribution, source_weights
from cotea_core.training.method import Clock
from cotea_core.training.predict import evaluating
from tests.methods.toys import (
    MIDWAY,
    a_batch,
    build,
    toy_setup,
    toy_trainer,
    train,
    weights_after,
)

CERTAIN = 1000 * torch.eye(4).repeat(2, 1)


def test_mcc_runs_from_none_when_certain_to_most_when_uniform():
    assert class_confusion(CERTAIN, 2.5) == pytest.approx(0)
    assert class_confusion(torch.zeros(8, 4), 2.5) == pytest.approx(1 - 1 / 4)
    assert class_confusion(CERTAIN[:2], 2.5).isfinite()


def test_srdcs_auxiliary_distribution_divides_by_the_root_of_cluster_sizes():
    p = torch.randn(6, 3).softmax(1)
    q = p / p.sum(0).sqrt()
    assert_close(auxiliary_distribution(p.log()), q / q.sum(1, keepdim=True))
    balanced = torch.stack([p[0].roll(k) for k in range(3)])
    assert_close(auxiliary_distribution(balanced.log()), balanced)


def test_srdc_weighs_the_source_by_its_angle():
    embeddings, centre = torch.tensor([[2.0, 0], [0, 3], [-1, 0]]), torch.tensor([[5.0, 0]])
    assert source_weights(embeddings, centre).tolist() == [1, 0.5, 0]


def test_k_means_matches_scikit_learn_and_keeps_an_empty_cluster():
    points, far = torch.randn(60, 4), torch.full((1, 4), 99.0)
    expected = KMeans(3, init=points[:3].numpy(), n_init=1, max_iter=5, tol=0).fit(points.numpy())
    centres, labels = k_means(points, torch.cat([points[:3], far]), rounds=5)
    assert_close(centres, torch.cat([torch.from_numpy(expected.cluster_centers_), far]))
    assert labels.tolist() == expected.labels_.tolist()


def test_shots_information_is_ln_k_when_certain_and_balanced_and_none_for_like_rows():
    assert mutual_information(CERTAIN) == pytest.approx(math.log(4))
    assert mutual_information(torch.randn(4).repeat(5, 1)) == pytest.approx(0, abs=1e-6)


def test_shots_labels_correct_a_stray_prediction_and_skip_unpredicted_classes():
    truth = torch.tensor([0, 2]).repeat(6)
    features = 5 * torch.eye(3)[truth] + 0.1 * torch.randn(12, 3)
    logits = 4 * torch.eye(3)[truth]
    logits[0] = logits[1]
    assert torch.equal(centroid_labels(features, logits), truth)


def test_shot_moves_the_features_and_never_the_classifier():
    trainer = toy_trainer()
    network = train("shot", toy_setup(), trainer).network
    start = weights_after(trainer, "shot warm start")
    moved = {
        k for k, v in network.state_dict().items() if not torch.equal(v, start[f"network.{k}"])
    }
    assert {name.split(".")[0] for name in moved} == {"neck"}


def test_neighbours_match_brute_force_without_self_across_chunks(monkeypatch):
    monkeypatch.setattr(neighbours, "_MAX_SIMILARITIES", 100)
    points, rows = torch.randn(30, 6), torch.tensor([4, 4, 29, 0, 17, 8, 9])
    _, found = neighbours.nearest(points[rows], points, 3, rows)
    assert found.tolist() == cdist(points[rows], points, "cosine").argsort(1)[:, 1:4].tolist()


def test_gsfda_gives_the_sources_channels_no_gradient():
    setup = toy_setup()
    gsfda = build("gsfda", setup)
    with evaluating(gsfda):
        gsfda.begin_epoch(setup.data, Clock(0, 100, 10))
    gsfda.gradients(a_batch(setup), MIDWAY)
    used, network = gsfda.network.gate_logits[0] > 0, gsfda.network
    for gradient in (network.head.weight.grad.T, *(p.grad for p in network.neck.parameters())):
        assert not gradient[used].any()
        assert gradient[~used].any()


def test_gsfda_does_not_let_weight_decay_wear_them_down():
    trainer = toy_trainer(steps=30, weight_decay=5.0)
    network = train("gsfda", toy_setup(), trainer).network
    start = weights_after(trainer, "gsfda warm start")["network.head.weight"]
    used = network.gate_logits[0] > 0
    assert_close(network.head.weight[:, used], start[:, used], rtol=1e-3, atol=0)
    assert not torch.allclose(network.head.weight[:, ~used], start[:, ~used], rtol=0.05)


def test_propagations_labels_match_a_dense_calculation():
    setup = toy_setup()
    method = build("propagation", setup, neighbours=4, spread=0.6)
    points = setup.data.target.rows.astype(np.float32)
    points -= points.mean(0)
    with evaluating(method):
        method.begin_epoch(setup.data, Clock(0, 100, 10))
        recentred = points + setup.data.source.rows.mean(0, dtype=np.float32)
        start = method.network(torch.from_numpy(recentred)).logits.softmax(1).numpy()

    cosines = 1 - cdist(points, points, "cosine") - 2 * np.eye(24)
    weights = np.where(cosines >= np.sort(cosines)[:, [-4]], cosines**3, 0)
    walk = (weights + weights.T) / (weights + weights.T).sum(1, keepdims=True)
    limit = np.linalg.solve(np.eye(24) - 0.6 * walk, 0.4 * start)
    np.testing.assert_allclose(method.labels, limit, atol=1e-5)


def test_propagations_labels_ignore_a_shift_of_the_whole_target():
    setup = toy_setup()
    before = train("propagation", setup).labels
    setup.data.target.rows[:] += 5 * setup.data.target.rows[0].copy()
    assert_close(train("propagation", setup).labels, before, atol=0.01, rtol=0)

"""`auto` and the verdict, on clusters whose truth is known."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cotea_core.evaluation import neighbours
from cotea_core.evaluation.collapse import has_collapsed
from cotea_core.evaluation.prototypes import DomainEmbeddings
from cotea_core.methods.auto.selection import Candidates, UntrainedView, choose_classifier
from cotea_core.methods.auto.teacher import PeerRegression, consensus, train_auto
from cotea_core.progress import Progress
from cotea_core.tasks.classification.estimate import Evidence, estimate_from
from cotea_core.tasks.segmentation.estimate import choose_segmenter
from tests.methods.toys import toy_setup, toy_trainer

CLASSES, WIDTH = 5, 48
NAMES = [f"class {k}" for k in range(CLASSES)]
EVEN = dict.fromkeys(NAMES, 40)
MIXES = {
    "balanced": [40] * 5,
    "partial": [60, 60, 0, 0, 0],
    "long-tailed": [100, 47, 22, 10, 5],
}


def shifted_domains(mix, signal=1.0):
    """The target lies off the source, towards class 4, which misleads a source classifier."""
    prototypes = torch.randn(CLASSES, WIDTH)
    labels = torch.arange(CLASSES).repeat(40)
    truth = torch.arange(CLASSES).repeat_interleave(torch.tensor(mix))
    offset = 1.1 * prototypes[4] + torch.randn(WIDTH)
    source = prototypes[labels] + torch.randn(len(labels), WIDTH)
    target = signal * prototypes[truth] + offset + torch.randn(len(truth), WIDTH)
    unadapted = (target @ prototypes.T).argmax(1)
    return DomainEmbeddings(source, labels, target, CLASSES), truth, unadapted


def right(predicted, truth):
    return float((predicted == truth).float().mean())


@pytest.mark.parametrize("mix", MIXES)
def test_the_consensus_mends_a_shift_whatever_the_class_mix(mix):
    domains, truth, unadapted = shifted_domains(MIXES[mix])
    no_opinion = torch.full((len(truth), CLASSES), 1 / CLASSES)
    assert right(unadapted, truth) < 0.95
    assert right(consensus(domains, no_opinion).argmax(1), truth) > 0.97


def test_a_class_without_source_images_is_never_chosen():
    domains, truth, _ = shifted_domains(MIXES["balanced"])
    padded = DomainEmbeddings(domains.source, domains.labels, domains.target, CLASSES + 1)
    predicted = consensus(padded, torch.full((len(truth), CLASSES + 1), 1 / 6)).argmax(1)
    assert right(predicted, truth) > 0.97


def test_peer_regression_equals_refitting_without_each_image():
    domains, truth, _ = shifted_domains([3] * CLASSES)
    pseudo_labels = torch.rand(len(truth), CLASSES).softmax(1)
    x, s = (np.double(rows - rows.mean(0)) for rows in (domains.target, domains.source))
    weight, ridge = 0.5 * len(x) / len(s), 0.5 * np.square(x).sum() / WIDTH
    # Least squares over target rows with an intercept, weighted source rows, and the ridge.
    design = np.block(
        [
            [x, np.ones((len(x), 1))],
            [weight**0.5 * s, np.zeros((len(s), 1))],
            [ridge**0.5 * np.eye(WIDTH), np.zeros((WIDTH, 1))],
        ]
    )
    source_answers = weight**0.5 * F.one_hot(domains.labels).numpy()
    answers = np.vstack([pseudo_labels, source_answers, np.zeros((WIDTH, CLASSES))])
    expected = [
        design[i] @ np.linalg.lstsq(np.delete(design, i, 0), np.delete(answers, i, 0))[0]
        for i in range(len(x))
    ]
    np.testing.assert_allclose(PeerRegression(domains)(pseudo_labels), expected, atol=1e-4)


def logits_of(labels, confidence=9.0):
    return confidence * F.one_hot(labels, CLASSES)


def choose(view, name, adapted, unadapted, counts):
    return choose_classifier(Candidates(name, adapted.numpy(), unadapted.numpy(), counts, view))


def choose_for_masks(adapted, unadapted, classes):
    return choose_segmenter(Candidates("auto", adapted, unadapted, dict.fromkeys(classes, 1)))


def view_of(domains):
    return UntrainedView(domains.target, torch.tensor(domains.is_unshifted()))


def test_a_target_drawn_from_the_source_keeps_the_source_teacher():
    shifted = shifted_domains(MIXES["balanced"])[0]
    rows, labels = shifted.source, shifted.labels
    same = DomainEmbeddings(rows[:120], labels[:120], rows[120:], CLASSES)
    choice = choose(
        view_of(same), "consensus", logits_of(labels[120:]), torch.randn(80, CLASSES), EVEN
    )
    assert (choice.teacher, "no shift" in choice.reason) == ("source_teacher", True)
    assert not shifted.is_unshifted()


def test_the_source_teacher_is_kept_unless_adapting_fits_the_target_better():
    domains, truth, unadapted = shifted_domains(MIXES["balanced"])
    good, poor = logits_of(truth), logits_of(unadapted)
    assert choose(view_of(domains), "consensus", good, poor, EVEN).teacher == "consensus"
    assert choose(view_of(domains), "consensus", poor, good, EVEN).teacher == "source_teacher"
    assert choose(view_of(domains), "consensus", good, good, EVEN).teacher == "source_teacher"


@pytest.mark.parametrize("name", ["consensus", "mcc"])
def test_a_target_of_one_class_is_not_split(name):
    view = UntrainedView(torch.randn(100, WIDTH), unshifted=torch.tensor(False))
    one_class = logits_of(torch.zeros(100, dtype=torch.long))
    assert (
        choose(view, name, torch.randn(100, CLASSES), one_class, EVEN).teacher == "source_teacher"
    )


@pytest.mark.parametrize("counts", [EVEN, dict(zip(NAMES, [900, 25, 25, 25, 25], strict=True))])
def test_a_collapsed_teacher_is_never_taken(counts):
    domains, truth, unadapted = shifted_domains(MIXES["balanced"])
    hesitant = logits_of(unadapted, 1) + torch.randn(len(truth), CLASSES)
    choice = choose(view_of(domains), "consensus", logits_of(0 * truth), hesitant, counts)
    assert (choice.teacher, "same class" in choice.reason) == ("source_teacher", True)


@pytest.mark.parametrize(
    ("confidence", "teacher"), [(9, "source_teacher"), (3.6, "source_teacher"), (1, "consensus")]
)
def test_a_class_may_go_only_if_the_source_teacher_was_unsure_of_it(confidence, teacher):
    domains, truth, _ = shifted_domains([50, 50, 50, 50, 0])
    unadapted = logits_of(truth)
    unadapted[::5] = logits_of(torch.tensor(4), confidence)
    choice = choose(view_of(domains), "consensus", logits_of(truth), unadapted, EVEN)
    assert choice.teacher == teacher
    assert ("lost 'class 4'" in choice.reason) == (teacher == "source_teacher")


@pytest.mark.parametrize(("confidence", "falls_back"), [(250, True), (140, False)])
def test_a_segmenter_that_lost_a_class_is_not_taken(confidence, falls_back):
    background = np.tile(np.uint8([0, 1, 255, 0]), (3, 64, 64, 1))
    with_cracks = background.copy()
    with_cracks[:, 0] = 1, 0, confidence, 255 - confidence
    assert choose_for_masks(with_cracks, with_cracks, ["wall", "crack"]) is None
    choice = choose_for_masks(background, with_cracks, ["wall", "crack"])
    assert (choice is not None and "lost 'crack'" in choice.reason) == falls_back


@pytest.mark.parametrize(("agreement", "expected"), [(0.95, "consensus"), (0.5, "mcc")])
def test_a_trained_backbone_uses_mcc_where_features_cross_poorly(agreement, expected, monkeypatch):
    monkeypatch.setattr(DomainEmbeddings, "agreement", lambda *_: agreement)
    trainer = toy_trainer("finetune", steps=2)
    assert train_auto(toy_setup("tokens"), trainer, Progress()).name == expected
    assert set(trainer.curves) == {"mcc vote", expected}


def estimate_for(domains, predicted):
    evidence = Evidence(domains, F.one_hot(predicted, CLASSES).float(), NAMES, frozen=True)
    return estimate_from(evidence)


def warnings_of(verdict):
    return [warning.code for warning in verdict.warnings]


@pytest.mark.parametrize("wrong", [0, 0.2, 0.5])
def test_the_estimate_follows_the_students_accuracy(wrong):
    domains, truth, _ = shifted_domains(MIXES["balanced"])
    predicted = torch.where(torch.rand(len(truth)) < wrong, torch.randint_like(truth, 5), truth)
    verdict = estimate_for(domains, predicted)
    assert verdict.score == pytest.approx(100 * right(predicted, truth), abs=3)
    assert warnings_of(verdict) == []


def test_with_a_trained_backbone_confidence_counts_only_where_neighbours_bear_it_out():
    domains, truth, _ = shifted_domains(MIXES["balanced"])
    sound, erratic = (
        estimate_from(Evidence(domains, F.one_hot(labels) * 0.9, NAMES, frozen=False))
        for labels in (truth, torch.randint_like(truth, CLASSES))
    )
    assert sound.score == pytest.approx(90, abs=2)
    assert erratic.score < 45
    assert (warnings_of(sound), warnings_of(erratic)) == ([], ["weak_features"])


def test_warnings_name_what_is_amiss():
    domains, truth, _ = shifted_domains(MIXES["balanced"])
    assert warnings_of(estimate_for(domains, torch.zeros_like(truth))) == ["collapsed"]
    assert warnings_of(estimate_for(*shifted_domains(MIXES["partial"])[:2])) == [
        "class_mix_shifted"
    ]
    assert "few_images" in warnings_of(estimate_for(*shifted_domains([2] * CLASSES)[:2]))
    weak = estimate_for(*shifted_domains(MIXES["balanced"], signal=0)[:2])
    assert warnings_of(weak) == ["weak_features"]
    assert "finetune" in weak.warnings[0].message


@pytest.mark.parametrize(("shift", "warnings"), [(0, []), (1, ["collapsed"])])
def test_a_target_of_the_majority_class_alone_is_believed_only_without_a_shift(shift, warnings):
    prototypes, labels = torch.randn(2, WIDTH), (torch.arange(200) % 10 == 0).long()
    source, target = prototypes[labels], (prototypes[0] + shift).expand(100, -1)
    domains = DomainEmbeddings(
        source + torch.randn_like(source), labels, target + torch.randn(100, WIDTH), 2
    )
    evidence = Evidence(domains, torch.tensor([1.0, 0]).expand(100, -1), NAMES[:2], frozen=True)
    verdict = estimate_from(evidence)
    assert (verdict.score > 95, warnings_of(verdict)) == (True, warnings)


def test_an_estimate_alone_is_enough_to_ship_on_only_without_a_shift():
    shifted, truth, _ = shifted_domains(MIXES["balanced"])
    rows, labels = shifted.source, shifted.labels
    same = DomainEmbeddings(rows[:100], labels[:100], rows[100:], CLASSES)
    assert estimate_for(same, labels[100:]).corroborated
    assert not estimate_for(same, labels[100:].roll(1)).corroborated
    assert not estimate_for(shifted, truth).corroborated


def test_a_few_familiar_images_do_not_hide_that_the_rest_are_shifted():
    source, target = torch.randn(100, WIDTH), torch.randn(2000, WIDTH)
    target[300:] += 3 * torch.randn(WIDTH)
    assert not DomainEmbeddings(source, torch.arange(100) % 2, target, 2).is_unshifted()


@pytest.mark.parametrize(("images", "collapsed"), [(80, True), (20, False)])
def test_finding_no_rare_defect_is_a_collapse_unless_luck_explains_it(images, collapsed):
    all_good = torch.zeros(images, dtype=torch.long)
    assert has_collapsed(torch.tensor([0.9, 0.1]), all_good) == collapsed


def test_a_large_target_is_labelled_in_blocks(monkeypatch):
    monkeypatch.setattr("cotea_core.methods.auto.teacher._BLOCK_ROWS", 25)
    truth = torch.randint(3, (70,))
    adapted = train_auto(toy_setup(target=truth.tolist()), toy_trainer(steps=1), Progress())
    assert torch.equal(adapted.method.pseudo_labels.argmax(1), truth)


def test_neighbours_come_from_a_bounded_sample(monkeypatch):
    monkeypatch.setattr(neighbours, "_MAX_KEYS", 10)
    points, rows = torch.randn(30, 4), torch.arange(30)
    cosines = F.normalize(points) @ F.normalize(points[:10]).T - 9 * torch.eye(30, 10)
    assert torch.equal(neighbours.nearest(points, points, 1, rows)[1][:, 0], cosines.argmax(1))

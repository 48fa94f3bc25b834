import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from cotea_core.evaluation.agreement import Outcomes
from cotea_core.evaluation.metrics import Accuracy, MeanIoU, summarise, weakest_classes
from cotea_core.schemas.labels import IGNORE
from cotea_core.schemas.report import MATRIX_CLASSES
from cotea_core.tasks import TASKS

CLASSES = list("abcde")


def measure(task, classes, pairs):
    tally = TASKS[task].metric(len(classes))
    for truth, predicted in pairs:
        tally.add(truth, predicted)
    return summarise([tally], classes) if len(tally) else None


def noisy(truth, rng, classes, wrong=0.3):
    guesses = rng.integers(classes, size=np.shape(truth))
    return np.where(rng.random(np.shape(truth)) < wrong, guesses, truth)


def mask_pairs(seed, images, present=4):
    rng = np.random.default_rng(seed)
    for _ in range(images):
        truth = rng.integers(present, size=rng.integers(2, 30, 2)).astype(np.uint8)
        predicted = noisy(truth, rng, present, wrong=rng.random()).astype(np.uint8)
        truth[rng.random(truth.shape) < 0.1] = IGNORE
        yield truth, predicted


def tallied(kind, pairs, classes=5):
    tally = kind(classes)
    for truth, predicted in pairs:
        tally.add(truth, predicted)
    return tally


def test_pooled_miou_agrees_with_scikit_learn():
    source, target = list(mask_pairs(0, 9)), list(mask_pairs(1, 4, present=3))
    truth, predicted = (
        np.concatenate([pair[side][pair[0] != IGNORE] for pair in source + target])
        for side in (0, 1)
    )
    found = summarise([tallied(MeanIoU, source), tallied(MeanIoU, target)], CLASSES)

    assert found.score == pytest.approx(
        100 * metrics.jaccard_score(truth, predicted, average="macro")
    )
    assert [each.score for each in found.per_class] == pytest.approx(
        [*100 * metrics.jaccard_score(truth, predicted, average=None), None], abs=0.006
    )
    assert (
        found.confusion.counts
        == metrics.confusion_matrix(truth, predicted, labels=range(5)).tolist()
    )
    assert found.images == 13


def test_an_absent_class_counts_only_if_it_is_predicted_on_labelled_pixels():
    truth = np.array([[0, 0, 0, 0, IGNORE]], np.uint8)
    unseen, seen = np.array([[[0, 0, 0, 0, 1]], [[0, 0, 0, 1, 0]]], np.uint8)
    assert measure("segmentation", CLASSES, [(truth, unseen)]).score == 100
    assert measure("segmentation", CLASSES, [(truth, seen)]).score == (75 + 0) / 2


def test_nothing_labelled_gives_no_measurement():
    blank = np.full((2, 2), IGNORE, np.uint8)
    assert measure("segmentation", CLASSES, [(blank, blank * 0)]) is None
    assert measure("classification", CLASSES, []) is None


def test_the_last_of_255_classes_is_told_from_unlabelled_pixels():
    truth, predicted = np.array([[[254, IGNORE]], [[254, 254]]], np.uint8)
    found = measure("segmentation", list(map(str, range(255))), [(truth, predicted)])
    assert (found.score, found.per_class[-1].support, found.low) == (100, 1, None)


def test_the_miou_interval_narrows_with_more_images_and_not_with_more_pixels():
    pairs = list(mask_pairs(0, 10))
    enlarged = [tuple(mask.repeat(4, 0).repeat(4, 1) for mask in pair) for pair in pairs]
    few, large, many = (
        measure("segmentation", CLASSES, each) for each in (pairs, enlarged, pairs * 16)
    )
    assert few.low < few.score < few.high
    assert (large.low, large.high) == pytest.approx((few.low, few.high))
    assert many.high - many.low == pytest.approx((few.high - few.low) / 4, rel=0.25)


@pytest.mark.parametrize("wrong", [0, 0.4])
def test_accuracy_agrees_with_scikit_learn_and_scipy(wrong):
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=80)
    predicted = noisy(truth, rng, 5, wrong)
    found = measure("classification", CLASSES, zip(truth, predicted, strict=True))

    interval = binomtest(int((truth == predicted).sum()), 80).proportion_ci(method="wilson")
    assert found.score == pytest.approx(100 * metrics.accuracy_score(truth, predicted))
    assert (found.low, found.high) == pytest.approx((100 * interval.low, 100 * interval.high))
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, predicted)
    assert [each.score for each in found.per_class] == pytest.approx(100 * recall, abs=0.006)
    assert [each.precision for each in found.per_class] == pytest.approx(100 * precision, abs=0.006)


def test_expanded_accuracy_weighs_the_domains_equally():
    source, target = tallied(Accuracy, [(0, 0)] * 89 + [(0, 1)]), tallied(Accuracy, [(0, 1)] * 10)
    found = summarise([source, target], CLASSES)
    assert found.score == pytest.approx(100 * 89 / 90 / 2)
    assert [(each.truth, each.predicted, each.count) for each in found.mistakes] == [("a", "b", 11)]


def test_a_gain_is_paired_by_image():
    before = tallied(Accuracy, [(0, 0)] * 100 + [(0, 1)] * 100)
    after = tallied(Accuracy, [(0, 0)] * 112 + [(0, 1)] * 88)
    gain = Accuracy.gain([before], [after])
    assert Accuracy.score([after]).low < Accuracy.score([before]).score
    assert 0 < gain.low < gain.score == 6 < gain.high

    masks = tallied(MeanIoU, mask_pairs(0, 10))
    assert dict(MeanIoU.gain([masks], [masks])) == {"score": 0, "low": 0, "high": 0}


def test_thousands_of_classes_keep_the_worst_confusions():
    classes = [f"c{index}" for index in range(25_000)]
    pairs = [(index, index) for index in range(25_000)] + [(24_000, 255)] * 3
    tally = tallied(Accuracy, pairs, len(classes))
    found = summarise([tally], classes, weakest_classes([tally], len(classes), 2))

    labels, counts = found.confusion.labels, np.array(found.confusion.counts)
    assert (len(labels), labels[-1], counts.sum()) == (MATRIX_CLASSES + 1, None, len(pairs))
    assert counts[labels.index("c24000"), labels.index("c255")] == 3
    assert [(each.label, each.score) for each in found.per_class] == [("c0", 100), ("c24000", 25)]


@pytest.mark.parametrize("own", ["source_teacher", "target_teacher"])
def test_the_teachers_groups_follow_the_papers_definitions(own):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=(20, 20))
    said = {name: noisy(truth, rng, 3) for name in ("source_teacher", "target_teacher", "student")}
    labelled = rng.random(truth.shape) < 0.9
    outcomes = Outcomes(own)
    outcomes.add(truth, said, labelled)
    groups = Outcomes.groups([outcomes])

    other = "target_teacher" if own == "source_teacher" else "source_teacher"
    for group, members in [
        (groups.agree, said[own] == said[other]),
        (groups.disagree, said[own] != said[other]),
        (groups.ambiguous, (said[own] != truth) & (said[other] == truth)),
    ]:
        assert group.share == pytest.approx(100 * members[labelled].mean())
        assert group.accuracy == pytest.approx(
            {name: 100 * (each == truth)[members & labelled].mean() for name, each in said.items()}
        )

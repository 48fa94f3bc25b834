"""The decision, from scores whose truth is known."""

import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

from cotea_core.evaluation.decision import Estimate, reach_verdict
from cotea_core.evaluation.metrics import Accuracy, summarise
from cotea_core.pipeline import run_job
from cotea_core.report_page import render_html
from cotea_core.schemas.data_summary import DataSummary, Duplicates, SplitSummary
from cotea_core.schemas.report import VerdictWarning
from tests.core.jobs import context_for, small_job

COLLAPSED = VerdictWarning(code="collapsed", message="")


def measured(confusion):
    tally = Accuracy(len(confusion))
    for (truth, predicted), count in np.ndenumerate(confusion):
        for _ in range(count):
            tally.add(truth, predicted)
    return summarise([tally], ["good", "defect", *"abcdefgh"][: len(confusion)])


def verdict_for(source, target=None, estimate=None, leaked=0, source_change=0.0):
    scores = {"source": measured(source)} | ({"target": measured(target)} if target else {})
    split = SplitSummary(images=np.sum(target or 1), per_class=None, skipped=0, content_hash="")
    leak = Duplicates(train="source_train", test="target_test", images=leaked, examples=[])
    data = DataSummary(
        classes=["good", "defect"],
        splits={"target_test": split},
        source_test_held_out=True,
        duplicates=[leak] if leaked else [],
        warnings=[],
    )
    return reach_verdict(estimate or Estimate(99, []), scores, data, source_change, None)


def codes(verdict):
    return [warning.code for warning in verdict.warnings]


GOOD, FAIR = [[97, 3], [2, 98]], [[75, 25], [25, 75]]


@pytest.mark.parametrize(
    ("case", "decision"),
    [
        ({"target": GOOD}, "ship"),
        ({"target": [[3, 0], [0, 3]]}, "check"),
        ({"target": [[50, 0], [0, 0]]}, "check"),
        ({"target": FAIR}, "check"),
        ({"target": GOOD, "leaked": 100}, "check"),
        ({"target": [[0, 70], [0, 30]]}, "reject"),
        ({}, "check"),
        ({"estimate": Estimate(99, [], corroborated=True)}, "ship"),
        ({"estimate": Estimate(99, [COLLAPSED], corroborated=True)}, "reject"),
        ({"estimate": Estimate(99, [COLLAPSED]), "target": [[100, 0], [0, 0]]}, "check"),
    ],
)
def test_shipping_is_earned_and_a_measurement_outranks_the_estimate(case, decision):
    verdict = verdict_for(GOOD, **case)
    assert verdict.decision == decision
    assert verdict.summary.lower().startswith(decision)
    if decision == "reject":
        assert verdict.estimated_target is None
        assert "99" not in verdict.summary


def test_the_summary_gives_what_was_measured_before_the_estimate():
    summary = verdict_for(GOOD, FAIR).summary
    assert summary.index("75.0") < summary.index("97.5") < summary.index("estimated at about 99")


def test_a_weak_source_is_said_and_bounds_the_estimate():
    assert verdict_for(FAIR).estimated_target == 75
    guessing = verdict_for([[15, 10], [11, 14]], estimate=Estimate(85, [], corroborated=True))
    assert (guessing.decision, codes(guessing)) == ("reject", ["near_chance"])
    assert "58.0" in guessing.summary
    assert codes(verdict_for([[4, 1], [2, 3]])) == ["near_chance"]
    assert codes(verdict_for(GOOD, source_change=-5)) == ["source_dropped"]


def test_a_missed_rare_class_does_not_hide_behind_plain_accuracy():
    verdict = verdict_for([[100, 0], [1, 0]])
    assert (verdict.decision, codes(verdict)) == ("reject", ["near_chance", "class_missed"])
    assert verdict.summary.index("50.0") < verdict.summary.index("99.0")
    assert "'defect'" in verdict.warnings[1].message


def test_one_poor_class_among_many_or_one_unlucky_source_image_needs_a_check():
    sound = 30 * np.eye(10, dtype=int)
    poor = sound.copy()
    poor[1, :2] = 29, 1
    assert verdict_for(sound, sound.tolist()).decision == "ship"
    assert "below 50 for 'defect'" in verdict_for(sound, poor.tolist()).summary
    assert verdict_for([[100, 0], [1, 0]], GOOD).decision == "check"


def test_balanced_accuracy_is_given_for_imbalanced_classes_alone():
    truth, predicted = (
        np.repeat([0, 0, 1, 1], [80, 10, 3, 7]),
        np.repeat([0, 1, 0, 1], [80, 10, 3, 7]),
    )
    balanced = measured([[80, 10], [3, 7]]).balanced
    assert balanced.score == pytest.approx(100 * balanced_accuracy_score(truth, predicted))
    assert balanced.low < balanced.score < balanced.high
    assert measured(GOOD).balanced is None


def test_a_job_whose_target_all_looks_alike_is_rejected_and_shows_no_estimate(digits, tmp_path):
    root, rng = shutil.copytree(digits, tmp_path / "data"), np.random.default_rng(0)
    (root / "dark").mkdir()
    for number in range(40):
        Image.fromarray(rng.integers(3, size=(28, 28), dtype=np.uint8)).save(
            root / "dark" / f"{number}.png"
        )
    spec = small_job({"steps": 40, "batch_size": 16}, target={"train": "dark"})
    report = run_job(spec, tmp_path / "out", context_for(root))
    assert report.scores.student.source > 80
    assert (report.verdict.decision, report.verdict.estimated_target) == ("reject", None)
    assert report.verdict.auto.teacher == "source_teacher"
    assert "Target, estimated" not in render_html(report)

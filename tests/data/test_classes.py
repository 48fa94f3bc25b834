"""One class list for the job, matched by name."""

import pytest

from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.files.access import DataAccess
from tests.data.samples import job, listed, problems_of


def items(*labels, folders=None):
    folders = folders or ["flat"] * len(labels)
    pairs = enumerate(zip(labels, folders, strict=True))
    return {"items": [{"image": f"{f}/{at}.jpg", "label": label} for at, (label, f) in pairs]}


def matched(root, source, test, **fields):
    return list(listed(root, job(source, target_test=test, **fields), "target_test").values())


def test_classes_sort_naturally(tmp_path):
    match = read_job_manifests(job(items("c10", "B", "c2", "a")), DataAccess(tmp_path))
    assert match.classes == ["a", "B", "c2", "c10"]


def test_spellings_match_and_a_test_set_may_lack_classes(tmp_path):
    source = items("Alarm_Clock", "Bed", "t-shirt", "007")
    found = matched(tmp_path, source, items("T Shirt", "alarm clock", 7))
    assert found == ["t-shirt", "Alarm_Clock", "007"]


@pytest.mark.parametrize("labels", [("A", "A-"), ("1", "-1"), ("C", "C++"), ("1.5", "15")])
def test_signs_keep_classes_apart(tmp_path, labels):
    assert matched(tmp_path, items(*labels), items(*labels)) == list(labels)


def test_an_unknown_test_label_names_both_lists(tmp_path):
    [problem] = problems_of(tmp_path, job(items("cat", "dog"), target_test=items("dog", "fox")))
    assert (problem.code, problem.field) == ("unknown_class", "target.test")
    assert "'cat', 'dog'" in problem.message
    assert "'dog', 'fox'" in problem.message


def test_alike_names_in_the_source_need_the_jobs_classes(tmp_path):
    source = items("a", "A", "b")
    [problem] = problems_of(tmp_path, job(source))
    assert "'A', 'a'" in problem.message
    assert matched(tmp_path, source, source, classes=["a", "A", "b"]) == ["a", "A", "b"]
    assert matched(tmp_path, source, source, classes=["a", "b"]) == ["a", "a", "b"]


def test_a_label_like_two_classes_names_both(tmp_path):
    classes = ["a_b", "A_B"]
    spec = job(items(*classes), target_test=items("a b"), classes=classes)
    [problem] = problems_of(tmp_path, spec)
    assert "'a_b', 'A_B'" in problem.message


@pytest.mark.parametrize(
    ("classes", "source", "test", "expected"),
    [
        (["z", "a"], (0, 1), (1,), ["a"]),
        (["z", "a"], (1, 2), (1,), ["z"]),
        (["z", "a"], ("a", "z"), (0,), ["z"]),
        (["1", "2", "3"], (0, 1, 2), (1, 2), ["2", "3"]),
        (["20", "10"], (10, 20), (10,), ["10"]),
    ],
)
def test_the_jobs_classes_name_numbers(tmp_path, classes, source, test, expected):
    assert matched(tmp_path, items(*source), items(*test), classes=classes) == expected


@pytest.mark.parametrize("labels", [(0, 1, 2), ("z", "a", "other")])
def test_a_label_outside_the_jobs_classes_is_an_error(tmp_path, labels):
    [problem] = problems_of(tmp_path, job(items(*labels), classes=["z", "a"]))
    assert (problem.code, problem.file) == ("unknown_class", "flat/2.jpg")


def test_folders_name_numbers_for_every_manifest(tmp_path):
    source = items(0, 1, folders=["Drill", "Bed"])
    assert matched(tmp_path, source, items(1, 0)) == ["Bed", "Drill"]
    assert matched(tmp_path, source, items("bed")) == ["Bed"]
    assert matched(tmp_path, items("Drill", "Bed"), source) == ["Drill", "Bed"]


def test_numbers_that_contradict_folders_are_an_error(tmp_path):
    source = items(0, 1, folders=["Drill", "Bed"])
    renumbered = items(0, folders=["Bed"])
    for spec in (job(source, classes=["Bed", "Drill"]), job(source, target_test=renumbered)):
        problem = problems_of(tmp_path, spec)[0]
        assert problem.code == "ambiguous_class"
        assert "'Bed'" in problem.message
        assert "'Drill'" in problem.message


def test_a_job_needs_two_distinct_classes(tmp_path):
    assert problems_of(tmp_path, job(items("a", "a")))[0].code == "too_few_classes"
    assert problems_of(tmp_path, job(items("a"), classes=["a", "a"]))[0].field == "classes"


def test_a_test_set_cannot_renumber_the_source(tmp_path):
    spec = job(items(1, 2), target_test=items(3), classes=["a", "b", "c"])
    assert [problem.field for problem in problems_of(tmp_path, spec)] == ["target.test"]

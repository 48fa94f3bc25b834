"""Classes that are misspelt, empty, tiny or swamped are pointed out."""

import random
import string
import time

import pytest

from cotea_core.data.dataset.index import validate_job
from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.files.access import DataAccess
from tests.data.samples import job, problems_of, write, write_classes


def warnings_for(root, names):
    write(root, {"m.csv": "".join(f"{at}.jpg,{name}\n" for at, name in enumerate(names))})
    return read_job_manifests(job("m.csv"), DataAccess(root)).annotation_reader.warnings


def dry_run_warnings(root, sizes):
    write_classes(root, "source", sizes)
    write_classes(root, "target", {"any": 2})
    return validate_job(job("source", "target"), DataAccess(root), threads=1).summary.warnings


@pytest.mark.parametrize(
    "pair",
    [
        ("girafe", "giraffe"),
        ("dog", "dog."),
        ("dog", "dogs"),
        ("elephant", "elephent"),
        ("guitar", "gutiar"),
        ("desk_char", "desk_chair"),
        ("backpak", "back_pack"),
    ],
)
def test_near_misses_are_named_with_their_lines(tmp_path, pair):
    [warning] = warnings_for(tmp_path, [*pair, "horse"])
    assert f"{pair[0]!r} (m.csv, line 1)" in warning
    assert f"{pair[1]!r} (m.csv, line 2)" in warning


@pytest.mark.parametrize(
    "names",
    [
        "class_1 class_2 class_12",
        "cat car cart",
        "grade_a grade_b",
        "gradeA gradeB",
        "horse house",
        "typical atypical",
        "microcyte macrocyte",
        "stage_vii stage_viii",
        "A A- A+",
        "n01440764 n01440765",
        "bike bike_helmet desk_chair desk_lamp mouse mug pen phone printer ruler speaker stapler",
    ],
)
def test_names_that_are_merely_alike_raise_no_alarm(tmp_path, names):
    assert warnings_for(tmp_path, names.split()) == []


def test_a_near_miss_is_found_quickly_among_the_most_classes(tmp_path):
    rng = random.Random(0)
    names = ["".join(rng.choices(string.ascii_lowercase, k=14)) for _ in range(24_998)]
    started = time.process_time()
    [warning] = warnings_for(tmp_path, [*names, "girafe", "giraffe"])
    assert "girafe" in warning
    assert time.process_time() - started < 15


def test_a_misspelt_folder_beside_the_right_one(tmp_path):
    [warning] = dry_run_warnings(tmp_path, {"giraffe": 9, "girafe": 6, "dog": 10})
    assert "'girafe' (source/girafe) and 'giraffe' (source/giraffe)" in warning


@pytest.mark.parametrize("pair", ["table tablet", "plane planet", "stain strain", "desert dessert"])
def test_alike_names_as_large_as_the_other_classes_raise_no_alarm(tmp_path, pair):
    assert warnings_for(tmp_path, [*pair.split(), "horse"] * 9 + ["horse"]) == []


@pytest.mark.parametrize(
    "sizes",
    [
        {"giraffe": 6, "girafe": 4, "dog": 10},
        {"giraffe": 50, "girafe": 50, "dog": 100},
        {"giraffe": 10, "girafe": 10},
        {"dog": 10, "dog.": 10, "cat": 10},
    ],
)
def test_sizes_do_not_clear_a_split_class_or_a_stray_mark(tmp_path, sizes):
    [warning] = warnings_for(tmp_path, [name for name, size in sizes.items() for _ in range(size)])
    assert all(repr(name) in warning for name in list(sizes)[:2])


@pytest.mark.parametrize(("tested", "warnings"), [(["bear", "beard"], 0), (["bear", "dog"], 1)])
def test_a_test_set_with_both_names_clears_them(tmp_path, tested, warnings):
    write_classes(tmp_path, "source", {"bear": 2, "beard": 2, "dog": 6})
    write_classes(tmp_path, "test", dict.fromkeys(tested, 1))
    manifests = read_job_manifests(job("source", source_test="test"), DataAccess(tmp_path))
    assert len(manifests.annotation_reader.warnings) == warnings


def test_an_unknown_class_names_its_near_match(tmp_path):
    write_classes(tmp_path, "source", {"girafe": 2, "dog": 2})
    write_classes(tmp_path, "test", {"giraffe": 1, "dog": 1})
    [problem] = problems_of(tmp_path, job("source", target_test="test"))
    assert "'girafe' (source/girafe)" in problem.message
    assert "'giraffe' (test/giraffe)" in problem.message

    [problem] = problems_of(tmp_path, job("source", source_test="test", target_test="test"))
    assert (problem.field, problem.file) == ("source.train", "source/girafe")
    assert "'giraffe'" in problem.message


def test_an_empty_class_folder_is_named(tmp_path):
    (tmp_path / "source/fox").mkdir(parents=True)
    [warning] = dry_run_warnings(tmp_path, {"cat": 5, "dog": 5})
    assert "no images were left out: 'source/fox'" in warning


def test_a_class_with_one_image_is_named(tmp_path):
    [warning] = dry_run_warnings(tmp_path, {"cat": 5, "dog": 5, "fox": 1})
    assert "too few images to be learnt and scored reliably: 'fox' (1 image)" in warning


def test_strong_imbalance_is_named(tmp_path):
    [warning] = dry_run_warnings(tmp_path, {"good": 100, "scratched": 30, "cracked": 5})
    assert "imbalanced: 'good' has 100 images and 'cracked' has 5" in warning

"""A manifest read for a stored model."""

import pytest

from cotea_core.data.dataset.scoring_set import check_for_model, read_for_model
from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError
from cotea_core.schemas.manifest import ManifestOptions
from tests.data.samples import job, picture, write, write_classes, write_pictures
from tests.data.scenes import (
    PALETTE,
    coloured,
    dry_run,
    grey,
    model,
    read_back,
    scene,
    scene_job,
    trained_on,
    write_scenes,
)


def for_model(root, manifest, task, classes):
    data = read_for_model(manifest, model(task, classes), DataAccess(root))
    truths = [data.ground_truth(row) for row in range(len(data.names))]
    return dict(
        zip(data.names, [None if each is None else each.tolist() for each in truths], strict=True)
    )


def test_labels_are_matched_to_a_models_classes_and_may_be_missing(tmp_path):
    def read(manifest):
        return list(for_model(tmp_path, manifest, "classification", ["dog", "big cat"]).values())

    write_pictures(tmp_path, [f"sample/images/{name}.png" for name in "cab"])
    assert read("sample") == read("sample/images") == [None] * 3
    rows = "image,label,was\nimages/c.png,Big_Cat,x.jpg\nimages/a.png,,y.jpg\nimages/b.png,dog,"
    write(tmp_path, {"sample/labels.csv": rows, "bare.csv": "image,note\nsample/images/a.png,dark"})
    assert (read("sample"), read("bare.csv")) == ([1, None, 0], [None])
    write_classes(tmp_path, "pets", {"dog": 1})
    assert read("pets") == [0]
    write_classes(tmp_path, "pets", {"hen": 1})
    with pytest.raises(CoteaError, match=r"data: .*'hen', which is not among the model's classes"):
        check_for_model("pets", model("classification", ["dog", "cat"]), DataAccess(tmp_path))


def test_masks_are_matched_to_a_models_classes_and_may_be_missing(tmp_path):
    masks = [scene(n, (0, 255)) for n in range(2)]
    write_scenes(tmp_path, "set", masks)
    write(tmp_path, {"set/images/2.png": picture(2)})
    found = for_model(tmp_path, "set", "segmentation", ["ground", "vessel"])
    assert list(found.values()) == [*((mask // 255).tolist() for mask in masks), None]
    data = read_for_model("set", model("segmentation", ["0", "1"]), DataAccess(tmp_path))
    assert data.read_image(2) == picture(2)
    write(tmp_path, {"set/masks/0.png": grey(scene(0, (3, 7))), "set/masks/1.png": b"no"})
    with pytest.raises(CoteaError) as caught:
        read_for_model("set", model("segmentation", ["3", "5"]), DataAccess(tmp_path))
    assert {each.code for each in caught.value.problems} == {
        "unknown_mask_value",
        "unreadable_mask",
    }


@pytest.mark.parametrize("task", ["classification", "segmentation"])
@pytest.mark.parametrize(
    ("classes", "numbers", "warning"),
    [
        ("abcd", (0, 2), None),
        ("1234", (2, 3), None),
        ("abcd", (1, 4), "1 was taken as 'a'"),
        ("abcd", (1, 3), "3 was taken as 'd'"),
    ],
)
def test_a_guess_at_a_samples_numbering_is_told(tmp_path, task, classes, numbers, warning):
    write_scenes(tmp_path, "set", [scene(0, numbers)])
    items = [{"image": f"{number}.png", "label": number} for number in numbers]
    manifest = "set" if task == "segmentation" else ManifestOptions(items=items)
    warnings = read_for_model(manifest, model(task, list(classes)), DataAccess(tmp_path)).warnings
    assert [warning in each for each in warnings] == [True] * bool(warning)


def truths(root, manifest, trained):
    data = read_for_model(manifest, trained, DataAccess(root))
    assert not data.warnings
    return [data.ground_truth(row).tolist() for row in range(len(data.names))]


def numbered(numbers):
    return {"items": [{"image": f"{at}.png", "label": each} for at, each in enumerate(numbers)]}


@pytest.mark.parametrize(
    ("source", "classes", "expected"),
    [((1, 2, 3), ["a", "b", "c"], [0, 1]), ((0, 1, 2), ["1", "2", "3"], [1, 2])],
)
def test_labels_are_numbered_as_the_source_was(tmp_path, source, classes, expected):
    write_pictures(tmp_path, [f"{at}.png" for at in range(9)])
    spec = job(numbered(source * 3), numbered(source), classes=classes)
    trained = model("classification", classes, dry_run(tmp_path, spec).summary.coding)
    assert truths(tmp_path, ManifestOptions(**numbered([1, 2])), trained) == expected


def test_classes_that_are_numbers_are_not_counted(tmp_path):
    with pytest.raises(CoteaError, match="'0', which is not among the model's classes"):
        for_model(tmp_path, ManifestOptions(**numbered([0, 2])), "classification", list("123"))


@pytest.mark.parametrize(
    ("source", "options", "later", "expected"),
    [
        ((0, 1, 2, 3), {"ignore_values": [0]}, (1, 2), (0, 1)),
        ((0, 1, 2), {"colour_map": {"0": "c", "1": "b", "2": "a"}}, (0, 1, 255), (2, 1, 255)),
        ((0, 9, 255), {"colour_map": {"0": "a", "9": "b", "255": "c"}}, (0, 255), (0, 2)),
    ],
)
def test_masks_are_numbered_as_the_source_was(tmp_path, source, options, later, expected):
    trained = trained_on(tmp_path, source, options, classes=["a", "b", "c"])
    write_scenes(tmp_path, "later", [scene(0, later)])
    assert truths(tmp_path, "later", trained) == [scene(0, expected).tolist()]


def test_a_model_remembers_its_sources_colours(tmp_path):
    write_scenes(tmp_path, "source", [coloured(scene(n)) for n in range(6)])
    write_scenes(tmp_path, "later", [coloured(scene(0, (0, 1)))])
    names = {",".join(map(str, rgb)): name for rgb, name in zip(PALETTE, "cba", strict=False)}
    summary = dry_run(tmp_path, scene_job({"path": "source", "colour_map": names})).summary
    trained = model("segmentation", summary.classes, summary.coding)
    assert truths(tmp_path, "later", trained) == [scene(0, (2, 1)).tolist()]


def test_white_that_the_source_ignored_does_not_become_a_class(tmp_path):
    trained = trained_on(tmp_path, (0, 1, 255))
    write_scenes(tmp_path, "later", [scene(0, (0, 255))])
    with pytest.raises(CoteaError, match="in the source marks pixels to ignore"):
        truths(tmp_path, "later", trained)


@pytest.mark.parametrize(
    ("colour_map", "classes"),
    [
        ({0: 2, 1: 1, 2: 0}, None),
        ({0: 0, 1: 0, 2: 1, 3: 2}, ["a", "b", "c"]),
        ({0: 0, 255: 1}, None),
    ],
)
def test_a_map_that_is_repeated_is_applied_once(tmp_path, colour_map, classes):
    options = {"colour_map": {str(value): to for value, to in colour_map.items()}}
    trained = trained_on(tmp_path, list(colour_map), options, classes=classes)
    write_scenes(tmp_path, "later", [scene(0, list(colour_map))])
    expected = [scene(0, list(colour_map.values())).tolist()]
    later = {"path": "later"} | options
    assert truths(tmp_path, ManifestOptions(**later), trained) == expected
    assert truths(tmp_path, "later", trained) == expected
    spec = scene_job({"path": "source"} | options, target_test=later, classes=classes)
    assert list(read_back(tmp_path, spec, "target_test")[1].values()) == expected


def test_a_class_that_the_source_ignored_is_not_scored(tmp_path):
    trained = trained_on(tmp_path, (0, 1, 2), {"ignore_values": [0]}, classes=["void", "a", "b"])
    write_scenes(tmp_path, "later", [scene(0, (0, 1, 2))])
    assert truths(tmp_path, "later", trained) == [scene(0, (255, 1, 2)).tolist()]
    for options in ({"ignore_values": []}, {"colour_map": {"0": 0, "1": 1, "2": 2}}):
        later = ManifestOptions(path="later", **options)
        assert truths(tmp_path, later, trained) == [scene(0, (0, 1, 2)).tolist()]

"""A manifest reads the files that it means, and a shared root keeps its secrets."""

import json

import pytest

from cotea_core.data.dataset.index import validate_job
from cotea_core.data.files.access import DataAccess
from cotea_core.schemas import limits
from tests.data.samples import (
    job,
    listed,
    manifest_warnings,
    problems_of,
    write,
    write_classes,
    write_pictures,
)

NAMES = [f"images/{n}.png" for n in range(120)]
MANIFESTS = {
    "list.txt": "".join(f"{name}\n" for name in NAMES),
    "list.csv": "image\n" + "".join(f"{name}\n" for name in NAMES),
    "list.jsonl": "".join(json.dumps({"image": name}) + "\n" for name in NAMES),
    "coco.json": json.dumps({"images": [{"file_name": name} for name in NAMES]}),
}


@pytest.fixture
def root(tmp_path):
    write_classes(tmp_path, ".cotea/data/pets", {"cat": 5, "dog": 5})
    return tmp_path / ".cotea/data"


@pytest.mark.parametrize("name", MANIFESTS)
@pytest.mark.parametrize("kept", [NAMES[1:], NAMES[-1:]], ids=["one gone", "one left"])
def test_missing_files_do_not_move_a_manifest_to_another_folder(root, name, kept):
    write(root, {f"site/night/{name}": MANIFESTS[name]})
    write_pictures(root, [*(f"site/{n}" for n in NAMES), *(f"site/night/{n}" for n in kept)])
    result = validate_job(job("pets", f"site/night/{name}"), DataAccess(root), threads=1)
    assert {(each.code, each.file) for each in result.problems} == {
        ("missing_file", f"site/night/{n}") for n in NAMES if n not in kept
    }


def test_masks_beside_a_manifest_keep_it_in_its_folder(root):
    write(root, {"night/m.txt": "a.png a_mask.png\n"})
    write_pictures(root, ["a.png", "a_mask.png", "night/a_mask.png"])
    result = validate_job(job("night/m.txt", "pets", task="segmentation"), DataAccess(root), 1)
    assert ("missing_file", "night/a.png") in {(it.code, it.file) for it in result.problems}


@pytest.mark.parametrize("name", MANIFESTS)
def test_another_folder_is_reported(root, name):
    write(root, {f"site/night/{name}": MANIFESTS[name]})
    write_pictures(root, [f"site/{n}" for n in NAMES])
    spec = job("pets", f"site/night/{name}")
    assert set(listed(root, spec, "target_train")) == {f"site/{n}" for n in NAMES}
    [warning] = manifest_warnings(root, spec)
    assert "'site/night', so they were all read from 'site'" in warning


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_a_target_cannot_nest_deeper_than_the_limit(root, task):
    def codes(top, depth):
        write_pictures(root, [f"{top}/{'a/' * depth}x.png"])
        result = validate_job(job("pets", top, task=task), DataAccess(root), threads=1)
        return {each.code for each in result.problems if each.field == "target.train"}

    assert codes("fits", limits.MAX_FOLDER_DEPTH) == set()
    assert "too_deep" in codes("over", limits.MAX_FOLDER_DEPTH + 1)
    assert "too_deep" in codes("far", 40)


def shared(root, **options):
    return DataAccess(root, is_shared=True, **options)


SECRETS = {
    "secrets.txt": "DB_PASSWORD=hunter2\npostgres://me:hunter2@db/x\n/hunter2\npets/cat/0.png\n",
    "id_rsa": "-----BEGIN KEY-----\nhunter2/hunter2+\n-----END KEY-----\n",
    "config.json": '{"hunter2_key": "hunter2", "logo": "logo.png"}',
    "pretty.json": '{\n"images": ["hunter2"],\n"annotations": {"hunter2": 1}\n}',
    "users.csv": "hunter2_user,password\nann,hunter2\nbob,hunter2b\n",
    "avatars.csv": "user,password,avatar\nann,hunter2,ann.png\nbob,hunter2b,bob.png\n",
    "events.jsonl": '{"source-ref": "hunter2", "hunter2a": 1, "hunter2b": 2, "split": "hunter2"}',
    "voc/ImageSets/Segmentation/keys.txt": "hunter2\n",
}
OPTIONS = [
    {},
    *(
        {"format": it}
        for it in ("list", "ude", "csv", "tsv", "jsonl", "sagemaker", "vertex", "coco")
    ),
    {"image_column": "password"},
    {"image_column": "nothing"},
    {"label_column": "password", "mask_column": "password"},
    {"root": "pets", "prefixes": {"postgres://": "pets"}},
]


@pytest.mark.parametrize("name", SECRETS)
@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_a_file_that_is_no_manifest_is_never_quoted(root, name, task):
    write(root, SECRETS)
    write_pictures(root, ["voc/JPEGImages/a.jpg"])
    for options in OPTIONS:
        manifest = {"path": name, **options}
        result = validate_job(job(manifest, manifest, task=task), shared(root), threads=1)
        assert {each.file for each in result.problems} == {name}, options
        assert "hunter2" not in result.model_dump_json(), options


@pytest.mark.parametrize("name", ["classes.json", "labels.txt", "classes.txt"])
def test_a_file_that_lists_no_classes_is_not_quoted(root, name):
    write_pictures(root, ["set/images/a.png", "set/masks/a.png"])
    if name == "classes.txt":
        write(root, {"passwords": "hunter2\nswordfish\n"})
        (root / name).symlink_to("passwords")
    else:
        write(root, {name: '[{"token": "hunter2"}]' if "json" in name else "A=hunter2\nB=b\n"})
    answer = validate_job(job("set", "set", task="segmentation"), shared(root), 1).model_dump_json()
    assert name in answer
    assert "hunter2" not in answer


ROWS = "pets/cat/0.png,cat\npets/dog/0.png,dog\n"


@pytest.mark.parametrize(
    ("text", "options", "code", "words"),
    [
        ("image,label\n" + ROWS + "Total,2\n", {}, "invalid_row", "'Total' is not a file"),
        ("image,label\n" + ROWS, {"image_column": "foto"}, "unknown_column", "'image', 'label'"),
        ("image,width\npets/cat/0.png,8\n", {}, "unknown_column", "'image', 'width'"),
        (ROWS.replace("pets", "pest"), {}, "missing_file", "'pest/cat/0.png'"),
        (ROWS.replace("pets", "gs://b"), {}, "remote_path", "'gs://b/cat/0.png'"),
    ],
)
def test_a_real_manifests_mistakes_are_still_explained(root, text, options, code, words):
    write(root, {"m.csv": text})
    [problem] = problems_of(shared(root), job({"path": "m.csv", **options}))
    assert problem.code == code
    assert words in problem.message


@pytest.mark.parametrize(
    "manifest",
    [
        ".private",
        "pets/../.private/cat",
        "home",
        {"items": [{"image": ".private/cat/0.png"}]},
        {"path": "rows.txt"},
        {"path": "plain.txt", "root": ".private"},
        {"path": "plain.txt", "prefixes": {"cat": ".private/cat"}},
    ],
)
def test_hidden_paths_are_refused_in_a_shared_root_alone(root, manifest):
    write_classes(root, ".private", {"cat": 1})
    write_classes(root, "home", {"cat": 1})
    write(root, {"rows.txt": ".private/cat/0.png\n", "plain.txt": "cat/0.png\n"})
    [problem] = problems_of(shared(root, private=[root / "home"]), job("pets", manifest))
    assert problem.code == "hidden_path"
    assert validate_job(job("pets", manifest), DataAccess(root), threads=1).ok


def test_hidden_masks_are_refused(root):
    spec = job({"path": "pets", "masks": ".masks"}, task="segmentation")
    assert problems_of(shared(root), spec)[0].code == "hidden_path"


def test_links_do_not_lead_to_hidden_paths(root):
    write_classes(root, ".private", {"cat": 1})
    (root / "door").symlink_to(".private")
    (root / "pets/cat/link.png").symlink_to(root / ".private/cat/0.png")
    result = validate_job(job("pets", "door"), shared(root), threads=1)
    assert {each.file for each in result.problems} == {"door", "pets/cat/link.png"}


def test_a_root_may_lie_in_a_hidden_home_and_hold_one(root):
    write_pictures(root, ["home/artifacts/upload.png"])
    access = shared(root, private=[root.parent, root / "home"])
    result = validate_job(job(str(root / "pets"), "."), access, threads=1)
    assert result.ok
    assert result.summary.splits["target_train"].images == 10

"""Nothing outside the data root or the upload is read."""

import os

import pytest

from cotea_core.data.dataset.index import validate_job
from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError
from tests.data.samples import job, listed, problems_of, write, write_classes, write_pictures


@pytest.fixture
def root(tmp_path):
    write_classes(tmp_path, "root/pets", {"cat": 2, "dog": 2})
    write_classes(tmp_path, "outside", {"cat": 2, "dog": 2})
    return tmp_path / "root"


def uploads(folder):
    def folder_of(dataset):
        if dataset != "known":
            raise CoteaError("unknown_dataset", "No such upload.")
        return folder

    return DataAccess(datasets=folder_of)


def test_paths_cannot_leave_the_root(root):
    for path in ("../outside", "pets/../../outside", "..\\outside", str(root.parent / "outside")):
        assert problems_of(root, job(path))[0].code == "outside_root"


def test_an_absolute_path_inside_the_root_works(root):
    assert listed(root, job(str(root / "pets"))) == listed(root, job("pets"))


def test_without_a_root_any_path_works(root):
    assert len(listed(DataAccess(), job(str(root.parent / "outside")))) == 4


def test_links_that_leave_look_like_missing_files(root):
    (root / "pets/cat/out.png").symlink_to(root.parent / "outside/cat/0.png")
    (root / "pets/cat/gone.png").symlink_to(root.parent / "outside/gone.png")
    (root / "pets/fox").symlink_to(root.parent / "outside/dog")
    (root / "door").symlink_to(root.parent / "outside")
    result = validate_job(job("pets", "door"), DataAccess(root), threads=1)
    causes = {each.file: each.message.removeprefix(each.file) for each in result.problems}
    assert set(causes) == {"pets/cat/out.png", "pets/cat/gone.png", "pets/fox", "door"}
    assert len(set(causes.values())) == 1
    assert str(root.parent) not in result.model_dump_json()


def test_links_that_stay_inside_work_even_in_circles(root):
    write_pictures(root, ["store/fox/a.png", "store/b.png"])
    (root / "pets/fox").symlink_to("../store/fox")
    (root / "pets/cat/b.png").symlink_to(root / "store/b.png")
    (root / "pets/dog/again").symlink_to("..")
    result = validate_job(job("pets", "pets"), DataAccess(root), threads=1)
    assert result.ok
    assert result.summary.classes == ["cat", "dog", "fox"]
    assert result.summary.splits["target_train"].images == 6


def test_a_pipe_is_not_opened(root):
    os.mkfifo(root / "pets/cat/pipe.png")
    os.mkfifo(root / "pipe.csv")
    result = validate_job(job("pets", "pipe.csv"), DataAccess(root), threads=1)
    assert [problem.file for problem in result.problems] == ["pipe.csv", "pets/cat/pipe.png"]


def test_accents_match_however_they_are_stored(root):
    write_pictures(root, ["cafe\u0301.png"])
    spec = job("pets", {"items": [{"image": "caf\u00e9.png"}]})
    assert validate_job(spec, DataAccess(root), threads=1).ok


def test_only_s3_is_fetched_and_only_through_the_seam(root):
    def target(uri):
        return job("pets", {"items": [{"image": uri}]})

    access = DataAccess(root, fetch_s3=lambda uri: root / "pets/cat/0.png")
    assert validate_job(target("s3://bucket/a.png"), access, threads=1).ok
    assert problems_of(root, target("s3://bucket/a.png"))[0].code == "remote_path"
    for uri in ("https://example.invalid/a.png", "gs://bucket/a.png", "file:///a.png"):
        assert problems_of(access, target(uri))[0].code == "remote_path"


@pytest.mark.parametrize("path", [None, "train", "wrapper/train"])
def test_an_uploads_wrapping_folder_may_be_left_out(tmp_path, path):
    write_classes(tmp_path, "wrapper/train", {"cat": 1, "dog": 1})
    found = listed(uploads(tmp_path), job({"dataset": "known", "path": path}))
    assert found == {"wrapper/train/cat/0.png": "cat", "wrapper/train/dog/0.png": "dog"}


def test_a_path_that_fits_with_and_without_the_wrapper_is_refused(tmp_path):
    write_classes(tmp_path, "data/data", {"cat": 1, "dog": 1})
    [problem] = problems_of(uploads(tmp_path), job({"dataset": "known", "path": "data"}))
    assert problem.code == "ambiguous_path"


def test_an_upload_is_closed_off(root):
    write(root, {"m.csv": "pets/cat/0.png,cat\npets/dog/0.png,dog\n../outside/dog/0.png,dog\n"})
    spec = job({"dataset": "known", "path": "m.csv"}, {"dataset": "other"})
    found = [(each.code, each.field) for each in problems_of(uploads(root), spec)]
    assert found == [("outside_root", "source.train"), ("unknown_dataset", "target.train")]

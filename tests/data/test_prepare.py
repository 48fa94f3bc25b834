"""Preparing a job's data, and the dry run that shares its steps."""

import shutil

import numpy as np
import pytest

from cotea_core.data.annotations.hold_out import choose_held_out
from cotea_core.data.dataset import decoding
from cotea_core.data.dataset.feature_cache import FeatureCache
from cotea_core.data.dataset.index import validate_job
from cotea_core.data.files.access import DataAccess
from cotea_core.data.images.load import load_image
from cotea_core.errors import CoteaError
from cotea_core.progress import Monitor, Progress, Stopped
from cotea_core.schemas.splits import Split
from tests.data.samples import Pixels, job, picture, prepare, write, write_classes

SPEC = job("source", "target", target_test="test")


@pytest.fixture
def root(tmp_path):
    write_classes(tmp_path, "root/source", {"cat": 40, "dog": 10, "fox": 1})
    write_classes(tmp_path, "root/target", {"cat": 5, "dog": 5})
    write_classes(tmp_path, "root/test", {"Dog": 3})
    return tmp_path / "root"


@pytest.fixture
def decodes(monkeypatch):
    calls, load = [], decoding.load_sizes
    monkeypatch.setattr(decoding, "load_sizes", lambda *args: calls.append(args) or load(*args))
    return calls


def arrays(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.suffix != ".json"}


def test_rows_labels_and_names_line_up(root, tmp_path, decodes):
    class Margin(Pixels):
        def size(self, split):
            return (6, 5) if split.endswith("train") else (4, 4)

    encoders = [Pixels(), Margin("margin", cacheable=False)]
    data = prepare(root, SPEC, tmp_path / "out", encoders)
    assert data.classes == ["cat", "dog", "fox"]
    assert data.splits == ["source_train", "source_test", "target_train", "target_test"]
    assert len(decodes) == 64
    assert max(encoders[0].batches) == 32
    for split in data.splits:
        for encoder in encoders:
            rows = data.inputs(split, encoder.name)
            expected = [
                load_image(root / name, encoder.size(split)).pixels for name in data.names(split)
            ]
            assert np.array_equal(rows, expected)
            assert not rows.flags.writeable
    for split in ("source_train", "source_test", "target_test"):
        folders = [name.split("/")[1].lower() for name in data.names(split)]
        assert [data.classes[label] for label in data.labels(Split(split))] == folders
        assert data.labels(Split(split)).dtype == np.int64
    with pytest.raises(ValueError, match="no labels"):
        data.labels(Split.TARGET_TRAIN)


def test_a_fifth_of_each_class_is_held_out(root, tmp_path):
    data = prepare(root, job("source", "target"), tmp_path / "a")
    assert data.summary.source_test_held_out
    assert "target_test" not in data.splits
    assert data.summary.splits["source_train"].per_class == {"cat": 32, "dog": 8, "fox": 1}
    assert data.summary.splits["source_test"].per_class == {"cat": 8, "dog": 2, "fox": 0}
    other = prepare(root, job("source", "target", seed=1), tmp_path / "b")
    assert other.names("source_test") != data.names("source_test")


def test_holding_out_is_capped_and_keeps_copies_together():
    assert len(choose_held_out([(n.to_bytes(2), 0) for n in range(1000)], seed=0)) == 100
    assert len(choose_held_out([(b"a", 0), (b"b", 0)], seed=0)) == 1
    assert choose_held_out([(b"a", 0), (b"a", 0)], seed=0) == set()
    assert choose_held_out([(b"a", 0), (b"a", 1), (b"b", 1)], seed=0) == {b"b"}


def test_names_order_format_and_target_labels_change_no_array(root, tmp_path):
    first = prepare(root, SPEC, tmp_path / "a")
    rng = np.random.default_rng(0)
    rows = []
    for number, file in enumerate(rng.permutation(sorted(root.glob("source/*/*")))):
        write(root, {f"flat/{number}.png": file.read_bytes()})
        rows.append(f"flat/{number}.png,{file.parent.name}\n")
    for number, file in enumerate(rng.permutation(sorted(root.glob("target/*/*")))):
        write(root, {f"shuffled/{rng.choice(['dog', 'new'])}/{number}.png": file.read_bytes()})
    write(root, {"m.csv": "".join(rows)})
    second = prepare(root, job("m.csv", "shuffled", target_test="test"), tmp_path / "b", threads=1)
    assert arrays(tmp_path / "a") == arrays(tmp_path / "b")
    assert first.summary == second.summary


def test_cached_images_are_neither_decoded_nor_encoded(root, tmp_path, decodes):
    with FeatureCache(tmp_path / "cache", 2**20) as cache:
        prepare(root, SPEC, tmp_path / "a", cache=cache)
        decodes.clear()
        again = Pixels()
        prepare(root, SPEC, tmp_path / "b", [again], cache)
        assert (again.batches, decodes) == ([], [])
        assert arrays(tmp_path / "a") == arrays(tmp_path / "b")

        write(root, {"target/cat/0.png": picture("edited")})
        others = [again, Pixels("other"), Pixels("uncached", cacheable=False)]
        for _ in range(2):
            prepare(root, SPEC, tmp_path / "c", others, cache)
        assert [sum(encoder.batches) for encoder in others] == [1, 64, 128]


def test_five_faults_come_in_one_answer_from_both_calls(root, tmp_path):
    write(
        root,
        {
            "source/cat/cut.png": picture("cut")[:-40],
            "source/dog/empty.jpg": b"",
            "source/loose.png": picture("loose"),
            "test/wolf/a.png": picture("wolf"),
            "target/page.jpg": b"<html>",
            "list.txt": "target/cat/0.png\ntarget/page.jpg\ntarget/gone.png\n",
        },
    )
    spec = job("source", "list.txt", target_test="test")
    result = validate_job(spec, DataAccess(root), threads=2)
    assert not result.ok
    assert {(each.field, each.file, each.code) for each in result.problems} == {
        ("source.train", "source/cat/cut.png", "unreadable_image"),
        ("source.train", "source/dog/empty.jpg", "unreadable_image"),
        ("source.train", "source/loose.png", "missing_label"),
        ("target.train", "target/page.jpg", "unreadable_image"),
        ("target.train", "target/gone.png", "missing_file"),
        ("target.test", "test/wolf/a.png", "unknown_class"),
    }
    assert any("list.txt, line 3" in each.message for each in result.problems)
    encoder = Pixels()
    with pytest.raises(CoteaError) as caught:
        prepare(root, spec, tmp_path / "out", [encoder])
    assert caught.value.problems == result.problems
    assert encoder.batches == []


def test_skipping_gives_what_the_clean_data_gives(root, tmp_path):
    prepare(root, SPEC, tmp_path / "clean")
    write(root, {f"source/fox/{n}.jpg": f"bad {n}" for n in range(9)} | {"target/bad.png": b""})
    spec = SPEC.model_copy(update={"skip_unreadable": True})
    summary = prepare(root, spec, tmp_path / "skipped").summary
    assert arrays(tmp_path / "skipped") == arrays(tmp_path / "clean")
    assert [split.skipped for split in summary.splits.values()] == [9, 0, 1, 0]
    result = validate_job(spec, DataAccess(root), threads=1)
    assert (result.ok, len(result.skipped), result.summary) == (True, 10, summary)


def test_skipping_cannot_leave_nothing(root, tmp_path):
    write(root, {"broken/a.png": b"no"})
    with pytest.raises(CoteaError, match=r"target\.train: None of its images"):
        prepare(root, job("source", "broken", skip_unreadable=True), tmp_path / "out")


def test_a_source_too_small_to_hold_out_needs_a_test_set(root, tmp_path):
    write_classes(root, "tiny", {"cat": 1, "dog": 1})
    with pytest.raises(CoteaError, match=r"source\.test"):
        prepare(root, job("tiny", "target"), tmp_path / "out")
    data = prepare(root, job("tiny", "target", source_test="test"), tmp_path / "out")
    assert not data.summary.source_test_held_out


def test_duplicates_are_counted_and_reported(root):
    shutil.copy(root / "target/dog/0.png", root / "test/Dog/leak.png")
    shutil.copy(root / "source/fox/0.png", root / "source/dog/fox.png")
    summary = validate_job(SPEC, DataAccess(root), threads=1).summary
    [found] = summary.duplicates
    assert (found.train, found.test) == ("target_train", "target_test")
    assert (found.images, found.examples) == (1, ["test/Dog/leak.png"])
    leak, disputed, _too_few, _imbalance = summary.warnings
    assert "1 of its 4 images" in leak
    assert "source/dog/fox.png = source/fox/0.png" in disputed


@pytest.fixture
def calling(monkeypatch):
    """Makes a progress that passes every single report to a function."""
    monkeypatch.setattr("cotea_core.progress._REPORT_SECONDS", 0)

    def make(function):
        monitor = Monitor()
        monitor.progress = lambda fraction, _: function(fraction)
        return Progress(monitor)

    return make


def test_a_file_that_changes_midway_is_not_encoded(root, tmp_path, calling):
    def edit(fraction):
        if 0.1 < fraction < 0.6:
            write(root, {"test/Dog/0.png": picture("edited")})

    with pytest.raises(CoteaError, match="changed while it was read"):
        prepare(root, SPEC, tmp_path / "out", progress=calling(edit))


def test_progress_rises_to_one_and_can_stop_any_phase(root, tmp_path, calling):
    seen = []
    prepare(root, SPEC, tmp_path / "out", progress=calling(seen.append))
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == (0, 1)

    for calls_allowed in range(len(seen)):
        monitor = Monitor()
        monitor.should_stop = iter([False] * calls_allowed + [True]).__next__
        with pytest.raises(Stopped):
            prepare(root, SPEC, tmp_path / "stopped", progress=Progress(monitor))
        assert not (tmp_path / "stopped/data.json").exists()


def test_decoding_runs_only_a_little_ahead(root, tmp_path, decodes):
    write_classes(root, "source", {"cat": 400})
    leads = []

    class Watching(Pixels):
        def __call__(self, pixels):
            leads.append(len(decodes) - sum(self.batches))
            return super().__call__(pixels)

    prepare(root, SPEC, tmp_path / "out", [Watching()])
    assert max(leads) <= 3 * decoding.BATCH_SIZE


@pytest.mark.parametrize(("threads", "largest"), [(1, 4), (6, 6)])
def test_large_images_come_in_small_batches(root, tmp_path, monkeypatch, threads, largest):
    monkeypatch.setattr(decoding, "_BATCH_PIXELS", 2 * 8 * 8)
    encoder = Pixels()
    prepare(root, SPEC, tmp_path / "out", [encoder], threads=threads)
    assert (max(encoder.batches), sum(encoder.batches)) == (largest, 64)

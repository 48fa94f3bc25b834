"""Manifests as people type them: the right records, or a message with the cause and place."""

import pytest
from pydantic import ValidationError

from cotea_core.schemas import limits
from tests.data.samples import job, listed, manifest_warnings, problems_of, write, write_pictures

EXPECTED = {"x/a b.jpg": "cat", "x/c.jpg": "dog"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "Images\nExported 2024,by me\n\nImage,Label\nx/a b.jpg,cat\nx/c.jpg,dog\n"),
        ("m.csv", "sep=;\nimage;label;;\n;;;\nx/a b.jpg;cat;;\nx/c.jpg;dog;;\n"),
        ("m.csv", ",File Name,Label\n0, x/a b.jpg , cat\n1,x/c.jpg,dog \n"),
        ("m.csv", 'image,note,label\n"x\\a b.jpg","two\nlines",cat\n.\\x\\c.jpg,,dog\n'),
        ("m.csv", "image,label\nx/a b.jpg,cat\nimage,label\nx/c.jpg,dog\n"),
        ("m.csv", "cat,x/a b.jpg\ndog,x/c.jpg\n"),
        ("m.csv", "Bild,Tier\nx/a b.jpg,cat\nx/c.jpg,dog\n"),
        ("m.csv", "My pets\nx/a b.jpg,cat\nx/c.jpg,dog\n"),
        ("m.txt", "x/a b.jpg,cat\nx/c.jpg,dog\n"),
        ("m.txt", "path label\n# a comment\nx\\a b.jpg   cat \nx/c.jpg\tdog\n"),
        ("m.txt", '"x\\a b.jpg" cat\n"x\\c.jpg" dog\n'),
        ("m.txt", '{"File": "x/a b.jpg", "Label": ["cat"]}\n{"file": "x/c.jpg", "label": "dog"}'),
    ],
)
def test_untidy_manifests_read_as_the_clean_one(tmp_path, name, text):
    write(tmp_path, {name: text})
    assert listed(tmp_path, job(name)) == EXPECTED


@pytest.mark.parametrize("one", ["1", "1.0", "1.00E+00", "１", " 1"])
def test_a_number_is_one_class_however_it_is_written(tmp_path, one):
    write(tmp_path, {"m.csv": f"image,label\na.jpg,0\nb.jpg,1\nc.jpg,{one}\n"})
    assert listed(tmp_path, job("m.csv")) == {"a.jpg": "0", "b.jpg": "1", "c.jpg": "1"}


def test_invisible_differences_do_not_make_classes(tmp_path):
    write(tmp_path, {"m.csv": "a.jpg,le café\nb.jpg,le\u00a0cafe\u0301\nc.jpg,tea\n"})
    assert listed(tmp_path, job("m.csv"))["b.jpg"] == "le café"


GOOD = "image,label\na.jpg,cat\nb.jpg,dog\n"
GOOD_JSON = '{"image": "a.jpg", "label": "cat"}\n{"image": "b.jpg", "label": "dog"}\n'


@pytest.mark.parametrize(
    ("name", "content", "code", "line"),
    [
        ("m.csv", (GOOD + "c.jpg,café\n").encode("cp1252"), "not_utf8", 4),
        ("m.csv", GOOD.encode("utf-16"), "not_utf8", 1),
        ("m.csv", GOOD + 'c.jpg,"cat,dog"\n', "multi_label", 4),
        ("m.csv", GOOD + "a.jpg,dog\n", "multi_label", 4),
        ("m.csv", GOOD + "c.jpg,cat,dog\n", "invalid_row", 4),
        ("m.csv", GOOD + 'c.jpg,"cat\nd.jpg,dog\n', "invalid_row", 4),
        ("m.csv", GOOD + "c.jpg,\n", "missing_label", 4),
        ("m.csv", GOOD + "c.jpg,#N/A\n", "missing_label", 4),
        ("m.csv", GOOD + "Total,2\n", "invalid_row", 4),
        ("m.csv", GOOD + "../c.jpg,cat\n", "outside_root", 4),
        ("m.csv", GOOD + "C:\\c.jpg,cat\nC:\\d.jpg,cat\n", "remote_path", 4),
        ("m.csv", GOOD + "x" * limits.MAX_LINE_CHARACTERS + ".jpg\n", "line_too_long", 4),
        ("m.csv", "image,class,category\na.jpg,cat,pet\n", "ambiguous_column", 1),
        ("m.csv", "image,width\na.jpg,640\nb.jpg,800\n", "unknown_column", 1),
        ("m.csv", "a.jpg,cat\nb.jpg,dog\nc.jpg,cat,dog\n", "multi_label", 3),
        ("m.txt", "a.jpg 0\nb.jpg 1\nc.jpg 1 0\n", "multi_label", 3),
        ("m.txt", "a.jpg 0\nb.jpg 1\n\nc.jpg\n", "missing_label", 4),
        ("m.jsonl", GOOD_JSON + '{"image": "c.jpg",}\n', "invalid_row", 3),
        ("m.jsonl", GOOD_JSON + '{"image": "c.jpg", "label": [0, 1]}\n', "multi_label", 3),
        ("m.jsonl", GOOD_JSON + '{"image": "c.jpg", "label": NaN}\n', "missing_label", 3),
        ("m.json", '[\n{"image": "a.jpg"}\n]\n', "invalid_row", 1),
        (
            "m.jsonl",
            '{"source-ref": "a.jpg", "a": 0, "a-metadata": {}, "b": 1, "b-metadata": {}}',
            "ambiguous_column",
            1,
        ),
        ("m.csv", "image,label,split\na.jpg,cat,train\nb.jpg,dog,trian\n", "unknown_split", None),
        ("m.xlsx", b"PK", "unknown_format", None),
        ("m.csv", "", "no_images", None),
        ("m.txt", "a.jpg\nb.jpg\n", "missing_label", None),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, name, content, code, line):
    write(tmp_path, {name: content})
    [problem] = problems_of(tmp_path, job(name))
    assert (problem.code, problem.field) == (code, "source.train")
    assert (problem.file, problem.line) == (name, line)
    assert problem.message.startswith(f"{name}, line {line}: " if line else f"{name}: ")


def test_the_jobs_classes_vouch_for_a_name_with_a_comma(tmp_path):
    write(tmp_path, {"m.csv": 'a.jpg,"tench, Tinca"\nb.jpg,NA\n'})
    spec = job("m.csv", classes=["tench, Tinca", "NA"])
    assert listed(tmp_path, spec) == {"a.jpg": "tench, Tinca", "b.jpg": "NA"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'image,class,category\na.jpg,"x,y",\nb.jpg,x,y,z\n'),
        ("t.csv", "a.jpg,x,y\nb.jpg\n"),
        ("t.txt", "a.jpg 1 2\nb.jpg\n"),
        ("t.jsonl", '{"image": "a.jpg", "label": [1, 2]}\n{"image": "b.jpg", "label": {}}'),
        ("t.jsonl", '{"source-ref": "a.jpg", "x": 1, "y": 2}\n{"source-ref": "b.jpg"}'),
    ],
)
def test_labels_in_the_target_cannot_cause_an_error(tmp_path, name, text):
    write(tmp_path, {"m.csv": GOOD, name: text})
    assert listed(tmp_path, job("m.csv", name), "target_train") == {"a.jpg": None, "b.jpg": None}


def test_each_field_takes_its_own_split(tmp_path):
    write(tmp_path, {"m.csv": "TRAINING,a.jpg,x\nb.jpg,y\ntest,c.jpg,x\nvalidation,d.jpg,y\n"})
    spec = job("m.csv", source_test="m.csv", target_test={"path": "m.csv", "split": "val"})
    assert listed(tmp_path, spec) == {"a.jpg": "x", "b.jpg": "y"}
    assert listed(tmp_path, spec, "source_test") == {"c.jpg": "x"}
    assert listed(tmp_path, spec, "target_test") == {"d.jpg": "y"}
    assert "'test', 'validation'" in manifest_warnings(tmp_path, spec)[0]
    assert len(listed(tmp_path, job({"path": "m.csv", "split": "all"}))) == 4
    assert problems_of(tmp_path, job({"path": "m.csv", "split": "x"}))[0].code == "unknown_split"


def test_split_folders_are_not_taken_for_classes(tmp_path):
    write_pictures(tmp_path, ["d/train/train/a.png", "d/train/bus/b.png", "d/val/train/c.png"])
    spec = job("d", source_test="d")
    assert listed(tmp_path, spec) == {"d/train/train/a.png": "train", "d/train/bus/b.png": "bus"}
    assert listed(tmp_path, spec, "source_test") == {"d/val/train/c.png": "train"}


@pytest.mark.parametrize("other", ["annotations/a.json", "extra/cat/d.png", "overview.png"])
def test_another_folder_does_not_turn_splits_into_classes(tmp_path, other):
    train = {"d/train/cat/a.png": "cat", "d/train/dog/b.png": "dog"}
    write_pictures(tmp_path, [*train, "d/test/cat/c.png", f"d/{other}"])
    spec = job("d", "d")
    assert listed(tmp_path, spec) == train
    assert listed(tmp_path, spec, "target_train").keys() == train.keys()
    warning = manifest_warnings(tmp_path, spec)[0]
    assert repr(other.partition("/")[0]) in warning
    assert "'test'" in warning


def test_junk_and_wrapping_folders_are_ignored(tmp_path):
    images = {"amazon/images/cat/a.png": "cat", "amazon/images/dog/more/b.JPG": "dog"}
    junk = [".DS_Store", "__MACOSX/x/a.png", "images/cat/Thumbs.db", "images/cat/._a.png"]
    junk += ["images/.ipynb_checkpoints/a.png", "README.md", "images/dog/scan.dcm"]
    write_pictures(tmp_path, [*images, *(f"amazon/{name}" for name in junk)])
    assert listed(tmp_path, job("amazon")) == images
    ignored, nested = manifest_warnings(tmp_path, job("amazon"))
    assert "scan.dcm" in ignored
    assert "dog/more" in nested


def test_metadata_overrides_folders_unless_the_job_says_otherwise(tmp_path):
    write_pictures(tmp_path, ["d/x/a.png", "d/y/b.png"])
    write(tmp_path, {"d/metadata.csv": "file_name,label\nx/a.png,cat\ny/b.png,dog\n"})
    assert set(listed(tmp_path, job("d")).values()) == {"cat", "dog"}
    assert set(listed(tmp_path, job({"path": "d", "format": "folder"})).values()) == {"x", "y"}


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ("MAX_MANIFEST_ROWS", "too_many_rows"),
        ("MAX_MANIFEST_BYTES", "manifest_too_large"),
        ("MAX_CLASSES", "too_many_classes"),
    ],
)
def test_limits(tmp_path, monkeypatch, limit, code):
    write(tmp_path, {"m.csv": GOOD + "c.jpg,fox\n"})
    monkeypatch.setattr(limits, limit, 2)
    assert [problem.code for problem in problems_of(tmp_path, job("m.csv"))] == [code]


def test_problems_past_the_limit_are_counted(tmp_path, monkeypatch):
    write(tmp_path, {"m.csv": GOOD + "c.jpg,\n" * 5})
    monkeypatch.setattr(limits, "MAX_LISTED_PROBLEMS", 2)
    problems = problems_of(tmp_path, job("m.csv"))
    assert [problem.line for problem in problems] == [4, 5, None]
    assert problems[-1].message.startswith("3 more")


@pytest.mark.parametrize(
    ("manifest", "place"),
    [
        (3, ()),
        ("", ()),
        ({}, ()),
        ({"path": "a", "items": [{"image": "a.jpg"}]}, ()),
        ({"path": "a", "formt": "csv"}, ("formt",)),
        ({"items": [{"label": "cat"}]}, ("items", 0, "image")),
    ],
)
def test_a_bad_manifest_is_one_error_at_its_own_field(manifest, place):
    with pytest.raises(ValidationError) as caught:
        job(manifest)
    assert [error["loc"] for error in caught.value.errors()] == [("source", "train", *place)]

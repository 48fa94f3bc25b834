"""The same data, in every format and however it was saved, gives the same records."""

import csv
import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.files.access import DataAccess
from cotea_core.schemas.labels import class_key
from tests.data.samples import job, listed, write

ROWS = [
    ("dog/c,d.jpg", "dog"),
    ("Alarm Clock/a 1.jpg", "Alarm Clock"),
    ("café/b.PNG", "café"),
    ("dog/e 2 f.jpeg", "dog"),
]
PREFIXES = {"s3://bucket/images": "set", "gs://bucket/images/": "set"}


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def lines(objects):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in objects)


def numbered(rows, first=0):
    """Numbered in order of appearance, which is not the order of the alphabet."""
    order = list(dict.fromkeys(label for _, label in rows))
    return [(path, order.index(label) + first) for path, label in rows]


def image_list(rows, start="", first=0):
    return "".join(f"{start}{path} {number}\n" for path, number in numbered(rows, first))


def ude(rows, always_one):
    files = {"ude/ImageSets/Art.txt": "".join(f"set/{path}\n" for path, _ in rows)}
    for (path, label), (_, number) in reversed(list(zip(rows, numbered(rows), strict=True))):
        name = f"ude/Annotations/Image/concepts65.txt/Art/{label}.txt"
        files[name] = files.get(name, "") + f"set/{path} {1 if always_one else number}\n"
    return "ude/ImageSets/Art.txt", files


def one_file(name, text):
    return name, {name: text}


def mapped(name, text):
    return {"path": name, "prefixes": PREFIXES}, {name: text}


FORMATS = {
    "class folders": lambda rows: ("set", {}),
    "items": lambda rows: ({"items": [{"image": f"set/{p}", "label": c} for p, c in rows]}, {}),
    "list": lambda rows: one_file("set/list.txt", image_list(rows)),
    "list from 1": lambda rows: one_file("set/list.txt", image_list(rows, first=1)),
    "list in a folder": lambda rows: one_file("set/image_list/a.txt", image_list(rows)),
    "list with root": lambda rows: (
        {"path": "lists/a.txt", "root": "set"},
        {"lists/a.txt": image_list(rows)},
    ),
    "list of names": lambda rows: one_file("set/a.txt", "".join(f"{p} {c}\n" for p, c in rows)),
    "ude": lambda rows: ude(rows, always_one=False),
    "ude of ones": lambda rows: ude(rows, always_one=True),
    "csv": lambda rows: one_file("set/a.csv", table([("image_path", "label"), *rows])),
    "csv of ids": lambda rows: one_file("set/a.csv", table([("path", "class"), *numbered(rows)])),
    "csv without header": lambda rows: one_file("set/a.csv", table(rows)),
    "csv with own names": lambda rows: (
        {"path": "set/a.csv", "image_column": "Foto", "label_column": "Art"},
        {"set/a.csv": table([("Art", "label", "Foto"), *((c, "x", p) for p, c in rows)])},
    ),
    "semicolons": lambda rows: one_file("set/a.csv", table([("Image", "Label"), *rows], ";")),
    "tsv": lambda rows: one_file("set/a.tsv", table([("file", "label"), *rows], "\t")),
    "tsv as txt": lambda rows: one_file("set/a.txt", table([("file", "label"), *rows], "\t")),
    "jsonl": lambda rows: one_file("set/a.jsonl", lines({"image": p, "label": c} for p, c in rows)),
    "metadata.jsonl": lambda rows: (
        "set",
        {"set/metadata.jsonl": lines({"file_name": p, "text": "", "label": c} for p, c in rows)},
    ),
    "metadata.csv": lambda rows: (
        "set",
        {"set/metadata.csv": table([("file_name", "label"), *rows])},
    ),
    "sagemaker": lambda rows: mapped(
        "output.manifest",
        lines(
            {"source-ref": f"s3://bucket/images/{p}", "pets": 0, "pets-metadata": {"class-name": c}}
            for p, c in rows
        ),
    ),
    "vertex csv": lambda rows: mapped(
        "a.csv",
        table(
            ("training", f"gs://bucket/images/{p}", c)[at % 2 :] for at, (p, c) in enumerate(rows)
        ),
    ),
    "vertex jsonl": lambda rows: mapped(
        "a.jsonl",
        lines(
            {
                "imageGcsUri": f"gs://bucket/images/{p}",
                "classificationAnnotation": {"displayName": c},
                "dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": "training"},
            }
            for p, c in rows
        ),
    ),
}
SAVES = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n") + "  \n",
    "no last newline": lambda text: text.rstrip("\n"),
}


def read(root, rows, format, save):
    manifest, files = FORMATS[format](rows)
    write(root, {f"set/{path}": b"" for path, _ in rows})
    write(root, {name: SAVES[save](text) for name, text in files.items()})
    spec = job(manifest, manifest)
    classes = read_job_manifests(spec, DataAccess(root)).classes
    return classes, listed(root, spec), listed(root, spec, "target_train")


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_same_classes_and_records(tmp_path, format, save):
    classes, source, target = read(tmp_path, ROWS, format, save)
    assert classes == ["Alarm Clock", "café", "dog"]
    assert source == {f"set/{path}": label for path, label in ROWS}
    assert target == dict.fromkeys(source)


def words(letters):
    return st.lists(st.text(letters, min_size=1, max_size=4), min_size=1, max_size=3).map(" ".join)


@st.composite
def data_sets(draw):
    classes = draw(st.lists(words("bcXYé字_'(&"), min_size=2, max_size=4, unique_by=class_key))
    stems = st.lists(words("ab01é,;'%&{"), min_size=1, max_size=3, unique=True)
    return [(f"{name}/{stem}.jpg", name) for name in classes for stem in draw(stems)]


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=15)
@given(rows=data_sets(), save=st.sampled_from(list(SAVES)))
def test_any_names_survive_any_format(format, rows, save):
    with tempfile.TemporaryDirectory() as folder:
        classes, source, _ = read(Path(folder), rows, format, save)
    assert set(classes) == {label for _, label in rows}
    assert source == {f"set/{path}": label for path, label in rows}


PIECES = [
    *(b"a.jpg", b"../", b"/", b"\\", b"s3://", b"label", b"image", b"train", b"1", b"\xff", b"\0"),
    *(b",", b";", b"\t", b" ", b'"', b"\n", b"\r", b"{", b"}", b"[", b"]", b":", b"\\ud800"),
]


@pytest.mark.parametrize("format", FORMATS)
@given(edits=st.lists(st.tuples(st.integers(0, 400), st.sampled_from(PIECES)), max_size=6))
def test_a_damaged_manifest_gives_problems_and_never_a_crash(format, edits):
    manifest, files = FORMATS[format](ROWS)
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            content = text.encode()
            for position, piece in edits:
                at = position % len(content)
                content = content[:at] + piece + content[at + 1 :]
            write(Path(folder), {name: content})
        manifests = read_job_manifests(job(manifest, manifest), DataAccess(Path(folder)))
    for problem in manifests.problems.listed():
        assert problem.field
        assert folder not in problem.model_dump_json()
    for listing in manifests.listings.values():
        assert not any(record.image.startswith(("/", "../")) for record in listing.records)

"""Whatever its layout, a local manifest must read from its upload as it reads here."""

import json
from pathlib import Path

import pytest

from cotea_cli.inputs import paths
from cotea_cli.inputs.upload import UploadPlan
from cotea_client.bodies import TarBody
from cotea_core.data.files.access import DataAccess
from cotea_core.data.files.archives import extract_archive
from cotea_core.data.files.problems import Problems
from cotea_core.data.manifests.read import read_manifest
from cotea_core.schemas.manifest import ManifestOptions, options_of
from cotea_core.schemas.splits import Split

COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 4, "height": 4}],
    "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [[0, 0, 3, 0, 3, 3]]}],
    "categories": [{"id": 1, "name": "cat"}],
}
# The manifest, and the files that it needs. A file with no text holds its own name.
CLASSIFICATION = [
    ("d/d", {"d/d/d/cat/a.jpg": None, "d/d/d/dog/b.jpg": None}),
    (
        "d/lists/a.txt",
        {"d/lists/a.txt": "x/a.jpg 0\nx/b.jpg 1", "d/x/a.jpg": None, "d/x/b.jpg": None},
    ),
    (
        {"path": "a.csv", "prefixes": {"s3://bucket/": "x"}},
        {"a.csv": "image,label\ns3://bucket/a.jpg,cat", "x/a.jpg": None},
    ),
    ({"items": [{"image": "a.jpg", "label": "cat"}], "root": "x"}, {"x/a.jpg": None}),
    ({"items": [{"image": "x/a.jpg", "label": "cat"}]}, {"x/a.jpg": None}),
    (
        {"path": "c/ImageSets/art.txt", "root": "x"},
        {
            "c/ImageSets/art.txt": "a.jpg",
            "c/Annotations/Image/concepts/art/cat.txt": "a.jpg 1",
            "x/a.jpg": None,
        },
    ),
]
SEGMENTATION = [
    ("d/images", {"d/images/a.jpg": None, "d/masks/a.png": None, "classes.txt": "sky\nroad"}),
    ({"path": "x", "masks": "y"}, {"x/a.jpg": None, "y/a.png": None}),
    (
        "leftImg8bit/train",
        {
            "leftImg8bit/train/ulm/ulm_0_0_leftImg8bit.png": None,
            "gtFine/train/ulm/ulm_0_0_gtFine_labelIds.png": None,
        },
    ),
    (
        "voc/ImageSets/Segmentation/train.txt",
        {
            "voc/ImageSets/Segmentation/train.txt": "a",
            "voc/JPEGImages/a.jpg": None,
            "voc/SegmentationClass/a.png": None,
        },
    ),
    ("annotations/a.json", {"annotations/a.json": json.dumps(COCO), "images/a.jpg": None}),
]


def content_of(manifest, task, access):
    problems = Problems()
    listing = read_manifest(manifest, Split.SOURCE_TRAIN, [], access, problems, task=task)
    problems.raise_if_any()

    def text(name):
        return listing.area.locate(name).read_text() if isinstance(name, str) else bool(name)

    rows = [(text(record.image), record.label, text(record.mask)) for record in listing.records]
    return rows, listing.legend.names


@pytest.mark.parametrize(
    ("task", "manifest", "files"),
    [("classification", *case) for case in CLASSIFICATION]
    + [("segmentation", *case) for case in SEGMENTATION],
)
def test_an_upload_has_what_its_manifest_needs_and_no_more(
    tmp_path, monkeypatch, task, manifest, files
):
    for name, text in (files | {"private.jpg": None}).items():
        (file := tmp_path / "here" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text or name)
    monkeypatch.chdir(tmp_path / "here")
    manifest = options_of(manifest) if isinstance(manifest, str) else ManifestOptions(**manifest)
    assert paths.is_local(manifest)

    plan = UploadPlan({Split.SOURCE_TRAIN: paths.to_local(manifest)}, task, [])
    (archive := tmp_path / "sent.tar").write_bytes(b"".join(TarBody(plan.members())))
    assert extract_archive(archive, tmp_path / "there").files == len(files)
    there = DataAccess(Path("/nowhere"), lambda _: tmp_path / "there")
    uploaded = content_of(plan.manifest(Split.SOURCE_TRAIN, "id"), task, there)
    assert uploaded == content_of(manifest, task, DataAccess())

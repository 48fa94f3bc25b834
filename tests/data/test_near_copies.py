"""Near copies stay on one side of the held-out split, and their leaks are reported."""

import hashlib

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from cotea_core.data.annotations.hold_out import choose_held_out
from cotea_core.data.dataset import near_copies
from cotea_core.data.dataset.feature_cache import FeatureCache
from cotea_core.data.dataset.index import validate_job
from cotea_core.data.dataset.near_copies import appearance_of, fingerprints_of, group_copies
from cotea_core.data.files.access import DataAccess
from cotea_core.demo.digits import write_demo_data
from cotea_core.progress import UNWATCHED
from tests.data.samples import encode, job, prepare, write, write_classes


def photo(number):
    """Blobs of several sizes, which differ with the number."""
    rng = np.random.default_rng(number)
    layers = [Image.fromarray(rng.integers(200, size=(n, n, 3), dtype="u1")) for n in (3, 9, 27)]
    large = [np.asarray(layer.resize((96, 72), Image.Resampling.BICUBIC)) for layer in layers]
    return Image.fromarray(np.mean(large, 0).astype("u1"))


def roboflow(number, image):
    versions = [image, image.rotate(10), image.crop((9, 7, 90, 70))]
    return {
        f"_jpg.rf.{hashlib.sha256(bytes([number, at])).hexdigest()[:32]}.jpg": encode(it, "JPEG")
        for at, it in enumerate(versions)
    }


VERSIONS = {
    "formats": lambda _, it: {f"_{f}.{f}": encode(it, f) for f in ("png", "bmp", "jpeg")},
    "resized": lambda _, it: {
        f"_{side}.jpg": encode(it.resize((side, side)), "JPEG", quality=85) for side in (64, 200)
    },
    "augmented": lambda _, it: {
        "_plain.png": encode(it),
        "_bright.png": encode(ImageEnhance.Brightness(it).enhance(1.25)),
        **{f"_{turn.name}.png": encode(it.transpose(turn)) for turn in Image.Transpose},
    },
    "roboflow": roboflow,
}


def write_versions(root, kind, photos, folder="source"):
    for number in photos:
        versions = VERSIONS[kind](number, photo(number))
        write(root, {f"{folder}/{number % 2}/{number}{end}": it for end, it in versions.items()})


def photos_in(data, split):
    return {name.split("/")[-1].split("_")[0] for name in data.names(split)}


@pytest.fixture
def root(tmp_path):
    write_classes(tmp_path, "target", {"any": 2})
    return tmp_path


@pytest.mark.parametrize(
    ("kind", "photos"), [*((kind, 20) for kind in VERSIONS), ("formats", 4), ("formats", 250)]
)
def test_versions_of_a_photo_stay_on_one_side(root, kind, photos):
    write_versions(root, kind, range(photos))
    data = prepare(root, job("source", "target"), root / "out")
    assert len(photos_in(data, "source_test")) == max(photos // 5, 2)
    assert photos_in(data, "source_test").isdisjoint(photos_in(data, "source_train"))
    assert data.summary.duplicates == []


def test_versions_of_a_scene_stay_on_one_side(root):
    write_versions(root, "formats", range(20))
    mask = np.tri(72, 96, dtype="u1")
    write(root, {"mask.png": encode(Image.fromarray(mask))})
    items = [{"image": str(file), "mask": "mask.png"} for file in root.glob("source/*/*")]
    data = prepare(root, job({"items": items}, "target", task="segmentation"), root / "out")
    assert len(photos_in(data, "source_test")) == 4
    assert photos_in(data, "source_test").isdisjoint(photos_in(data, "source_train"))


@pytest.mark.parametrize("kind", ["resized", "roboflow"])
def test_leaks_into_a_given_test_set_are_reported(root, kind):
    write_versions(root, kind, range(20))
    write_versions(root, "formats", range(20, 24), "test")
    for number in (0, 1):
        leak = min(root.glob(f"source/{number}/{number}_*"))
        leak.rename(root / "test" / str(number) / leak.name)
    summary = validate_job(job("source", "target", source_test="test"), DataAccess(root), 1).summary
    [found] = summary.duplicates
    assert (found.train, found.test, found.images) == ("source_train", "source_test", 2)
    [warning] = summary.warnings
    assert "2 of its 14 images" in warning


def test_a_source_of_two_photos_still_has_both_sets_and_says_so(root):
    write_versions(root, "formats", range(2))
    summary = prepare(root, job("source", "target"), root / "out").summary
    assert (summary.splits["source_train"].images, summary.splits["source_test"].images) == (4, 2)
    assert [found.images for found in summary.duplicates] == [2]


def groups_of(pictures, formats):
    files = [encode(Image.fromarray(it), form) for it in pictures for form in formats]
    rows = ((appearance_of(it), hashlib.sha256(it).digest(), "") for it in files)
    return np.reshape(group_copies(fingerprints_of(rows), UNWATCHED), (-1, len(formats)))


@pytest.mark.parametrize(("side", "contrast"), [(6, 60), (12, 80), (20, 100)])
def test_copies_from_a_fixed_camera_are_grouped(side, contrast):
    rng = np.random.default_rng(0)
    part = Image.fromarray(rng.integers(40, 215, (24, 24), dtype="u1")).resize((128, 128))
    pictures = rng.normal(np.asarray(part), 3, (60, 128, 128))
    for picture, (top, left) in zip(pictures, rng.integers(100, size=(60, 2)), strict=True):
        picture[top : top + side, left : left + side] += contrast
    groups = groups_of(pictures.clip(0, 255).astype("u1"), ["png", "bmp", "jpeg"])
    assert (groups == groups[:, :1]).all(1).sum() >= 54
    assert 54 <= len(np.unique(groups)) <= 66


@pytest.mark.parametrize(("depth", "step"), [("u1", 4), ("u2", 1000)])
def test_identical_pixels_are_grouped_even_without_detail(depth, step):
    flat = [np.full((32, 32), step * level, depth) for level in range(1, 41)]
    assert groups_of(flat, ["png", "tiff"]).tolist() == [[row, row] for row in range(0, 80, 2)]


def write_lookalikes(root, kind):
    if kind == "digits":
        write_demo_data(root)
        return (root / "mnist/train").rename(root / "source")
    rng = np.random.default_rng(0)
    for level, number in np.ndindex(3, 30):
        brightness = 50 + 60 * level + number
        pixels = {
            "flat": np.full((32, 32), brightness),
            "noisy": rng.normal(brightness, 6, (32, 32)),
            "one pattern": np.outer(np.hanning(32), np.linspace(0.2, 1, 32)) * brightness,
        }[kind]
        write(root, {f"source/{level}/{number}.png": encode(Image.fromarray(pixels.astype("u1")))})
    return None


@pytest.mark.parametrize("kind", ["digits", "flat", "noisy", "one pattern"])
def test_images_that_only_look_alike_are_split_as_ever(root, kind):
    write_lookalikes(root, kind)
    data = prepare(root, job("source", "target"), root / "out")
    files = {hashlib.sha256(file.read_bytes()).digest(): file for file in root.glob("source/*/*")}
    chosen = choose_held_out([(digest, file.parent) for digest, file in files.items()], seed=0)
    assert {root / name for name in data.names("source_test")} == {files[it] for it in chosen}
    assert data.summary.warnings == []


def test_a_second_job_takes_the_fingerprints_from_the_cache(root, monkeypatch):
    write_versions(root, "formats", range(10))
    with FeatureCache(root / "cache", 2**20) as cache:
        first = prepare(root, job("source", "target"), root / "a", cache=cache)
        monkeypatch.delattr(near_copies, "appearance_of")
        second = prepare(root, job("source", "target"), root / "b", cache=cache)
    assert first.names("source_test") == second.names("source_test")

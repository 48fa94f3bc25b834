"""Copies of training images cannot pass for a good score."""

import numpy as np
import pytest
from PIL import Image

from cotea_core.inference.bundle_zip import pack_bundle
from cotea_core.pipeline import run_job
from cotea_core.scoring.run import score_model
from tests.core.jobs import context_for, small_job


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model of random labels, where each picture is there in three formats."""
    root, rng = tmp_path_factory.mktemp("copies"), np.random.default_rng(0)
    for folder, pictures, suffixes in (
        ("source", 100, ("png", "bmp", "jpg")),
        ("target", 20, ("png",)),
        ("unseen", 10, ("png",)),
    ):
        for number in range(pictures):
            blobs = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype="u1")).resize((64, 64))
            (place := root / folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            for suffix in suffixes:
                blobs.save(place / f"{number}.{suffix}", quality=95)
    sets = {"source": {"train": "source"}, "target": {"train": "target"}}
    spec = small_job({"steps": 300, "batch_size": 32}, **sets)
    return root, run_job(spec, root / "job", context_for(root))


def test_random_labels_score_near_chance(trained):
    _, report = trained
    assert report.data.splits["source_test"].images == 60
    assert 25 <= report.scores.source_teacher.source <= 75


def test_an_evaluation_on_training_images_says_so(trained):
    root, _ = trained
    pack_bundle(root / "job/bundle", root / "model.zip")
    for file in root.glob("source/*/*.png"):
        (place := root / "resized" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).resize((100, 100)).save(place / f"{file.stem}.webp", quality=95)

    def warnings(bundle, folder):
        return score_model(root / bundle, str(root / folder), root / "out", threads=1).warnings

    for bundle in ("job/bundle", "model.zip"):
        [warning] = warnings(bundle, "resized")
        assert warning.startswith("80 of the 100 labelled images are the model's own training")
    assert warnings("job/bundle", "unseen") == []
    (root / "job/bundle/fingerprints.bin").unlink()
    assert warnings("job/bundle", "resized") == []

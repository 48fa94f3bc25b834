"""Made-up inputs for `interfaces`, small and large."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from cotea_core.spec import JobSpec
from cotea_jobs.db.database import Database
from cotea_jobs.resources.jobs import JOBS, create_job
from cotea_jobs.settings import Settings

_QUICKLY = {"steps": 200, "image_size": 32}
CLASSIFIER = {
    "source": {"train": "few"},
    "target": {"train": "few"},
    "uda_method": "mcc",
    "backbone": "test_resnet.r160_in1k",
    "training": _QUICKLY,
}
SEGMENTER = {
    "task": "segmentation",
    "source": {"train": "scenes/images"},
    "target": {"train": "scenes/images"},
    "backbone": "resnet18.tv_in1k",
    "training": {"steps": 20, "image_size": 128, "batch_size": 2},
}
FEW = 100


def write_inputs(folder: Path, many: int) -> None:
    random = np.random.default_rng(0)
    for name, count in (("few", FEW), ("many", many)):
        for number in range(count):
            pixels = random.integers(0, 128, (64, 64, 3), np.uint8)
            pixels[..., number % 3] += 100
            _save(Image.fromarray(pixels), folder / f"{name}/{number % 3}/{number}.jpg")
        shutil.make_archive(str(folder / name), "tar", folder / name)
    for number in range(10):
        image, mask = _scene(random, (2048, 1024))
        _save(image, folder / f"scenes/images/{number}.jpg")
        _save(mask, folder / f"scenes/masks/{number}.png")
    for name, size in (("small", (224, 224)), ("photo", (4000, 3000))):
        _save(_scene(random, size)[0], folder / f"{name}.jpg")


def add_job_rows(home: Path, count: int) -> None:
    """Cancelled before any worker can see them."""
    spec, database = JobSpec.model_validate(CLASSIFIER), Database(Settings(home=home))
    for start in range(0, count, 100):  # Short transactions leave the worker its turn.
        with database.write() as session:
            for _ in range(min(100, count - start)):
                JOBS.cancel(session, create_job(session, spec).id)
    database.engine.dispose()


def _scene(random: np.random.Generator, size: tuple[int, int]) -> tuple[Image.Image, Image.Image]:
    """Blobs with grain, so that files are about as large as a camera's."""
    blobs = Image.fromarray(random.integers(0, 200, (6, 8, 3), np.uint8)).resize(size)
    pixels = np.asarray(blobs)
    grain = random.integers(0, 24, pixels.shape, np.uint8)
    return Image.fromarray(pixels + grain), Image.fromarray(pixels.argmax(2).astype(np.uint8))


def _save(image: Image.Image, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file, quality=90)

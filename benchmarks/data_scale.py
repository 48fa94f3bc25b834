"""How the data layer scales: a manifest of DomainNet's size, and `prepare` on ever more images.

    python -m benchmarks.data_scale [--rows 400000] [--images 2000 6000 20000] [--masks 200 2000]

The data is synthetic. Each measurement runs in a fresh process, whose peak memory is reported.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
from PIL import Image, ImageDraw

from cotea_core.cpu import share_cores_politely
from cotea_core.data.dataset.index import index_dataset
from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.dataset.prepared import write_prepared
from cotea_core.data.files.access import DataAccess
from cotea_core.data.images.load import Size
from cotea_core.progress import UNWATCHED
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec
from cotea_core.stages import StageContext

DOMAINNET_CLASSES = 345
IMAGE_CLASSES = 10
FRAME = (2048, 1024)
BUCKET = "s3://bucket"

# For each format: its file, its header, and a row from a path, a class's name and its number.
FORMATS: dict[str, tuple[str, str, Callable[[str, str, int], str]]] = {
    "list": ("list.txt", "", lambda path, _, number: f"{path} {number}"),
    "csv": ("table.csv", "image,label\n", lambda path, name, _: f"{path},{name}"),
    "vertex csv": ("vertex.csv", "", lambda path, name, _: f"training,{BUCKET}/{path},{name}"),
    "jsonl": ("rows.jsonl", "", lambda path, name, _: json.dumps({"image": path, "label": name})),
    "sagemaker": (
        "output.manifest",
        "",
        lambda path, name, number: json.dumps(
            {"source-ref": f"{BUCKET}/{path}", "job": number, "job-metadata": {"class-name": name}}
        ),
    ),
}

Work = Callable[[], None]


def write_manifest(root: Path, format: str, rows: int) -> str:
    file, header, row = FORMATS[format]
    with (root / file).open("w", encoding="utf-8") as stream:
        stream.write(header)
        for index in range(rows):
            number = index * DOMAINNET_CLASSES // rows
            name = f"class_{number:03}"
            stream.write(row(f"real/{name}/real_{number:03}_{index:06}.jpg", name, number) + "\n")
    return file


def write_images(root: Path, start: int, stop: int) -> None:
    """Distinct 128-pixel JPEGs, in turn for the source and the target."""
    for index in range(start, stop):
        folder = root / ("target" if index % 2 else f"source/class_{index // 2 % IMAGE_CLASSES}")
        folder.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(index).integers(256, size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((128, 128)).save(folder / f"{index}.jpg")


def write_scenes(root: Path, start: int, stop: int) -> None:
    """Masks of Cityscapes' size. The images are blank JPEGs, so that the masks' cost shows."""
    for folder in ("images", "masks"):
        (root / "scenes" / folder).mkdir(parents=True, exist_ok=True)
    for index in range(start, stop):
        rng, mask = np.random.default_rng(index), Image.new("L", FRAME, 255)
        for value in rng.integers(19, size=60).tolist():
            corners = rng.uniform((0, 0), FRAME) + rng.normal(0, 200, (8, 2))
            ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), value)
        mask.save(root / f"scenes/masks/{index}.png", compress_level=1)
        Image.new("L", FRAME).save(root / f"scenes/images/{index}.jpg", comment=str(index))


class Thumbnails:
    name, cacheable = "thumbnails", False

    def size(self, split: Split) -> Size:
        return 8, 8

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return pixels


def reading_masks(root: Path, threads: int) -> Work:
    target = {"items": [{"image": "scenes/images/0.jpg"}]}
    spec = JobSpec.model_validate(
        {"task": "segmentation", "source": {"train": "scenes"}, "target": {"train": target}}
    )
    output = Path(mkdtemp(dir=root))

    def prepare() -> None:
        with index_dataset(read_job_manifests(spec, DataAccess(root)), threads, UNWATCHED) as index:
            write_prepared(output, index, [(Thumbnails(), index.value_ranges)], None)

    return prepare


def parsing(root: Path, file: str) -> Work:
    spec = JobSpec.model_validate(
        {
            "source": {"train": {"path": file, "prefixes": {BUCKET: "."}}},
            "target": {"train": {"items": [{"image": "any.jpg"}]}},
        }
    )
    return lambda: read_job_manifests(spec, DataAccess(root)).problems.raise_if_any()


def preparing(root: Path, cache: Path, options: argparse.Namespace) -> Work:
    share_cores_politely()
    from cotea_core.pipeline import run_stage  # Parsing is measured without torch.

    spec = JobSpec.model_validate(
        {
            "source": {"train": "source"},
            "target": {"train": "target"},
            "preset": options.preset,
            "backbone": options.backbone,
            "training": {"image_size": options.image_size},
        }
    )
    context = StageContext(DataAccess(root), cache_folder=cache, threads=options.threads)
    return partial(run_stage, "prepare", spec, {}, Path(mkdtemp(dir=root)), context)


def measure(set_up: Callable[[], Work]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes. The times leave out imports."""
    work = set_up()
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - wall, time.process_time() - cpu, megabytes


def report(title: str, count: int, set_up: Callable[[], Work]) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        wall, cpu, megabytes = process.submit(measure, set_up).result()
    each = 1000 * cpu / count
    print(
        f"{title:<18}{count:>9,}{wall:>9.1f}{cpu:>9.1f}{each:>13.3f}{megabytes:>9.0f}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=400_000, help="0 skips the manifests")
    parser.add_argument("--images", type=int, nargs="*", default=[2_000, 6_000, 20_000])
    parser.add_argument("--masks", type=int, nargs="*", default=[200, 2_000])
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--backbone", default="resnet18.tv_in1k")
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--threads", type=int, help="every core by default; for masks, one")
    options = parser.parse_args()

    print(f"{'':<18}{'count':>9}{'wall s':>9}{'CPU s':>9}{'CPU ms each':>13}{'peak MB':>9}")
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        for format in FORMATS if options.rows else ():
            file = write_manifest(root, format, options.rows)
            report(f"parse {format}", options.rows, partial(parsing, root, file))
        written = 0
        for images in sorted(options.images):
            write_images(root, written, images)
            written = images
            set_up = partial(preparing, root, root / f"cache-{images}", options)
            report("prepare", images, set_up)
            report("prepare again", images, set_up)
        for written, masks in pairwise([0, *sorted(options.masks)]):
            write_scenes(root, written, masks)
            report("2048x1024 masks", masks, partial(reading_masks, root, options.threads or 1))


if __name__ == "__main__":
    main()

"""Small data sets, and the calls that the tests make on them."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image

from cotea_core.data.dataset.index import index_dataset
from cotea_core.data.dataset.job_manifests import read_job_manifests
from cotea_core.data.dataset.prepared import PreparedData, write_prepared
from cotea_core.data.files.access import DataAccess
from cotea_core.errors import CoteaError
from cotea_core.progress import UNWATCHED
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec


def encode(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def picture(key):
    """A PNG that differs with the key."""
    noise = np.random.default_rng(zlib.crc32(str(key).encode())).integers(256, size=(8, 8, 3))
    return encode(Image.fromarray(noise.astype(np.uint8)))


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_pictures(root, names):
    write(root, {name: picture(name) for name in names})


def write_classes(root, folder, sizes):
    write_pictures(
        root, [f"{folder}/{name}/{n}.png" for name, size in sizes.items() for n in range(size)]
    )


def job(source, target=None, *, source_test=None, target_test=None, **fields):
    return JobSpec.model_validate(
        {
            "source": {"train": source, "test": source_test},
            "target": {"train": target or {"items": [{"image": "any.png"}]}, "test": target_test},
            **fields,
        }
    )


def access_to(root):
    return root if isinstance(root, DataAccess) else DataAccess(root)


def listed(root, spec, split="source_train"):
    """Each image that the job's manifests list, with the name of its class."""
    manifests = read_job_manifests(spec, access_to(root))
    manifests.problems.raise_if_any()
    indices, classes = (
        manifests.annotation_reader.indices.get(Split(split).field),
        manifests.classes,
    )
    return {
        record.image: indices and classes[indices[record.label]]
        for record in manifests.listings[split].records
    }


def manifest_warnings(root, spec):
    manifests = read_job_manifests(spec, access_to(root))
    return [each for listing in manifests.listings.values() for each in listing.warnings]


def problems_of(root, spec):
    with pytest.raises(CoteaError) as caught:
        read_job_manifests(spec, access_to(root)).problems.raise_if_any()
    return caught.value.problems


class Pixels:
    """An encoder that keeps the pixels, and counts the images that it is given."""

    def __init__(self, name="pixels", side=8, cacheable=True):
        self.name, self._side, self.cacheable = name, side, cacheable
        self.batches = []

    def size(self, split):
        return self._side, self._side

    def __call__(self, pixels):
        self.batches.append(len(pixels))
        return pixels


def prepare(root, spec, output, encoders=None, cache=None, threads=2, progress=UNWATCHED):
    manifests = read_job_manifests(spec, access_to(root), progress)
    with index_dataset(manifests, threads, progress, cache) as dataset:
        ranged = [(each, dataset.value_ranges) for each in encoders or [Pixels()]]
        write_prepared(output, dataset, ranged, cache)
    return PreparedData(output)

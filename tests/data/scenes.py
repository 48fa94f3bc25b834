"""Small segmentation sets, and masks in the forms that users save."""

import zlib
from types import SimpleNamespace

import numpy as np
from PIL import Image

from cotea_core.data.dataset.index import validate_job
from cotea_core.data.files.access import DataAccess
from cotea_core.schemas.labels import Coding
from cotea_core.schemas.splits import Split
from tests.data.samples import encode, job, picture, prepare, write

COLOURS = [(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0), (0, 0, 128)]
VOID_COLOUR = (224, 224, 192)
PALETTE = np.array([*COLOURS, *((n, 9, 9) for n in range(5, 255)), VOID_COLOUR], np.uint8)


def scene(key, values=(0, 1, 2)):
    """An 8 x 8 mask that has each of the values, and differs with the key."""
    rng = np.random.default_rng(zlib.crc32(str(key).encode()))
    return rng.permutation(np.resize(np.array(values, np.uint8), 64)).reshape(8, 8)


def grey(mask, format="PNG", **options):
    return encode(Image.fromarray(mask), format, **options)


def paletted(mask, format="PNG", palette=PALETTE, **options):
    image = Image.fromarray(mask)
    image.putpalette(np.asarray(palette, np.uint8).tobytes())
    return encode(image, format, **options)


def coloured(mask, mode="RGB"):
    return encode(Image.fromarray(PALETTE[mask]).convert(mode))


def write_scenes(root, folder, masks):
    """`masks` holds each file's bytes, or an array. Pillow goes by content, not by extension."""
    for number, mask in enumerate(masks):
        write(
            root,
            {
                f"{folder}/images/{number}.png": picture((folder, number)),
                f"{folder}/masks/{number}.png": mask if isinstance(mask, bytes) else grey(mask),
            },
        )


def scene_job(source, target=None, **fields):
    return job(source, target or source, task="segmentation", **fields)


def read_back(root, spec, split="source_train"):
    """The classes, and the split's masks by their images' names, held-out ones included."""
    data = prepare(root, spec, root / ".prepared")
    held_out = ["source_test"] * (split == "source_train" and data.summary.source_test_held_out)
    masks = {
        name: mask.tolist()
        for each in (split, *held_out)
        for name, mask in zip(data.names(each), data.masks(Split(each)), strict=True)
    }
    return data.classes, dict(sorted(masks.items()))


def dry_run(root, spec):
    return validate_job(spec, DataAccess(root), threads=1)


def model(task, classes, coding=None):
    return SimpleNamespace(task=task, classes=classes, coding=coding or Coding())


def trained_on(root, values, options=None, **fields):
    """What a model knows of a source whose masks hold these values."""
    write_scenes(root, "source", [scene(n, values) for n in range(6)])
    validation = dry_run(root, scene_job({"path": "source"} | (options or {}), **fields))
    assert validation.ok, validation.problems
    return model("segmentation", validation.summary.classes, validation.summary.coding)


def faults(root, spec):
    return [(each.code, each.file) for each in dry_run(root, spec).problems]

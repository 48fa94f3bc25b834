"""Deep images in which brightness is the class."""

import numpy as np
from PIL import Image

from tests.data.samples import encode, write

LEVELS = {"dark": 0.22, "middle": 0.55, "bright": 0.88}
# Each turns brightness from 0 to 1 into a camera's values.
UNITS = {
    "8-bit": lambda light: np.rint(light * 255).astype(np.uint8),
    "12-bit": lambda light: np.rint(light * 4095).astype(np.uint16),
    "16-bit": lambda light: np.rint(light * 65535).astype(np.uint16),
    "float": lambda light: light.astype(np.float32),
    "kelvin": lambda light: (295 + 10 * light).astype(np.float32),
    "celsius": lambda light: (-5 + 10 * light).astype(np.float32),
    "float counts": lambda light: (light * 1000).astype(np.float32),
}


def tiff(samples):
    return encode(Image.fromarray(samples), "TIFF")


def scene(level, units, rng, side=24):
    return UNITS[units](rng.normal(level, 0.02, (side, side)).clip(0, 1))


def with_hot_pixels(samples, rng):
    if samples.dtype != np.uint8:
        samples.flat[rng.choice(samples.size, 3)] = rng.integers(30_000, 65_536, 3)
    return samples


def write_set(root, folder, units, spoil=with_hot_pixels, images=6, levels=LEVELS):
    rng = np.random.default_rng(list(folder.encode()))
    files = {
        f"{folder}/{name}/{number}.tif": tiff(spoil(scene(level, units, rng), rng))
        for name, level in levels.items()
        for number in range(images)
    }
    write(root, files)

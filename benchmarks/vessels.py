"""Draws a stand-in for two clinics' retina scans: branching vessels 1 to 8 pixels wide.

    python -m benchmarks.vessels DIR

It writes `{clinic_a,clinic_b}/{train,test}/{images,masks}/`, with 20 images in each.
"""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter, zoom

_IMAGES = 20
_DRAWN_SIDE = 1800


class Camera(NamedTuple):
    size: tuple[int, int]
    tint: tuple[int, int, int]
    contrast: float
    blur: float
    noise: float


CAMERAS = {
    "clinic_a": Camera((565, 584), (200, 105, 55), 0.3, 0.6, 2.5),
    "clinic_b": Camera((700, 680), (125, 60, 25), 0.24, 1.2, 2.5),
}


def draw_tree(disc: np.ndarray, rng: np.random.Generator) -> Image.Image:
    tree = Image.new("L", (_DRAWN_SIDE, _DRAWN_SIDE))
    pen = ImageDraw.Draw(tree)
    tips = [(disc, heading, rng.uniform(14, 24)) for heading in rng.uniform(0, math.tau, 6)]
    while tips:
        place, heading, width = tips.pop()
        bend = 0.0
        for _ in range(rng.integers(12, 36)):
            bend = 0.8 * bend + rng.normal(0, 0.05)
            heading += bend
            ahead = place + 8 * np.array([math.cos(heading), math.sin(heading)])
            pen.line([*(place - (ahead - place) / 4), *ahead], 255, round(width))
            place = ahead
        for share, turn in ((0.8, rng.normal(0, 0.3)), (0.45, rng.choice((-1, 1)))):
            if width * share >= 3:
                tips.append((place, heading + turn, width * share))
    return tree


def photograph(camera: Camera, rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    disc = np.array([rng.choice((0.3, 0.7)), rng.uniform(0.4, 0.6)])
    tree = draw_tree(disc * _DRAWN_SIDE, rng).resize(camera.size, Image.Resampling.BOX)
    vessels = np.asarray(tree) / 255
    y, x = np.indices(vessels.shape) / np.array(vessels.shape)[:, None, None]
    radius = np.hypot(x - 0.5, y - 0.5)

    def mottle(grain: int) -> np.ndarray:
        return zoom(rng.normal(size=(grain, grain)), np.array(vessels.shape) / grain)

    glow = 0.5 * np.exp(-((x - disc[0]) ** 2 + (y - disc[1]) ** 2) / 0.004)
    light = (1 - 1.4 * radius**2 + glow + 0.06 * mottle(6) + 0.025 * mottle(70)) * (radius < 0.48)
    # Thin vessels are the faintest.
    depth = camera.contrast * (0.3 + 0.7 * gaussian_filter(vessels, 2.5))
    shade = gaussian_filter(vessels * depth, camera.blur)[..., None] * (0.5, 1, 0.7)
    pixels = light[..., None] * (1 - shade) * camera.tint * rng.uniform(0.8, 1.15, 3)
    pixels += rng.normal(0, camera.noise, pixels.shape)
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return image, Image.fromarray((vessels >= 0.5) & (radius < 0.48)).convert("L")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root, rng = parser.parse_args().folder, np.random.default_rng(0)
    for clinic, camera in CAMERAS.items():
        for split in ("train", "test"):
            images, masks = (root / clinic / split / kind for kind in ("images", "masks"))
            images.mkdir(parents=True)
            masks.mkdir()
            for number in range(_IMAGES):
                image, mask = photograph(camera, rng)
                image.save(images / f"{number:02}.tif")
                mask.save(masks / f"{number:02}.gif")


if __name__ == "__main__":
    main()

"""Synthetic images, on which frozen layers are calibrated.

They are the same for every job. So an image's int8 features depend on no other image, and stay
valid in the cache whatever a later job adds or swaps.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from cotea_core.data.images.load import Size

_COUNT = 16


def calibration_images(size: Size) -> Iterator[np.ndarray]:
    """Overlapping shapes have a photograph's statistics. Every fourth is a line drawing."""
    rng = np.random.default_rng(0)
    for number in range(_COUNT):
        yield _drawing(size, rng) if number % 4 == 3 else _shapes(size, rng)


def _shapes(size: Size, rng: np.random.Generator) -> np.ndarray:
    # A smooth background, like a sky or a wall, is where transformers' largest values arise.
    corners = np.array([_colour(rng) for _ in range(4)], np.uint8).reshape(2, 2, 3)
    image = Image.fromarray(corners).resize(size[::-1], Image.Resampling.BICUBIC)
    canvas = ImageDraw.Draw(image)
    for _ in range(int(2 ** rng.uniform(3, 9))):
        points = _points(size, rng)
        if rng.random() < 0.5:
            canvas.polygon(points.ravel().tolist(), _colour(rng))
        else:
            canvas.ellipse([*points.min(0), *points.max(0)], _colour(rng))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5))))
    grain = rng.normal(0, 12 * rng.random() ** 2, pixels.shape)
    return np.asarray((pixels + grain).clip(0, 255), np.uint8)


def _drawing(size: Size, rng: np.random.Generator) -> np.ndarray:
    paper, ink = ("white", "black") if rng.random() < 0.7 else ("black", "white")
    image = Image.new("RGB", size[::-1], paper)
    for _ in range(rng.integers(5, 30)):
        ImageDraw.Draw(image).line(_points(size, rng).ravel().tolist(), ink, width=2)
    return np.array(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1))))


def _points(size: Size, rng: np.random.Generator) -> np.ndarray:
    radius = 0.4 * rng.uniform(0.15, 1) ** 3
    return (rng.random(2) + rng.normal(0, radius, (rng.integers(3, 7), 2))) * size[::-1]


def _colour(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(map(int, (rng.integers(256) + rng.normal(0, 40, 3)).clip(0, 255)))

"""Masks in colour. No torch."""

import base64
import colorsys
import io
from functools import cache

import numpy as np
from PIL import Image

_GOLDEN_TURN = 0.381966
_SHADES = ((0.85, 0.95), (0.6, 0.7), (0.45, 1.0))
_OPACITY = 0.5


@cache
def class_colours(count: int) -> np.ndarray:
    """K×3 bytes. The first class, often the background, is black. Neighbours differ in hue."""
    hues = [
        colorsys.hsv_to_rgb((0.3 + i * _GOLDEN_TURN) % 1, *_SHADES[i // 5 % 3])
        for i in range(count - 1)
    ]
    return np.asarray(np.rint(255 * np.array([(0, 0, 0), *hues])), np.uint8)


def coloured(mask: np.ndarray) -> Image.Image:
    """A palette image: its values are still the classes' indices."""
    image = Image.fromarray(mask)
    image.putpalette(class_colours(256).tobytes())
    return image


def overlay(image: np.ndarray, mask: np.ndarray) -> Image.Image:
    """`mask` in colour over `image`, which has the same size."""
    return Image.blend(Image.fromarray(image), coloured(mask).convert("RGB"), _OPACITY)


def png_text(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    return base64.b64encode(content.getbuffer()).decode()

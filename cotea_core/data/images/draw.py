"""Masks in colour, heat maps and thumbnails."""

import base64
import colorsys
import io
from functools import cache

import numpy as np
from PIL import Image

from cotea_core.data.images.load import Size

_GOLDEN_TURN = 0.381966
_SHADES = ((0.85, 0.95), (0.6, 0.7), (0.45, 1.0))
_OPACITY = 0.5
_QUALITY = 60
_MOST_OBLONG = 3
# From cold to hot, rising in brightness so that it also reads in grey.
_HEAT = np.array([(10, 8, 60), (110, 25, 130), (220, 70, 70), (250, 160, 20), (255, 250, 150)])
_HEAT_OPACITY = 0.6


@cache
def class_colours(count: int) -> np.ndarray:
    """A K×3 palette. The first class, often the background, is black. Neighbours differ in hue."""
    hues = [
        colorsys.hsv_to_rgb((0.3 + i * _GOLDEN_TURN) % 1, *_SHADES[i // 5 % 3])
        for i in range(count - 1)
    ]
    return np.asarray(np.rint(255 * np.array([(0, 0, 0), *hues])), np.uint8)


def coloured(mask: np.ndarray) -> Image.Image:
    """The mask as a palette image, whose values are still the class indices."""
    image = Image.fromarray(mask)
    image.putpalette(class_colours(256).tobytes())
    return image


def overlay(image: np.ndarray, mask: np.ndarray) -> Image.Image:
    """`mask` in colour over `image`, which has the same size."""
    return Image.blend(Image.fromarray(image), coloured(mask).convert("RGB"), _OPACITY)


def png_bytes(image: Image.Image) -> bytes:
    image.save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()


def png_text(image: Image.Image) -> str:
    return base64.b64encode(png_bytes(image)).decode()


def fitted(size: Size, side: int) -> Size:
    """`size` scaled so that its longer side is `side`. A thin strip is widened to stay visible."""
    height, width = (max(round(side * each / max(size)), side // _MOST_OBLONG) for each in size)
    return height, width


def with_heat(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """`heat`, from 0 to 1 and of any size, over `image` in grey."""
    spread = np.asarray(Image.fromarray(heat).resize(image.size, Image.Resampling.BICUBIC))
    stops = np.linspace(0, 1, len(_HEAT))
    colours = np.stack([np.interp(spread, stops, channel) for channel in _HEAT.T], 2)
    grey = image.convert("L").convert("RGB")
    return Image.blend(grey, Image.fromarray(colours.astype(np.uint8)), _HEAT_OPACITY)


def jpeg_text(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=_QUALITY, optimize=True)
    return base64.b64encode(content.getbuffer()).decode()

"""Decoding samples of any depth."""

import re
import sys
from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image, ImageFile

from cotea_core.data.scaling import to_8_bits
from cotea_core.data.value_ranges import ValueRanges

_DEEP_COLOUR = re.compile(r"(RGB[AX]?|[RGBA]|LA);16([BLN])")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_SHALLOW_GREY_STEP = {"L;2": 85, "L;4": 17}


Reopen = Callable[[], ImageFile.ImageFile]
"""Opens the same file again."""


def has_deep_samples(image: ImageFile.ImageFile) -> bool:
    """Whether an image that was just opened has more than 8 bits a sample."""
    if image.mode in ("RGB", "RGBA"):
        return bool(image.tile and _DEEP_COLOUR.fullmatch(_layout(image.tile[0].args)))
    return image.mode == "F" or image.mode.startswith("I")


def deep_samples(
    image: ImageFile.ImageFile, reopen: Reopen, *, as_stored: bool = False
) -> np.ndarray:
    """Decodes a deep image that was just opened, without its alpha."""
    # Pillow inverts a TIFF in which zero is white only up to 8 bits.
    zero_is_white = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    if zero_is_white and image.mode.startswith("I;16") and not as_stored:
        return np.asarray(~np.asarray(image))
    if image.mode not in ("RGB", "RGBA"):
        return np.asarray(image)
    # Pillow keeps each sample's high byte, which leaves 12-bit data nearly black.
    return np.asarray(np.asarray(image)[..., :3].astype(np.uint16) << 8 | _low_bytes(reopen()))


def load_as_8_bits(
    image: ImageFile.ImageFile, reopen: Reopen, ranges: ValueRanges | None
) -> Image.Image:
    """Decodes an image that was just opened."""
    if has_deep_samples(image):
        samples = deep_samples(image, reopen, as_stored=ranges is None)
        pixels = to_8_bits(samples, ranges)
        if (transparent := image.info.get("transparency")) is not None:
            pixels[(np.atleast_3d(samples) == transparent).all(axis=2)] = 255
        scaled = Image.fromarray(pixels)
        if image.mode == "RGBA":
            scaled.putalpha(image.getchannel("A"))
        return scaled
    layout = _layout(image.tile[0].args) if image.tile else ""
    image.load()
    # Pillow widens the samples of 2-bit and 4-bit grey, but not the one that is transparent.
    if layout in _SHALLOW_GREY_STEP and image.info.get("transparency", 255) < 16:
        image.info["transparency"] *= _SHALLOW_GREY_STEP[layout]
    return image


def _low_bytes(image: ImageFile.ImageFile) -> np.ndarray:
    """Decodes 16-bit colour in the wrong byte order, so that Pillow keeps the other byte."""
    grey = _layout(image.tile[0].args).startswith("LA")
    for index, tile in enumerate(image.tile):
        layout = _layout(tile.args)
        # Grey with alpha has no such layout, but its four bytes can be read as four channels.
        swapped = "RGBA" if grey else layout[:-1] + _OTHER_BYTE_ORDER[layout[-1]]
        args = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
        image.tile[index] = tile._replace(args=args)
    return np.asarray(image)[..., 1:2] if grey else np.asarray(image)[..., :3]


def _layout(decoder_args: object) -> str:
    """How the file stores a pixel: Pillow's raw mode."""
    first = decoder_args[0] if isinstance(decoder_args, tuple) and decoder_args else decoder_args
    return first if isinstance(first, str) else ""

"""From any bit depth and colour space to 8-bit sRGB."""

import io
import re
import sys
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile

from cotea_core.schemas.data_summary import ValueRange, ValueRanges

MARKED_SHARE = 0.02
"""An image takes the second range if more than this share of its values have that range's mark."""
NODATA = (-99999, -32768, -32767, -9999, -999, 9999, 32767, 65535, 99999)
"""Values that commonly stand for a missing or saturated pixel."""
NODATA_FROM = 2e9
"""The magnitude from which any value is nodata, as the ends of 32-bit types are."""
WHITE_16_BIT = 65535

_USUAL_WHITES = tuple(2**depth - 1 for depth in (8, 10, 12, 14, 16))
# Processing leaves floating-point images a little outside 0 to 1.
_OVERSHOOT = 0.1
# In a smaller image, a single pixel is too large a part to be dropped.
_LEAST_SIDE = 6

_DEEP_COLOUR = re.compile(r"(RGB[AX]?|[RGBA]|LA);16([BLN])")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_SHALLOW_GREY_STEP = {"L;2": 85, "L;4": 17}

Reopen = Callable[[], ImageFile.ImageFile]
"""A function that opens the same file again."""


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
    """Decodes an image that was just opened, at 8 bits a sample."""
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


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Converts an image to sRGB by its colour profile, with white behind any transparency."""
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _transform_to_srgb(profile, image.mode)):
        image = transform.apply(image)
    elif image.mode == "CMYK":
        image = image.convert("RGB")
    if alpha is None:
        return image
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha)


@lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The profile's transform to sRGB. None if it is sRGB, damaged or for another mode."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in (source.profile.profile_description or "").lower():
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None


def to_8_bits(samples: np.ndarray, ranges: ValueRanges | None) -> np.ndarray:
    """Scales deep samples to 8 bits, clipped and with NaN black. Older bundles have no `ranges`."""
    values = samples.astype(np.float32)
    if ranges is None:
        return _as_in_format_2(values, samples.dtype.kind == "f")
    chosen = ranges.main or _guess_range(samples)
    if ranges.second and marked_share(values, ranges.second.above) > MARKED_SHARE:
        chosen = ranges.second
    np.fmin(np.fmax(values, chosen.black, out=values), chosen.white, out=values)
    values -= chosen.black
    values *= 255 / chosen.span
    return np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)


def is_data(values: np.ndarray) -> np.ndarray:
    valid: np.ndarray = np.abs(values) < NODATA_FROM
    for nodata in NODATA:
        valid &= values != nodata
    return valid


def marked_share(values: np.ndarray, above: float | None) -> float:
    """The share of the values that exceed `above`, or without it, that are not whole numbers."""
    marked = values != np.floor(values) if above is None else values > above
    return np.count_nonzero(marked & is_data(values)) / values.size


def robust_extent(samples: np.ndarray) -> tuple[float, float] | None:
    """An image's lowest and highest values, but for hot pixels and nodata; None if it has none."""
    values = samples.astype(np.float32)
    values[~is_data(values)] = np.nan
    extent = _extent_of_patches(values)
    # Any other fill, such as a border of zeros, is a repeated value far below all the rest.
    if extent and (fill := extent[0]) <= 0:
        values[values <= fill] = np.nan
        if (rest := _extent_of_patches(values)) and 0 < rest[1] - rest[0] < rest[0] - fill:
            return rest
    return extent


def is_on_white(samples: np.ndarray, high: float) -> bool:
    """Whether 65535 is the image's background and not nodata. `high` tops its other values."""
    if samples.dtype.kind == "f":
        return False
    border = np.concatenate([samples[0], samples[-1], samples[:, 0], samples[:, -1]])
    # Beside values that fit 12 bits it is more likely a fill, so it has to surround them.
    return bool(np.mean(border == WHITE_16_BIT) > (0.25 if high >= 2**12 else 0.75))


def usual_white(low: float, high: float, *, floating: bool) -> int | None:
    """The top of the narrowest common range that holds the values: 0 to 1, or 8 to 16 bits."""
    if floating and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 1
    return next((white for white in _USUAL_WHITES if low >= 0 and high <= white), None)


def _extent_of_patches(values: np.ndarray) -> tuple[float, float] | None:
    """The extremes that a whole 2×2 patch reaches, as a small object does and no hot pixel."""
    if np.isnan(values).all():
        return None
    if min(values.shape[:2]) >= _LEAST_SIDE:
        ends = []
        for within, across in ((np.maximum, np.fmin), (np.minimum, np.fmax)):
            pairs = within(values[:-1], values[1:])
            ends.append(float(across.reduce(within(pairs[:, :-1], pairs[:, 1:]), axis=None)))
        if not np.isnan(ends[0]):
            return min(ends), max(ends)
    return float(np.nanmin(values)), float(np.nanmax(values))


def _guess_range(samples: np.ndarray) -> ValueRange:
    """A range for one image alone. A common one keeps more of its brightness than its own does."""
    low, high = robust_extent(samples) or (0, 0)
    floating = samples.dtype.kind == "f"
    white = usual_white(
        low, WHITE_16_BIT if is_on_white(samples, high) else high, floating=floating
    )
    # A narrow band of floats is a measurement, such as a temperature.
    if white is None or (floating and white > 1 and 0 < high - low < white / 16):
        return ValueRange(black=low, white=high if high > low else low + abs(low))
    return ValueRange(black=0, white=white)


def _as_in_format_2(values: np.ndarray, floating: bool) -> np.ndarray:
    """Scales an image by its extreme samples, as the models of bundle format 2 were trained."""
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    whites = (1, *_USUAL_WHITES) if floating else _USUAL_WHITES
    if low >= 0 and high <= whites[-1]:
        low, high = 0, next(white for white in whites if high <= white)
    scale = 255 / ((high - low) or 1)
    values *= scale
    values -= low * scale
    return np.asarray(np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8))

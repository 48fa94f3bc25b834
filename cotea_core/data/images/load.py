"""The one image loader, for training, scoring and prediction."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from cotea_core.data.images.convert import deep_samples, has_deep_samples, load_as_8_bits, to_srgb
from cotea_core.errors import CoteaError
from cotea_core.schemas import limits
from cotea_core.schemas.data_summary import NO_RANGES, ValueRanges

# Part of the cache's key: raise it whenever the same bytes would give other pixels.
LOADER_VERSION = 4

# Named, because some of Pillow's other readers start external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
# A JPEG is decoded at reduced size, but no smaller than this, so that usual sides share a decode.
_MIN_DECODED_SIDE = 512
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = {_UPRIGHT[orientation] for orientation in (5, 6, 7, 8)}
_PNG_ORIENTATION = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
# How TIFF, PNM and JPEG 2000 files start. Of the other formats, only PNG can be deep.
_MAYBE_DEEP = (b"II", b"MM", b"P", b"\xff\x4f", b"\0\0\0\x0cjP")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_PNG_BIT_DEPTH = slice(24, 25)

# Pillow warns of a bomb below our own limit. A warning filter would not be safe across threads.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.MAX_IMAGE_PIXELS)


Size = tuple[int, int]
"""An image's height and width."""


class Decoded(NamedTuple):
    pixels: np.ndarray
    size: Size
    """The image's original size, when upright."""


def load_image(source: Path | bytes, size: Size, ranges: ValueRanges | None = NO_RANGES) -> Decoded:
    """The image as a person sees it, squashed to `size` x 3 uint8. Thread-safe.

    `ranges` are those of the model that is to see it.
    """
    content = source if isinstance(source, bytes) else read_file(source)
    return load_sizes(content, [size], ranges)[size]


def load_sizes(
    content: bytes, sizes: Iterable[Size], ranges: ValueRanges | None = NO_RANGES
) -> dict[Size, Decoded]:
    """What `load_image` gives for each size, from as few decodes as possible."""
    decoded: dict[int, tuple[Image.Image, Size]] = {}
    loaded = {}
    for size in sizes:
        floor = max(*size, _MIN_DECODED_SIDE)
        if floor not in decoded:
            decoded[floor] = _decode(content, floor, ranges)
        image, own_size = decoded[floor]
        loaded[size] = Decoded(
            np.array(image.resize(size[::-1], Image.Resampling.BILINEAR)), own_size
        )
    return loaded


def is_deep(content: bytes) -> bool:
    """Whether the file's header promises more than 8 bits a sample."""
    if content.startswith(b"\x89PNG"):
        return content[_PNG_BIT_DEPTH] == b"\x10"
    if content.startswith(_MAYBE_DEEP):
        with suppress(CoteaError), opened(content) as image:
            return has_deep_samples(image)
    return False


def load_samples(content: bytes) -> np.ndarray:
    """A deep image's values as they are stored, or an 8-bit image's as it is shown."""
    with opened(content) as image:
        if has_deep_samples(image):
            return deep_samples(image, lambda: _open(content))
    return np.asarray(_decode(content, _MIN_DECODED_SIDE, NO_RANGES)[0])


def upright_size(content: bytes) -> Size | None:
    """An image's upright size, found without decoding it. None if that cannot be read."""
    with suppress(CoteaError), opened(content) as image:
        plain_png = image.format == "PNG" and not any(mark in content for mark in _PNG_ORIENTATION)
        return _upright_size(image, plain_png)
    return None


def header_size(path: Path) -> Size | None:
    """An image's upright size, from its header alone. In a PNG it sees only leading EXIF."""
    with suppress(Exception):  # Pillow's readers raise many types on damaged files.
        _check_file(path)
        with Image.open(path, formats=_readable_formats()) as image:
            return _upright_size(image, image.format == "PNG" and "exif" not in image.info)
    return None


def _upright_size(image: Image.Image, plain_png: bool) -> Size:
    # Pillow turns a TIFF itself, and decodes a whole PNG to look for metadata at its end.
    sideways = not plain_png and image.format != "TIFF" and turn_upright(image) in _SIDEWAYS
    return image.size if sideways else (image.height, image.width)


def read_file(path: Path) -> bytes:
    """An image file's bytes."""
    try:
        _check_file(path)
        return path.read_bytes()
    except OSError as error:
        raise _unreadable(f"The file cannot be opened: {error.strerror}.") from error


def _decode(content: bytes, min_side: int, ranges: ValueRanges | None) -> tuple[Image.Image, Size]:
    with opened(content) as image:
        stored = image.size
        if is_jpeg := image.format in ("JPEG", "MPO"):
            image.draft(None, (min_side, min_side))
        loaded = load_as_8_bits(image, lambda: _open(content), ranges)
        turn = turn_upright(image)
        coloured = to_srgb(loaded, image.info.get("icc_profile"))
        width, height = stored if is_jpeg else coloured.size
        size = (width, height) if turn in _SIDEWAYS else (height, width)
        return coloured if turn is None else coloured.transpose(turn), size


@contextmanager
def opened(content: bytes) -> Iterator[ImageFile.ImageFile]:
    """Opens an image within the limits. Whatever fails in the block is taken for damage to it."""
    if not content:
        raise _unreadable("The file is empty. Copy it again.")
    _check_bytes(len(content))
    try:
        image = _open(content)
        if image.width * image.height > limits.MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError:
        raise CoteaError(
            "image_too_large",
            f"The image has more than {limits.MAX_IMAGE_PIXELS:,} pixels. Scale it down.",
        ) from None
    except UnidentifiedImageError:
        is_heic = content[4:8] == b"ftyp" and any(each in content[8:64] for each in _HEIC_BRANDS)
        if is_heic and "HEIF" not in _readable_formats():
            raise _unreadable(
                "HEIC needs cotea's extra `heic`. Run `pip install '.[heic]'` in cotea's "
                "repository, or convert the image to JPEG."
            ) from None
        formats = ", ".join(_readable_formats())
        raise _unreadable(
            f"Not an image, or its header is damaged. Use one of {formats}."
        ) from None
    except (MemoryError, CoteaError):
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise _unreadable(f"The image is damaged or cut short ({error}). Copy it again.") from error


def _open(content: bytes) -> ImageFile.ImageFile:
    return Image.open(io.BytesIO(content), formats=_readable_formats())


def turn_upright(image: Image.Image) -> Image.Transpose | None:
    # Viewers show an image with damaged metadata as it is stored.
    with suppress(Exception):
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


@cache
def _readable_formats() -> tuple[str, ...]:
    Image.init()
    with suppress(ImportError):
        import_module("pillow_heif").register_heif_opener(thumbnails=False, depth_images=False)
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _check_file(path: Path) -> None:
    # Opening a pipe or a device could block for ever.
    if not path.is_file():
        raise _unreadable("Not a file. Check the path.")
    _check_bytes(path.stat().st_size)


def _check_bytes(size: int) -> None:
    if size > limits.MAX_IMAGE_BYTES:
        raise CoteaError(
            "image_too_large",
            f"The file has more than {limits.MAX_IMAGE_BYTES:,} bytes. Scale the image down.",
        )


def _unreadable(message: str) -> CoteaError:
    return CoteaError("unreadable_image", message)

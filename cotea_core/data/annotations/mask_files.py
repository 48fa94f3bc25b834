"""One mask as it is stored, in an image file or as COCO's polygons and run-length codes."""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from cotea_core.data.files.access import Area
from cotea_core.data.images.load import Size, opened, read_file, turn_upright
from cotea_core.data.manifests.records import Drawing, MaskSource, grey, packed
from cotea_core.errors import CoteaError
from cotea_core.schemas import limits

# COCO traces an outline on a grid this much finer than the pixels.
_FINER = 5
_MAX_OUTLINE_POINTS = 20_000_000

Kind = Literal["numbers", "bits", "lossy", "palette", "gif", "colours"]

_JPEG_BLOCK = 8
_JPEG_FLAT_ERROR = 4
_JPEG_STRAY_SHARE = 0.01


def draw(drawing: Drawing) -> np.ndarray:
    """Rasterises COCO shapes on a background of 0, with smaller shapes on top."""
    try:
        shapes = [(value, _spans(shape, drawing.size)) for value, shape in drawing.shapes]
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        cause = f"One of its `segmentation`s is damaged ({error}). Export it again."
        raise CoteaError("unreadable_mask", cause) from error
    height, width = drawing.size
    columns = np.zeros(height * width, np.uint8)
    for value, spans in sorted(shapes, key=lambda each: (-np.diff(each[1]).sum(), each[0])):
        for start, end in spans.tolist():
            columns[start:end] = value
    return np.ascontiguousarray(columns.reshape(width, height).T)


def _spans(shape: Any, size: Size) -> np.ndarray:
    """Gives the start and end of each run inside the shape, counting down the columns."""
    if not shape:
        raise ValueError("it is empty")
    if isinstance(shape, dict):
        return _spans_of_runs(shape, size)
    polygons = shape if isinstance(shape[0], list) else [shape]
    return np.concatenate([_spans_of_polygon(polygon, size) for polygon in polygons])


def _spans_of_runs(code: dict[str, Any], size: Size) -> np.ndarray:
    counts = code["counts"]
    lengths = np.array(_unpack(counts) if isinstance(counts, str) else counts, np.int64)
    if (
        tuple(map(int, code["size"])) != size
        or lengths.sum() != size[0] * size[1]
        or lengths.min() < 0
    ):
        raise ValueError(f"its runs do not fill {size[1]} x {size[0]} pixels")
    return np.cumsum(lengths)[: len(lengths) // 2 * 2].reshape(-1, 2)


def _unpack(text: str) -> list[int]:
    """Decodes COCO's compressed run lengths, which have five bits in each character."""
    counts: list[int] = []
    number = shift = 0
    for character in text:
        bits = ord(character) - 48
        if not 0 <= bits < 64 or shift > 60:
            raise ValueError("its `counts` are not COCO's code")
        number |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            number -= (1 << shift) if bits & 16 else 0
            counts.append(number + (counts[-2] if len(counts) > 2 else 0))
            number = shift = 0
    return counts


def _spans_of_polygon(coordinates: list[float], size: Size) -> np.ndarray:
    height, width = size
    corners = np.array(coordinates, np.float64).reshape(-1, 2)
    if len(corners) < 3:
        return np.zeros((0, 2), np.int64)
    x, y = _outline(np.trunc(corners * _FINER + 0.5))
    # The inside begins or ends wherever the outline crosses the middle of a column.
    moves = np.flatnonzero(x[1:] != x[:-1])
    column, offset = np.divmod(np.minimum(x[moves], x[moves + 1]), _FINER)
    row = np.ceil((np.minimum(y[moves], y[moves + 1]) + 0.5) / _FINER - 0.5).clip(0, height)
    crosses = (offset == _FINER // 2) & (column >= 0) & (column < width)
    return np.sort((column * height + row)[crosses]).astype(np.int64).reshape(-1, 2)


def _outline(corners: np.ndarray) -> np.ndarray:
    """Gives every grid point on a polygon's outline, as a 2 x N array."""
    edges = np.roll(corners, -1, axis=0) - corners
    steps = np.abs(edges).max(axis=1)
    if not steps.sum() <= _MAX_OUTLINE_POINTS:
        raise ValueError("a polygon reaches far outside the image")
    edge = np.repeat(np.arange(len(edges)), steps.astype(np.int64) + 1)
    step = np.arange(len(edge)) - (np.cumsum(steps + 1) - steps - 1)[edge]
    slopes = edges / np.maximum(steps, 1)[:, None]
    # Measured from an edge's lower end, so that both directions round alike.
    backwards = edges[np.arange(len(edges)), np.abs(edges).argmax(axis=1)] < 0
    origins = corners + edges * backwards[:, None]
    points = origins[edge] + slopes[edge] * (step - (steps * backwards)[edge])[:, None]
    return np.asarray(np.trunc(points + 0.5).T)


class MaskSummary(NamedTuple):
    """All that is remembered of a mask while the rest of its manifest is read."""

    digest: bytes
    size: Size
    kind: Kind
    codes: Sequence[int]
    """These are the numbers, palette indices or colours that occur, in ascending order."""
    pixels: Sequence[int]
    """Each code has this many pixels."""
    colours: Sequence[int]
    """Each code is shown in this colour."""
    trimmed: bool
    """Whether it has a palette with no colour to spare, as programs that renumber one leave it."""


class StoredMask(NamedTuple):
    """A run-length encoded mask, which is far smaller than its pixels."""

    summary: MaskSummary
    places: np.ndarray
    """Each run's code has this place in `summary.codes`."""
    lengths: np.ndarray

    def class_indices(self, indices: Sequence[int]) -> np.ndarray:
        """Gives the whole mask, with each code replaced by its class index."""
        runs = np.array(indices, np.uint8)[self.places]
        return np.repeat(runs, self.lengths).reshape(self.summary.size)


def read_mask(source: MaskSource, area: Area) -> StoredMask:
    """Reads a mask and turns it upright. Thread-safe."""
    if isinstance(source, Drawing):
        drawn = draw(source)
        return _in_runs(drawn, "numbers", hashlib.sha256(drawn.tobytes()).digest())
    content = read_file(area.locate(source))
    with opened(content) as image:
        image.load()
        turn = turn_upright(image)
        upright = image if turn is None else image.transpose(turn)
        codes, kind = _codes_of(upright, image.format)
        palette = (upright.getpalette() or []) if kind in ("palette", "gif") else None
    return _in_runs(codes, kind, hashlib.sha256(content).digest(), palette)


def _codes_of(image: Image.Image, file_format: str | None) -> tuple[np.ndarray, Kind]:
    if file_format in ("JPEG", "MPO"):
        return _two_levels(np.asarray(image.convert("L"))), "lossy"
    if image.mode in ("P", "PA"):
        return np.asarray(image.getchannel(0)), "gif" if file_format == "GIF" else "palette"
    if image.mode == "1":
        return np.asarray(image.convert("L")), "bits"
    if image.mode == "F":
        return _whole_numbers(np.asarray(image)), "numbers"
    if len(image.getbands()) == 1:
        return np.asarray(image), "numbers"
    # In memory a pixel is then alpha, blue, green, red.
    bands = np.frombuffer(image.convert("RGBA").tobytes("raw", "ABGR"), "<u4")
    # Painting programs leave the background transparent, over any colour.
    colours = np.where(bands & 255, bands >> 8, 0)
    return colours.reshape(image.height, image.width), "colours"


def _whole_numbers(samples: np.ndarray) -> np.ndarray:
    if not ((np.abs(samples) < 2**31).all() and (samples == np.rint(samples)).all()):
        raise CoteaError("soft_mask", "The mask holds fractions. Save each pixel's class number.")
    return samples.astype(np.int32)


def _two_levels(levels: np.ndarray) -> np.ndarray:
    """Thresholds a JPEG mask, or raises if its flat blocks show more than black and white."""
    rows, columns = (side // _JPEG_BLOCK for side in levels.shape)
    blocks = levels[: rows * _JPEG_BLOCK, : columns * _JPEG_BLOCK]
    blocks = blocks.reshape(rows, _JPEG_BLOCK, columns, _JPEG_BLOCK)
    low, high = blocks.min(axis=1).min(axis=2), blocks.max(axis=1).max(axis=2)
    even = np.bincount(low[low == high], minlength=256)
    stray = even.sum() - even[:_JPEG_FLAT_ERROR].max() - even[-_JPEG_FLAT_ERROR:].max()
    white = levels > 127
    if stray > _JPEG_STRAY_SHARE * low.size or (np.ptp(levels) and not white.any()):
        raise CoteaError(
            "lossy_mask",
            "The mask is a JPEG, which has altered its values, and is not plain black and white. "
            "Export the masks again as PNG.",
        )
    return white * np.uint8(255)


def _in_runs(
    stored: np.ndarray, kind: Kind, digest: bytes, palette: list[int] | None = None
) -> StoredMask:
    flat = stored.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    lengths = np.diff(starts, append=flat.size)
    distinct, places = np.unique(flat[starts], return_inverse=True)
    if len(distinct) > limits.MAX_MASK_VALUES:
        raise CoteaError(
            "soft_mask",
            f"The mask has {len(distinct):,} different values, as a photo has, or a mask with "
            "smoothed edges. Save it with one value or colour for each class.",
        )
    codes, trimmed = distinct.tolist(), False
    if palette is not None:
        entries = [packed(*palette[at : at + 3]) for at in range(0, len(palette), 3)]
        colours = [entries[code] if code < len(entries) else 0 for code in codes]
        # Palettes are padded with black.
        trimmed = codes[-1] == len(codes) - 1 and not any(entries[len(codes) :])
    elif kind != "colours":
        colours = [grey(code) for code in codes]
    else:
        colours = codes
        if colours == [grey(colour & 255) for colour in colours]:
            codes, kind = [colour & 255 for colour in colours], "numbers"
    pixels = np.bincount(places, lengths).astype(np.int64).tolist()
    size = (stored.shape[0], stored.shape[1])
    summary = MaskSummary(digest, size, kind, codes, pixels, colours, trimmed)
    return StoredMask(summary, places, lengths)

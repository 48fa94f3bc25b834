"""COCO's polygons and run-length codes, drawn to the pixel as its own tools draw them."""

from typing import Any

import numpy as np

from cotea_core.data.images import Size
from cotea_core.data.readers.records import Drawing
from cotea_core.errors import CoteaError

# COCO traces an outline on a grid this much finer than the pixels.
_FINER = 5
_MAX_OUTLINE_POINTS = 20_000_000


def draw(drawing: Drawing) -> np.ndarray:
    """0 where there is no shape. Smaller shapes lie on top, whatever the file's order."""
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
    """N x 2: where each stretch inside the shape starts and ends, counting down the columns."""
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
    """Five bits a character; from the fourth on, a count is a change from the last but one."""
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
    """2 x N: every grid point on the way round."""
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

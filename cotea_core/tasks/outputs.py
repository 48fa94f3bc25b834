"""What shared code may ask about a network's outputs. Each task's `outputs.py` answers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from cotea_core.data.images.load import Size
from cotea_core.runtime.compiled_model import CompiledTask
from cotea_core.schemas.predictions import AnyPrediction

_POINTS_A_SIDE = 64

ONNX_RESIZE = 'Resize <mode = "linear", antialias = 1, exclude_outside = 1, axes = [2, 3]>'
"""The operator that resizes as Pillow's bilinear filter does."""

Background = Callable[[], np.ndarray] | None
"""Loads the pixels to draw an overlay on, or is None if no overlay is wanted."""
AddMask = Callable[[bytes], str]
"""Stores a mask's PNG among the prediction files, and gives its name there."""


class ImageOutput(NamedTuple):
    """What a model of these `classes` gave for one image of this upright `size`."""

    stored: np.ndarray
    size: Size
    classes: Sequence[str]


class PrecisionRule(NamedTuple):
    """How a lower precision is compared with fp32 before it may serve."""

    images: int
    """A trial takes at most this many images of each domain."""
    least_images: int
    """A trial needs at least this many images, of both domains together."""
    calibration_images: int
    """This many of each domain calibrate int8, and as many set the margin. 0 rules out both."""
    compared: str
    """Names what a trial compares, with a place for the number of images."""
    other_failure: str
    """Says why a precision failed although it agreed with fp32."""
    preserves_classes: Callable[[np.ndarray, np.ndarray], bool] = lambda found, in_fp32: True

    @property
    def allows_int8(self) -> bool:
        return self.calibration_images > 0


class Row(NamedTuple):
    """One image's line in the prediction files."""

    fields: dict[str, Any]
    cells: dict[str, Any]
    """The CSV's cells, where they differ from the JSON's `fields`."""
    class_indices: np.ndarray


class Postprocessor(CompiledTask, Protocol):
    """Turns stored outputs, from which both scores and predictions start, into what users get."""

    precision_rule: PrecisionRule
    onnx_outputs: str
    onnx_nodes: str
    """These compute the `onnx_outputs` from the logits, which are named `network_output`."""

    def select_classes(self, stored: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        """Gives a batch as a network would whose classes are these `columns` of this one's."""

    def class_indices(self, stored: np.ndarray, size: Size) -> np.ndarray:
        """Gives one image's class, or the class of each of its pixels."""

    def prediction(self, output: ImageOutput, background: Background = None) -> AnyPrediction: ...

    def columns(self, classes: Sequence[str]) -> list[str]:
        """Names the CSV's columns between `image` and `error`."""

    def row(self, output: ImageOutput, ground_truth: np.ndarray | None, add_mask: AddMask) -> Row:
        """Describes one image for the prediction files."""


def at_points(stored: np.ndarray) -> np.ndarray:
    """Samples a batch of masks of any size at the same few places."""
    centres = (np.arange(_POINTS_A_SIDE) + 0.5) / _POINTS_A_SIDE
    for axis in range(1, stored.ndim - 1):
        stored = stored.take((centres * stored.shape[axis]).astype(int), axis)
    return stored

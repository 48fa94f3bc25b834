"""From a segmenter's logits to masks, in predictions, prediction files and ONNX."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from PIL import Image
from torch import nn

from cotea_core.data.images.draw import coloured, overlay, png_bytes, png_text
from cotea_core.data.images.load import Size
from cotea_core.evaluation.metrics import iou
from cotea_core.networks.network import Network
from cotea_core.runtime.compiled_model import SplitNetwork
from cotea_core.schemas.predictions import MaskPrediction
from cotea_core.tasks.outputs import (
    ONNX_RESIZE,
    AddMask,
    Background,
    ImageOutput,
    PrecisionRule,
    Row,
)
from cotea_core.tasks.segmentation.network import Segmenter

# A class can vanish within 1% of the pixels. One with fewer than these is too small to judge.
_LEAST_CLASS_IOU, _LEAST_CLASS_PIXELS = 0.9, 500


def _preserves_classes(masks: np.ndarray, in_fp32: np.ndarray) -> bool:
    ours, theirs, shared = (
        np.bincount(each.ravel(), minlength=256)
        for each in (masks, in_fp32, masks[masks == in_fp32])
    )
    large = ours + theirs - shared >= _LEAST_CLASS_PIXELS
    return bool((iou(shared, theirs, ours)[large] >= _LEAST_CLASS_IOU).all())


class MaskPostprocessor:
    """An image's stored outputs are H×W×4 bytes: top-2 classes, then their probabilities in 255ths.

    All the logits would take more room than the images, many times over.
    """

    # A mask has too many low margins, along its outlines, for int8 or the fp32 fallback to pay.
    precision_rule = PrecisionRule(
        images=6,
        least_images=4,
        calibration_images=0,
        compared="the pixels of {} training images",
        other_failure="changed too much of a small class",
        preserves_classes=_preserves_classes,
    )
    onnx_outputs = "uint8[height, width] mask"
    onnx_nodes = f"""
        softmax = Softmax <axis = 1> (network_output)
        size = Shape <end = 2> (image)
        scaled = {ONNX_RESIZE} (softmax, , , size)
        best = ArgMax <axis = 1, keepdims = 0> (scaled)
        indices = Squeeze(best, first)
        mask = Cast <to = 2> (indices)
    """

    def split_network(self, network: Network) -> SplitNetwork:
        whole = nn.Sequential(network.body, network.head)
        return SplitNetwork(whole, nn.Identity(), cast(Segmenter, network).classes)

    def to_stored(self, logits: np.ndarray) -> np.ndarray:
        return np.stack([_top_2(planes) for planes in logits])

    def select_classes(self, stored: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        places = np.full(256, -1)
        places[list(columns)] = range(len(columns))
        top_2 = places[stored[..., :2]]
        probabilities = stored[..., 2:] * (top_2 >= 0)
        left = 255 - (stored[..., 2:] - probabilities).sum(-1, np.float32, keepdims=True)
        renormalised = (255 / left.clip(min=1) * probabilities).round().clip(max=255)
        pairs = np.stack([top_2.clip(min=0), renormalised], -2)
        ordered = np.where(top_2[..., :1, None] < 0, pairs[..., ::-1], pairs)
        return ordered.reshape(stored.shape).astype(np.uint8)

    def class_indices(self, stored: np.ndarray, size: Size) -> np.ndarray:
        """Resizes each class's probabilities and not the mask, for smooth outlines."""
        first, second, first_probability, second_probability = np.moveaxis(stored, 2, 0).copy()
        if first.shape == size:
            return np.asarray(first)
        mask, best = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
        for index in np.flatnonzero(np.bincount(first.ravel())):
            plane = first_probability * (first == index) + second_probability * (second == index)
            resized = np.asarray(
                Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR)
            )
            np.putmask(mask, resized > best, index)
            np.maximum(best, resized, out=best)
        return mask

    def prediction(self, output: ImageOutput, background: Background = None) -> MaskPrediction:
        mask = coloured(indices := self.class_indices(output.stored, output.size))
        return MaskPrediction(
            mask=png_text(mask),
            width=mask.width,
            height=mask.height,
            shares=_shares(mask, output.classes),
            overlay=png_text(overlay(background(), indices)) if background else None,
        )

    def columns(self, classes: Sequence[str]) -> list[str]:
        return ["mask", "width", "height", *(f"share of {name}" for name in classes)]

    def row(self, output: ImageOutput, ground_truth: np.ndarray | None, add_mask: AddMask) -> Row:
        mask = coloured(indices := self.class_indices(output.stored, output.size))
        file, shares = add_mask(png_bytes(mask)), _shares(mask, output.classes)
        fields = {"mask": file, "width": mask.width, "height": mask.height, "shares": shares}
        cells = {f"share of {name}": round(share, 6) for name, share in shares.items()}
        return Row(fields, cells, indices)


def _shares(mask: Image.Image, classes: Sequence[str]) -> dict[str, float]:
    counts = mask.histogram()[: len(classes)]
    return {name: count / sum(counts) for name, count in zip(classes, counts, strict=True)}


def _top_2(planes: np.ndarray) -> np.ndarray:
    """Goes plane by plane, because numpy's `argmax` across them is several times slower."""
    first, second = np.zeros((2, *planes.shape[1:]), np.uint8)
    best, next_best = np.full((2, *planes.shape[1:]), -np.inf, np.float32)
    for index, plane in enumerate(planes):
        is_best = plane > best
        np.putmask(second, plane > next_best, index)
        np.putmask(second, is_best, first)
        np.putmask(first, is_best, index)
        np.maximum(next_best, np.minimum(best, plane), out=next_best)
        np.maximum(best, plane, out=best)
    highest = 255 / sum(np.exp(plane - best) for plane in planes)
    probabilities = np.rint([highest, highest * np.exp(next_best - best)]).astype(np.uint8)
    return np.stack([first, second, *probabilities], 2)

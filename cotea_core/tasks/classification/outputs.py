"""From a classifier's logits to labels, in predictions, prediction files and ONNX."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from cotea_core.data.images.load import Size
from cotea_core.networks.network import Network
from cotea_core.runtime.compiled_model import SplitNetwork
from cotea_core.schemas.predictions import ClassScore, Prediction
from cotea_core.tasks.outputs import AddMask, Background, ImageOutput, PrecisionRule, Row

_TOP = 5


class LabelPostprocessor:
    """A classifier's stored outputs are its logits."""

    precision_rule = PrecisionRule(
        images=100,
        least_images=100,
        calibration_images=12,
        compared="{} training images",
        other_failure="left too many near ties to be faster",
    )
    onnx_outputs = "string[1] label, float[classes] probabilities"
    onnx_nodes = """
        best = ArgMax <axis = 1, keepdims = 0> (network_output)
        label = Gather(classes, best)
        softmax = Softmax <axis = 1> (network_output)
        probabilities = Squeeze(softmax, first)
    """

    def split_network(self, network: Network) -> SplitNetwork:
        return SplitNetwork(network.body, nn.Sequential(network.neck, network.head))

    def to_stored(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def select_classes(self, stored: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        return stored[:, columns]

    def class_indices(self, stored: np.ndarray, size: Size) -> np.ndarray:
        return np.asarray(stored.argmax())

    def prediction(self, output: ImageOutput, background: Background = None) -> Prediction:
        odds = np.exp(output.stored - output.stored.max())
        probabilities = odds / odds.sum()
        # A stable sort breaks ties as `argmax` does.
        order = np.argsort(-output.stored, stable=True)[:_TOP]
        top = [ClassScore(label=output.classes[i], confidence=probabilities[i]) for i in order]
        return Prediction(label=top[0].label, confidence=top[0].confidence, top=top)

    def columns(self, classes: Sequence[str]) -> list[str]:
        return ["label", "confidence", "truth"]

    def row(self, output: ImageOutput, ground_truth: np.ndarray | None, add_mask: AddMask) -> Row:
        fields = self.prediction(output).model_dump()
        if ground_truth is not None:
            fields["truth"] = output.classes[int(ground_truth)]
        cells = {"confidence": round(fields["confidence"], 6)}
        return Row(fields, cells, self.class_indices(output.stored, output.size))

"""A model as one ONNX file, with its preprocessing and its labels."""

import json
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import compose, helper, numpy_helper, parser
from torch import nn

from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import load_layers
from cotea_core.inference.bundle_info import read_bundle_info
from cotea_core.inference.halves import split_by_weight
from cotea_core.inference.tracing import Untraceable, trace

_PILLOWS_FILTER = 'mode = "linear", antialias = 1, exclude_outside = 1, axes = [2, 3]'
# Like Pillow, it scales the width and then the height, and rounds after each.
_BEFORE = f"""
    values = Cast <to = 1> (image)
    batch = Unsqueeze(values, first)
    planes = Transpose <perm = [0, 3, 1, 2]> (batch)
    height = Shape <end = 1> (image)
    narrow_size = Concat <axis = 0> (height, input_width)
    narrow = Resize <{_PILLOWS_FILTER}> (planes, , , narrow_size)
    narrow_raised = Add(narrow, half)
    narrow_bytes = Floor(narrow_raised)
    small = Resize <{_PILLOWS_FILTER}> (narrow_bytes, , , input_size)
    small_raised = Add(small, half)
    small_bytes = Floor(small_raised)
    network_input = Transpose <perm = [0, 2, 3, 1]> (small_bytes)
"""
_OUTPUTS = {
    "classification": "string[1] label, float[classes] probabilities",
    "segmentation": "uint8[height, width] mask",
}
_AFTER = {
    "classification": """
        best = ArgMax <axis = 1, keepdims = 0> (network_output)
        label = Gather(classes, best)
        chances = Softmax <axis = 1> (network_output)
        probabilities = Squeeze(chances, first)
    """,
    "segmentation": f"""
        chances = Softmax <axis = 1> (network_output)
        size = Shape <end = 2> (image)
        scaled = Resize <{_PILLOWS_FILTER}> (chances, , , size)
        best = ArgMax <axis = 1, keepdims = 0> (scaled)
        indices = Squeeze(best, first)
        mask = Cast <to = 2> (indices)
    """,
}


def write_onnx(bundle: Path, file: Path) -> None:
    """In fp32. It takes one upright RGB image of any size, as height×width×3 bytes."""
    info = read_bundle_info(bundle)
    layers, size = load_layers(bundle, info), info.architecture.input_size
    whole = nn.Sequential(layers.trunk, *split_by_weight(layers.top, info.architecture))
    try:
        model = onnx.load_from_string(trace(whole, torch.zeros(1, *size, 3)))
    except Untraceable as error:
        message = f"{info.backbone} cannot be written as ONNX ({error}). Use the bundle instead."
        raise CoteaError("not_exportable", message) from error
    network = compose.add_prefix_graph(model.graph, "network_", inplace=True)

    signature = f"cotea (uint8[height, width, 3] image) => ({_OUTPUTS[info.task]})"
    before, after = (
        parser.parse_graph(f"{signature} {{{nodes}}}") for nodes in (_BEFORE, _AFTER[info.task])
    )
    constants: dict[str, np.ndarray] = {
        "first": np.array([0], np.int64),
        "half": np.array(0.5, np.float32),
        "input_size": np.array(size, np.int64),
        "input_width": np.array(size[1:], np.int64),
        "classes": np.array(info.classes, object),
    }
    nodes = [*before.node, *network.node, *after.node]
    used = constants.keys() & {name for node in nodes for name in node.input}
    added = [numpy_helper.from_array(constants[name], name) for name in sorted(used)]
    graph = helper.make_graph(
        nodes, "cotea", before.input, before.output, [*network.initializer, *added]
    )
    whole_model = helper.make_model(
        graph, ir_version=model.ir_version, opset_imports=model.opset_import, producer_name="cotea"
    )
    helper.set_model_props(whole_model, {"task": info.task, "classes": json.dumps(info.classes)})
    file.write_bytes(whole_model.SerializeToString())

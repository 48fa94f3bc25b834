"""A model as one ONNX file, with its preprocessing and its labels."""

import json
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import compose, helper, numpy_helper, parser
from torch import nn

from cotea_core.data.images.convert import MARKED_SHARE, NODATA, NODATA_FROM
from cotea_core.errors import CoteaError
from cotea_core.inference.bundle import load_layers
from cotea_core.runtime.onnx_trace import Untraceable, trace
from cotea_core.schemas.bundle import read_bundle_info
from cotea_core.schemas.data_summary import NO_RANGES, ValueRanges
from cotea_core.tasks import TASKS
from cotea_core.tasks.outputs import ONNX_RESIZE

# These do what `to_8_bits` does.
_WITHOUT_NODATA = " ".join(
    f"is_{at} = Equal(image, nodata_{at}) not_{at} = Not(is_{at}) "
    f"data_{at + 1} = And(data_{at}, not_{at})"
    for at in range(len(NODATA))
)
_CHOOSING = f"""
    magnitude = Abs(image)
    data_0 = Less(magnitude, nodata_from)
    {_WITHOUT_NODATA}
    marked_data = And(marked, data_{len(NODATA)})
    marks = Cast <to = 11> (marked_data)
    share = ReduceMean <keepdims = 0> (marks)
    takes_second = Greater(share, marked_share)
    range = Where(takes_second, second_range, main_range)
"""
_SCALING = """
    black, scale = Split <num_outputs = 2> (range)
    missing = IsNaN(image)
    present = Where(missing, black, image)
    shifted = Sub(present, black)
    stretched = Mul(shifted, scale)
    rounded = Round(stretched)
    grey_levels = Clip(rounded, darkest, brightest)
"""
# Like Pillow, it scales the width and then the height, and rounds after each.
_BEFORE = f"""
    batch = Unsqueeze(values, first)
    planes = Transpose <perm = [0, 3, 1, 2]> (batch)
    height = Shape <end = 1> (image)
    narrow_size = Concat <axis = 0> (height, input_width)
    narrow = {ONNX_RESIZE} (planes, , , narrow_size)
    narrow_raised = Add(narrow, half)
    narrow_bytes = Floor(narrow_raised)
    small = {ONNX_RESIZE} (narrow_bytes, , , input_size)
    small_raised = Add(small, half)
    small_bytes = Floor(small_raised)
    network_input = Transpose <perm = [0, 2, 3, 1]> (small_bytes)
"""


def write_onnx(bundle: Path, file: Path) -> None:
    """Writes an fp32 graph for one upright image of any size, in RGB bytes or raw deep values."""
    info = read_bundle_info(bundle)
    layers, size = load_layers(bundle, info), info.architecture.input_size
    postprocessor = TASKS[info.task].postprocessor
    whole = nn.Sequential(layers.trunk, *postprocessor.split_network(layers.top)[:2])
    try:
        model = onnx.load_from_string(trace(whole, torch.zeros(1, *size, 3)))
    except Untraceable as error:
        message = f"{info.backbone} cannot be written as ONNX ({error}). Use the bundle instead."
        raise CoteaError("not_exportable", message) from error
    network = compose.add_prefix_graph(model.graph, "network_", inplace=True)

    ranges = info.value_ranges or NO_RANGES
    inputs, reading = _reading(ranges)
    signature = f"cotea ({inputs}) => ({postprocessor.onnx_outputs})"
    before, after = (
        parser.parse_graph(f"{signature} {{{nodes}}}")
        for nodes in (reading + _BEFORE, postprocessor.onnx_nodes)
    )
    constants: dict[str, np.ndarray] = {
        "first": np.array([0], np.int64),
        "half": np.array(0.5, np.float32),
        "input_size": np.array(size, np.int64),
        "input_width": np.array(size[1:], np.int64),
        "classes": np.array(info.classes, object),
        **_range_constants(ranges),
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
    properties = {"task": info.task, "classes": json.dumps(info.classes)}
    if ranges.main:
        properties["value_ranges"] = ranges.model_dump_json()
    helper.set_model_props(whole_model, properties)
    file.write_bytes(whole_model.SerializeToString())


def _reading(ranges: ValueRanges) -> tuple[str, str]:
    """Gives the graph's inputs, and the nodes that turn them into RGB `values` from 0 to 255."""
    if ranges.main is None:
        return "uint8[height, width, 3] image", "values = Cast <to = 1> (image)"
    inputs = "float[height, width, channels] image"
    if ranges.second is None:
        nodes = "range = Identity(main_range)"
    elif ranges.second.above is None:
        nodes = f"whole = Floor(image) marked = Greater(image, whole) {_CHOOSING}"
    else:
        nodes = f"marked = Greater(image, above) {_CHOOSING}"
    if not ranges.with_8_bit:
        return inputs, f"{nodes} {_SCALING} values = Expand(grey_levels, rgb)"
    # An input that has a constant of its name is optional.
    either = "either = Where(is_8_bit, image, grey_levels) values = Expand(either, rgb)"
    return f"{inputs}, bool is_8_bit", f"{nodes} {_SCALING} {either}"


def _range_constants(ranges: ValueRanges) -> dict[str, np.ndarray]:
    named = {"main_range": ranges.main, "second_range": ranges.second}
    floats = {
        **{name: (each.black, 255 / each.span) for name, each in named.items() if each},
        **{f"nodata_{at}": value for at, value in enumerate(NODATA)},
        "nodata_from": NODATA_FROM,
        "above": (ranges.second and ranges.second.above) or 0,
        "darkest": 0,
        "brightest": 255,
    }
    return {
        **{name: np.array(value, np.float32) for name, value in floats.items()},
        "marked_share": np.array(MARKED_SHARE),
        "rgb": np.array([1, 1, 3], np.int64),
        "is_8_bit": np.array(False),
    }

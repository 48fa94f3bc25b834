"""A module as an ONNX graph."""

import io
import threading
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.onnx import symbolic_helper

OPSET = 18
# The exporter keeps its state in globals.
_one_at_a_time = threading.Lock()


class Untraceable(Exception):
    """The module computes something that a graph cannot hold."""


def trace(module: nn.Module, example: Tensor, *, folded: bool = True) -> bytes:
    """For inputs of the example's shape, named `input`. Folding would undo int8 weights."""
    content = io.BytesIO()
    with _one_at_a_time, warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.register_custom_op_symbolic("aten::rms_norm", _rms_norm, OPSET)
        try:
            # The tracing exporter takes half a second, where the default one takes ten.
            torch.onnx.export(
                module.eval(),
                (example,),
                content,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPSET,
                do_constant_folding=folded,
                input_names=["input"],
                output_names=["output"],
            )
        except RuntimeError as error:
            raise Untraceable(str(error).partition("\n")[0]) from error
    return content.getvalue()


@symbolic_helper.parse_args("v", "is", "v", "v")
def _rms_norm(graph: Any, values: Any, shape: list[int], weight: Any, epsilon: Any) -> Any:
    if epsilon.node().mustBeNone():
        epsilon = graph.op("Constant", value_t=torch.tensor(torch.finfo(torch.float32).eps))
    axes = graph.op("Constant", value_t=torch.arange(-len(shape), 0))
    power = graph.op("ReduceMean", graph.op("Mul", values, values), axes)
    root = graph.op("Sqrt", graph.op("Add", power, graph.op("CastLike", epsilon, power)))
    normalised = graph.op("Div", values, root)
    return normalised if weight.node().mustBeNone() else graph.op("Mul", normalised, weight)

"""A module as an ONNX graph."""

import io
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_OPSET = 18
# The exporter keeps its state in globals.
_one_at_a_time = threading.Lock()


class Untraceable(Exception):
    """The module computes something that a graph cannot hold."""


def trace(module: nn.Module, example: Tensor, *, folded: bool = True) -> bytes:
    """Exports a graph for an `input` of the example's shape. Folding would undo int8 weights."""
    content = io.BytesIO()
    with _one_at_a_time, warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            # The tracing exporter takes half a second, where the default one takes ten.
            torch.onnx.export(
                _Traceable(module).eval(),
                (example,),
                content,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=_OPSET,
                do_constant_folding=folded,
                input_names=["input"],
                output_names=["output"],
            )
        except RuntimeError as error:
            raise Untraceable(str(error).partition("\n")[0]) from error
    return content.getvalue()


class _Traceable(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: Tensor) -> Tensor:
        with _PlainOperations():
            output: Tensor = self.module(inputs.float())
        return output


class _PlainOperations(TorchFunctionMode):
    """Keeps sizes out of the graph, and spells out the operations that the exporter trips on."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = _SPELT_OUT.get(function, function)(*args, **(kwargs or {}))
        return tuple(map(int, result)) if isinstance(result, torch.Size) else result


def _rms_norm(
    values: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    power = values.square().mean(tuple(range(-len(shape), 0)), keepdim=True)
    normalised = values / (power + (eps or torch.finfo(values.dtype).eps)).sqrt()
    return normalised if weight is None else normalised * weight


def _unflatten(values: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    shape, dim = list(map(int, values.shape)), dim % values.ndim
    return values.reshape(*shape[:dim], *sizes, *shape[dim + 1 :])


_SPELT_OUT: dict[Any, Any] = {
    F.rms_norm: _rms_norm,
    torch.rms_norm: _rms_norm,
    Tensor.unflatten: _unflatten,
}

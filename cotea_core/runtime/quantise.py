"""Static 8-bit quantisation of a network's linear and convolutional layers.

Each input channel gets a scale of its own, which the weights absorb, as in SmoothQuant (Xiao et
al., 2023). All that lies between the layers stays in floating point.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Scales = dict[str, Tensor]
"""Each layer has three rows over its inputs: the scale, the value of integer 0, and the mean."""

_UINT8_MAX = 255
# Other images exceed the calibration's ranges, and clipping harms far more than rounding.
_HEADROOM = 1.3
# How far a channel's scale follows its own range. A few images say little about a rare feature's.
_OWN_RANGE = 0.25
# A layer stays in floating point if rounding would add more than this to its output's spread,
_MOST_NOISE = 0.04
# if it is among the first, whose errors all the others amplify,
_FIRST_SHARE = 0.08
# or if it is too small to gain.
_LEAST_CHANNELS = 32
_LEAST_POSITIONS = 16

_Layer = nn.Linear | nn.Conv2d


@torch.no_grad()
def calibrate(module: nn.Module, inputs: Iterable[Tensor]) -> Scales:
    """Chooses the layers to quantise, and their scales. `inputs` are batches of one image."""
    layers, seen = dict(_layers(module)), dict[str, list[tuple[Tensor, Tensor]]]()

    def observe(name: str, layer: _Layer, arguments: tuple[Tensor], output: Tensor) -> None:
        values, results = (_by_channel(layer, each) for each in (arguments[0], output))
        if len(results) >= _LEAST_POSITIONS:
            ranges = torch.stack([values.amin(0), values.amax(0), values.mean(0)])
            seen.setdefault(name, []).append((ranges, (results - results.mean(0)).square().mean()))

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(observe, name)))
        for each in inputs:
            module(each)

    scales = {}
    for name, observations in list(seen.items())[round(_FIRST_SHARE * len(seen)) :]:
        ranges, variances = map(torch.stack, zip(*observations, strict=True))
        weights = _by_input(layers[name].weight)
        chosen = _choose_scale(weights, ranges, shared_zero=isinstance(layers[name], nn.Conv2d))
        noise = (weights * chosen[0]).square().sum() / 12 / len(layers[name].weight)
        if noise < _MOST_NOISE**2 * variances.mean():
            scales[name] = chosen
    return scales


def quantise(module: nn.Module, scales: Scales, weight_bits: int) -> nn.Module:
    """Makes a copy to export as ONNX, whose runtime then finds the integer arithmetic in it."""
    copy = deepcopy(module, {id(each): each for each in module.parameters()})
    for name, layer in list(_layers(copy)):
        if name in scales:
            copy.set_submodule(name, _Int8Layer(layer, scales[name], weight_bits))
    return copy


def _layers(module: nn.Module) -> Iterator[tuple[str, _Layer]]:
    for name, layer in module.named_modules():
        # Subclasses compute something else.
        dense = type(layer) is nn.Conv2d and layer.groups == 1 and layer.padding_mode == "zeros"
        if (dense or type(layer) is nn.Linear) and layer.weight.shape[1] >= _LEAST_CHANNELS:
            yield name, layer


def _by_channel(layer: _Layer, values: Tensor) -> Tensor:
    return (values.movedim(1, -1) if isinstance(layer, nn.Conv2d) else values).flatten(0, -2)


def _by_input(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1).flatten(0, -2)


def _choose_scale(weights: Tensor, ranges: Tensor, *, shared_zero: bool) -> Tensor:
    """With `shared_zero`, 0 is the same integer in every channel, as padding needs."""
    low, high, mean = ranges[:, 0].amin(0), ranges[:, 1].amax(0), ranges[:, 2].mean(0)
    if shared_zero:
        high = torch.maximum(high, -low)
        low = -high if low.min() < 0 else torch.zeros_like(low)
    spans = (high - low).clamp_min(1e-3 * (high - low).max() + 1e-12)
    weight = weights.square().mean(0).sqrt()
    relative = spans**_OWN_RANGE / (weight + 0.01 * weight.max() + 1e-12).sqrt()
    scale = relative * (spans / relative).max() * _HEADROOM / _UINT8_MAX
    if shared_zero:
        origin = -128 * scale * (low.min() < 0)
    else:
        # The spare range goes to the side on which the values spread.
        origin = mean - _UINT8_MAX * scale * ((mean - low) / spans).clamp(0, 1)
    return torch.stack([scale, origin, mean])


class _Int8Layer(nn.Module):
    multiplier: Tensor
    offset: Tensor
    integers: Tensor
    weight_scale: Tensor
    shift: Tensor

    def __init__(self, layer: _Layer, calibration: Tensor, weight_bits: int) -> None:
        super().__init__()
        # In double precision, so that every machine arrives at the same numbers.
        scale, origin, mean = calibration.double()
        weight = layer.weight.detach().double()
        channels = (-1, *[1] * (weight.ndim - 2))
        self._convolve, self._subsample = None, nn.Sequential()
        # For AVX2, OpenVINO has a fast int8 convolution, and no fast matrix product.
        self._as_convolution = weight_bits < 8
        if isinstance(layer, nn.Conv2d):
            stride = layer.stride
            # OpenVINO would leave a shortcut's strided 1×1 convolution in floating point.
            if layer.kernel_size == (1, 1) != stride and layer.padding == (0, 0):
                self._subsample, stride = nn.Sequential(nn.MaxPool2d(1, stride)), (1, 1)
            self._convolve = partial(
                F.conv2d, stride=stride, padding=layer.padding, dilation=layer.dilation
            )
            self._zero_point = 128 if origin.min() < 0 else 0
        else:
            self._zero_point = 128
        centre = origin + self._zero_point * scale
        scaled = weight * scale.view(channels)
        largest = scaled.abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
        weight_scale = largest.clamp_min(1e-30) / (2 ** (weight_bits - 1) - 1)
        integers = (scaled / weight_scale).round()
        # The bias takes up the centre, and what rounding the weights does to the mean input.
        in_fp32 = weight * mean.view(channels)
        quantised = integers * weight_scale * ((mean - centre) / scale).view(channels)
        shift = (in_fp32 - quantised).flatten(1).sum(1)
        if layer.bias is not None:
            shift += layer.bias.detach()
        self.register_buffer("multiplier", (1 / scale).view(channels).float())
        self.register_buffer("offset", (-centre / scale).float())
        self.register_buffer("integers", integers.to(torch.int8).contiguous())
        self.register_buffer("weight_scale", weight_scale.float())
        self.register_buffer("shift", shift.float())

    def forward(self, values: Tensor) -> Tensor:
        weight = self.integers.float() * self.weight_scale
        if self._convolve:
            quantised = _FakeQuantise.apply(
                self._subsample(values) * self.multiplier, self._zero_point
            )
            return self._convolve(quantised, weight, self.shift)
        quantised = _FakeQuantise.apply(values * self.multiplier + self.offset, self._zero_point)
        if not self._as_convolution or quantised.ndim not in (3, 4):
            return F.linear(quantised, weight, self.shift)
        grid = (quantised if quantised.ndim == 4 else quantised[:, None]).permute(0, 3, 1, 2)
        output = F.conv2d(grid, weight[:, :, None, None], self.shift).permute(0, 2, 3, 1)
        return output if quantised.ndim == 4 else output[:, 0]


class _FakeQuantise(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, values: Tensor, zero_point: int) -> Tensor:
        return values.round().clamp(-zero_point, _UINT8_MAX - zero_point)

    @staticmethod
    def symbolic(graph: Any, values: Any, zero_point: int) -> Any:
        constants = torch.tensor(1.0), torch.tensor(zero_point, dtype=torch.uint8)
        arguments = [graph.op("Constant", value_t=each) for each in constants]
        integers = graph.op("QuantizeLinear", values, *arguments)
        return graph.op("DequantizeLinear", integers, *arguments).setType(values.type())

"""From a module and a runtime to a function on arrays."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from cotea_core.networks.device import exhausted_memory, inference_chunk, place, to_device
from cotea_core.runtime.onnx_trace import Untraceable, trace
from cotea_core.runtime.openvino_engine import OpenVinoEngine
from cotea_core.runtime.quantise import Scales, quantise
from cotea_core.schemas.bundle import Runtime

# torch spreads each call over the cores, and its settings for CUDA are global.
_one_at_a_time = threading.Lock()

# This catches a wrong graph. Whether rounding matters is for the precision check to say.
_MOST_ERROR = {"fp32": 0.01, "bf16": 0.25, "int8": 0.75}

log = logging.getLogger(__name__)


class TorchEngine:
    def __init__(self, module: nn.Module, runtime: Runtime, image_size: int) -> None:
        self._device, self._in_bf16 = torch.device(runtime.device), runtime.floats == "bf16"
        self._module = place(deepcopy(module), self._device).eval()
        self._chunk = inference_chunk(self._device, image_size)
        if self._in_bf16:
            for layer in self._module.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    layer.bfloat16()
            # Kernels differ by the batch's size, which shows in bf16. So it is always the same.
            self._chunk = max(1, self._chunk // 4) if runtime.device == "cuda" else 1

    @torch.no_grad()
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        on_device = to_device(inputs, self._device)
        with (
            _one_at_a_time,
            torch.autocast(self._device.type, torch.bfloat16, self._in_bf16),
            _without_tf32(),
        ):
            while True:
                try:
                    chunks = on_device.split(self._chunk)
                    return torch.cat([self._run(chunk.float()) for chunk in chunks]).cpu().numpy()
                except RuntimeError as error:
                    if self._chunk == 1 or not exhausted_memory(error):
                        raise
                    self._chunk //= 2  # No setting reaches this size, so it has to fit by itself.

    def _run(self, chunk: Tensor) -> Tensor:
        missing = self._chunk - len(chunk) if self._in_bf16 else 0
        padded = torch.cat([chunk, *[chunk[:1]] * missing])
        output: Tensor = self._module(padded)
        return output[: len(chunk)].float()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """By default, CUDA's convolutions round fp32 to 10 bits."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


class Engine:
    """Runs a module, which it compiles for the shape of its first inputs. Threads may share it.

    Any of timm's backbones may be asked for. Where one does not compile, torch runs it; but int8
    has no such stand-in, and raises `Untraceable`.
    """

    def __init__(self, module: nn.Module, runtime: Runtime, scales: Scales, side: int) -> None:
        self._module, self._runtime, self._scales, self._side = module, runtime, scales, side
        self._threads = torch.get_num_threads()
        self._run: Callable[[np.ndarray], np.ndarray] | None = None
        self._starting = threading.Lock()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        with self._starting:
            self._run = run = self._run or self._start(inputs)
        return run(inputs)

    def _start(self, inputs: np.ndarray) -> OpenVinoEngine | TorchEngine:
        if self._runtime.engine == "openvino":
            try:
                return self._compile(inputs)
            except (Untraceable, RuntimeError) as error:
                if self._runtime.precision == "int8":
                    raise Untraceable(str(error)) from error
                log.warning("The network runs in torch, since it does not compile: %s", error)
        return TorchEngine(self._module, self._runtime, self._side)

    def _compile(self, inputs: np.ndarray) -> OpenVinoEngine:
        module, traced = self._module, list[Tensor]()
        if self._runtime.precision == "int8":
            module = quantise(module, self._scales, self._runtime.weight_bits)
        with module.register_forward_hook(lambda *call: traced.append(call[-1])):
            graph = trace(module, torch.tensor(inputs[:1]), folded=False)
        engine = OpenVinoEngine(graph, self._runtime, self._threads)
        output, expected = engine(inputs[: self._threads])[:1], traced[0].numpy()
        tolerance = _MOST_ERROR[self._runtime.precision] * np.linalg.norm(expected)
        if not np.linalg.norm(output - expected) <= tolerance:
            raise Untraceable("The compiled network computes something else.")
        return engine

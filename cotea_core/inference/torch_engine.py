"""Running a module with torch, on any device."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from cotea_core.hardware import exhausted_memory, inference_chunk, place
from cotea_core.inference.bundle_info import Runtime
from cotea_core.training.batches import to_device

# torch spreads each call over the cores, and its settings for CUDA are global.
_one_at_a_time = threading.Lock()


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

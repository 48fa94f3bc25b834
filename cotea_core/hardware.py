"""The device, and the number format that it is fastest in."""

from functools import cache
from typing import TypeVar

import torch
from torch import nn

from cotea_core.cpu import available_cores

M = TypeVar("M", bound=nn.Module)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def use_threads(threads: int | None) -> int:
    threads = threads or available_cores()
    torch.set_num_threads(threads)
    return threads


@cache
def gains_from_bf16(device: torch.device) -> bool:
    """Only native support counts: emulated bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(map(capabilities.get, ("avx512_bf16", "amx_bf16")))


def mixed_precision(device: torch.device) -> torch.autocast:
    """A graph is traced in fp32: its runtime chooses the precision."""
    enabled = gains_from_bf16(device) and not torch.onnx.is_in_onnx_export()
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def place(module: M, device: torch.device) -> M:
    """Moves `module` to `device`, channels last, which is how images are stored."""
    module.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module


def inference_chunk(device: torch.device, image_size: int) -> int:
    """Images per forward pass. A CPU is fastest while the activations fit its cache."""
    at_224 = 64 if device.type == "cuda" else 8
    return max(1, at_224 * 224**2 // image_size**2)

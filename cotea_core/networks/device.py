"""The device, and the number format that it is fastest in."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from cotea_core.cpu import available_cores
from cotea_core.errors import CoteaError

M = TypeVar("M", bound=nn.Module)
DeviceChoice = Literal["auto", "cpu", "cuda"]

# Only torch's GPU allocator raises a class of its own. CUDA, cuBLAS, cuDNN, cuSOLVER, the CPU's
# allocator and OpenVINO all raise a RuntimeError.
_OUT_OF_GPU_MEMORY = re.compile(r"out.of.memory|_ALLOC(ATION)?_FAILED", re.IGNORECASE)
_OUT_OF_HOST_MEMORY = re.compile(r"DefaultCPUAllocator|bad_alloc|Failed to allocate \d+ bytes")

log = logging.getLogger(__name__)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copies without waiting for the GPU, so that the next batch is gathered while it works."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def best_device(choice: DeviceChoice = "auto") -> torch.device:
    """Returns the GPU if it can run a kernel, or else the CPU. An unusable GPU is logged once."""
    # Unlike `is_available`, `device_count` also counts GPUs whose driver is too old.
    if choice == "cpu" or not (
        choice == "cuda" or torch.cuda.device_count() or torch.cuda.is_available()
    ):
        return torch.device("cpu")
    try:
        torch.ones(1, device="cuda").add(1).item()
    except Exception as error:
        # A full GPU is no broken one. Its user would rather hear of it than wait for the CPU.
        if not exhausted_memory(error):
            _warn_of_unusable_gpu(str(error).strip().partition("\n")[0])
            return torch.device("cpu")
    # Newer torch sends some plain products to Triton, which fails where there is no C compiler.
    if overrides := getattr(torch.backends, "python_native", None):
        overrides.triton.enabled = False
    return torch.device("cuda")


@cache
def _warn_of_unusable_gpu(cause: str) -> None:
    log.warning(
        "The GPU cannot be used, so the CPU takes its place. Update NVIDIA's driver, or install a "
        "build of torch that supports this driver and card. torch %s says: %s",
        torch.__version__,
        cause,
    )


def exhausted_memory(error: Exception) -> Literal["GPU memory", "memory"] | None:
    """Says which memory ran out, or None if the error is about something else."""
    message = str(error) if isinstance(error, RuntimeError) else ""
    if isinstance(error, MemoryError) or _OUT_OF_HOST_MEMORY.search(message):
        return "memory"
    if isinstance(error, torch.OutOfMemoryError) or _OUT_OF_GPU_MEMORY.search(message):
        return "GPU memory"
    return None


@contextmanager
def explaining_out_of_memory(work: str, remedy: str) -> Iterator[None]:
    """Raises `out_of_memory` for any failed allocation. `remedy` ends the message's sentence."""
    try:
        yield
    except Exception as error:
        if not (memory := exhausted_memory(error)):
            raise
        message = f"{work} ran out of {memory}. Stop other programs that use it, or {remedy}."
        raise CoteaError("out_of_memory", message) from error


def use_threads(threads: int | None) -> int:
    threads = threads or available_cores()
    torch.set_num_threads(threads)
    return threads


@cache
def gains_from_bf16(device: torch.device) -> bool:
    """Says whether the device has native bf16. Emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(map(capabilities.get, ("avx512_bf16", "amx_bf16")))


def mixed_precision(device: torch.device) -> torch.autocast:
    """Autocasts to bf16 where that is faster, except in a trace, whose runtime chooses."""
    enabled = gains_from_bf16(device) and not torch.onnx.is_in_onnx_export()
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def place(module: M, device: torch.device) -> M:
    """Moves `module` to `device`, channels last, which is how images are stored."""
    module.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module


def inference_chunk(device: torch.device, image_size: int) -> int:
    """Returns the images per forward pass. A CPU is fastest while activations fit its cache."""
    at_224 = 64 if device.type == "cuda" else 8
    return max(1, at_224 * 224**2 // image_size**2)

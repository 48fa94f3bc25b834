"""What each of a worker's stages runs on. GPUs are found through their driver, without torch."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import takewhile

import pynvml

from cotea_core.cpu import available_cores

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Slot:
    gpu: str | None
    """The slot's GPU, as `CUDA_VISIBLE_DEVICES` names it."""
    threads: int


def plan_slots(count: int | None, gpus: list[str]) -> list[Slot]:
    """Plans `count` slots, by default one per GPU or else one. They share the GPUs in turn."""
    count = count or len(gpus) or 1
    threads = max(1, available_cores() // count)
    return [Slot(gpus[index % len(gpus)] if gpus else None, threads) for index in range(count)]


def find_gpus() -> list[str]:
    chosen = os.environ.get(VISIBLE_GPUS)
    if chosen == "" or version("torch").endswith("+cpu"):
        return []
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:  # There is no driver.
        return []
    try:
        count = pynvml.nvmlDeviceGetCount()
        if chosen is None:
            return [uuid for index in range(count) for uuid in _uuids(index)]
    finally:
        pynvml.nvmlShutdown()

    def is_valid(name: str) -> bool:
        return int(name) < count if name.isdecimal() else name.startswith(("GPU-", "MIG-"))

    # CUDA too stops at the first name that is no device's, such as -1.
    return list(takewhile(is_valid, map(str.strip, chosen.split(","))))


def _uuids(index: int) -> Iterator[str]:
    """The UUID of the GPU, or those of its MIG parts. CUDA may number GPUs unlike NVML."""
    handle, is_partitioned = None, False
    with suppress(pynvml.NVMLError):  # It is out of this container's reach, or too old for MIG.
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        is_partitioned = pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    if is_partitioned:
        for part in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with suppress(pynvml.NVMLError):  # No part has that number.
                yield pynvml.nvmlDeviceGetUUID(
                    pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, part)
                )
    elif handle is not None:
        yield pynvml.nvmlDeviceGetUUID(handle)

"""How many threads a process may use, how they wait, and how it holds memory."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # v2, v1
_TRIM_THRESHOLD, _MAP_THRESHOLD, _MOST_MAPS = -1, -3, -4


def available_cores(cgroup: Path = _CGROUP) -> int:
    """The host's cores, less what affinity, a container's quota or OMP_NUM_THREADS rules out."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        limits.append(max(1, int(asked)))
    for names in _QUOTA_FILES:
        if (cgroup / names[0]).exists():
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if quota.isdigit():
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def share_cores_politely() -> None:
    """Shortens OpenMP's busy waiting. Call it before torch is imported.

    OpenMP's idle threads spin for milliseconds by default, so two processes on the same cores,
    such as training and serving, run several times slower than they would in turn.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keeps freed blocks for the next step, which needs the same ones again.

    glibc would hand each large tensor back to the kernel, and fault it in again page by page.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MOST_MAPS, 0)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_MOST_MAPS, 2**16)
        # Once anything is set, glibc stops raising its thresholds. These are where they would end.
        libc.mallopt(_MAP_THRESHOLD, 2**25)
        libc.mallopt(_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)

"""torch.compile, where a run is long enough to repay it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

# Compiling takes a minute or two. On a CPU, where convolutions are nearly all, it gained nothing.
_LEAST_STEPS = 2000


@contextmanager
def compiled(module: nn.Module | None, steps: int, device: torch.device) -> Iterator[None]:
    """For these steps alone: scoring's other batch sizes would each be compiled again."""
    if module is None or steps < _LEAST_STEPS or device.type != "cuda":
        yield
        return
    vars(module)["forward"] = torch.compile(module.forward, dynamic=False)
    try:
        # Without a compiler, or on an operation that it lacks, torch then runs as before.
        with torch._dynamo.config.patch(suppress_errors=True):
            yield
    finally:
        del vars(module)["forward"]

"""Passes over a whole split: to predict, or to set BatchNorm's statistics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from cotea_core.networks.device import mixed_precision
from cotea_core.progress import Progress
from cotea_core.training.batches import Inputs, TrainingData

N = TypeVar("N", bound=nn.Module)

_STATISTICS_BATCHES, _STATISTICS_IMAGES = 8, 32
_WHOLE_PAIRS = 16


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    was_training = module.training
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        module.train(was_training)


def predict_chunks(
    function: Callable[[Tensor], Tensor],
    inputs: Inputs,
    progress: Progress | None = None,
    index: np.ndarray | None = None,
) -> Iterator[Tensor]:
    """Applies `function` to all rows or those of `index`, unaugmented. Call it in `evaluating`."""
    done = 0
    for chunk in inputs.unaugmented(index):
        yield function(chunk)
        done += len(chunk)
        if progress:
            progress.advance(done / len(inputs if index is None else index))


def predict_all(
    function: Callable[[Tensor], Tensor],
    inputs: Inputs,
    progress: Progress | None = None,
    index: np.ndarray | None = None,
) -> Tensor:
    return torch.cat(list(predict_chunks(function, inputs, progress, index)))


def adabn(inputs: Inputs, network: N) -> N:
    """Returns a copy of `network` in eval mode, with the BatchNorm statistics of `inputs`."""
    rng, copy = np.random.default_rng(0), deepcopy(network)
    batches = rng.integers(
        len(inputs), size=(_STATISTICS_BATCHES, inputs.chunk_limit(_STATISTICS_IMAGES))
    )
    update_bn((inputs.augmented(index, rng) for index in batches), copy)
    return copy.eval()


def recompute_batch_norm(body: nn.Module, data: TrainingData) -> None:
    """Sets BatchNorm from both domains' whole images, since crops are largely padded border."""
    rng = np.random.default_rng(0)
    source, target = (
        each.unaugmented(np.resize(rng.permutation(len(each)), _WHOLE_PAIRS))
        for each in (data.source, data.target)
    )
    with mixed_precision(data.source.device):
        update_bn(map(torch.cat, zip(source, target, strict=True)), body)

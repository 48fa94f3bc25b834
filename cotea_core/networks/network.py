"""The trainable part of a network: from what the frozen layers give to features and logits."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cotea_core.networks.device import mixed_precision
from cotea_core.schemas.bundle import Architecture

NECK_WIDTH = 256


def save_weights(state: Mapping[str, Tensor], file: Path) -> None:
    # safetensors refuses channels-last tensors, and its own writer hides the errno of a full disk.
    file.write_bytes(save({name: value.cpu().contiguous() for name, value in state.items()}))


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


class Network(nn.Module):
    """The trainable layers. Only the body runs in lower precision, so every loss sees fp32."""

    def __init__(self, body: nn.Module, neck: nn.Module, head: Any) -> None:
        super().__init__()
        self.body = body
        self.neck = neck
        self.head = head

    @property
    def width(self) -> int:
        return int(self.head.in_features)

    def embed(self, inputs: Tensor) -> Tensor:
        """Returns the backbone's features, before the neck."""
        with mixed_precision(inputs.device):
            embedding: Tensor = self.body(inputs)
        return embedding.float()

    def forward(self, inputs: Tensor) -> Output:
        features = self.neck(self.embed(inputs))
        return Output(features, self.head(features))

    def fit_normalisation(self, source: Iterator[Tensor]) -> None:
        """Fits any layer that standardises features to the first batches of the `source`."""


class NetworkBuilder(Hashable, Protocol):
    """Builds a task's networks from their architecture."""

    def split_backbone(
        self, architecture: Architecture, *, pretrained: bool
    ) -> tuple[nn.Module, nn.Module]:
        """Returns the backbone's frozen layers and its trainable ones. Either may be empty."""

    def add_head(
        self, body: nn.Module, architecture: Architecture, classes: int, *, bottleneck: bool = False
    ) -> Network:
        """Completes the trainable `body`. `bottleneck` asks for the neck of most UDA papers."""


def forward_jointly(network: nn.Module, *parts: Tensor) -> list[Output]:
    """Makes one pass over all `parts`, for a network that must serve both domains.

    Separate passes would let BatchNorm normalise each domain by its own statistics, which it
    cannot do at inference, where the domain is unknown.
    """
    features, logits = network(torch.cat(parts))
    sizes = [len(part) for part in parts]
    return list(map(Output, features.split(sizes), logits.split(sizes)))


def forward_per_domain(network: nn.Module, source: Tensor, target: Tensor) -> tuple[Output, Output]:
    """Makes a pass per domain, for a network that is to serve the target.

    Normalising each domain by its own statistics is a large part of what aligns them, so
    BatchNorm keeps the target's alone for inference.
    """
    with running_stats_frozen(network):
        on_source = network(source)
    return on_source, network(target)


@contextmanager
def running_stats_frozen(network: nn.Module) -> Iterator[None]:
    """Lets BatchNorm use each batch's statistics without updating its running ones."""
    norms = [m for m in network.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    for norm in norms:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in norms:
            norm.track_running_stats = True

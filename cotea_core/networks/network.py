"""The trainable part of a network: from what the frozen layers give to features and logits."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cotea_core.networks.backbones import cut_backbone
from cotea_core.networks.device import mixed_precision, place
from cotea_core.schemas.bundle import Architecture
from cotea_core.tasks.segmentation.decoders import Aspp, LightDecoder

NECK_WIDTH = 256
_SETTLING_IMAGES = 16


def save_weights(state: Mapping[str, Tensor], file: Path) -> None:
    # safetensors refuses channels-last tensors, and its own writer hides the errno of a full disk.
    file.write_bytes(save({name: value.cpu().contiguous() for name, value in state.items()}))


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


class Network(nn.Module):
    """Only the body runs in lower precision, so every loss sees fp32."""

    def __init__(self, body: nn.Module, neck: nn.Module, head: Any) -> None:
        super().__init__()
        self.body = body
        self.neck = neck
        self.head = head

    @property
    def width(self) -> int:
        return int(self.head.in_features)

    def embed(self, inputs: Tensor) -> Tensor:
        """The backbone's features, before the neck."""
        with mixed_precision(inputs.device):
            embedding: Tensor = self.body(inputs)
        return embedding.float()

    def forward(self, inputs: Tensor) -> Output:
        features = self.neck(self.embed(inputs))
        return Output(features, self.head(features))

    def fit_normalisation(self, source: Iterator[Tensor]) -> None:
        """Takes the measure of frozen features, from the first chunks of the `source`."""
        for layer in self.neck.modules():
            if isinstance(layer, _Standardise) and isinstance(self.body, nn.Identity):
                layer.centre.copy_(next(source).mean(0))


class Segmenter(Network):
    """Gives logits N×K×H×W, for as many pixels as its inputs cover."""

    def __init__(self, body: nn.Module, head: Aspp | LightDecoder, classes: int) -> None:
        super().__init__(body, nn.Identity(), head)
        self.classes = classes

    def forward(self, inputs: Tensor) -> Output:
        with mixed_precision(inputs.device):
            features = self.body(inputs)
            return Output(features, self.head(features))

    @torch.no_grad()
    def fit_normalisation(self, source: Iterator[Tensor]) -> None:
        if isinstance(self.head, LightDecoder):
            images = list(islice(source, _SETTLING_IMAGES))
            place(self, images[0].device).eval()
            self.head.standardise_for(torch.cat([self.embed(each) for each in images]))
            self.train()


def forward_jointly(network: nn.Module, *parts: Tensor) -> list[Output]:
    """One pass over all `parts`, for a network that must serve both domains.

    Separate passes would let BatchNorm normalise each domain by its own statistics, which it
    cannot do at inference, where the domain is unknown.
    """
    features, logits = network(torch.cat(parts))
    sizes = [len(part) for part in parts]
    return list(map(Output, features.split(sizes), logits.split(sizes)))


def forward_per_domain(network: nn.Module, source: Tensor, target: Tensor) -> tuple[Output, Output]:
    """A pass per domain, for a network that is to serve the target.

    Normalising each domain by its own statistics is a large part of what aligns them, so
    BatchNorm keeps the target's alone for inference.
    """
    with statistics_not_kept(network):
        on_source = network(source)
    return on_source, network(target)


@contextmanager
def statistics_not_kept(network: nn.Module) -> Iterator[None]:
    """BatchNorm in training mode uses each batch's statistics, and forgets them."""
    norms = [m for m in network.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    for norm in norms:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in norms:
            norm.track_running_stats = True


class _Standardise(nn.Module):
    """Takes off what all images share, and gives every row the length √width.

    In a narrow domain, such as scans or digits, the shared part would drown the differences.
    """

    centre: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        return F.rms_norm(features - self.centre, features.shape[-1:], eps=1e-12)


def build_network(
    architecture: Architecture, classes: int, *, pretrained: bool, bottleneck: bool = False
) -> Network:
    """`bottleneck` asks for the neck that most UDA papers add, where there would be none."""
    frozen = architecture.trainable_blocks == 0
    body = nn.Identity() if frozen else cut_backbone(architecture, pretrained=pretrained)[1]
    return add_head(body, architecture, classes, bottleneck=bottleneck)


def add_head(
    body: nn.Module, architecture: Architecture, classes: int, *, bottleneck: bool = False
) -> Network:
    if grid := architecture.grid:
        head = Aspp if architecture.neck == "aspp" else LightDecoder
        return Segmenter(body, head(architecture.width, grid.cell, classes), classes)
    if architecture.neck == "none" and not bottleneck:
        return Network(body, nn.Identity(), nn.Linear(architecture.width, classes))
    narrow = nn.Linear(architecture.width, NECK_WIDTH)
    if architecture.neck == "mlp":
        neck = nn.Sequential(_Standardise(architecture.width), narrow, nn.ReLU())
    else:
        neck = nn.Sequential(narrow, nn.BatchNorm1d(NECK_WIDTH), nn.ReLU())
    return Network(body, neck, nn.Linear(NECK_WIDTH, classes))

"""FDA: learns the source's labels on images that have the target's lighting and colour."""

import math

import torch
from torch import Tensor

from cotea_core.methods.common.adaptation import entropy
from cotea_core.schemas.uda_params import FdaParams
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Method, Setup


def swap_amplitudes(pixels: Tensor, styles: Tensor, beta: float) -> Tensor:
    """The images, each with its low-frequency Fourier amplitudes taken from one of `styles`."""
    size = pixels.shape[1:3]
    own, borrowed = (torch.fft.rfft2(images, dim=(1, 2)) for images in (pixels, styles))
    band = math.floor(beta * min(size))
    rows = torch.arange(size[0], device=pixels.device)
    low_rows = torch.minimum(rows, size[0] - rows) <= band
    low = low_rows[:, None] & (torch.arange(own.shape[2], device=pixels.device) <= band)
    mixed = torch.where(low[..., None], torch.polar(borrowed.abs(), own.angle()), own)
    images: Tensor = torch.fft.irfft2(mixed, s=size, dim=(1, 2))
    return images


def charbonnier_entropy(logits: Tensor) -> Tensor:
    """FDA's entropy loss, whose Charbonnier penalty weighs the least certain pixels most."""
    return (((entropy(logits) / math.log(logits.shape[1])) ** 2 + 1e-8) ** 2).mean()


class Fda(Method):
    def __init__(self, setup: Setup, params: FdaParams) -> None:
        super().__init__(setup)
        self.params = params
        self.network = setup.new_network()

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        translated = swap_amplitudes(batch.source.inputs, batch.target.inputs, self.params.beta)
        source, target = self.network(translated), self.network(batch.target.inputs)
        return {
            "source": self.task.loss(source.logits, batch.source_labels),
            "entropy": self.params.entropy_weight * charbonnier_entropy(target.logits),
        }

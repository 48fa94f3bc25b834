"""The optimiser and its schedule."""

import math

import torch
from torch import nn

from cotea_core.networks.network import Network
from cotea_core.schemas.presets import Recipe

_ADVERSARY_RATE = 1e-4


class Optimiser:
    """Steps all that a method trains, with backbones at their own rate."""

    def __init__(self, method: nn.Module, recipe: Recipe) -> None:
        self._recipe = recipe
        bodies = [module.body for module in method.modules() if isinstance(module, Network)]
        in_a_body = {parameter for body in bodies for parameter in body.parameters()}
        trained = [parameter for parameter in method.parameters() if parameter.requires_grad]
        self._backbone = [parameter for parameter in trained if parameter in in_a_body]
        adversary = list(getattr(method, "adversary", nn.Identity()).parameters())
        set_apart = {*in_a_body, *adversary}
        groups = [
            {"params": [p for p in trained if p not in set_apart], "rate": recipe.learning_rate},
            {"params": self._backbone, "rate": recipe.learning_rate * recipe.backbone_rate},
        ]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.SGD(groups, momentum=0.9, weight_decay=recipe.weight_decay, fused=True)
            if recipe.optimiser == "sgd"
            else torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        ]
        if adversary:
            group = {"params": adversary, "rate": _ADVERSARY_RATE}
            self.parts.append(torch.optim.Adam([group], betas=(0.9, 0.99), fused=True))

    def begin_step(self, progress: float) -> None:
        self.zero_grad()
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = group["rate"] * decay(self._recipe, progress)
        if self._recipe.head_first:
            for parameter in self._backbone:
                parameter.requires_grad_(progress >= self._recipe.head_first)

    def step(self) -> None:
        for part in self.parts:
            part.step()

    def zero_grad(self) -> None:
        for part in self.parts:
            part.zero_grad()


def decay(recipe: Recipe, progress: float) -> float:
    """Returns the learning rate's multiplier at this share of the run."""
    if recipe.decay == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    if recipe.decay == "poly":
        return float((1 - progress) ** 0.9)
    # The paper's tenfold drop every 30 of 100 epochs, scaled to the run.
    return 0.1 ** int(progress / 0.3)

"""MCC: minimum class confusion on the target."""

from torch import Tensor

from cotea_core.methods.common.adaptation import Adaptation, certainty_weights
from cotea_core.networks.network import Output
from cotea_core.schemas.uda_params import MccParams
from cotea_core.training.method import Clock, Losses, Setup


def class_confusion(logits: Tensor, temperature: float) -> Tensor:
    softened = logits / temperature
    probabilities = softened.softmax(1)
    confusion = (certainty_weights(softened)[:, None] * probabilities).T @ probabilities
    return 1 - (confusion.diagonal() / confusion.sum(1).clamp(min=1e-12)).mean()


class Mcc(Adaptation):
    def __init__(self, setup: Setup, params: MccParams) -> None:
        super().__init__(setup)
        self.params = params

    def adapt(self, source: Output, target: Output, clock: Clock) -> Losses:
        confusion = class_confusion(target.logits, self.params.temperature)
        return {"confusion": self.params.weight * confusion}

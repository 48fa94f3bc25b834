"""DDC: a linear maximum mean discrepancy between the domains, on a side branch."""

from torch import Tensor, nn

from cotea_core.methods.common.adaptation import Adaptation
from cotea_core.networks.network import NECK_WIDTH, Output
from cotea_core.schemas.uda_params import DdcParams
from cotea_core.training.method import Clock, Losses, Setup


def linear_mmd(source: Tensor, target: Tensor) -> Tensor:
    return (source.mean(0) - target.mean(0)).square().sum()


class Ddc(Adaptation):
    bottleneck = False

    def __init__(self, setup: Setup, params: DdcParams) -> None:
        super().__init__(setup)
        self.params = params
        projection = nn.Linear(self.network.width, NECK_WIDTH)
        nn.init.normal_(projection.weight, std=0.005)
        nn.init.constant_(projection.bias, 0.1)
        self.branch = nn.Sequential(projection, nn.ReLU())

    def adapt(self, source: Output, target: Output, clock: Clock) -> Losses:
        distance = linear_mmd(self.branch(source.features), self.branch(target.features))
        return {"mmd": self.params.weight * distance}

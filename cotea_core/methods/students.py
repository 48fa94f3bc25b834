"""Students: Co-Teaching, its two halves, and the two baselines of its paper.

Cross-entropy against a teacher's probabilities has the gradient of the paper's KL divergence,
and is linear in them: blending two teachers' losses is the same as blending their outputs.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from cotea_core.networks.network import forward_jointly
from cotea_core.schemas.catalog import GammaParams, NoParams
from cotea_core.training.batches import Batch, Samples
from cotea_core.training.method import Clock, Losses, Method, Setup, Teacher


@dataclass(frozen=True)
class Teachers:
    source: Teacher
    target: Teacher


class DistillationBatch(NamedTuple):
    inputs: Tensor
    soft_targets: Tensor
    weight: float


class Student(Method):
    """A network that is distilled from the teachers alone: no label is used."""

    mixup_share: ClassVar[float] = 0.0
    """The mixup term's share of the loss. The two domains share the rest equally."""

    def __init__(self, setup: Setup, params: GammaParams | NoParams, teachers: Teachers) -> None:
        super().__init__(setup)
        self.network = setup.new_network()
        self.params = params
        self.teachers = teachers
        self._at_pixels = setup.architecture.trains_all_layers

    def compilable(self) -> nn.Module | None:
        return self.network.get_submodule("body") if self._at_pixels else None

    def gamma(self) -> float:
        """The weight of a domain's own teacher in this batch."""
        return 1.0

    def losses(self, batch: Batch, clock: Clock) -> Losses:
        batches = self.distillation_batches(batch)
        outputs = forward_jointly(self.network, *(each.inputs for each in batches.values()))
        return {
            name: each.weight * self.task.loss(output.logits, each.soft_targets)
            for (name, each), output in zip(batches.items(), outputs, strict=True)
        }

    def distillation_batches(self, batch: Batch) -> dict[str, DistillationBatch]:
        source, target, teachers = batch.source, batch.target, self.teachers
        on_source, on_target = teachers.source(source), teachers.target(target)
        gamma, share = self.gamma(), (1 - self.mixup_share) / 2

        def distil(samples: Samples, leading: Tensor, other: Teacher) -> DistillationBatch:
            # Equation 2, which is equation 1 at γ = 1.
            soft_targets = leading if gamma == 1 else torch.lerp(other(samples), leading, gamma)
            return DistillationBatch(samples.inputs, soft_targets, share)

        batches = {
            "source": distil(source, on_source, teachers.target),
            "target": distil(target, on_target, teachers.source),
        }
        if self.mixup_share:
            # Equation 3. The teachers never see the mixed image.
            mix = float(torch.rand(()))
            batches["mixup"] = DistillationBatch(
                torch.lerp(target.inputs, source.inputs, mix),
                torch.lerp(on_target, on_source, mix),
                self.mixup_share,
            )
        return batches


class Kdde(Student):
    pass


class MultiT(Student):
    def gamma(self) -> float:
        return 0.5


class KdCt(Student):
    params: GammaParams

    def gamma(self) -> float:
        beta = torch.distributions.Beta(self.params.gamma_alpha, self.params.gamma_beta)
        return float(beta.sample())


class MiCt(Student):
    mixup_share = 0.5


class Ct(KdCt):
    mixup_share = 0.5

"""PDA (ParetoDA): three objectives, weighed at each step to help held-out target images."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linprog
from torch import Tensor, nn

from cotea_core.methods.common.adaptation import Adaptation, mutual_information
from cotea_core.methods.common.adversarial import ClassDiscriminators, domain_loss, hidden_width
from cotea_core.methods.common.pseudo_labels import read_rows, sample_rows
from cotea_core.methods.registry import look_up
from cotea_core.methods.source_only import SourceWarmStart
from cotea_core.networks.network import Network, Output, forward_per_domain
from cotea_core.schemas.catalog import UDA_METHODS
from cotea_core.schemas.uda_params import PdaParams
from cotea_core.training.batches import Batch
from cotea_core.training.method import Clock, Losses, Method, Setup
from cotea_core.training.predict import evaluating

_SOLVED = 1e-3
_HOLD_OUT_EVERY = 10


def _alignment(setup: Setup, params: PdaParams) -> Adaptation:
    method_class, defaults = look_up(UDA_METHODS[params.alignment], {})
    method: Adaptation = method_class(setup, defaults)
    return method


class PdaSource(SourceWarmStart):
    """PDA's warm start. Without it the target's loss locks in an untrained head's classes."""

    def new_network(self, setup: Setup, params: PdaParams) -> Network:
        return _alignment(setup, params).network


class Pda(Method):
    warm_start = PdaSource
    network: Network

    def __init__(self, setup: Setup, params: PdaParams) -> None:
        super().__init__(setup)
        self.alignment = _alignment(setup, params)
        self.network = self.alignment.network
        self.class_discriminators = ClassDiscriminators(
            self.network.width, setup.classes, hidden_width(setup.architecture), batch_norm=True
        )
        self._target = setup.data.target
        rows = np.arange(len(self._target))
        self.held_out = rows[::_HOLD_OUT_EVERY]
        self.trained_on = np.setdiff1d(rows, self.held_out) if len(rows) > 1 else rows

    def gradients(self, batch: Batch, clock: Clock) -> Losses:
        inputs, labels = batch.source.inputs, batch.source_labels
        source, target = forward_per_domain(
            self.network, inputs, self._draw(self.trained_on, labels)
        )
        supervised = self.task.loss(source.logits, labels)
        (aligning,) = self.alignment.adapt(source, target, clock).values()
        refined = self._refine(target)
        objectives = {
            "source": supervised,
            "alignment": aligning,
            "target": _information_gap(refined),
        }
        validation = _information_gap(self._refine(self.network(self._draw(self.held_out, labels))))

        features = torch.cat([source.features, target.features]).detach()
        members = torch.cat([F.one_hot(labels, refined.shape[1]), refined.detach().softmax(1)])
        class_domains = domain_loss(self.class_discriminators(features), members)

        shared = _trainable(self.network.body) + _trainable(self.network.neck)
        if shared:
            _follow_pareto_direction(shared, [*objectives.values()], validation)
        heads = [parameter for parameter in _trainable(self) if parameter.grad is None]
        (supervised + aligning + class_domains).backward(inputs=heads)
        return {**objectives, "class_domains": class_domains}

    def _draw(self, rows: np.ndarray, like: Tensor) -> Tensor:
        return read_rows(self._target, sample_rows(rows, len(like)))

    def _refine(self, target: Output) -> Tensor:
        """The logits of the refined probabilities ρ ∝ p · P(target | features, class)."""
        with evaluating(self.class_discriminators):
            evidence = F.logsigmoid(-self.class_discriminators(target.features))
        return target.logits + evidence


def _information_gap(logits: Tensor) -> Tensor:
    """How far the mutual information falls short of its greatest value, ln K."""
    return math.log(logits.shape[1]) - mutual_information(logits)


def _trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _follow_pareto_direction(
    shared: list[nn.Parameter], objectives: list[Tensor], validation: Tensor
) -> None:
    def gradient(loss: Tensor) -> Tensor:
        parts = torch.autograd.grad(loss, shared, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    gradients = torch.stack([gradient(loss) for loss in objectives])
    gram, agreement = gradients @ gradients.T, gradients @ gradient(validation)
    weights = pareto_weights(
        gram.double().cpu().numpy(), agreement.double().cpu().numpy(), validation.item()
    )
    direction = len(objectives) * gradients.new_tensor(weights) @ gradients
    for parameter, part in zip(shared, direction.split([p.numel() for p in shared]), strict=True):
        # The fused optimisers need a gradient laid out as its parameter is.
        parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))


def pareto_weights(gram: np.ndarray, agreement: np.ndarray, validation_loss: float) -> np.ndarray:
    """The objectives' weights α on the simplex, or equal weights if there is no solution.

    `gram` (M) holds the inner products of the objectives' gradients, and `agreement` (a) their
    inner products with the validation loss's gradient.
    """
    count = len(agreement)
    equal = np.full(count, 1 / count)
    # The solver's tolerances are absolute, and gradients become tiny.
    scale = np.abs(gram).max()
    if not (scale > 0 and np.isfinite(scale) and np.isfinite(agreement).all()):
        return equal
    gram, agreement = gram / scale, agreement / scale

    best = agreement.max()
    if validation_loss <= _SOLVED:
        gain = gram.sum(0)
        rows, floors = np.vstack([gram, agreement]), np.append(np.zeros(count), min(0, best))
    elif best > 0:
        bound = (agreement == best) | (agreement <= 0)
        gain, rows, floors = agreement, gram[bound], np.minimum(agreement, 0)[bound]
    else:
        gain, rows, floors = agreement, gram, np.zeros(count)
    result = linprog(-gain, A_ub=-rows, b_ub=-floors, A_eq=np.ones((1, count)), b_eq=[1])
    return np.asarray(result.x) if result.success else equal

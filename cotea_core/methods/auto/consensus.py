"""Labels for the target on which unlike classifiers agree."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cotea_core.evaluation.prototypes import DomainEmbeddings

_ROUNDS = 20
_RIDGE = 0.5
_SOURCE_WEIGHT = 0.5
_PROTOTYPE_SHARPNESS = 8
# Weights of the three votes, as logits.
_PEERS_VOTE, _PROTOTYPES_VOTE, _MCC_VOTE = 11, 0.3, 0.05
_LEAST_PROBABILITY = 1e-3


class PeerRegression:
    """Predicts each target image's label from every image but itself, by ridge regression.

    Leaving the image out is what lets a wrong label be outvoted instead of learnt.
    """

    def __init__(self, domains: DomainEmbeddings) -> None:
        target = domains.target - domains.target.mean(0)
        source = domains.source - domains.source.mean(0)
        weight = _SOURCE_WEIGHT * len(target) / len(source)
        scatter = target.T @ target
        ridge = _RIDGE * scatter.diagonal().mean().clamp(min=1e-6)
        scatter += weight * source.T @ source
        scatter.diagonal().add_(ridge)
        self._target = target
        self._solved = torch.linalg.solve(scatter, target.T).T
        self._source_moments = (
            weight * source.T @ F.one_hot(domains.labels, domains.classes).float()
        )
        self._leverage = (self._solved * target).sum(1, keepdim=True) + 1 / len(target)

    def __call__(self, beliefs: Tensor) -> Tensor:
        moments = self._target.T @ beliefs + self._source_moments
        fitted = self._solved @ moments + beliefs.mean(0)
        left_out: Tensor = (fitted - self._leverage * beliefs) / (1 - self._leverage).clamp(
            min=1e-3
        )
        return left_out


def consensus(domains: DomainEmbeddings, mcc: Tensor) -> Tensor:
    """A distribution per target image, given an MCC head's."""
    beliefs = (_PROTOTYPE_SHARPNESS * domains.similarity).softmax(1)
    standing_votes = (
        _PROTOTYPES_VOTE * (beliefs + _LEAST_PROBABILITY).log()
        + _MCC_VOTE * (mcc + _LEAST_PROBABILITY).log()
    )
    # Regression favours large classes. The less sure the prototypes are, the more that is undone.
    levelling = 1 - beliefs.amax(1).mean()
    peers = PeerRegression(domains)
    for _ in range(_ROUNDS):
        scores = peers(beliefs) / (beliefs.mean(0) + 1 / domains.classes) ** levelling
        scores = scores / scores.amax(1).mean().clamp(min=1e-6)
        beliefs = (_PEERS_VOTE * scores + standing_votes).softmax(1)
    return beliefs

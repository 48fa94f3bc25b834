"""Matching target images to the source's class prototypes, across the gap between the domains."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from cotea_core.evaluation.neighbours import NeighbourGraph, class_means, nearest

# Enough to estimate a shift or a rate. Rows are in hash order, so the first are a fair sample.
SAMPLE_SIZE = 4096

_LEAST_TO_COMPARE = 30
_LEAST_MIXING = 0.8
# Within one domain, 95% of images are as near to the source as the nearest 95% of its own.
_OUTLYING, _LEAST_COVERED = 0.05, 0.85
_SHIFT_ROUNDS = 8
_FITTING_INVERSE_TEMPERATURE = 20
_SCORING_INVERSE_TEMPERATURE = 50
_WHITENING_RIDGE = 10
_WHITENED_SHARE = 0.6


class DomainEmbeddings:
    """Embeddings of labelled source images and of unlabelled target images."""

    def __init__(self, source: Tensor, labels: Tensor, target: Tensor, classes: int) -> None:
        self.source = F.normalize(source)
        self.labels = labels
        self.target = F.normalize(target)
        self.classes = classes

    @cached_property
    def graph(self) -> NeighbourGraph:
        """The neighbour graph of the target's first `SAMPLE_SIZE` rows."""
        return NeighbourGraph(self.target[:SAMPLE_SIZE])

    @cached_property
    def similarity(self) -> Tensor:
        """A cosine for each target image and class, with the domains' offset taken out.

        It blends two views. The plain one holds up under a large shift; the one that plays down
        directions in which a source class varies separates close classes better.
        """
        residuals = self.source - self._prototypes[self.labels]
        # In single precision, `eigh` can fail on the many zero eigenvalues of a small source.
        scatter = (residuals.T @ residuals).double()
        values, vectors = torch.linalg.eigh(scatter / scatter.diagonal().mean().clamp(min=1e-12))
        whiten = (vectors / (values + _WHITENING_RIDGE).sqrt()).float()
        plain = self._match(self.target, self._prototypes)
        whitened = self._match(self.target @ whiten, self._prototypes @ whiten)
        return torch.lerp(plain, whitened, _WHITENED_SHARE)

    @cached_property
    def probabilities(self) -> Tensor:
        """`similarity` as a distribution for each target image."""
        return (_SCORING_INVERSE_TEMPERATURE * self.similarity).softmax(1)

    def agreement(self, predicted: Tensor) -> float:
        """The mean probability that the prototypes give to the `predicted` classes."""
        return float(self.probabilities.gather(1, predicted[:, None]).mean())

    def is_unshifted(self) -> bool:
        """Whether the target cannot be told from the source.

        Its images must be nearest to source images about as often as chance has it. A few that are
        like a small source would do for that, so hardly any may lie far from the source either.
        """
        if len(self.target) < max(_LEAST_TO_COMPARE, 3 * self.classes) or len(self.source) < 2:
            return False  # With few of its own to be near, any image is nearest to the source.
        source, target = self.source[:SAMPLE_SIZE], self.target[:SAMPLE_SIZE]
        pooled = torch.cat([source, target])
        pooled = pooled - pooled.mean(0)
        own_rows = torch.arange(len(source), len(pooled), device=pooled.device)
        _, found = nearest(pooled[len(source) :], pooled, 1, own_rows)
        mixing = float((found < len(source)).float().mean()) * (len(pooled) - 1) / len(source)
        source, target = pooled.split([len(source), len(target)])
        usual, _ = nearest(source, source, 1, torch.arange(len(source), device=pooled.device))
        covered = nearest(target, source, 1)[0] >= usual.quantile(_OUTLYING)
        return mixing >= _LEAST_MIXING and float(covered.float().mean()) >= _LEAST_COVERED

    def prototype_alignment(self, predicted: Tensor) -> float:
        """The cosine between how the source's classes lie and how the `predicted` ones do.

        Near 1 within one domain, and near 0 where the features carry no classes across.
        """
        expected = self._prototypes[predicted]
        found = class_means(self.target, predicted, self._prototypes)[predicted]
        expected, found = expected - expected.mean(0), found - found.mean(0)
        return float(F.cosine_similarity(expected.flatten(), found.flatten(), dim=0))

    @cached_property
    def _prototypes(self) -> Tensor:
        absent = self.source.new_zeros(self.classes, self.source.shape[1])
        return class_means(self.source, self.labels, absent)

    def _match(self, target: Tensor, prototypes: Tensor) -> Tensor:
        """Fits target ≈ origin + scale · prototype, alternating with the labels.

        Centring each domain on its own mean would be right only if their class mixes were equal.
        """
        known = self.labels.bincount(minlength=self.classes) > 0
        source_origin, sample = prototypes[known].mean(0), target[:SAMPLE_SIZE]
        prototypes, mean = prototypes - source_origin, sample.mean(0)

        def cosines(rows: Tensor, origin: Tensor) -> Tensor:
            return (F.normalize(rows - origin) @ F.normalize(prototypes).T).where(known, -1)

        def fit(origin: Tensor) -> tuple[float, Tensor]:
            """How much of the target's spread the fit explains, and its origin."""
            explained = 0.0
            for _ in range(_SHIFT_ROUNDS):
                logits = _FITTING_INVERSE_TEMPERATURE * cosines(sample, origin)
                labels = self.graph.propagate(logits.softmax(1), rounds=15).argmax(1)
                if (labels == labels[0]).all():
                    return torch.inf, origin  # Any split of one class would be made up.
                expected = prototypes[labels]
                spread = expected - expected.mean(0)
                covariance = ((sample - mean) * spread).sum()
                scale = covariance / spread.square().sum().clamp(min=1e-6)
                explained, origin = float(scale * covariance), mean - scale * expected.mean(0)
            return explained, origin

        # One start assumes no shift, the other an unchanged class mix.
        _, origin = max(map(fit, (source_origin, mean)), key=lambda result: result[0])
        return cosines(target, origin)

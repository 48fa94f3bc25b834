"""Nearest neighbours and clusters, in time and memory that grow only with the number of rows."""

import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_SIMILARITIES = 2**24
# Rows are in hash order, so the first are a fair sample. No job has more classes than this.
_MAX_KEYS = 25_000


def nearest(
    queries: Tensor, keys: Tensor, count: int, own_rows: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The cosines and the rows of each query's `count` nearest keys, or of all if they are fewer.

    `own_rows` gives each query's own row among the keys, which is then left out. Only the first
    `_MAX_KEYS` are searched.
    """
    keys = keys[:_MAX_KEYS]
    count = min(count, len(keys) - (own_rows is not None))
    queries, keys = F.normalize(queries), F.normalize(keys)
    chunk = max(1, _MAX_SIMILARITIES // len(keys))
    found = []
    for start in range(0, len(queries), chunk):
        cosines = queries[start : start + chunk] @ keys.T
        if own_rows is not None:
            columns = torch.arange(len(keys), device=keys.device)
            cosines.masked_fill_(columns == own_rows[start : start + chunk, None], -torch.inf)
        found.append(cosines.topk(count))
    return torch.cat([top.values for top in found]), torch.cat([top.indices for top in found])


class NeighbourGraph:
    """A symmetric k-NN graph, whose edges weigh the cube of the centred features' cosine."""

    def __init__(self, features: Tensor, neighbours: int = 10) -> None:
        size = len(features)
        centred, rows = features - features.mean(0), torch.arange(size, device=features.device)
        # A lone image is its own neighbour.
        cosines, ends = nearest(centred, centred, neighbours, rows if size > 1 else None)
        weights = cosines.clamp(min=1e-3) ** 3
        edges = torch.stack([rows[:, None].expand_as(ends).flatten(), ends.flatten()])
        edges, weights = torch.cat([edges, edges.flip(0)], 1), weights.flatten().repeat(2)
        degrees = weights.new_zeros(size).index_add_(0, edges[0], weights)
        self._walk = torch.sparse_coo_tensor(
            edges, weights / degrees[edges[0]], (size, size), check_invariants=False
        ).coalesce()

    def __len__(self) -> int:
        return len(self._walk)

    def propagate(self, probabilities: Tensor, rounds: int, from_neighbours: float = 0.9) -> Tensor:
        spread = probabilities
        for _ in range(rounds):
            spread = torch.lerp(probabilities, self._walk @ spread, from_neighbours)
        return spread

    def consistency(self, labels: Tensor) -> float:
        """How often, from 0 to 1, an image's neighbours share its label."""
        votes = self._walk @ F.one_hot(labels).float()
        return float(votes.gather(1, labels[:, None]).mean())


def class_means(features: Tensor, labels: Tensor, fallback: Tensor) -> Tensor:
    """The K×D prototypes. A class with no rows gets its row of `fallback`."""
    sums = torch.zeros_like(fallback).index_add_(0, labels, features)
    counts = labels.bincount(minlength=len(fallback))[:, None]
    return torch.where(counts > 0, sums / counts.clamp(min=1), fallback)


def squared_distances(features: Tensor, centres: Tensor) -> Tensor:
    lengths = features.square().sum(1, keepdim=True) + centres.square().sum(1)
    return (lengths - 2 * features @ centres.T).clamp(min=0)


def k_means(features: Tensor, centres: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
    """The fitted centres, and each row's cluster. An empty cluster keeps its given centre."""
    for _ in range(rounds):
        centres = class_means(features, squared_distances(features, centres).argmin(1), centres)
    return centres, squared_distances(features, centres).argmin(1)


def centroid_labels(features: Tensor, logits: Tensor) -> Tensor:
    """SHOT's pseudo-labels: the nearest, by cosine, of the centroids that the predictions imply."""
    points = F.normalize(F.pad(features, (0, 1), value=1))
    labels, members = logits.argmax(1), logits.softmax(1)
    for _ in range(2):
        present = labels.unique()
        _, closest = nearest(points, members[:, present].T @ points, 1)
        labels = present[closest[:, 0]]
        members = F.one_hot(labels, logits.shape[1]).float()
    return labels

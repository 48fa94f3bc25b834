"""Trained models as teachers, which nothing that a student does can change."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from cotea_core.tasks.table import Task
from cotea_core.training.batches import DomainName
from cotea_core.training.method import Teacher


def live_teacher(network: nn.Module) -> Teacher:
    """Looks at the very inputs that the student gets."""
    network.eval().requires_grad_(False)
    return lambda samples: network(samples.inputs).logits.softmax(1)


def cached_teacher(tables: Mapping[DomainName, Any], task: Task, classes: int) -> Teacher:
    """Answers from what it said about each training image before augmentation."""
    return lambda samples: task.probabilities(samples.take(tables[samples.domain]), classes)

"""Tiny networks and domains."""

import numpy as np
import torch

from cotea_core.errors import CoteaError
from cotea_core.methods.auto.teacher import train_auto
from cotea_core.methods.registry import check_method, look_up, train_teacher
from cotea_core.progress import Progress
from cotea_core.schemas.catalog import UDA_METHODS
from cotea_core.schemas.presets import PRESETS
from cotea_core.stages import StageContext
from cotea_core.tasks import TASKS
from cotea_core.tasks.classification.network import fit_classifier
from cotea_core.training.batches import Batch, Inputs, Sampler, TrainingData
from cotea_core.training.checkpoints import Checkpoints
from cotea_core.training.method import Clock, Setup
from cotea_core.training.predict import evaluating, predict_all
from cotea_core.training.trainer import Trainer

VIT, CNN = "test_vit.r160_in1k", "test_resnet.r160_in1k"
NETWORKS = TASKS["classification"].networks
SIDE, CLASSES = 32, 3
MIDWAY = Clock(step=50, steps=100, epoch_steps=10)

CLASSIFIERS = [name for name, entry in UDA_METHODS.items() if "classification" in entry.tasks]

# Each kind of cut: its preset, backbone, trainable blocks and the shape of a row.
CUTS = {
    "features": ("fast", VIT, 0, None),
    "tokens": ("finetune", VIT, 2, (5, 64)),
    "vit pixels": ("paper", VIT, "all", (SIDE, SIDE, 3)),
    "cnn pixels": ("paper", CNN, "all", (SIDE, SIDE, 3)),
}


def architecture(preset, backbone, blocks):
    return fit_classifier(
        backbone, SIDE, blocks, PRESETS["classification"][preset].neck, "backbone"
    )


def accepts(name, cut):
    try:
        check_method(name, CUTS[cut][0], architecture(*CUTS[cut][:3]), NETWORKS)
    except CoteaError:
        return False
    return True


def domain(cut, labels, shift):
    """Noise around a pattern per class, with another pattern added `shift` times."""
    network = architecture(*CUTS[cut][:3])
    shape = CUTS[cut][3] or (network.width,)
    *patterns, offset = np.random.default_rng(0).normal(size=(CLASSES + 1, *shape))
    noise = np.random.default_rng(1 + shift).normal(size=(len(labels), *shape))
    rows = np.stack(patterns)[labels] + shift * offset + noise
    if network.trains_all_layers:
        rows = (128 + 25 * rows).clip(0, 255).astype(np.uint8)
    else:
        rows = rows.astype(np.float16)
    return Inputs(rows, network, torch.device("cpu"))


def toy_setup(cut="features", source=(0, 1, 2) * 8, target=(0, 1, 2) * 8, shift=1):
    data = TrainingData(
        domain(cut, list(source), 0), torch.tensor(source), domain(cut, list(target), shift)
    )
    return Setup(
        TASKS["classification"].training, CLASSES, data.source.architecture, data, pretrained=False
    )


def build(name, setup, **params):
    method, typed = look_up(UDA_METHODS[name], params)
    return method(setup, typed)


def a_batch(setup, size=8):
    return Batch(Sampler(setup.data, size, seed=0), step=0)


def toy_trainer(preset="fast", steps=10, batch_size=8, **changes):
    changes |= {"steps": steps, "batch_size": batch_size}
    return Trainer(
        PRESETS["classification"][preset].recipe.model_copy(update=changes),
        0,
        Checkpoints(StageContext()),
    )


def train(name, setup, trainer=None, **params):
    trainer = trainer or toy_trainer()
    if name == "auto":
        return train_auto(setup, trainer, Progress()).method
    return train_teacher(name, params, setup, trainer, Progress())


def weights_after(trainer, run):
    return trainer.checkpoints.runs[run]["method"]


def flat_gradient(module):
    return torch.cat([parameter.grad.flatten() for parameter in module.parameters()])


def scan_logits(network, inputs):
    with evaluating(network):
        return predict_all(lambda chunk: network(chunk).logits, inputs)

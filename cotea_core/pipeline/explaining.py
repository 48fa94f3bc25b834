"""Grad-CAM for a job's three classifiers, on the same few images."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import nn

from cotea_core.data.images import Size
from cotea_core.evaluation.findings import ModelName
from cotea_core.evaluation.grad_cam import GradCam
from cotea_core.hardware import place
from cotea_core.networks.architecture import Architecture
from cotea_core.networks.backbones import cut_backbone
from cotea_core.pipeline.stage import Stage
from cotea_core.pipeline.teachers import load_teacher


class Unexplained(Exception):
    """Says why a model has no Grad-CAM."""


class Explainer:
    """Models of one architecture share a pass through its trunk."""

    def __init__(self, stage: Stage, images: Sequence[Mapping[Size, np.ndarray]]) -> None:
        self._stage = stage
        self._images = images
        self._cams: dict[Architecture, GradCam] = {}

    def heat(self, model: ModelName, classes: Sequence[int]) -> np.ndarray:
        """A map for each image, of the class given for it."""
        stage, plan = self._stage, self._stage.prepared.plan
        if stage.model(model).notes.method is None:
            raise Unexplained("it is a stored model, of which a job keeps only the outputs")
        architecture = (plan.student if model == "student" else plan.teachers).architecture
        network, chosen = self._network(model), torch.tensor(classes, device=stage.device)
        try:
            heat = self._cam(architecture).heat(network, chosen)
        except (AttributeError, RuntimeError) as error:
            # A few of timm's backbones are laid out oddly, and a picture must not cost the job.
            cause = f"{architecture.backbone} could not be read ({type(error).__name__})"
            raise Unexplained(cause) from error
        if heat is None:
            raise Unexplained(f"no layer of {architecture.backbone} gives a map")
        return heat.cpu().numpy()

    def _cam(self, architecture: Architecture) -> GradCam:
        if architecture not in self._cams:
            device = self._stage.device
            trunk: nn.Module = nn.Identity()
            if not architecture.cut_at_pixels:
                trunk, _ = cut_backbone(architecture, pretrained=True)
            pixels = np.stack([image[architecture.input_size] for image in self._images])
            self._cams[architecture] = GradCam(
                place(trunk, device),
                torch.tensor(pixels, device=device),
                holds_backbone=architecture.trainable_blocks == 0,
            )
        return self._cams[architecture]

    def _network(self, model: ModelName) -> nn.Module:
        folder = self._stage.model(model)
        if model != "student":
            return load_teacher(self._stage, folder)
        network = self._stage.setup("student", pretrained=False).new_network()
        network.load_state_dict(folder.weights())
        return place(network, self._stage.device)

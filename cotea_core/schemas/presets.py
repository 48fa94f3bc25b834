"""What each preset means: which layers are frozen, and how the others are trained."""

import math
from typing import Literal, get_args

from pydantic import BaseModel

TaskName = Literal["classification", "segmentation"]
PresetName = Literal["fast", "finetune", "paper"]
PRESET_NAMES: tuple[PresetName, ...] = get_args(PresetName)

TrainableBlocks = int | Literal["all"]
NeckName = Literal["mlp", "none", "decoder", "aspp"]


class Recipe(BaseModel, frozen=True):
    """How a network is trained."""

    steps: int
    batch_size: int
    optimiser: Literal["adamw", "sgd"]
    learning_rate: float
    weight_decay: float
    decay: Literal["cosine", "steps", "poly"]
    backbone_rate: float = 1.0
    """This multiplies the learning rate of the backbone, and not that of the new layers."""
    head_first: float = 0.0
    """The backbone stays frozen for this share of the run, while the new layers warm up."""
    flip: bool = False
    zoom: bool = False
    """Images are augmented with random resized crops."""
    crop: int | None = None
    """A segmenter learns from crops of this many cells a side, or from whole images if None."""
    overlap_weight: float = 0.0
    """This weighs the soft IoU loss, which is added to cross-entropy."""


class Preset(BaseModel, frozen=True):
    backbone: str
    image_size: int = 224
    """Images are resized to this side. In segmentation it caps the longer side."""
    trainable_blocks: TrainableBlocks
    neck: NeckName
    recipe: Recipe
    """The recipe's `steps` are a minimum. Larger data gets `epochs` passes."""
    epochs: int
    student_changes: dict[str, float] = {}
    """The student's recipe differs from the teachers' in these fields."""
    live_teachers: bool = False
    """Teachers see the student's augmented images. Otherwise their outputs are computed once."""
    student_starts_from_teacher: bool = False
    warm_start_share: float = 1.0
    """A student that starts from a teacher gets this share of the steps and learning rate."""

    def steps_for(self, images: int, batch_size: int) -> int:
        return max(self.recipe.steps, self.epochs * math.ceil(images / batch_size))


_DINO_V2_SMALL = "vit_small_patch14_dinov2.lvd142m"

_CLASSIFICATION: dict[PresetName, Preset] = {
    "fast": Preset(
        backbone=_DINO_V2_SMALL,
        trainable_blocks=0,
        neck="mlp",
        recipe=Recipe(
            steps=300,
            batch_size=128,
            optimiser="adamw",
            learning_rate=2e-3,
            weight_decay=0.01,
            decay="cosine",
        ),
        epochs=10,
        student_changes={"learning_rate": 5e-4},
    ),
    "finetune": Preset(
        backbone=_DINO_V2_SMALL,
        trainable_blocks=3,
        neck="mlp",
        recipe=Recipe(
            steps=300,
            batch_size=32,
            optimiser="adamw",
            learning_rate=2e-3,
            weight_decay=0.01,
            decay="cosine",
            backbone_rate=0.1,
            head_first=0.1,
        ),
        epochs=5,
        student_starts_from_teacher=True,
    ),
    "paper": Preset(
        backbone="resnet50.tv_in1k",
        trainable_blocks="all",
        neck="none",
        recipe=Recipe(
            steps=100,
            batch_size=32,
            optimiser="sgd",
            learning_rate=0.005,
            weight_decay=5e-4,
            decay="steps",
            flip=True,
        ),
        epochs=100,
        live_teachers=True,
    ),
}

_DECODER_RECIPE = Recipe(
    steps=1000,
    batch_size=8,
    optimiser="adamw",
    learning_rate=2e-3,
    weight_decay=0.05,
    decay="cosine",
    crop=12,
    overlap_weight=1.0,
)

_SEGMENTATION: dict[PresetName, Preset] = {
    "fast": Preset(
        backbone=_DINO_V2_SMALL,
        image_size=1024,
        trainable_blocks=0,
        neck="decoder",
        recipe=_DECODER_RECIPE,
        epochs=10,
        student_starts_from_teacher=True,
        warm_start_share=0.4,
    ),
    "finetune": Preset(
        backbone=_DINO_V2_SMALL,
        image_size=1024,
        trainable_blocks=3,
        neck="decoder",
        recipe=_DECODER_RECIPE.model_copy(update={"backbone_rate": 0.02, "head_first": 0.1}),
        epochs=10,
        student_starts_from_teacher=True,
    ),
    "paper": Preset(
        backbone="resnet101.tv_in1k",
        image_size=1024,
        trainable_blocks="all",
        neck="aspp",
        recipe=Recipe(
            steps=1000,
            batch_size=1,
            optimiser="sgd",
            learning_rate=2.5e-3,
            weight_decay=5e-4,
            decay="poly",
            backbone_rate=0.1,
            flip=True,
        ),
        # The paper's 75,000 steps over Cityscapes.
        epochs=25,
        student_changes={"learning_rate": 1e-3, "backbone_rate": 1},
        live_teachers=True,
    ),
}

PRESETS: dict[TaskName, dict[PresetName, Preset]] = {
    "classification": _CLASSIFICATION,
    "segmentation": _SEGMENTATION,
}

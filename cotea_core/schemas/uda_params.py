"""What a job may set in `uda_params`, by method. No torch, so that the API can read it."""

from typing import Literal

from pydantic import Field

from cotea_core.schemas.base import Schema


class WeightParams(Schema):
    weight: float = Field(1.0, ge=0)
    """Of the adaptation loss, against 1 for the source's labels."""


class DdcParams(Schema):
    weight: float = Field(0.5, ge=0)
    """Of the squared distance between the domains' mean features."""


class CdanParams(WeightParams):
    entropy_conditioning: bool = True
    """CDAN+E: confident images count for more in the domain loss."""


class MccParams(WeightParams):
    temperature: float = Field(2.5, gt=0)
    """Softens the target's predictions before their confusion is measured."""


class DaanParams(Schema):
    global_weight: float = Field(0.05, ge=0)
    """Of the one discriminator that sees all classes."""
    class_weight: float = Field(0.01, ge=0)
    """Of each class's discriminator."""


class SrdcParams(Schema):
    sharpening: float = Field(1.0, ge=0, le=1)
    """β: the share of a target label that is the sharpened prediction. The rest is k-means'."""
    weigh_source: bool = True
    """Source images count for less the further they lie from their class in the target."""


class PdaParams(Schema):
    alignment: Literal["dann", "cdan", "ddc"] = "dann"
    """The method whose alignment loss is the second objective."""


class GsfdaParams(Schema):
    neighbours: int = Field(2, ge=1, le=100)
    """How many nearest target images a prediction should agree with."""
    sparsity: float = Field(0.15, ge=0)
    """The weight of the share of open gates, while the source is learnt."""


class CgctParams(Schema):
    threshold: float = Field(0.7, ge=0, le=1)
    """The confidence above which a target prediction becomes a label."""
    node_weight: float = Field(0.1, ge=0)
    """Of the graph head's cross-entropy."""
    edge_weight: float = Field(1.0, ge=0)
    """Of the loss that teaches the graph which images share a class."""


class FixBiParams(Schema):
    source_share: float = Field(0.7, ge=0.5, le=1)
    """λ of the source-dominant network's mixtures. Its peer's is 1 − λ."""
    warm_up: float = Field(0.5, ge=0, le=1)
    """The share of the run before the two networks teach each other."""


class SdatParams(Schema):
    radius: float = Field(0.02, ge=0)
    """ρ: how far uphill the weights are moved before the gradient is taken."""
    confusion_weight: float = Field(1.0, ge=0)
    """Of the MCC loss. 0 leaves SDAT on plain CDAN."""
    temperature: float = Field(2.0, gt=0)
    """Of the MCC loss."""


class ElsParams(SdatParams):
    smoothing: float = Field(0.1, ge=0, lt=0.5)
    """ε: the discriminator's labels are 1 − ε for the source and ε for the target."""


class MicParams(SdatParams):
    mask_ratio: float = Field(0.7, ge=0, lt=1)
    """The chance that a block of the image is hidden."""
    mask_grid: int = Field(4, ge=2, le=64)
    """Blocks along each side of the image."""
    teacher_decay: float = Field(0.9, ge=0, lt=1)
    """Of the moving average of the weights, which labels the whole images."""


class ShotParams(Schema):
    label_weight: float = Field(0.3, ge=0)
    """Of the cross-entropy on the clusters' labels, against 1 for the mutual information."""


class CdTransParams(Schema):
    distillation_weight: float = Field(1.0, ge=0)
    """Of the loss by which the cross-attention stream teaches the target's."""


class PropagationParams(Schema):
    neighbours: int = Field(10, ge=1, le=100)
    """How many nearest images each target image is joined to."""
    spread: float = Field(0.9, ge=0, lt=1)
    """The share of an image's label that comes from its neighbours in each round."""


class AdaptSegNetParams(Schema):
    weight: float = Field(0.001, ge=0)
    """Of the loss for masks that the discriminator takes for the target's."""


class FdaParams(Schema):
    beta: float = Field(0.01, ge=0, le=0.5)
    """β: the frequencies that are swapped, as a share of the image's shorter side."""
    entropy_weight: float = Field(0.005, ge=0)
    """Of the loss for uncertain pixels in the target."""


class DacsParams(Schema):
    threshold: float = Field(0.968, ge=0, le=1)
    """The target's labels weigh as much as the share of pixels that are this confident."""
    teacher_decay: float = Field(0.99, ge=0, lt=1)
    """Of the moving average of the weights, which labels the target."""


class DenseMicParams(DacsParams):
    mask_ratio: float = Field(0.7, ge=0, lt=1)
    """The chance that a block of the image is hidden."""
    mask_grid: int = Field(16, ge=2, le=64)
    """Blocks along the image's longer side."""

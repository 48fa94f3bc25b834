"""What a job may set in `uda_params`, by method."""

from typing import Literal

from pydantic import Field

from cotea_core.schemas.base import Schema


class WeightParams(Schema):
    weight: float = Field(1.0, ge=0)
    """The weight of the adaptation loss, against 1 for the source's labels."""


class DdcParams(Schema):
    weight: float = Field(0.5, ge=0)
    """The weight of the squared distance between the domains' mean features (linear MMD)."""


class CdanParams(WeightParams):
    entropy_conditioning: bool = True
    """Whether confident images count for more in the domain loss, as in CDAN+E."""


class MccParams(WeightParams):
    temperature: float = Field(2.5, gt=0)
    """The temperature that softens the target's probabilities in the class confusion loss."""


class DaanParams(Schema):
    global_weight: float = Field(0.05, ge=0)
    """The weight of the global discriminator's loss."""
    class_weight: float = Field(0.01, ge=0)
    """The weight of each class's discriminator's loss."""


class SrdcParams(Schema):
    sharpening: float = Field(1.0, ge=0, le=1)
    """β: the sharpened prediction's share of a pseudo-label. The rest comes from k-means."""
    weigh_source: bool = True
    """Whether source images count for less the further they lie from their class in the target."""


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
    """The confidence above which a target prediction becomes a pseudo-label."""
    node_weight: float = Field(0.1, ge=0)
    """The weight of the graph head's cross-entropy."""
    edge_weight: float = Field(1.0, ge=0)
    """The weight of the loss that teaches the graph which images share a class."""


class FixBiParams(Schema):
    source_share: float = Field(0.7, ge=0.5, le=1)
    """λ: the source's share in the source-dominant network's mixtures. Its peer's is 1 − λ."""
    warm_up: float = Field(0.5, ge=0, le=1)
    """The share of the run before the two networks teach each other."""


class SdatParams(Schema):
    radius: float = Field(0.02, ge=0)
    """ρ: the radius of the sharpness-aware (SAM) perturbation of the weights."""
    confusion_weight: float = Field(1.0, ge=0)
    """The weight of the MCC loss. 0 leaves SDAT on plain CDAN."""
    temperature: float = Field(2.0, gt=0)
    """The softmax temperature of the MCC loss."""


class ElsParams(SdatParams):
    smoothing: float = Field(0.1, ge=0, lt=0.5)
    """ε: the discriminator's labels are 1 − ε for the source and ε for the target."""


class MicParams(SdatParams):
    mask_ratio: float = Field(0.7, ge=0, lt=1)
    """The probability that a patch of the image is masked."""
    mask_grid: int = Field(4, ge=2, le=64)
    """The number of mask patches along each side of the image."""
    teacher_decay: float = Field(0.9, ge=0, lt=1)
    """The decay of the EMA teacher, which pseudo-labels the unmasked images."""


class ShotParams(Schema):
    label_weight: float = Field(0.3, ge=0)
    """The weight of the pseudo-labels' cross-entropy, against 1 for the mutual information."""


class CdTransParams(Schema):
    distillation_weight: float = Field(1.0, ge=0)
    """The weight of the loss by which the cross-attention stream teaches the target's."""


class PropagationParams(Schema):
    neighbours: int = Field(10, ge=1, le=100)
    """How many nearest images each target image is joined to."""
    spread: float = Field(0.9, ge=0, lt=1)
    """The share of an image's label that comes from its neighbours in each round."""


class AdaptSegNetParams(Schema):
    weight: float = Field(0.001, ge=0)
    """The weight of the adversarial loss on the target's predicted masks."""


class FdaParams(Schema):
    beta: float = Field(0.01, ge=0, le=0.5)
    """β: the frequencies that are swapped, as a share of the image's shorter side."""
    entropy_weight: float = Field(0.005, ge=0)
    """The weight of the entropy loss on the target's pixels."""


class DacsParams(Schema):
    threshold: float = Field(0.968, ge=0, le=1)
    """The pseudo-labels' weight is the share of pixels whose confidence reaches this."""
    teacher_decay: float = Field(0.99, ge=0, lt=1)
    """The decay of the EMA teacher, which pseudo-labels the target."""


class DenseMicParams(DacsParams):
    mask_ratio: float = Field(0.7, ge=0, lt=1)
    """The probability that a patch of the image is masked."""
    mask_grid: int = Field(16, ge=2, le=64)
    """The number of mask patches along the image's longer side."""

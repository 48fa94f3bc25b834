"""The table of methods: names, citations and parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import Field

from cotea_core.schemas import uda_params
from cotea_core.schemas.base import Schema
from cotea_core.schemas.presets import PRESET_NAMES, PresetName, TaskName


class NoParams(Schema):
    pass


class GammaParams(Schema):
    gamma_alpha: float = Field(10.0, gt=0)
    """γ ~ Beta(gamma_alpha, gamma_beta), drawn per batch, weighs a domain's own teacher."""
    gamma_beta: float = Field(1.0, gt=0)


@dataclass(frozen=True)
class MethodEntry:
    summary: str
    citation: str
    implementation: str
    """The `module:Class` in `cotea_core.methods`, or a function if it trains several networks."""
    params: type[Schema] = NoParams
    tasks: tuple[TaskName, ...] = ("classification",)
    presets: tuple[PresetName, ...] = PRESET_NAMES
    needs: Literal["features", "attention", "pixels"] | None = None
    """What must be trainable: some layer, a transformer's blocks, or the whole backbone."""
    may_keep_source_teacher: bool = False
    """Whether its teacher is compared with the source teacher before the student learns."""
    variants: Mapping[TaskName, tuple[str, type[Schema]]] = field(default_factory=dict)
    """The `implementation` and `params` of a task that has its own."""

    def for_task(self, task: TaskName) -> "MethodEntry":
        implementation, params = self.variants.get(task, (self.implementation, self.params))
        return replace(self, implementation=implementation, params=params)


_BOTH: tuple[TaskName, ...] = ("classification", "segmentation")
_CO_TEACHING = "Tian, Wei, Li: Co-Teaching for Unsupervised Domain Adaptation and Expansion"

UDA_METHODS = {
    "auto": MethodEntry(
        "Labels the target by the consensus of unlike classifiers, which copes with another class "
        "mix, and keeps the source teacher where adapting looks harmful. For segmentation, it "
        "learns its own masks on the target.",
        "cotea's own: see docs/auto.md",
        "auto.teacher:train_auto",
        tasks=_BOTH,
        may_keep_source_teacher=True,
        variants={"segmentation": ("segmentation.dacs:DenseAuto", NoParams)},
    ),
    "ddc": MethodEntry(
        "Pulls the two domains' mean features together.",
        "Deep Domain Confusion: Maximizing for Domain Invariance, arXiv 2014",
        "ddc:Ddc",
        uda_params.DdcParams,
        needs="features",
    ),
    "dann": MethodEntry(
        "Learns features from which a discriminator cannot tell the domain.",
        "Domain-Adversarial Training of Neural Networks, JMLR 2016",
        "dann:Dann",
        uda_params.WeightParams,
    ),
    "cdan": MethodEntry(
        "DANN with a discriminator that also sees the predicted class.",
        "Conditional Adversarial Domain Adaptation, NeurIPS 2018",
        "cdan:Cdan",
        uda_params.CdanParams,
    ),
    "mcc": MethodEntry(
        "Minimises the confusion between classes on the target. Assumes that all occur there.",
        "Minimum Class Confusion for Versatile Domain Adaptation, ECCV 2020",
        "mcc:Mcc",
        uda_params.MccParams,
    ),
    "daan": MethodEntry(
        "Balances one discriminator for all classes against one for each class.",
        "Transfer Learning with Dynamic Adversarial Adaptation Network, ICDM 2019",
        "daan:Daan",
        uda_params.DaanParams,
    ),
    "srdc": MethodEntry(
        "Clusters the target, with the source's classes as a guide.",
        "Unsupervised Domain Adaptation via Structurally Regularized Deep Clustering, CVPR 2020",
        "srdc:Srdc",
        uda_params.SrdcParams,
    ),
    "pda": MethodEntry(
        "Steps so as to serve the source's labels, an alignment loss and the target's clusters.",
        "Pareto Domain Adaptation, NeurIPS 2021",
        "pda:Pda",
        uda_params.PdaParams,
    ),
    "gsfda": MethodEntry(
        "Makes neighbours in the target agree, in channels that the source does not use.",
        "Generalized Source-free Domain Adaptation, ICCV 2021",
        "gsfda:Gsfda",
        uda_params.GsfdaParams,
    ),
    "cgct": MethodEntry(
        "CDAN with a graph head, whose confident predictions become labels.",
        "Curriculum Graph Co-Teaching for Multi-Target Domain Adaptation, CVPR 2021",
        "cgct:Cgct",
        uda_params.CgctParams,
    ),
    "fixbi": MethodEntry(
        "Two networks learn fixed mixtures of the domains, then teach each other.",
        "FixBi: Bridging Domain Spaces for Unsupervised Domain Adaptation, CVPR 2021",
        "fixbi:FixBi",
        uda_params.FixBiParams,
    ),
    "sdat": MethodEntry(
        "CDAN and MCC, at a flat minimum of the task's loss.",
        "A Closer Look at Smoothness in Domain Adversarial Training, ICML 2022",
        "sdat:Sdat",
        uda_params.SdatParams,
    ),
    "els": MethodEntry(
        "SDAT with smoothed labels for the discriminator.",
        "Free Lunch for Domain Adversarial Training: Environment Label Smoothing, ICLR 2023",
        "sdat:Els",
        uda_params.ElsParams,
    ),
    "cdtrans": MethodEntry(
        "Attends from source images to like target images. Needs a vision transformer.",
        "CDTrans: Cross-domain Transformer for Unsupervised Domain Adaptation, ICLR 2022",
        "cdtrans:CdTrans",
        uda_params.CdTransParams,
        presets=("finetune", "paper"),
        needs="attention",
    ),
    "shot": MethodEntry(
        "Fits the target's features to the source's frozen classifier.",
        "Do We Really Need to Access the Source Data? Source Hypothesis Transfer for "
        "Unsupervised Domain Adaptation, ICML 2020",
        "shot:Shot",
        uda_params.ShotParams,
    ),
    "mic": MethodEntry(
        "SDAT, or DACS in segmentation, that also predicts from masked target images. Trains the "
        "whole backbone.",
        "MIC: Masked Image Consistency for Context-Enhanced Domain Adaptation, CVPR 2023",
        "mic:Mic",
        uda_params.MicParams,
        presets=("finetune", "paper"),
        needs="pixels",
        tasks=_BOTH,
        variants={"segmentation": ("segmentation.dacs:DenseMic", uda_params.DenseMicParams)},
    ),
    "propagation": MethodEntry(
        "Spreads the source's predictions among neighbours in the target, and learns them.",
        "cotea's own: see docs/methods.md",
        "propagation:Propagation",
        uda_params.PropagationParams,
    ),
    "adaptsegnet": MethodEntry(
        "Makes the target's masks look like the source's, to a discriminator.",
        "Learning to Adapt Structured Output Space for Semantic Segmentation, CVPR 2018",
        "segmentation.adaptsegnet:AdaptSegNet",
        uda_params.AdaptSegNetParams,
        tasks=("segmentation",),
    ),
    "fda": MethodEntry(
        "Gives source images the target's lighting and colour. Trains the whole backbone.",
        "FDA: Fourier Domain Adaptation for Semantic Segmentation, CVPR 2020",
        "segmentation.fda:Fda",
        uda_params.FdaParams,
        tasks=("segmentation",),
        presets=("finetune", "paper"),
        needs="pixels",
    ),
    "dacs": MethodEntry(
        "Pastes source classes into target images, which an EMA teacher pseudo-labels.",
        "DACS: Domain Adaptation via Cross-domain Mixed Sampling, WACV 2021",
        "segmentation.dacs:Dacs",
        uda_params.DacsParams,
        tasks=("segmentation",),
    ),
}

STUDENT_METHODS = {
    "ct": MethodEntry(
        "Co-Teaching: kdct and mict together. In segmentation, where mixup harms, kdct alone.",
        _CO_TEACHING,
        "students:Ct",
        GammaParams,
        tasks=_BOTH,
        variants={"segmentation": ("students:KdCt", GammaParams)},
    ),
    "kdct": MethodEntry(
        "Both teachers teach on both domains; a domain's own teacher leads.",
        _CO_TEACHING,
        "students:KdCt",
        GammaParams,
        tasks=_BOTH,
    ),
    "mict": MethodEntry(
        "Learns blends of a source and a target image.", _CO_TEACHING, "students:MiCt"
    ),
    "kdde": MethodEntry(
        "Each teacher teaches on its own domain only.",
        "Unsupervised Domain Expansion for Visual Categorization, ACM TOMM 2021",
        "students:Kdde",
        tasks=_BOTH,
    ),
    "multit": MethodEntry(
        "Learns the teachers' average on both domains.",
        "Learning from Multiple Teacher Networks, KDD 2017",
        "students:MultiT",
        tasks=_BOTH,
    ),
}

"""Small jobs on real pretrained backbones."""

from cotea_core.data.files.access import DataAccess
from cotea_core.pipeline import run_stage
from cotea_core.spec import JobSpec
from cotea_core.stages import StageContext, stage_graph

RESNET, DINO = "resnet18.tv_in1k", "vit_small_patch14_dinov2.lvd142m"


def small_job(training=(), **fields):
    return JobSpec.model_validate(
        {
            "source": {"train": "mnist/train", "test": "mnist/test"},
            "target": {"train": "optdigits/train", "test": "optdigits/test"},
            "backbone": RESNET,
            "training": {"steps": 4, "batch_size": 4, "image_size": 32, **dict(training)},
            **fields,
        }
    )


def context_for(root, **options):
    return StageContext(DataAccess(root), threads=1, **options)


def run_stages(spec, folder, context, until="export"):
    folders = {}
    for name, needs in stage_graph(spec).items():
        folders[name] = folder / name
        folders[name].mkdir(parents=True)
        run_stage(name, spec, {need: folders[need] for need in needs}, folders[name], context)
        if name == until:
            break
    return folders

"""A job with every default filled in: the networks, and how each is trained."""

import math
from collections.abc import Mapping
from typing import Literal, get_args

from pydantic import BaseModel

from cotea_core.data.dataset.job_manifests import JobManifests, longest_side_within, typical_size
from cotea_core.data.images.load import Size
from cotea_core.networks.backbones import fit_backbone
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.catalog import UDA_METHODS
from cotea_core.schemas.presets import PRESETS, THUMBNAIL_BACKBONE, THUMBNAIL_SIZES, Preset, Recipe
from cotea_core.spec import JobSpec
from cotea_core.tasks.segmentation.backbones import fit_dense_backbone

Role = Literal["teachers", "student"]

_NOMINAL_SIZE = (512, 512)


class RolePlan(BaseModel, frozen=True):
    architecture: Architecture
    recipe: Recipe


class Plan(BaseModel, frozen=True):
    teachers: RolePlan
    student: RolePlan
    live_teachers: bool
    student_starts_from_teacher: bool


def suited_to_thumbnails(spec: JobSpec, manifests: JobManifests) -> JobSpec:
    """Gives `finetune` a small CNN where every image is tiny and the job names no network.

    Blown up to 224 pixels for a transformer's top blocks, they train far slower and adapt worse.
    """
    training = spec.training
    chosen = {spec.backbone, spec.student_backbone, training.image_size, training.trainable_blocks}
    needs_transformer = UDA_METHODS[spec.uda_method].needs == "attention"
    finetunes_classifier = (spec.task, spec.preset) == ("classification", "finetune")
    if not finetunes_classifier or chosen != {None} or needs_transformer:
        return spec
    longest = longest_side_within(THUMBNAIL_SIZES[-1], manifests)
    if longest is None:
        return spec
    size = next(size for size in THUMBNAIL_SIZES if longest <= size)
    # At this size a plain crop has only a few pixels to move in.
    training = training.model_copy(update={"image_size": size, "zoom": training.zoom is not False})
    return spec.model_copy(update={"backbone": THUMBNAIL_BACKBONE, "training": training})


def architecture_for(spec: JobSpec, role: Role, typical: Size = _NOMINAL_SIZE) -> Architecture:
    """A segmenter takes the shape of the `typical` image."""
    preset, training = _preset_for(spec, role), spec.training
    own = role == "student" and _has_own_backbone(spec)
    backbone = (spec.student_backbone if own else spec.backbone) or preset.backbone
    field = "student_backbone" if own else "backbone"
    blocks = training.trainable_blocks
    blocks = preset.trainable_blocks if blocks is None else blocks
    if spec.task == "segmentation":
        scale = (training.image_size or min(max(typical), preset.image_size)) / max(typical)
        size = round(typical[0] * scale), round(typical[1] * scale)
        return fit_dense_backbone(backbone, size, blocks, preset.neck, field)
    side = training.image_size or preset.image_size
    side, blocks, width = fit_backbone(backbone, side, blocks, field)
    return Architecture(
        backbone=backbone, image_size=side, trainable_blocks=blocks, width=width, neck=preset.neck
    )


def architectures_for(spec: JobSpec, manifests: JobManifests) -> dict[Role, Architecture]:
    """Both roles' networks, fitted to the job's images."""
    typical = typical_size(manifests) if spec.task == "segmentation" else _NOMINAL_SIZE
    return {role: architecture_for(spec, role, typical) for role in get_args(Role)}


def make_plan(
    spec: JobSpec,
    architectures: Mapping[Role, Architecture],
    source_images: int,
    target_images: int,
) -> Plan:
    teachers, student = architectures["teachers"], architectures["student"]
    shared = _preset_for(spec, "teachers")
    warm = shared.student_starts_from_teacher and teachers == student and not spec.teachers.target

    def plan(role: Role) -> RolePlan:
        preset, training = _preset_for(spec, role), spec.training
        # The paper's epoch is a pass over the source.
        images = source_images if spec.preset == "paper" else max(source_images, target_images)
        steps = preset.steps_for(images, training.batch_size or preset.recipe.batch_size)
        share = preset.warm_share if warm and role == "student" else 1
        changes = {
            "steps": round(steps * share),
            "learning_rate": preset.recipe.learning_rate * share,
            **(preset.student_changes if role == "student" else {}),
            **training.model_dump(include=set(Recipe.model_fields), exclude_none=True),
        }
        if training.crop_size and (grid := architectures[role].grid):
            changes["crop"] = math.ceil(training.crop_size / grid.cell)
        recipe = preset.recipe.model_copy(update=changes)
        return RolePlan(architecture=architectures[role], recipe=recipe)

    same_inputs = (
        teachers.cut_at_pixels
        and student.cut_at_pixels
        and teachers.input_size == student.input_size
    )
    return Plan(
        teachers=plan("teachers"),
        student=plan("student"),
        live_teachers=shared.live_teachers and same_inputs,
        student_starts_from_teacher=warm,
    )


def _has_own_backbone(spec: JobSpec) -> bool:
    return spec.student_backbone not in (
        None,
        spec.backbone or PRESETS[spec.task][spec.preset].backbone,
    )


def _preset_for(spec: JobSpec, role: Role) -> Preset:
    # A small student's frozen features could not hold what stronger teachers know.
    own_student = role == "student" and _has_own_backbone(spec)
    # The recipe for a head alone would wreck pretrained blocks.
    if spec.preset == "fast" and (own_student or spec.training.trainable_blocks):
        return PRESETS[spec.task]["finetune"]
    return PRESETS[spec.task][spec.preset]

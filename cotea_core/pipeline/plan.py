"""A job with every default filled in: the networks, and how each is trained."""

from collections.abc import Mapping

from pydantic import BaseModel

from cotea_core.data.dataset.job_manifests import JobManifests
from cotea_core.data.images.load import Size
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.presets import PRESETS, Preset, Recipe
from cotea_core.spec import JobSpec
from cotea_core.tasks import TASKS

Role = str
"""A network's name in the plan: "student", "teachers", or that of another candidate teacher."""


class RolePlan(BaseModel, frozen=True):
    architecture: Architecture
    recipe: Recipe


class Plan(BaseModel, frozen=True, extra="allow"):
    """Any further candidate for the teachers' network is an extra field, named by its role."""

    __pydantic_extra__: dict[Role, RolePlan]

    teachers: RolePlan
    student: RolePlan
    live_teachers: bool
    student_starts_from_teacher: bool

    @property
    def roles(self) -> dict[Role, RolePlan]:
        return {"teachers": self.teachers, **self.__pydantic_extra__, "student": self.student}


def architecture_for(spec: JobSpec, role: Role, shape: Size | None = None) -> Architecture:
    """Returns the role's network. `shape` is that of the job's images, where the task needs it."""
    preset, training = _preset_for(spec, role), spec.training
    field = "student_backbone" if role == "student" and _has_own_backbone(spec) else "backbone"
    asked = {
        "backbone": getattr(spec, field) or None,
        "trainable_blocks": training.trainable_blocks,
    }
    preset = preset.model_copy(update={k: v for k, v in asked.items() if v is not None})
    return TASKS[spec.task].planning.architecture(preset, training.image_size, shape, field)


def fit_to_images(
    spec: JobSpec, manifests: JobManifests
) -> tuple[JobSpec, dict[Role, Architecture]]:
    """Returns the job with defaults that suit its images, and each role's network."""
    spec, shape = TASKS[spec.task].planning.suit_images(spec, manifests)
    return spec, {role: architecture_for(spec, role, shape) for role in ("teachers", "student")}


def make_plan(
    spec: JobSpec,
    architectures: Mapping[Role, Architecture],
    source_images: int,
    target_images: int,
) -> Plan:
    student, shared = architectures["student"], _preset_for(spec, "teachers")
    planning = TASKS[spec.task].planning
    same_network = set(architectures.values()) == {student}
    warm = shared.student_starts_from_teacher and same_network and not spec.teachers.target

    def plan(role: Role) -> RolePlan:
        preset, training = _preset_for(spec, role), spec.training
        # The paper's epoch is a pass over the source.
        images = source_images if spec.preset == "paper" else max(source_images, target_images)
        steps = preset.steps_for(images, training.batch_size or preset.recipe.batch_size)
        share = preset.warm_start_share if warm and role == "student" else 1
        changes = {
            "steps": round(steps * share),
            "learning_rate": preset.recipe.learning_rate * share,
            **(preset.student_changes if role == "student" else {}),
            **training.model_dump(include=set(Recipe.model_fields), exclude_none=True),
        }
        if training.crop_size:
            changes["crop"] = planning.crop(training.crop_size, architectures[role])
        recipe = preset.recipe.model_copy(update=changes)
        return RolePlan(architecture=architectures[role], recipe=recipe)

    same_inputs = all(
        each.trains_all_layers and each.input_size == student.input_size
        for each in architectures.values()
    )
    return Plan(
        **{role: plan(role) for role in architectures},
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

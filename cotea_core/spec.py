"""A job, as users write it."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from cotea_core.schemas.base import Schema
from cotea_core.schemas.catalog import STUDENT_METHODS, UDA_METHODS
from cotea_core.schemas.manifest import Manifest
from cotea_core.schemas.presets import PresetName, TaskName
from cotea_core.schemas.splits import Split

if TYPE_CHECKING:
    UdaMethodName = str
    StudentMethodName = str
else:
    UdaMethodName = Literal[tuple(UDA_METHODS)]
    StudentMethodName = Literal[tuple(STUDENT_METHODS)]

# timm would take `hf-hub:…` and `local-dir:…` too, and read from wherever they point.
BackboneName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=200)]


class DomainSpec(Schema):
    train: Manifest
    test: Manifest | None = None
    """Labelled images that are only ever scored."""


class Training(Schema):
    """Overrides of the preset. They apply to both teachers and the student."""

    steps: int | None = Field(None, ge=1, le=10_000_000)
    batch_size: int | None = Field(None, ge=1, le=4096)
    """Images per domain in a step. Classification needs 2 or more."""
    image_size: int | None = Field(None, ge=16, le=2048)
    """The side of the square that images are resized to or, in segmentation, the longer side."""
    crop_size: int | None = Field(None, ge=32, le=2048)
    """The side of the windows that a segmenter learns from, at `image_size`."""
    learning_rate: float | None = Field(None, gt=0, le=10)
    backbone_rate: float | None = Field(None, gt=0, le=100)
    """The learning rate of the backbone's trained blocks, as a multiple of `learning_rate`."""
    trainable_blocks: Annotated[int, Field(ge=0, le=1000)] | Literal["all"] | None = None
    """How many of the backbone's top blocks are trained."""
    flip: bool | None = None
    """Mirror training images at random. Applies where the whole backbone is trained."""
    zoom: bool | None = None
    """Crop training images to a random size. Applies where the whole backbone is trained."""


class StoredTeachers(Schema):
    """Stored models that stand in for a teacher, whose stage is then skipped."""

    source: str | None = Field(None, min_length=1, max_length=200)
    target: str | None = Field(None, min_length=1, max_length=200)


class JobSpec(Schema):
    task: TaskName = "classification"
    source: DomainSpec
    """Labelled images. Without `test`, part of `train` is held out for scoring."""
    target: DomainSpec
    """The new domain. Labels in its `train` are never read."""
    uda_method: UdaMethodName = "auto"
    uda_params: dict[str, Any] = Field(default_factory=dict)
    student_method: StudentMethodName = "ct"
    student_params: dict[str, Any] = Field(default_factory=dict)
    preset: PresetName = "fast"
    backbone: BackboneName | None = None
    """A timm model with pretrained weights."""
    student_backbone: BackboneName | None = None
    teachers: StoredTeachers = StoredTeachers()
    training: Training = Training()
    classes: list[Annotated[str, Field(min_length=1)]] | None = Field(None, min_length=2)
    """The classes, in order. They name integer labels and mask values, from 0."""
    skip_unreadable: bool = False
    """Leave out images that cannot be read, instead of failing."""
    seed: int = Field(0, ge=0, lt=2**32)

    def manifests(self) -> dict[Split, Manifest]:
        """The manifest of each split that the job gives."""
        found = {split: getattr(getattr(self, split.domain), split.role) for split in Split}
        return {split: manifest for split, manifest in found.items() if manifest is not None}

    @field_validator("uda_method", "student_method")
    @classmethod
    def _fit_the_task(cls, name: str, info: ValidationInfo) -> str:
        table = UDA_METHODS if info.field_name == "uda_method" else STUDENT_METHODS
        if (task := info.data.get("task")) and task not in table[name].tasks:
            others = ", ".join(other for other, entry in table.items() if task in entry.tasks)
            message = "{name} is not for {task}. Set `task`, or choose one of {others}"
            raise PydanticCustomError(
                "wrong_task", message, {"name": name, "task": task, "others": others}
            )
        return name

    @field_validator("uda_params", "student_params")
    @classmethod
    def _fit_the_method(cls, params: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        field, table = (
            ("uda_method", UDA_METHODS)
            if info.field_name == "uda_params"
            else ("student_method", STUDENT_METHODS)
        )
        if field in info.data and "task" in info.data:
            table[info.data[field]].for_task(info.data["task"]).params.model_validate(params)
        return params

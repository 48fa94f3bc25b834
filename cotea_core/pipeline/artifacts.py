"""One run of one stage: the folders that it reads, and the one that it writes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from safetensors.torch import load_file
from torch import Tensor, nn

from cotea_core.data.dataset.job_manifests import JobManifests
from cotea_core.data.dataset.prepared import PreparedData
from cotea_core.methods.auto.selection import UntrainedView, choose, choose_for_masks
from cotea_core.networks.device import best_device
from cotea_core.networks.network import save_weights
from cotea_core.pipeline.plan import Plan, Role
from cotea_core.progress import Progress
from cotea_core.schemas.report import Choice
from cotea_core.schemas.splits import SplitName
from cotea_core.spec import JobSpec
from cotea_core.stages import StageContext
from cotea_core.tasks import TASKS
from cotea_core.tasks.base import Task
from cotea_core.tasks.outputs import at_points
from cotea_core.tasks.segmentation.estimate import SAMPLED_MASKS
from cotea_core.training.batches import Inputs, TrainingData
from cotea_core.training.checkpoints import Checkpoints
from cotea_core.training.method import Setup
from cotea_core.training.predict import evaluating, scan_chunks
from cotea_core.training.trainer import Curve, Trainer

DEVICE_FILE = "device.txt"


class Preparation(BaseModel):
    plan: Plan
    encoders: dict[Role, str]
    """The name under which each role's inputs are stored."""


@dataclass(frozen=True)
class PreparedFolder:
    path: Path
    task: Task

    @cached_property
    def data(self) -> PreparedData:
        return PreparedData(self.path)

    @property
    def plan(self) -> Plan:
        return self._preparation.plan

    def write(self, preparation: Preparation) -> None:
        (self.path / "plan.json").write_text(preparation.model_dump_json(), encoding="utf-8")

    def inputs(self, role: Role, split: SplitName, device: torch.device) -> Inputs:
        rows = self.data.inputs(split, self._preparation.encoders[role])
        plan = self.plan.roles[role]
        return self.task.training.inputs(rows, plan.architecture, plan.recipe, device)

    def truth(self, split: SplitName) -> Sequence[np.ndarray] | np.ndarray:
        """Each image's class, or its mask."""
        return self.task.training.ground_truth(self.data, split)

    def training_data(self, role: Role, device: torch.device) -> TrainingData:
        source = self.inputs(role, "source_train", device)
        labels = source.table(self.truth("source_train"))
        return TrainingData(source, labels, self.inputs(role, "target_train", device))

    @cached_property
    def _preparation(self) -> Preparation:
        return Preparation.model_validate_json((self.path / "plan.json").read_bytes())


class ModelNotes(BaseModel):
    method: str | None
    """None for a stored model, which was not trained here."""
    params: dict[str, Any] = {}
    curves: dict[str, Curve] = {}


@dataclass(frozen=True)
class ModelFolder:
    """A teacher or the student, with the outputs that later stages need of it."""

    path: Path

    @cached_property
    def notes(self) -> ModelNotes:
        return ModelNotes.model_validate_json((self.path / "notes.json").read_bytes())

    def write_notes(self, notes: ModelNotes) -> None:
        (self.path / "notes.json").write_text(notes.model_dump_json(), encoding="utf-8")

    def weights(self) -> dict[str, Tensor]:
        return load_file(self.path / "top.safetensors")

    def write_weights(self, state: Mapping[str, Tensor]) -> None:
        save_weights(state, self.path / "top.safetensors")

    def untrained_view(self) -> UntrainedView | None:
        """Only a teacher that is yet to be weighed against the source teacher leaves one."""
        file = self.path / "untrained.safetensors"
        if not file.exists():
            return None
        stored = load_file(file)
        # A job that 0.1.0 left unfinished lacks the second, and is judged by its gain alone.
        return UntrainedView(stored["features"], stored.get("unshifted", torch.tensor(False)))

    def write_untrained_view(self, view: UntrainedView) -> None:
        save_weights(view._asdict(), self.path / "untrained.safetensors")

    def outputs(self, split: SplitName) -> np.ndarray:
        """What the task keeps of its logits, mapped read-only from disk."""
        rows: np.ndarray = np.load(self.path / f"{split}.npy", mmap_mode="r")
        return rows

    def write_outputs(self, split: SplitName, images: int, chunks: Iterable[np.ndarray]) -> None:
        # Not through a map of the file, which a full disk would answer with a crash.
        with (self.path / f"{split}.npy").open("wb") as stream:
            for chunk in chunks:
                if not stream.tell():
                    layout = {
                        "descr": chunk.dtype.str,
                        "fortran_order": False,
                        "shape": (images, *chunk.shape[1:]),
                    }
                    np.lib.format.write_array_header_1_0(stream, layout)
                stream.write(chunk.tobytes())


@dataclass(frozen=True)
class Stage:
    spec: JobSpec
    inputs: Mapping[str, Path]
    output: Path
    context: StageContext
    manifests: JobManifests | None = None
    """`prepare` takes these over, if the job's check has just parsed them in this process."""

    @cached_property
    def device(self) -> torch.device:
        return best_device()

    def earlier_devices(self) -> dict[str, str]:
        """What each stage that this one reads ran on, where its folder says so."""
        files = {name: folder / DEVICE_FILE for name, folder in self.inputs.items()}
        return {name: file.read_text() for name, file in files.items() if file.exists()}

    @cached_property
    def progress(self) -> Progress:
        return Progress(self.context.monitor)

    @cached_property
    def prepared(self) -> PreparedFolder:
        return PreparedFolder(self.inputs["prepare"], TASKS[self.spec.task])

    @cached_property
    def choice(self) -> Choice | None:
        """`auto`'s last word waits for both teachers, so that they can train side by side."""
        source, target = self._folder("source_teacher"), self._folder("target_teacher")
        summary = self.prepared.data.summary
        outputs = [each.outputs("target_train") for each in (target, source)]
        if target.notes.method == "auto":
            adapted, unadapted = (at_points(each[:SAMPLED_MASKS]) for each in outputs)
            return choose_for_masks(adapted, unadapted, summary.classes)
        if (view := target.untrained_view()) is None or target.notes.method is None:
            return None
        logits = [torch.tensor(each) for each in outputs]
        counts = summary.splits["source_train"].per_class or {}
        return choose(view, target.notes.method, logits[0], logits[1], counts)

    def model(self, name: str) -> ModelFolder:
        """The model that has the role `name`."""
        if name == "target_teacher" and self.choice and self.choice.teacher == "source_teacher":
            name = "source_teacher"
        return self._folder(name)

    def _folder(self, name: str) -> ModelFolder:
        """An earlier stage's output. `prepare` holds the stand-in for a skipped teacher's."""
        return ModelFolder(self.inputs.get(name, self.prepared.path / name))

    def setup(self, role: Role, *, pretrained: bool = True) -> Setup:
        plan = self.prepared.plan.roles[role]
        return Setup(
            self.prepared.task.training.for_recipe(plan.recipe),
            len(self.prepared.data.classes),
            plan.architecture,
            self.prepared.training_data(role, self.device),
            pretrained,
        )

    def trainer(self, role: Role) -> Trainer:
        recipe = self.prepared.plan.roles[role].recipe
        return Trainer(recipe, self.spec.seed, Checkpoints(self.context))

    def split_progress(self, role: Role) -> list[Progress]:
        """Between training and `write_model`. A step costs about three forward passes."""
        recipe = self.prepared.plan.roles[role].recipe
        images = sum(split.images for split in self.prepared.data.summary.splits.values())
        return self.progress.split(3 * recipe.steps * recipe.batch_size, images)

    def write_model(
        self, role: Role, network: nn.Module, notes: ModelNotes, progress: Progress
    ) -> None:
        folder = ModelFolder(self.output)
        folder.write_notes(notes)
        folder.write_weights(network.state_dict())
        teaches_from_outputs = role == "teachers" and not self.prepared.plan.live_teachers
        splits = {
            split: self.prepared.inputs(role, split, self.device)
            for split in self.prepared.data.splits
            if split != "source_train" or teaches_from_outputs
        }
        parts = progress.split(*map(len, splits.values()))
        keep = TASKS[self.spec.task].postprocessor.to_stored
        for (split, inputs), part in zip(splits.items(), parts, strict=True):
            with evaluating(network):
                logits = scan_chunks(lambda chunk: network(chunk).logits, inputs, part)
                folder.write_outputs(
                    split, len(inputs), (keep(each.cpu().numpy()) for each in logits)
                )

"""One run of one stage: the folders that it reads, and the one that it writes."""

from collections.abc import Iterable, Mapping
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
from cotea_core.methods.auto.selection import UntrainedView
from cotea_core.networks.device import best_device
from cotea_core.networks.network import save_weights
from cotea_core.pipeline.plan import Plan, Role
from cotea_core.progress import Progress
from cotea_core.schemas.report import Choice, ModelName
from cotea_core.schemas.splits import Split
from cotea_core.spec import JobSpec
from cotea_core.stages import StageContext
from cotea_core.tasks import TASKS
from cotea_core.tasks.base import Task
from cotea_core.training.batches import Inputs, TrainingData
from cotea_core.training.checkpoints import Checkpoints
from cotea_core.training.method import Setup
from cotea_core.training.predict import evaluating, predict_chunks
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

    def inputs(self, role: Role, split: Split, device: torch.device) -> Inputs:
        rows = self.data.inputs(split, self._preparation.encoders[role])
        plan = self.plan.roles[role]
        return self.task.training.inputs(rows, plan.architecture, plan.recipe, device)

    def training_data(self, role: Role, device: torch.device) -> TrainingData:
        source = self.inputs(role, Split.SOURCE_TRAIN, device)
        labels = source.table(self.task.training.ground_truth(self.data, Split.SOURCE_TRAIN))
        return TrainingData(source, labels, self.inputs(role, Split.TARGET_TRAIN, device))

    @cached_property
    def _preparation(self) -> Preparation:
        return Preparation.model_validate_json((self.path / "plan.json").read_bytes())


class ModelNotes(BaseModel):
    method: str | None
    """This is None for a stored model, which was not trained here."""
    params: dict[str, Any] = {}
    curves: dict[str, Curve] = {}
    choice: Choice | None = None
    """A student records here which teacher it took for the target."""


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
        """Loads the target's pretrained features, which only `auto`'s teacher stores."""
        file = self.path / "untrained.safetensors"
        if not file.exists():
            return None
        stored = load_file(file)
        # A job that 0.1.0 left unfinished lacks the second, and is judged by its gain alone.
        return UntrainedView(stored["features"], stored.get("unshifted", torch.tensor(False)))

    def write_untrained_view(self, view: UntrainedView) -> None:
        save_weights(view._asdict(), self.path / "untrained.safetensors")

    def outputs(self, split: Split) -> np.ndarray:
        """The model's stored outputs on a split, mapped read-only from disk."""
        rows: np.ndarray = np.load(self.path / f"{split}.npy", mmap_mode="r")
        return rows

    def write_outputs(self, split: Split, images: int, chunks: Iterable[np.ndarray]) -> None:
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
        """The device of each stage that this one reads, where its folder names it."""
        files = {name: folder / DEVICE_FILE for name, folder in self.inputs.items()}
        return {name: file.read_text() for name, file in files.items() if file.exists()}

    @cached_property
    def progress(self) -> Progress:
        return Progress(self.context.monitor)

    @cached_property
    def prepared(self) -> PreparedFolder:
        return PreparedFolder(self.inputs["prepare"], TASKS[self.spec.task])

    def model(self, name: ModelName) -> ModelFolder:
        """The folder of the stage `name`. `prepare` holds the stand-in for a skipped teacher's."""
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
        """Shares progress between training and `write_model`. A step costs about three passes."""
        recipe = self.prepared.plan.roles[role].recipe
        images = sum(split.images for split in self.prepared.data.summary.splits.values())
        return self.progress.split(3 * recipe.steps * recipe.batch_size, images)

    def write_model(
        self, role: Role, network: nn.Module, notes: ModelNotes, progress: Progress
    ) -> None:
        folder = ModelFolder(self.output)
        folder.write_notes(notes)
        folder.write_weights(network.state_dict())
        teaches_from_outputs = role != "student" and not self.prepared.plan.live_teachers
        splits = {
            split: self.prepared.inputs(role, split, self.device)
            for split in self.prepared.data.splits
            if split != Split.SOURCE_TRAIN or teaches_from_outputs
        }
        parts = progress.split(*map(len, splits.values()))
        to_stored = self.prepared.task.postprocessor.to_stored
        for (split, inputs), part in zip(splits.items(), parts, strict=True):
            with evaluating(network):
                logits = predict_chunks(lambda chunk: network(chunk).logits, inputs, part)
                folder.write_outputs(
                    split, len(inputs), (to_stored(each.cpu().numpy()) for each in logits)
                )

"""What the stages leave in their folders."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from safetensors.torch import load_file
from torch import Tensor

from cotea_core.data.prepared import PreparedData
from cotea_core.data.splits import SplitName
from cotea_core.methods.auto.choice import UntrainedView
from cotea_core.networks.weights import save_weights
from cotea_core.plan import Plan, Role
from cotea_core.tasks.table import Task
from cotea_core.training.batches import Inputs, TrainingData
from cotea_core.training.loss_log import Curve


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
        plan = getattr(self.plan, role)
        return self.task.inputs(rows, plan.architecture, plan.recipe, device)

    def truth(self, split: SplitName) -> Sequence[np.ndarray] | np.ndarray:
        """Each image's class, or its mask."""
        return self.task.truth(self.data, split)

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

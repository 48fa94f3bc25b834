"""One run of one stage: what it reads, where it writes and what it runs on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import nn

from cotea_core.evaluation.mask_verdict import SAMPLED_MASKS
from cotea_core.evaluation.report import Choice
from cotea_core.hardware import best_device
from cotea_core.methods.auto.choice import choose, choose_for_masks
from cotea_core.pipeline.folders import ModelFolder, ModelNotes, PreparedFolder
from cotea_core.plan import Role
from cotea_core.spec import JobSpec
from cotea_core.stages import StageContext
from cotea_core.tasks.answers import ANSWERS, at_points
from cotea_core.tasks.table import TASKS
from cotea_core.training.checkpoints import Checkpoints
from cotea_core.training.loop import Trainer
from cotea_core.training.method import Setup
from cotea_core.training.progress import Progress
from cotea_core.training.scan import evaluating, scan_chunks

DEVICE_FILE = "device.txt"


@dataclass(frozen=True)
class Stage:
    spec: JobSpec
    inputs: Mapping[str, Path]
    output: Path
    context: StageContext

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
        plan = getattr(self.prepared.plan, role)
        return Setup(
            self.prepared.task.following(plan.recipe),
            len(self.prepared.data.classes),
            plan.architecture,
            self.prepared.training_data(role, self.device),
            pretrained,
        )

    def trainer(self, role: Role) -> Trainer:
        recipe = getattr(self.prepared.plan, role).recipe
        return Trainer(recipe, self.spec.seed, Checkpoints(self.context))

    def split_progress(self, role: Role) -> list[Progress]:
        """Between training and `write_model`. A step costs about three forward passes."""
        recipe = getattr(self.prepared.plan, role).recipe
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
        keep = ANSWERS[self.spec.task].keep
        for (split, inputs), part in zip(splits.items(), parts, strict=True):
            with evaluating(network):
                logits = scan_chunks(lambda chunk: network(chunk).logits, inputs, part)
                folder.write_outputs(
                    split, len(inputs), (keep(each.cpu().numpy()) for each in logits)
                )

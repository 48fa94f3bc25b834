"""The report's pictures: some of a job's images, with what each model made of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cotea_core.data.images.draw import class_colours, fitted, jpeg_text, overlay, with_heat
from cotea_core.data.images.load import Size, load_sizes
from cotea_core.errors import CoteaError
from cotea_core.evaluation.agreement import PredictionStats
from cotea_core.evaluation.grad_cam import GradCam
from cotea_core.networks.backbones import cut_backbone
from cotea_core.networks.device import place
from cotea_core.pipeline.artifacts import Stage
from cotea_core.pipeline.train import load_teacher
from cotea_core.progress import Progress
from cotea_core.schemas.bundle import Architecture
from cotea_core.schemas.labels import IGNORE
from cotea_core.schemas.report import MODELS, Example, ExampleAnswer, ModelName, Pictures
from cotea_core.schemas.splits import UNLABELLED, SplitName
from cotea_core.tasks import TASKS
from cotea_core.tasks.outputs import at_points

_CANDIDATES = 100
_TRIES_PER_PICTURE = 3
_LOST = "Some images were moved or changed during the job, and are left out."


Outputs = Mapping[ModelName, Mapping[SplitName, np.ndarray]]
"""Each model's kept rows."""


def chances(stage: Stage, kept: np.ndarray) -> Tensor:
    """N×K×P, at one place in a classified image, and at the same places in any model's masks."""
    classes = len(stage.prepared.data.classes)
    found = stage.prepared.task.training.probabilities(torch.tensor(at_points(kept)), classes)
    return found.reshape(len(kept), classes, -1)


class Unexplained(Exception):
    """Says why a model has no Grad-CAM."""


class Explainer:
    """Models of one architecture share a pass through its trunk."""

    def __init__(self, stage: Stage, images: Sequence[Mapping[Size, np.ndarray]]) -> None:
        self._stage = stage
        self._images = images
        self._cams: dict[Architecture, GradCam] = {}

    def heat(self, model: ModelName, classes: Sequence[int]) -> np.ndarray:
        """A map for each image, of the class given for it."""
        stage, plan = self._stage, self._stage.prepared.plan
        if stage.model(model).notes.method is None:
            raise Unexplained("it is a stored model, of which a job keeps only the outputs")
        architecture = (plan.student if model == "student" else plan.teachers).architecture
        network, chosen = self._network(model), torch.tensor(classes, device=stage.device)
        try:
            heat = self._cam(architecture).heat(network, chosen)
        except (AttributeError, RuntimeError) as error:
            # A few of timm's backbones are laid out oddly, and a picture must not cost the job.
            cause = f"{architecture.backbone} could not be read ({type(error).__name__})"
            raise Unexplained(cause) from error
        if heat is None:
            raise Unexplained(f"no layer of {architecture.backbone} gives a map")
        return heat.cpu().numpy()

    def _cam(self, architecture: Architecture) -> GradCam:
        if architecture not in self._cams:
            device = self._stage.device
            trunk: nn.Module = nn.Identity()
            if not architecture.cut_at_pixels:
                trunk, _ = cut_backbone(architecture, pretrained=True)
            pixels = np.stack([image[architecture.input_size] for image in self._images])
            self._cams[architecture] = GradCam(
                place(trunk, device),
                torch.tensor(pixels, device=device),
                holds_backbone=architecture.trainable_blocks == 0,
            )
        return self._cams[architecture]

    def _network(self, model: ModelName) -> nn.Module:
        folder = self._stage.model(model)
        if model != "student":
            return load_teacher(self._stage, folder)
        network = self._stage.setup("student", pretrained=False).new_network()
        network.load_state_dict(folder.weights())
        return place(network, self._stage.device)


@dataclass(frozen=True)
class _Shot:
    split: SplitName
    row: int
    name: str
    thumbnail: Image.Image
    pixels: dict[Size, np.ndarray]


class _Album:
    """Chooses and reads the images. A task's subclass draws the models' answers on them."""

    side: ClassVar[int]
    from_source: ClassVar[int]
    from_target: ClassVar[int]
    hardest: ClassVar[int]

    def __init__(self, stage: Stage, outputs: Outputs, progress: Progress) -> None:
        self.stage, self.outputs, self.progress = stage, outputs, progress
        self.data = stage.prepared.data
        self.notes: list[str] = []
        self.legend: dict[str, tuple[int, int, int]] = {}
        twins = stage.model("target_teacher") == stage.model("source_teacher")
        self.models = [model for model in MODELS if not (twins and model == "target_teacher")]

    def pictures(self, behaviour: PredictionStats) -> Pictures:
        drawn = self._drawn("source_test", self.from_source)
        drawn += self._drawn("target_test", self.from_target)
        ranked_by, rows = behaviour.hardest()
        hardest = self._read(UNLABELLED, rows, self.hardest)
        examples = [self._example(shot) for shot in drawn]
        self.explain(drawn, examples)
        return Pictures(
            examples=examples,
            hardest=[self._example(shot) for shot in hardest],
            hardest_by=ranked_by,
            legend={name: self.legend[name] for name in self.data.classes if name in self.legend},
            notes=list(dict.fromkeys(self.notes)),
        )

    def answer(self, shot: _Shot, kept: np.ndarray) -> ExampleAnswer:
        raise NotImplementedError

    def true_answer(self, shot: _Shot, truth: np.ndarray) -> ExampleAnswer:
        raise NotImplementedError

    def explain(self, shots: Sequence[_Shot], examples: Sequence[Example]) -> None:
        """Adds to `examples` whatever needs the networks themselves."""

    def input_sizes(self) -> list[Size]:
        return []

    def varied(self, split: SplitName, rows: np.ndarray) -> np.ndarray:
        """`rows` in an order whose first few are unlike each other."""
        return rows

    def _drawn(self, split: SplitName, wanted: int) -> list[_Shot]:
        split = split if split in self.data.splits else UNLABELLED
        rng = np.random.default_rng(self.stage.spec.seed)
        rows = rng.permutation(self.data.summary.splits[split].images)[:_CANDIDATES]
        return self._read(split, self.varied(split, rows), wanted)

    def _read(self, split: SplitName, rows: Iterable[int], wanted: int) -> list[_Shot]:
        shots: list[_Shot] = []
        names, square = self.data.names(split), (2 * self.side, 2 * self.side)
        for row in map(int, islice(rows, _TRIES_PER_PICTURE * wanted)):
            self.progress.advance(0)
            try:
                content = self.data.read_image(split, row, self.stage.context.access)
                sizes = [square, *self.input_sizes()]
                loaded = load_sizes(content, sizes, self.data.summary.value_ranges)
            except CoteaError:
                self.notes.append(_LOST)
                continue
            large, size = loaded[square]
            thumbnail = Image.fromarray(large).resize(fitted(size, self.side)[::-1])
            pixels = {size: decoded.pixels for size, decoded in loaded.items()}
            shots.append(_Shot(split, row, names[row], thumbnail, pixels))
            if len(shots) == wanted:
                break
        return shots

    def _example(self, shot: _Shot) -> Example:
        truth = (
            None if shot.split == UNLABELLED else self.stage.prepared.truth(shot.split)[shot.row]
        )
        return Example(
            name=shot.name,
            split=shot.split,
            jpeg=jpeg_text(shot.thumbnail),
            truth=None if truth is None else self.true_answer(shot, truth),
            answers={
                model: self.answer(shot, self.outputs[model][shot.split][shot.row])
                for model in self.models
            },
        )


class _HeatAlbum(_Album):
    side, from_source, from_target, hardest = 176, 2, 4, 8

    def answer(self, shot: _Shot, kept: np.ndarray) -> ExampleAnswer:
        confidence = 100 * float(chances(self.stage, kept[None]).max())
        return ExampleAnswer(
            label=self.data.classes[kept.argmax()], confidence=round(confidence, 2)
        )

    def true_answer(self, shot: _Shot, truth: np.ndarray) -> ExampleAnswer:
        return ExampleAnswer(label=self.data.classes[truth])

    def input_sizes(self) -> list[Size]:
        plan = self.stage.prepared.plan
        return [role.architecture.input_size for role in (plan.teachers, plan.student)]

    def varied(self, split: SplitName, rows: np.ndarray) -> np.ndarray:
        classes = self.outputs["student"][split][rows].argmax(1)
        seen_before = np.tril(classes[:, None] == classes, -1).sum(1)
        return np.asarray(rows[seen_before.argsort(stable=True)])

    def explain(self, shots: Sequence[_Shot], examples: Sequence[Example]) -> None:
        explainer = Explainer(self.stage, [shot.pixels for shot in shots])
        for done, model in enumerate(self.models if shots else []):
            self.progress.advance(done / len(self.models))
            classes = [self.outputs[model][shot.split][shot.row].argmax() for shot in shots]
            try:
                maps = explainer.heat(model, classes)
            except Unexplained as why:
                self.notes.append(f"The {model.replace('_', ' ')} has no Grad-CAM: {why}.")
                continue
            for shot, example, heat in zip(shots, examples, maps, strict=True):
                example.answers[model].jpeg = jpeg_text(with_heat(shot.thumbnail, heat))


class _MaskAlbum(_Album):
    side, from_source, from_target, hardest = 320, 1, 2, 2

    def answer(self, shot: _Shot, kept: np.ndarray) -> ExampleAnswer:
        return self._painted(
            shot, TASKS["segmentation"].postprocessor.predicted(kept, kept.shape[:2])
        )

    def true_answer(self, shot: _Shot, truth: np.ndarray) -> ExampleAnswer:
        return self._painted(shot, truth)

    def _painted(self, shot: _Shot, mask: np.ndarray) -> ExampleAnswer:
        """Painted large and then shrunk, so that thin structures fade instead of breaking up."""
        size = (2 * self.side, 2 * self.side)
        photo = shot.pixels[size]
        mask = np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
        painted = np.where((mask == IGNORE)[..., None], photo, np.asarray(overlay(photo, mask)))
        colours = class_colours(len(self.data.classes))
        for index in np.flatnonzero(np.bincount(mask.ravel())[: len(colours)]):
            self.legend[self.data.classes[index]] = tuple(colours[index].tolist())
        return ExampleAnswer(jpeg=jpeg_text(Image.fromarray(painted).resize(shot.thumbnail.size)))


_ALBUMS = {"classification": _HeatAlbum, "segmentation": _MaskAlbum}


def take_pictures(
    stage: Stage, outputs: Outputs, behaviour: PredictionStats, progress: Progress
) -> Pictures:
    return _ALBUMS[stage.spec.task](stage, outputs, progress).pictures(behaviour)

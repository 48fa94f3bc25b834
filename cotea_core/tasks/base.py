"""`Task`: everything that shared code may ask about classification or segmentation."""

from dataclasses import dataclass

from cotea_core.evaluation.metrics import Metric
from cotea_core.schemas.presets import TaskName
from cotea_core.tasks.outputs import Answers
from cotea_core.training.method import TrainingTask


@dataclass(frozen=True)
class Task:
    """The parts that differ between tasks. The layer that uses a part declares its protocol."""

    name: TaskName
    training: TrainingTask
    metric: type[Metric]
    postprocessor: Answers

"""The tasks as training sees them, by the name that a job gives."""

from cotea_core.schemas.presets import TaskName
from cotea_core.tasks.classification.task import Classification
from cotea_core.tasks.segmentation.task import Segmentation

Task = Classification | Segmentation

TASKS: dict[TaskName, Task] = {task.name: task for task in (Classification(), Segmentation())}

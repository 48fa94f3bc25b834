"""All that differs between the tasks, with a package for each. `TASKS` finds one by its name."""

from cotea_core.tasks.classification import task as classification_task
from cotea_core.tasks.segmentation import task as segmentation_task

TASKS = {task.name: task for task in (classification_task.TASK, segmentation_task.TASK)}

"""All that differs between the tasks, with a package for each. `TASKS` finds one by its name."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from cotea_core.schemas.presets import TaskName

if TYPE_CHECKING:
    from cotea_core.tasks.base import Task


class _Tasks:
    """Imports a task, and torch with it, when it is first asked for."""

    def __getitem__(self, name: TaskName) -> "Task":
        task: Task = resolve_name(f"{__name__}.{name}.task:TASK")
        return task


TASKS = _Tasks()

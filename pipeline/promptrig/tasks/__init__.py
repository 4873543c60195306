"""The kinds of task, by a run's `task_type`."""

from promptrig.tasks.analogy import AnalogyTask
from promptrig.tasks.base import Task
from promptrig.tasks.text import TextTask

TASKS: dict[str, type[Task]] = {"text": TextTask, "analogy": AnalogyTask}

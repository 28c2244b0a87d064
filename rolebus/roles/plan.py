"""A plan: tasks, each with an action and the tasks that it depends on."""

from __future__ import annotations

import graphlib
from typing import Self

from pydantic import BaseModel, model_validator

from rolebus.text import listing

MAX_TASKS = 30


class Task(BaseModel, defer_build=True):
    """`action` names one of the role's actions. `result` is None until the task is done, and `error` until it fails."""

    id: int
    action: str
    instruction: str
    depends_on: list[int] = []
    result: str | None = None
    error: str | None = None


class Plan(BaseModel, defer_build=True):
    """Tasks in an order in which they can be done. A cycle, or a dependency on nothing, is a validation error."""

    tasks: list[Task]

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        by_id = {task.id: task for task in self.tasks}
        if len(by_id) < len(self.tasks):
            raise ValueError("each task needs an id of its own")
        for task in self.tasks:
            if unknown := [str(id) for id in task.depends_on if id not in by_id]:
                raise ValueError(f"task {task.id} depends on {listing(unknown)}, but there is no such task")
        sorter = graphlib.TopologicalSorter({task.id: task.depends_on for task in self.tasks})
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            raise ValueError(
                f"the tasks {' -> '.join(map(str, error.args[1]))} depend on each other in a cycle"
            ) from None
        places = {id: place for place, id in enumerate(by_id)}
        ready: list[int] = []
        self.tasks = []
        while sorter.is_active():
            ready = sorted([*ready, *sorter.get_ready()], key=places.__getitem__)
            self.tasks.append(by_id[ready[0]])
            sorter.done(ready.pop(0))
        return self

    def task_text(self, task: Task, failed: Task | None = None) -> str:
        """The task's instruction, with the failure that led to it and the results that it depends on."""
        failure = [f"Task {failed.id} ({failed.action}) failed:\n{failed.error}"] if failed else []
        needed = (other for other in self.tasks if other.id in task.depends_on)
        results = (f"Result of task {t.id} ({t.action}):\n{t.result}" for t in needed)
        return "\n\n".join([task.instruction, *failure, *results])

"""The error for tasks that have failed."""

from __future__ import annotations

from pxl.errors import KernelErrors, TaskError
from pxl.functions.recipe import Recipe


def task_error(recipe: Recipe, errors: KernelErrors, outputs: object) -> TaskError:
    task, reason = errors.tasks[0], errors.reason(0)
    which = f"{len(errors):,} tasks of '{recipe.signature.name}' failed, first task {task}"
    if len(errors) == 1:
        which = f"task {task} of '{recipe.signature.name}' failed"
    return TaskError(f"{which}: {reason}", errors, outputs)

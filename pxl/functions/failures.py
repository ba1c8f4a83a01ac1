"""Says what the codes of failed tasks mean."""

from __future__ import annotations

from pxl.errors import KernelErrors, TaskError
from pxl.functions.rewriting import explain_code
from pxl.functions.stages import Recipe


def task_error(recipe: Recipe, errors: KernelErrors, outputs: object) -> TaskError:
    task, code = errors.tasks[0], int(errors.codes[0])
    reasons = (explain_code(stage.definition, code) for stage in recipe.stages)
    reason = next(filter(None, reasons), f"pxl_fail({code})")
    which = f"{len(errors):,} tasks of '{recipe.signature.name}' failed, first task {task}"
    if len(errors) == 1:
        which = f"task {task} of '{recipe.signature.name}' failed"
    return TaskError(f"{which}: {reason}", errors, outputs)

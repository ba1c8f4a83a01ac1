"""Functions from tensor comprehensions: text, to a checked program, to a team task."""

from __future__ import annotations

from pxl.comprehensions.formulas import TooComplex
from pxl.comprehensions.programs import Program
from pxl.comprehensions.syntax import Mistake, Text, parse
from pxl.comprehensions.tasks import Task
from pxl.errors import BuildError
from pxl.functions.function import Function
from pxl.functions.module import Module

__all__ = ["define"]


def define(text: str) -> Module:
    """A module with a Function for each `def` in `text`. It needs no device.

    For example: `def dot(float(B,N) x, float(N) w) -> (y) { y(b) +=! x(b,n) * w(n) }`.

    Raises:
        BuildError: The text is wrong or over a limit. The message shows the line and column.
    """
    if not isinstance(text, str):
        raise TypeError(f"define takes text, not {type(text).__name__}")
    functions: dict[str, Function] = {}
    try:
        for definition in parse(text):
            if definition.name in functions:
                raise Mistake(definition.name, f"'{definition.name}' is already defined")
            functions[definition.name] = _function(definition)
    except Mistake as mistake:
        raise mistake.shown_in(text) from None
    return Module.from_functions(functions.values())


def _function(definition: Text) -> Function:
    program = Program(definition)
    try:
        return Task(program).function()
    except (TooComplex, BuildError) as error:  # the limits of the task language
        message = f"'{definition.name}' is too large or too complicated: divide it"
        raise Mistake(definition.name, f"{message} ({error})".removesuffix(" ()")) from None

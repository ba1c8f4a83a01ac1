"""Text in a task: the reasons for which it fails, and what it prints."""

from __future__ import annotations

import ast
import json
import re
from typing import Any

from pxl.compiler import ir, trees, types
from pxl.compiler.frontends.python import arrays
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.expressions import Expressions
from pxl.compiler.frontends.python.values import Array, Number, Selection, describe, is_known


def reason(code: Expressions, message: ast.expr) -> tuple[str, ir.Node]:
    """A failure has room for one integer. Any other value of the task's shows as its source."""
    text, detail = "", None
    match message:
        case ast.BinOp(ast.Constant(str(form)), ast.Mod(), values) | ast.Call(
            ast.Attribute(ast.Constant(str(form)), "format"), [values]
        ) if not is_known(code.visit(values)):
            parts = re.split(r"%[\d.]*[a-z]|\{[^{}]*\}", form, maxsplit=1)
            if len(parts) == 1 or isinstance(values, ast.Tuple):
                return form.replace("{}", "{ }"), trees.ZERO
            start, end = (ast.copy_location(ast.Constant(part), message) for part in parts)
            message = ast.JoinedStr([start, ast.FormattedValue(values, -1, None), end])
    for part in message.values if isinstance(message, ast.JoinedStr) else [message]:
        source = part.value if isinstance(part, ast.FormattedValue) else part
        if is_known(value := code.visit(source)):
            text += str(value).replace("{}", "{ }")
        elif detail is None and isinstance(value, Number) and value.dtype.kind in "iu":
            text, detail = text + "{}", value.node
        else:
            text += f"{{{ast.unparse(source)}}}"
    return text, detail or trees.ZERO


def show(code: Expressions, call: ast.Call) -> None:
    """`print`. Reals have nine digits, whatever format is asked for."""
    given = {keyword.arg: code.visit(keyword.value) for keyword in call.keywords}
    options = {name: value for name, value in given.items() if value is not None}
    items: list[Any] = []
    for argument in call.args:
        parts = argument.values if isinstance(argument, ast.JoinedStr) else [argument]
        items += [options.get("sep", " ")] if items else []
        items += [code.visit(p.value if isinstance(p, ast.FormattedValue) else p) for p in parts]
    _print(code.b, [*items, options.get("end", "\n")])


def _print(b: Builder, items: list[Any]) -> None:
    form, values = "", list[ir.Node]()

    def flush() -> None:
        nonlocal form, values
        if form:
            b.emit(
                ir.Call(
                    "printf",
                    (
                        ir.Literal(
                            json.dumps(form, ensure_ascii=False).replace("?", "\\?"),
                            None,
                            types.UNKNOWN,
                        ),
                        *values,
                    ),
                )
            )
        form, values = "", []

    for item in items:
        if isinstance(item, Array | Selection):
            array, form = arrays.as_array(b, item), form + "["
            flush()
            with b.loops(array.shape, is_parallel=False) as at:
                _print(b, [array.get(at), " "])
            form = "]"
        elif not isinstance(item, Number):
            form += (str(item) if is_known(item) else describe(item)).replace("%", "%%")
        elif item.dtype.kind in "fc":
            form += "%.9g%+.9gj" if item.imag else "%.9g"
            values += filter(None, (item.node, item.imag))
        else:
            form += "%lu" if item.dtype.kind == "u" else "%ld"
            values.append(trees.cast(types.LONG, item.node))
    flush()

"""Writes vector code for OpenCL's own functions, and for a team's combinations."""

from __future__ import annotations

import re
from collections.abc import Callable

from pxl.compiler import builtins, ir, types
from pxl.compiler.codegen import lanes
from pxl.compiler.codegen.lanes import Unsuited, Value
from pxl.compiler.codegen.memory import MemoryWriter
from pxl.compiler.types import BOOL, INT, Scalar

_CONVERSION = re.compile(r"(convert|as)_([a-z]+)(.*)")


def call(writer: MemoryWriter, node: ir.Call, choose: Callable[[str, str], str]) -> Value:
    """`choose` gives the function to call for a name and a type."""
    found = builtins.overload(node.name, [argument.type for argument in node.arguments])
    if node.helper or not found:
        raise Unsuited
    (kinds, result), name = found, node.name
    values = [
        lanes.converted(writer.value(a), kind)
        for a, kind in zip(node.arguments, kinds, strict=False)
    ]
    if not any(value.varies for value in values):
        return writer.kept(
            Value(f"{name}({', '.join(writer.kept(v).text for v in values)})", result)
        )
    given = ", ".join(lanes.spread(writer.kept(value)) for value in values)
    match name, node.arguments:
        case "pow", (_, ir.Literal(value=2 | 3 | 4 as power)):  # so that small powers are exact
            return writer.kept(
                Value(f"({' * '.join([writer.kept(values[0]).text] * int(power))})", result, True)
            )
    if conversion := _CONVERSION.fullmatch(name):
        name = f"{conversion[1]}_{conversion[2]}{writer.width}{conversion[3]}"
    else:
        name = choose(name, kinds[0].name)
    text = f"{name}({given})"
    return writer.kept(lanes.truth(text, kinds[0]) if result == BOOL else Value(text, result, True))


def combine(writer: MemoryWriter, node: ir.Combine) -> Value:
    kind = lanes.scalar(types.common(node.operands[0].type))
    value = writer.kept(Value(lanes.spread(writer.value(node.operands[0]), kind), kind, True))
    how = {"sum": "PXL_PLUS", "min": "PXL_MIN", "max": "PXL_MAX"}[node.how.removeprefix("arg")]
    best, is_nan = (
        f"PXL_FOLD({how}, {value.text})",
        lanes.truth(f"({value.text} != {value.text})", kind).text,
    )
    if kind.is_real and node.how != "sum":
        best = f"(pxl_any({is_nan}) ? NAN : {best})"
    result = writer.kept(Value(best, kind))
    if len(node.operands) == 1:
        return result
    # As unsigned, -1 for "none" loses.
    unsigned = Scalar(f"u{lanes.scalar(node.type).name}")
    wins = f"({lanes.binary('==', value, result, (None, None)).text} | {is_nan})"
    own, none = (
        lanes.spread(index, unsigned)
        for index in (writer.value(node.operands[1]), Value("(-1)", INT))
    )
    least = Value(f"PXL_FOLD(PXL_MIN, {lanes.chosen(wins, own, none, unsigned)})", unsigned)
    return writer.kept(lanes.converted(least, node.type))

"""The values and types of C's numbers."""

from __future__ import annotations

import re

from pxl.compiler import ir
from pxl.compiler.types import DOUBLE, FLOAT, INT, LONG, UINT, ULONG, UNKNOWN

_INTEGER = re.compile(
    r"(?:(0x[0-9a-f]{1,16}|0b[01]{1,64})|(0[0-7]{0,22})|([1-9]\d{0,19}))(u?l?|lu)"
)
_REAL = re.compile(r"((?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?|0x[0-9a-f.]+p[-+]?\d+)(f?)")


def literal(text: str, at: ir.Position) -> ir.Literal:
    if integer := _INTEGER.fullmatch(text.lower()):
        based, octal, decimal, suffix = integer.groups()
        value = int(octal, 8) if octal else int(based or decimal, 0)
        for kind in (INT, UINT, LONG, ULONG)[2 * ("l" in suffix) :]:
            is_allowed = "u" not in suffix if kind.is_signed else "u" in suffix or not decimal
            if is_allowed and value < 2 ** (8 * kind.size - kind.is_signed):
                return ir.Literal(text, value, kind, at=at)
    if real := _REAL.fullmatch(text.lower()):
        number = None if "x" in real[1] else float(real[1])
        return ir.Literal(text, number, FLOAT if real[2] else DOUBLE, at=at)
    return ir.Literal(text, None, INT if text.startswith("'") else UNKNOWN, at=at)

"""What each of Python's operators is on the host, and to numpy."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

OPERATORS: dict[type, tuple[Callable[..., Any], np.ufunc]] = {
    ast.Add: (operator.add, np.add),
    ast.Sub: (operator.sub, np.subtract),
    ast.Mult: (operator.mul, np.multiply),
    ast.Div: (operator.truediv, np.divide),
    ast.FloorDiv: (operator.floordiv, np.floor_divide),
    ast.Mod: (operator.mod, np.remainder),
    ast.Pow: (operator.pow, np.power),
    ast.LShift: (operator.lshift, np.left_shift),
    ast.RShift: (operator.rshift, np.right_shift),
    ast.BitAnd: (operator.and_, np.bitwise_and),
    ast.BitOr: (operator.or_, np.bitwise_or),
    ast.BitXor: (operator.xor, np.bitwise_xor),
    ast.USub: (operator.neg, np.negative),
    ast.UAdd: (operator.pos, np.positive),
    ast.Invert: (operator.invert, np.invert),
    ast.Lt: (operator.lt, np.less),
    ast.LtE: (operator.le, np.less_equal),
    ast.Gt: (operator.gt, np.greater),
    ast.GtE: (operator.ge, np.greater_equal),
    ast.Eq: (operator.eq, np.equal),
    ast.NotEq: (operator.ne, np.not_equal),
}
_MAX_MADE = 1 << 16  # bits of a number, or items of a list


def is_huge(ufunc: np.ufunc, values: Sequence[Any]) -> bool:
    """Whether the host could take for ever over it, or run out of memory."""
    match values:
        case int(base), int(count) if ufunc is np.power:
            return abs(base) > 1 and base.bit_length() * count > _MAX_MADE
        case int(), int(count) if ufunc is np.left_shift:
            return count > _MAX_MADE
        case (list() | tuple() | str() as items, int(count)) | (
            int(count),
            list() | tuple() | str() as items,
        ):
            return ufunc is np.multiply and len(items) * count > _MAX_MADE
    return False

"""What a Python task says about its parameters, before any call has given them types."""

from __future__ import annotations

import inspect
import operator
import re
import types
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np
from numpy.typing import DTypeLike

from pxl.compiler import ir
from pxl.compiler.frontends.python import sources, syntax
from pxl.compiler.frontends.python.values import DType, Refusal

Axes: TypeAlias = tuple[str | int, ...]

_OPERAND = r"\((?:\w+(?:,\w+)*,?)?\)"
_SIGNATURE = re.compile(rf"(?:{_OPERAND}(?:,{_OPERAND})*)?(?:->(?:{_OPERAND}(?:,{_OPERAND})*)?)?")
_CALL_OPTIONS = ("out", "tasks", "first_task", "local_size", "extents")


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    if min(sizes, default=0) < 0:
        raise ValueError(f"a total cannot have the shape {shape}")
    return sizes


def _as_dtype(dtype: DTypeLike) -> DType:
    return np.dtype(dtype).newbyteorder("=")


@attrs.frozen
class Total:
    how: ClassVar[str]
    dtype: DType = attrs.field(converter=_as_dtype)
    shape: tuple[int, ...] = attrs.field(default=(), converter=_as_shape)

    def __attrs_post_init__(self) -> None:
        if self.dtype.kind not in "iuf" or self.dtype == np.float16:
            raise TypeError(f"a total must be an integer, float32 or float64, not {self.dtype}")


@attrs.frozen
class Sum(Total):
    """An output that all tasks add to, as in `counts[k] += 1`. It starts at zero."""

    how = "sum"


@attrs.frozen
class Min(Total):
    """The least value of all tasks, as in `low[k] = min(low[k], x)`. A NaN wins.

    An element that no task gave a value is infinity, or the dtype's greatest integer.
    """

    how = "min"


@attrs.frozen
class Max(Total):
    """The greatest value of all tasks, as in `top[k] = max(top[k], x)`. A NaN wins.

    An element that no task gave a value is minus infinity, or the dtype's least integer.
    """

    how = "max"


@attrs.frozen
class Channel:
    """Values that tasks send to the host, as in `hits.emit(x)`. A record's is given as a tuple."""

    dtype: DType = attrs.field(converter=_as_dtype)


@attrs.frozen(eq=False)
class Declaration:
    function: Any
    inputs: Mapping[str, Axes]
    outputs: Mapping[str, Axes]
    extras: Mapping[str, Total | Channel]
    takes_outputs: bool
    """Whether the outputs are its last parameters, rather than what it returns."""
    defaults: Mapping[str, Any]

    @property
    def name(self) -> str:
        return str(self.function.__name__).strip("<>")

    @property
    def at(self) -> ir.Position:
        code = self.function.__code__
        return ir.Position(code.co_filename, code.co_firstlineno)

    @property
    def order(self) -> list[str]:
        return [*self.inputs, *self.outputs, *self.extras]


def declare(
    function: types.FunctionType, signature: str | None, extras: Mapping[str, Any]
) -> Declaration:
    """Raises `TypeError` or `ValueError` if the signature does not fit the function."""
    name, parameters = (
        function.__name__,
        inspect.signature(function, follow_wrapped=False).parameters,
    )
    for key, extra in extras.items():
        if key not in parameters or not isinstance(extra, Total | Channel):
            raise TypeError(
                f"'{key}=' must name a parameter of {name}, and be a pxl.Sum, Min, Max or Channel"
            )
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values()):
        raise TypeError(f"a task needs a name for each parameter, so {name} cannot have * or **")
    try:
        results = syntax.count_results(sources.definition_of(function))
    except Refusal as refusal:
        raise ir.Position(function.__code__.co_filename, function.__code__.co_firstlineno).error(
            str(refusal)
        ) from None
    names = [key for key in parameters if key not in extras]
    defaults = {
        key: p.default for key, p in parameters.items() if p.default is not p.empty and key in names
    }
    ins, outs = _parse(
        signature or f"{','.join(['()'] * len(names))}->{','.join(['()'] * results)}"
    )
    rest = [
        key
        for key in names[len(ins) :]
        if key not in defaults and parameters[key].kind is not inspect.Parameter.KEYWORD_ONLY
    ]
    if len(names) < len(ins) or len(rest) not in (0, len(outs)):
        raise TypeError(
            f"the signature '{signature}' has {len(ins)} inputs and {len(outs)} outputs, "
            f"which does not fit {name}({', '.join(names)})"
        )
    inputs = {
        key: axes
        for key, axes in zip(names, [*ins, *[()] * len(names)], strict=False)
        if key not in rest
    }
    if reserved := [key for key in inputs if key in _CALL_OPTIONS]:
        raise TypeError(
            f"an input cannot be called '{reserved[0]}': if it is an output, "
            f"give {name} a signature such as '(n)->(n)'"
        )
    returned = [f"{name.strip('<>')}_result{k if len(outs) > 1 else ''}" for k in range(len(outs))]
    ordered = {key: extras[key] for key in parameters if key in extras}
    return Declaration(
        function,
        inputs,
        dict(zip(rest or returned, outs, strict=True)),
        ordered,
        bool(rest),
        defaults,
    )


def _parse(signature: str) -> list[list[Axes]]:
    if not _SIGNATURE.fullmatch(text := re.sub(r"\s", "", signature)):
        raise ValueError(f"{signature!r} is no signature such as '(n),(k,n)->(k)'")
    sides = (re.findall(r"\((.*?)\)", side) for side in text.partition("->")[::2])
    return [
        [tuple(int(n) if n.isdigit() else n for n in axes.split(",") if n) for axes in side]
        for side in sides
    ]

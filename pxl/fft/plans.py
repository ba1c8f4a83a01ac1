"""From a transform's length and options to a Function."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from pxl.compiler.elements import c_name
from pxl.compiler.signature import Role
from pxl.compiler.tokens import line_marker
from pxl.fft.lengths import checked_length
from pxl.fft.products import check_products
from pxl.fft.source import Kind, Plan, generate
from pxl.functions.c_code import FFT_FILE
from pxl.functions.function import Function
from pxl.functions.module import Module


class PlanOptions(TypedDict, total=False):
    """The keyword arguments of `fft`, `ifft`, `rfft` and `irfft`.

    Attributes:
        norm: As in numpy: `"backward"` (the default), `"ortho"` or `"forward"`.
        dtype: The precision: `float32` (the default) or `float64`, or their complex types.
        before: An OpenCL C expression that replaces each input value `x`, whose index is `i`.
        after: The same for each result.
        out_dtype: The output's type, if `after` gives something other than the type of its `x`.
        parameters: More parameters for those expressions, as in a task's header.
        helpers: OpenCL C functions and macros for those expressions.
    """

    norm: Literal["backward", "ortho", "forward"] | None
    dtype: DTypeLike
    before: str | None
    after: str | None
    out_dtype: DTypeLike | None
    parameters: str | None
    helpers: str | None


def fft(n: int, **options: Unpack[PlanOptions]) -> Function:
    """The transform of rows of `n` complex values. See `PlanOptions`."""
    return _build(_plan("fft", n, options))


def ifft(n: int, **options: Unpack[PlanOptions]) -> Function:
    """The inverse of `fft(n)`. See `PlanOptions`."""
    return _build(_plan("ifft", n, options))


def rfft(n: int, **options: Unpack[PlanOptions]) -> Function:
    """The transform of rows of `n` real values, to `n // 2 + 1` complex ones. See `PlanOptions`."""
    return _build(_plan("rfft", n, options))


def irfft(n: int, **options: Unpack[PlanOptions]) -> Function:
    """The inverse of `rfft(n)`: `n` is the length of the output. See `PlanOptions`."""
    return _build(_plan("irfft", n, options))


def _plan(kind: Kind, n: int, options: PlanOptions) -> Plan:
    if unknown := sorted(options.keys() - PlanOptions.__optional_keys__):
        known = ", ".join(PlanOptions.__annotations__)
        raise TypeError(f"{kind} has no option '{unknown[0]}'; it has {known}")
    n, norm = checked_length(n), options.get("norm")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    divides = kind.startswith("i") != (norm == "forward")
    scale = 1 / math.sqrt(n) if norm == "ortho" else 1 / n if divides else 1.0

    dtype: Any = options.get("dtype", np.float32)
    if dtype is None or np.dtype(dtype).char not in "fdFD":
        raise TypeError(f"dtype must be float32, float64, complex64 or complex128, not {dtype!r}")
    out_dtype = options.get("out_dtype")
    texts = {name: _code(name, options.get(name)) for name in _CODE}
    if out_dtype is not None and not texts["after"]:
        raise ValueError("out_dtype is the type that after= gives, so it needs an after=")
    output = None if out_dtype is None else c_name(out_dtype)
    return Plan(kind, n, scale, c_name(np.finfo(dtype).dtype), output, **texts)


_CODE = ("before", "after", "parameters", "helpers")


def _code(name: str, text: object) -> str:
    """A user's code, marked so that the compiler's errors point into it."""
    if not isinstance(text, str | None):
        raise TypeError(f"{name} must be OpenCL C as text, not {type(text).__name__}")
    if not text or text.isspace():
        return ""
    if name in ("before", "after") and text.rstrip().endswith(";"):
        raise ValueError(f"{name} must be an expression in x and i, as in 'x * 2', with no ';'")
    return line_marker(f"<{name}>", 1) + text + line_marker("<fft>", 1)


@functools.lru_cache(maxsize=16)
def _build(plan: Plan) -> Function:
    source, twiddles = generate(plan)
    function = Module(source, name=FFT_FILE)[plan.name].bind(fft_twiddles=twiddles)
    for parameter in function.signature.parameters[1:-1]:
        if parameter.name in ("x", "i", "N") or parameter.name.lower().startswith("fft_"):
            raise ValueError(f"the plan itself uses the name '{parameter.name}': choose another")
        if parameter.role not in (Role.IN, Role.WHOLE, Role.SCALAR):
            raise ValueError(
                f"parameters can only be inputs (in, whole or scalar), not '{parameter}'"
            )
    if plan.before or plan.after:
        check_products(plan, function.recipe.stages[0].definition)
    return function

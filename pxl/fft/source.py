"""Writes a plan's task from the templates beside this file."""

from __future__ import annotations

import functools
import itertools
import string
from importlib import resources
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from pxl.fft.butterflies import butterfly, literal
from pxl.fft.steps import Step, complex_steps, real_steps

Kind: TypeAlias = Literal["fft", "ifft", "rfft", "irfft"]

_LANES = {"float": 8, "double": 4}

# How the load leaves `fft_value` for the first step, and the store finds the last one's result.
_PUT_SAMPLE = "fft_a[i] = fft_value;"
_PUT_REAL = "fft_a[2 * i] = fft_value; fft_a[2 * i + 1] = 0;"
_PUT_COMPLEX = "fft_a[2 * i] = fft_value.x; fft_a[2 * i + 1] = fft_value.y;"
_PUT_MIRRORED = (
    "fft_a[2 * i] = fft_value.x; fft_a[2 * i + 1] = i ? fft_value.y : 0; "
    "if (i) { fft_a[2 * (N - i)] = fft_value.x; fft_a[2 * (N - i) + 1] = -fft_value.y; }"
)


@attrs.frozen
class Plan:
    """A transform and its checked options. Types are OpenCL C's, and absent code is empty."""

    kind: Kind
    n: int
    scale: float
    real: str
    output: str | None
    before: str
    after: str
    parameters: str
    helpers: str

    @property
    def name(self) -> str:
        return f"{self.kind}{self.n}"

    @property
    def sign(self) -> int:
        return 1 if self.kind in ("ifft", "irfft") else -1


def generate(plan: Plan) -> tuple[str, NDArray[Any]]:
    """The module's source, and the value of its parameter `fft_twiddles`."""
    kind, n, real = plan.kind, plan.n, plan.real
    # An odd number of real samples goes through a complex transform of the full length.
    odd = kind in ("rfft", "irfft") and n % 2 == 1
    halved = kind in ("rfft", "irfft") and not odd
    steps = real_steps(n, plan.sign) if halved else list(complex_steps(n, plan.sign))
    scale = plan.scale / 2 if halved and kind == "rfft" else plan.scale

    # Where there is nothing else to do, the outer steps work on the caller's own rows.
    loads, stores = bool(plan.before) or odd, bool(plan.after) or odd
    arrays = [("fft_a", "fft_b")[index % 2] for index in range(len(steps) + 1)]
    arrays[0] = arrays[0] if loads else "fft_input"
    arrays[-1] = arrays[-1] if stores else "fft_output"
    tables = [np.pad(s.twiddles, (0, _padded(len(s.twiddles)) - len(s.twiddles))) for s in steps]
    starts = list(itertools.accumulate(map(len, tables), initial=0))
    definitions, calls = [], ""
    for index, step in enumerate(steps):
        name, (source, target) = f"fft_step{index}", arrays[index : index + 2]
        last = step is steps[-1]
        definitions += _define(
            plan, step, name, source, target, index == 0, last, scale if last else 1
        )
        calls += (
            f"    pxl_each(fft_slot, FFT_ALONE ? 1 : {step.blocks * step.width}) "
            f"{name}({_pointer(source)}, {_pointer(target)}, "
            f"fft_twiddles[0] + {starts[index]}, fft_twiddles[1] + {starts[index]}, fft_slot);\n"
        )

    put, result = _PUT_COMPLEX, f"{real}2"
    get = f"({result})({arrays[-1]}[2 * i], {arrays[-1]}[2 * i + 1])"
    if kind == "rfft":
        put = _PUT_REAL if odd else _PUT_SAMPLE
    elif kind == "irfft":
        put = _PUT_MIRRORED if odd else put
        result, get = real, f"{arrays[-1]}[{'2 * i' if odd else 'i'}]"
    rows = {
        "input": real if kind == "rfft" else f"{real}2",
        "inputs": n // 2 + 1 if kind == "irfft" else n,
        "output": plan.output or result,
        "outputs": n // 2 + 1 if kind == "rfft" else n,
    }
    load = _fill("load", **rows, before=f"({plan.before or 'x'})", put=put)
    store = _fill("store", **rows, after=f"({plan.after or 'x'})", result=result, get=get)
    text = _fill(
        "task",
        **rows,
        name=plan.name,
        n=n,
        plane=_padded(n // 2 if halved else n),
        real=real,
        twiddles=starts[-1],
        prelude=_fill("prelude"),
        definitions="".join(dict.fromkeys(definitions)),
        helpers=plan.helpers,
        parameters=plan.parameters and f"{plan.parameters},",
        body=load * loads + calls + store * stores,
    )
    twiddles = np.concatenate(tables)
    return text, np.array([twiddles.real, twiddles.imag], "f4" if real == "float" else "f8")


def _define(
    plan: Plan,
    step: Step,
    name: str,
    source: str,
    target: str,
    first: bool,
    last: bool,
    scale: float,
) -> list[str]:
    """The C for a step and for what it uses, some of which other steps repeat."""
    lanes = min(_LANES[plan.real], 1 << (step.width.bit_length() - 1))
    vector = f"fft_lanes{lanes}"
    kernel = f"{vector}_butterfly{step.radix}"
    parts = [_vector_type(plan.real, 1), _vector_type(plan.real, lanes)]
    if step.kind == "pass":
        parts.append(butterfly(kernel, step.radix, plan.sign, plan.real, vector))
    for scratch in ("local", "global"):  # the device decides where it goes
        reads = "global" if source == "fft_input" else scratch
        writes = "global" if target == "fft_output" else scratch
        arguments = (
            f"{reads} const fft_real *source, {writes} fft_real *target, "
            "global const fft_real *cosines, global const fft_real *sines, int slot"
        )
        parts.append(
            _fill(
                step.kind,
                **attrs.asdict(step, recurse=False),
                name=name,
                arguments=arguments,
                source=reads,
                target=writes,
                reads_input=int(source == "fft_input"),
                reads_pairs=int(first),
                writes_pairs=int(last),
                scale=literal(scale, plan.real),
                vector=vector,
                butterfly=kernel,
            )
        )
    return parts


def _vector_type(real: str, lanes: int) -> str:
    both = np.arange(2 * lanes)
    zipped = both.reshape(2, lanes).T.ravel()
    orders = {
        "evens": both[::2],
        "odds": both[1::2],
        "zip_low": zipped[:lanes],
        "zip_high": zipped[lanes:],
        "reverse": both[lanes - 1 :: -1],
    }
    lists = {name: ", ".join(map(str, order)) for name, order in orders.items()}
    return _fill("lanes", **lists, vector=f"fft_lanes{lanes}", real=real, lanes=lanes)


def _pointer(array: str) -> str:
    casts = {"fft_input": "(global const fft_real *)", "fft_output": "(global fft_real *)"}
    return casts.get(array, "") + array


def _padded(count: int) -> int:
    """The next multiple of 16 above `count`, which keeps vectors within cache lines."""
    return count // 16 * 16 + 16


def _fill(template: str, /, **fields: object) -> str:
    return _template(template).substitute(fields)


@functools.cache
def _template(name: str) -> string.Template:
    return string.Template((resources.files("pxl.fft") / f"{name}.cl").read_text("utf-8"))

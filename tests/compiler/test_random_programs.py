"""Random tasks give what plain Python does, whatever the target, the team and the layout.

`PXL_TEST_SEEDS=100:400` runs those seeds instead of the usual few.
"""

from __future__ import annotations

import math
import os
import random
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from numpy.typing import NDArray
from random_programs import RECORDS, Array, Jump, Program
from random_values import REALS, State, convert

import pxl
from pxl.compiler.elements import SCALARS
from pxl.compiler.targets import Target

SEEDS = range(*map(int, os.environ.get("PXL_TEST_SEEDS", "0:16").split(":")))
RECORD = np.dtype(
    [(name[1:], SCALARS[kind]) for name, kind in RECORDS["Record"].items()], align=True
)
DTYPES = {**SCALARS, "Record": RECORD, "float2": np.dtype(np.complex64)}
LAYOUTS = ("rows", "rows", "ragged", "narrow", "broadcast", "grid", "window", "gaps")
# How a CPU's driver is described to the compiler. A GPU is always taken as it is.
TARGETS: dict[str, dict[str, Any]] = {
    "as-it-is": {},
    "narrow": {"simd": 4, "subgroups": None},
    "gpu": {"cpu": False, "subgroups": None, "compute_units": 2},
    "small-gpu": {"cpu": False, "subgroups": None, "compute_units": 2, "local_bytes": 1024 + 600},
}


@attrs.frozen
class Case:
    """A program, and how it is called."""

    seed: int
    program: Program = attrs.field(repr=False)
    checked: bool
    target: str
    team: int | None
    layout: str
    tasks: int
    length: int
    first_task: int

    @classmethod
    def of(cls, seed: int) -> Case:
        rng, is_team, checked = random.Random(f"call {seed}"), seed % 2 == 1, seed % 5 == 4
        layout = rng.choice(LAYOUTS)
        extent = "n" if layout == "ragged" or rng.random() < 0.3 else "N"
        program = Program(seed, is_team, extent, checked or rng.random() < 0.4)
        target = rng.choice([*TARGETS, *["as-it-is"] * 4])
        team = rng.choice([None, None, None, 1, 4, 8, 16, 64]) if is_team else None
        tasks, length = rng.choice([1, 7, 16, 17, 33, 70]), rng.choice([1, 3, 8, 13, 16, 33, 50])
        first_task = rng.choice([0, 0, 5, 2**31 - 3])
        return cls(seed, program, checked, target, team, layout, tasks, length, first_task)

    @property
    def task_counts(self) -> tuple[int, int]:
        """A second call costs no build, and shows anything that is wrongly kept from the first."""
        return self.tasks, 35 if self.tasks < 33 else 7

    @property
    def grid(self) -> tuple[int, int]:
        """A shape for the tasks with two axes."""
        lines = next((n for n in (2, 3, 5) if self.tasks % n == 0), 1)
        return lines, self.tasks // lines

    def function(self) -> pxl.Function:
        return pxl.Module(self.program.source, types={"Record": RECORD}, checked=self.checked)["f"]

    def data(self) -> dict[str, Any]:
        """An array for each parameter. A ragged one is a list of its rows."""
        rng, program = np.random.default_rng(self.seed), self.program
        lengths = rng.integers(1, self.length + 1, self.tasks)
        data: dict[str, Any] = {"s": _random(rng, DTYPES[program.scalar], ())[()]}
        for array in program.arrays:
            dtype = DTYPES[array.kind]
            shape = tuple(n.get({program.length.text: self.length}) for n in array.lengths)
            if array.role in ("whole", "sum"):
                data[array.name] = _random(rng, dtype, shape)
            elif self.layout == "ragged" and array.lengths[:1] == (program.length,):
                data[array.name] = [_random(rng, dtype, (n, *shape[1:])) for n in lengths]
            elif array.role == "in":
                data[array.name] = self._input(rng, array, shape)
            else:
                data[array.name] = _random(rng, dtype, (self.tasks, *shape))
        return data

    def _input(self, rng: np.random.Generator, array: Array, row: tuple[int, ...]) -> NDArray[Any]:
        dtype, shape = DTYPES[array.kind], (self.tasks, *row)
        if self.layout == "narrow" and dtype.kind in "iuf" and dtype.itemsize > 2:
            return _random(rng, np.dtype("u1" if dtype.kind == "u" else "i1"), shape)
        if self.layout == "broadcast" and array.name == "u":
            return np.broadcast_to(_random(rng, dtype, row), shape)
        if self.layout == "grid" and array.name == "u":
            return _random(rng, dtype, (self.grid[0], *row)).repeat(self.grid[1], axis=0)
        if self.layout == "window" and len(row) == 1:
            return sliding_window_view(_random(rng, dtype, (self.tasks + row[0] - 1,)), row[0])
        if self.layout == "gaps" and len(row) == 1:
            long = _random(rng, dtype, (self.tasks + 2 * row[0] - 2,))
            return sliding_window_view(long, 2 * row[0] - 1)[:, ::2]
        return _random(rng, dtype, shape)


def _parts(array: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if array.dtype.names:
        return {f".{name}": array[name] for name in array.dtype.names}
    return {".x": array.real, ".y": array.imag} if array.dtype.kind == "c" else {"": array}


def _random(rng: np.random.Generator, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    array = np.zeros(shape, dtype)
    for part in _parts(array).values():
        small = rng.integers(-20, 20, shape)
        if part.dtype.kind in "fb":
            part[...] = small / 4 if part.dtype.kind == "f" else small > 0
        else:  # mostly small, so that some are equal
            large = rng.integers(-(2**63), 2**63, shape)
            part[...] = np.where(rng.random(shape) < 0.3, large, small).astype(part.dtype)
    return array


def _flat(name: str, row: Any) -> dict[str, list[Any]]:
    return {name + field: part.ravel().tolist() for field, part in _parts(np.asarray(row)).items()}


def reference(case: Case, data: dict[str, Any]) -> Iterator[State]:
    """What each task ends with. They all share the lists that are sums."""
    program = case.program
    shared: State = {"s": convert(data["s"], program.scalar)}
    shared |= {array.name: [0] * data[array.name].size for array in program.sums}
    for task in range(case.tasks):
        state = shared | {"m": [], "pxl_task": case.first_task + task}
        state[program.length.text] = len(data["x"][task])
        for array in program.arrays:
            if array.role != "sum":
                given = data[array.name]
                state |= _flat(array.name, given if array.role == "whole" else given[task])
        try:
            program.body.run(state)
        except Jump as jump:
            if jump.args[0] == "fail":
                state["failure"] = jump.args[1]
        yield state


def _argument(given: Any) -> Any:
    if not isinstance(given, list):
        return given
    return pxl.ragged(np.concatenate(given), np.cumsum([0, *map(len, given)]))


def check(case: Case, runtime: pxl.sync.Runtime) -> None:
    program, data, messages = case.program, case.data(), list[Any]()
    states = list(reference(case, data))
    given = {name: _argument(value) for name, value in data.items()}
    shaped = dict(given)
    if case.layout == "grid":  # views, with `u` broadcast along each line
        for name in (a.name for a in program.arrays if a.role not in ("whole", "sum")):
            shaped[name] = given[name].reshape(*case.grid, *given[name].shape[1:])
        shaped["u"] = shaped["u"][:, :1]
    outputs = tuple(shaped[a.name] for a in program.arrays if a.role in ("out", "sum"))
    inputs = {a.name: shaped[a.name] for a in program.arrays if a.role not in ("out", "sum")}
    listener = messages.append if program.channel else None
    run = runtime.map(case.function(), team_size=case.team, on_message=listener)
    failures = {}
    try:
        run(**inputs, s=data["s"], out=outputs, first_task=case.first_task)
    except pxl.TaskError as error:
        found = error.kernel_errors
        failures = dict(zip(found.tasks.tolist(), found.codes.tolist(), strict=True))
        print(error)
    assert failures == {s["pxl_task"]: s["failure"] for s in states if "failure" in s}
    sent = [
        pair for m in messages for pair in zip(m.tasks.tolist(), m.values.tolist(), strict=True)
    ]
    assert sorted(sent) == sorted((s["pxl_task"], value) for s in states for value in s["m"])
    for array in program.sums:
        assert given[array.name].ravel().tolist() == states[0][array.name], array.name
    for array in program.arrays:
        for task, state in enumerate(states if array.role in ("out", "inout") else ()):
            for name, row in _flat(array.name, given[array.name][task]).items():
                expected = state[name]
                if "failure" in state and array.role == "out":
                    if array.kind in RECORDS:
                        continue
                    expected = [math.nan if array.kind in REALS else 0] * len(row)
                elif "failure" in state and program.is_team:  # it has done some of its iterations
                    continue
                if row != expected:
                    assert_array_equal(np.array(row), expected, f"{name} of task {task}")
                    assert array.kind in REALS, f"{name} of task {task}: {row} != {expected}"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_what_python_does(
    seed: int, driver: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    case = Case.of(seed)
    print(case, case.program.source, sep="\n")
    with pxl.sync.open_runtime(device=driver) as runtime:
        if (cluster := runtime.clusters[0]).kind == "cpu":
            target = attrs.evolve(cluster.target, **TARGETS[case.target])
            monkeypatch.setattr(cluster.device, "target", target)
        for tasks in case.task_counts:
            check(attrs.evolve(case, tasks=tasks), runtime)


def test_most_random_programs_get_vector_code() -> None:
    have_vectors = []
    for seed in range(40):
        case = attrs.evolve(Case.of(seed), layout="rows")
        names = {array.name for array in case.program.arrays if array.role not in ("out", "sum")}
        inputs = {name: array for name, array in case.data().items() if name in names}
        source = case.function().source(**inputs, target=Target(cpu=True, simd=8))
        have_vectors.append("#define PXL_WIDTH" in source)
    assert sum(have_vectors) >= 36

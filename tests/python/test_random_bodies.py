"""Seeded random Python tasks, against the plain function under numpy.

All values are integers that stay far from overflowing, so results must be equal. Every loop ends.
`PXL_TEST_PYTHON_SEEDS=100:400` runs those seeds instead of the usual few.
"""

import linecache
import os
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl
from pxl.functions.python_task import MAX_LENGTHS

SEEDS = range(*map(int, os.environ.get("PXL_TEST_PYTHON_SEEDS", "0:10").split(":")))
NUMBERS, ARRAYS = ("s", "t", "u"), ("a", "b", "c")
TASKS = 41
SHARED = "[...]"
"""Marks where an array gets a second name."""


class Writer:
    """Writes one function. Each of its arrays has the length `n`, but for the window `w`."""

    def __init__(self, rng, helpers, result):
        self.rng, self.helpers, self.result = rng, helpers, result
        self.indices, self.loops, self.count = [], 0, 0

    def pick(self, *options):
        """Calls the option, if it is a function, so that the others cost nothing."""
        option = self.rng.choice(options)
        return option() if callable(option) else option

    def array(self):
        return self.pick(*ARRAYS, "x")

    def index(self):
        near = self.pick(*self.indices[-2:] * 3, "k")
        if self.rng.random() < 0.15:  # which may be out of range
            return self.pick(f"{near} + 1", f"{near} * 2", f"-{near} - 2", self.number(1), "k * 3")
        return self.pick(
            near,
            near,
            f"{near} - 1",
            f"n - 1 - {near} % n",
            f"{near} // 2",
            f"min({near} + 1, n - 1)",
            str(self.rng.randint(-2, 1)),
            lambda: f"{self.number(1)} % n",
            lambda: f"{self.number(1)} % n - n",
        )

    def number(self, depth=2):
        if depth <= 0:
            return self.pick(*NUMBERS[:2], *self.indices, "k", "n", str(self.rng.randint(-5, 9)))

        def part():
            return self.number(depth - 1)

        return self.pick(
            part,
            lambda: f"{self.array()}[{self.index()}]",
            lambda: f"{self.array()}[{self.index()}]",
            lambda: f"({part()} {self.pick(*'+-+-*&|^')} {part()})",
            lambda: f"({part()} {self.pick('//', '%')} {self.pick(3, 4, -3, 7, '(k - 3)')})",
            lambda: f"({part()} {self.pick('>>', '<<')} 2)",
            lambda: f"{self.pick('min', 'max')}({part()}, {part()})",
            lambda: f"{self.pick('abs', '-', '~')}({part()})",
            lambda: f"({part()} if {self.test(depth - 1)} else {part()})",
            lambda: f"({part()} {self.pick('and', 'or')} {part()})",
            lambda: f"{self.row(1)}.{self.pick('sum', 'max', 'argmin')}()",
            lambda: self.pick("len(w)", "w.sum()", f"{self.window()}.sum()"),
            lambda: self.call("number", part),
        )

    def call(self, kind, otherwise):
        if kind not in self.helpers:
            return otherwise()
        return f"{kind}({self.pick(self.array, lambda: self.row(1))}, {self.number(0)} % 5)"

    def window(self):
        start, stop = (self.pick("", self.number(0), self.number(0)) for _ in range(2))
        return f"{self.array()}[{start}:{stop}:{self.pick('', '', 2, -1, -3)}]"

    def row(self, depth=2):
        if depth <= 0:
            return self.array() + self.pick("", "", "[::-1]")

        def part():
            return self.row(depth - 1)

        return self.pick(
            lambda: f"(({part()} {self.pick(*'+-*')} {part()}) % 101)",
            lambda: f"(({part()} {self.pick(*'+-^')} {self.number(depth - 1)}) % 53 - 20)",
            lambda: f"({part()} // -2)",
            lambda: f"np.where({part()} > {self.number(0)}, {part()}, {self.number(0)})",
            lambda: f"{part()}[{part()} % n]",
            lambda: f"(np.cumsum({part()}) % 31)",
            lambda: f"{part()}.copy()",
            lambda: f"({self.call('row', part)} + {part()} % 2)",
        )

    def test(self, depth=1):
        sign = self.pick("<", "<=", ">", "==", "!=", ">=")
        simple = f"{self.number(depth)} {sign} {self.number(0)}"
        if depth <= 0:
            return simple
        return self.pick(
            simple,
            lambda: f"{self.array()}[{self.index()}] % 3 == 0",
            lambda: f"{simple} {self.pick('and', 'or', 'and not')} {self.test(depth - 1)}",
            lambda: f"0 <= {(at := self.number(0))} < n and {self.array()}[{at}] > 0",
        )

    def simple(self):
        one, other = self.rng.sample(ARRAYS, 2)
        name = self.pick(*NUMBERS[:2])
        return self.pick(
            lambda: f"{name} = {self.number()} % 1009 - 300",
            lambda: f"{name} {self.pick('+=', '-=')} {self.number()} % 7",
            lambda: f"u {self.pick('+=', '-=')} {self.number()}",
            lambda: f"s, t = t, {self.number(1)} % 97",
            lambda: f"{one}[{self.index()}] {self.pick('=', '+=')} {self.number()} % 89",
            lambda: f"{one}[{self.index()}] = {self.number()} % 89",
            lambda: f"{one} = {self.row()}",
            lambda: f"{one}{self.pick('[:] =', ' +=', '[::-1] -=')} {self.row(1)} % 11",
            lambda: self.pick(
                f"{one}, {other} = {other}, {one}",
                f"{one}[{self.row(0)} % n] = {self.number(0)}",
                f"{one}[1:] = {self.array()}[:-1]",
                f"{one}[{self.row(0)} > {self.number(0)}] = {self.number(0)}",
                f"{one}[{self.number(0)}:{self.number(0)}] += 1",
                f"{one}[0], {other}[-1] = {other}[-1], {one}[0]",
                f"{one} = {self.row(0)}{SHARED}",
                f"{one} = {other}{SHARED} if {self.test(0)} else {self.row(1)}",
                f"w = {self.window()} + 1",
            ),
        )

    def block(self, depth, most=3):
        lines = [line for _ in range(self.rng.randint(1, most)) for line in self.statement(depth)]
        return [f"    {line}" for line in lines]

    def statement(self, depth):
        chance = self.rng.random()
        if depth <= 0 or chance < 0.45:
            return [self.simple()]
        if chance < 0.6:
            lines = [f"if {self.test()}:", *self.block(depth - 1, 2)]
            for head in self.pick([], ["else:"], [f"elif {self.test()}:", "else:"]):
                lines += [head, *self.block(depth - 1, 2)]
            return lines
        if chance < 0.72:
            jumps = ["break", "continue"] * 2 if self.loops else []
            jump = self.pick(*jumps, lambda: f"return {self.result(self)}")
            # Most tasks must get past a return, or what follows would not be tested.
            rarely = f" and x[{self.index()}] % 8 == 1" if "return" in jump else ""
            before = self.block(0, 1)[: self.pick(0, 1)]
            return [f"if ({self.test()}){rarely}:", *before, f"    {jump}"]
        return self.loop(depth) if self.loops < 2 else [self.simple()]

    def loop(self, depth):
        self.count += 1
        i = f"i{self.count}"
        ends = self.pick("1, n", "n - 2", "n - 1, -1, -1", "0, n, 3", "k", "k, n")
        source = self.pick(self.array, self.window, self.row(1))
        head = self.pick(
            [f"for {i} in range(n):"],
            [f"for {i} in range(n):"],
            [f"for {i} in range({ends}):"],
            [f"for {i} in (1, 0):"],
            [f"for {i}, t in enumerate({source}{SHARED}):"],
            [f"{i} = -1", f"while {i} < n - 1 and ({self.test()}):", f"    {i} += 1"],
            [
                f"{i} = 0",
                "while True:",
                f"    {i} += 1",
                f"    if {i} > min(k, n - 1):",
                "        break",
            ],
        )
        self.indices.append(i)
        self.loops += 1
        body = self.pick(lambda: self.block(depth - 1), lambda: self.maybe_independent(i))
        self.loops -= 1
        self.indices.pop()
        return [*head, *body, *self.pick([], [], [], lambda: ["else:", *self.block(depth - 1, 1)])]

    def maybe_independent(self, i):
        def element(names):
            return f"{self.pick(*names)}[{self.pick(i, i, i, i, f'n - 1 - {i}', f'{i} - 1', 0)}]"

        lines = [
            f"{element(ARRAYS)} = ({element([*ARRAYS, 'x'])} + {self.number(0)}) % 61",
            f"{self.pick(*ARRAYS)}[{i} : {i} + 2] += {element('x')}",
            f"u += {element([*ARRAYS, 'x'])} * {i}",
            f"if {element('x')} > 0: {self.pick('u -= 1', 'continue', f't = {i}')}",
        ]
        return [f"    {line}" for line in self.rng.sample(lines, self.rng.randint(1, 3))]

    def function(self, name, depth, most):
        start = ["n = len(x)", "s, t, u = k + 1, 2, 0", "a = x * 2", "b = np.zeros_like(x)"]
        start += [
            f"c = {self.pick('a + 1', 'x.copy()', 'x[::-1] - k', 'x' + SHARED)}",
            "w = x[:2] + 0",
        ]
        body = [*self.block(depth, most), *self.block(depth, most)]
        lines = [f"def {name}(x, k):", *(f"    {line}" for line in start), *body]
        return "\n".join([*lines, f"    return {self.result(self)}\n\n"])


def program(seed):
    rng, helpers, text = random.Random(seed), [], "import numpy as np\n\n"
    results = {"number": lambda w: f"({w.number(1)} + u) % 211", "row": lambda w: w.row(1)}
    for name, result in results.items():
        if rng.random() < 0.4:
            text += Writer(rng, [], result).function(name, 1, 1)
            helpers.append(name)
    writer = Writer(rng, helpers, lambda w: "s + 3 * t + 7 * u + w.sum(), a + 3 * b - 5 * c")
    return text + writer.function("main", 3, 3)


def load(text, name):
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), names := {"__name__": "generated"})
    return names["main"]


def plainly(function, x, k):
    """Each task's results, or None if it fails. It changes `x` as the task would."""
    results = []
    for row, own in zip(x, k, strict=True):
        try:
            with np.errstate(divide="raise"):
                results.append(function(row, own))
        except (IndexError, ZeroDivisionError, FloatingPointError):
            results.append(None)
    return results


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(rt, driver, seed):
    if driver.startswith("pocl") and seed >= 3 and "PXL_TEST_PYTHON_SEEDS" not in os.environ:
        pytest.skip("PoCL takes seconds to build each")
    try:
        check(rt, seed, program(seed))
    except pxl.BuildError as error:
        if "another name for an array" not in str(error):
            raise
        check(rt, seed, program(seed).replace(SHARED, ".copy()"))  # as the error advises


def check(rt, seed, text):
    print(text)
    function, rng = load(text, f"<program {seed}>"), np.random.default_rng(seed)
    task = pxl.task("(n),()->(),(n)")(function)
    n = int(rng.choice([5, 9, 16, 37]))
    x, k = rng.integers(-20, 21, (TASKS, n)), rng.integers(-2, 5, TASKS)
    expected = plainly(function, changed := x.copy(), k)
    try:
        for other in range(MAX_LENGTHS if seed % 3 == 0 else 0):  # so that n is passed at run time
            task.infer(np.zeros((TASKS, 50 + other), np.int64), k)
        got, failed = rt.map(task, team_size=[None, 1, 4, 16][seed % 4])(x, k), []
    except pxl.TaskError as error:
        got, failed = error.outputs, error.kernel_errors.tasks.tolist()
    assert sorted(failed) == [at for at, result in enumerate(expected) if result is None]
    for at, result in enumerate(expected):
        if result is not None:
            assert got[0][at] == result[0], at
            assert_array_equal(got[1][at], result[1])
            assert_array_equal(x[at], changed[at])

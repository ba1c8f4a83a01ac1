"""`checked=True` finds mistakes, says where they are, and finds none in correct code."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl

X = np.arange(19 * 37, dtype=np.int32).reshape(19, 37)
HEADER = "task f(in int x[N], out int *y)"


def checked(source: str) -> pxl.Function:
    return pxl.Module(source, checked=True)["f"]


def failures(rt: pxl.sync.Runtime, source: str, team: int | None = None) -> dict[int, str]:
    with pytest.raises(pxl.TaskError) as caught:
        rt.map(checked(source), team_size=team)(X)
    found = caught.value.kernel_errors
    return {task: found.reason(k) for k, task in enumerate(found.tasks.tolist())}


def outside(index: int, name: str) -> str:
    return f"the index {index} was outside the extents of '{name}', at <source>:2"


def unwritten(name: str) -> str:
    return f"'{name}' was read before it was written, at <source>:2"


DIVIDED = "an integer was divided by zero, at <source>:2"
# Task n makes mistake n, so one build tries them all.
MISTAKES = {
    "*y = x[N];": outside(37, "x"),
    "*y = x[-2];": outside(-2, "x"),
    "*y = x[x[0] + (1L << 32)];": outside(2**32 + 74, "x"),
    "y[1] = 0;": outside(1, "y"),
    "int a[2][3] = {0}; *y = a[0][x[0] % 2 + 3];": outside(3, "a"),
    "*y += 1;": unwritten("y"),
    "int a[4]; a[0] = 1; *y = a[x[1] & 3];": unwritten("a"),
    "int v; if (!x[0]) v = 1; *y = v;": unwritten("v"),
    "int v; switch (x[0]) { case 0: v = 1; } *y = v;": unwritten("v"),
    "for (int k = 0; k < 2; k++) { int v; if (!k) v = 1; *y = v; }": unwritten("v"),
    "*y = 5 / (x[0] - 370);": DIVIDED,
    "*y = 5; *y %= x[0] < 0;": DIVIDED,
    "if (x[0] < 0) *y = 1;": "part of the output 'y' was never written",
    "return;": "part of the output 'y' was never written",
    "const global int *p = &x[N + 1]; *y = p != x;": outside(38, "x"),
}


def test_each_mistake_is_named_with_its_line(rt: pxl.sync.Runtime) -> None:
    cases = "".join(f"if (pxl_task == {k}) {{ {code} }} else " for k, code in enumerate(MISTAKES))
    assert failures(rt, f"{HEADER} {{\n{cases} *y = 0; }}") == dict(enumerate(MISTAKES.values()))


@pytest.mark.parametrize("team", [None, 1, 4])
def test_a_team_fails_for_one_members_mistake(rt: pxl.sync.Runtime, team: int | None) -> None:
    lines = [
        "pxl_scratch(int, tile, N);",
        "pxl_each(i, N) if (pxl_task != 1 || i != 30) tile[i] = x[i + (pxl_task == 2)];",
        "int at = 0; pxl_each(i, N) if (pxl_task == 4 && i == 5) at = 99;",
        "int top = pxl_max(x[at]);",
        "pxl_each(i, N - (pxl_task == 3)) y[i] = tile[N - 1 - i] + top;",
    ]
    source = f"team task f(in int x[N], out int y[N]) {{\n{' '.join(lines)} }}"
    assert failures(rt, source, team) == {
        1: unwritten("tile"),
        2: outside(37, "x"),
        3: "part of the output 'y' was never written",
        4: outside(99, "x"),
    }


CORRECT = [
    "t = 0; for (const global int *p = x, *end = &x[N]; p < end; p++) t += p == x; t += x[0];",
    "int v; set(&v); t = x[0] + v;",
    "int a[2]; set(a); t = x[0] + a[0];",
    "int a[4]; vstore4((int4)(1), 0, a); t = x[0] + a[3];",
    "int v; t = x[0] + (x[0] < 0 ? v : 1) + (x[0] < 0 && x[N]);",
    "int v; t = x[0] + sizeof(v) / sizeof(x[N]);",
    "int a, b; a = b = 1; t = x[0] + a * b;",
    "int k = 0, a[2]; a[k++] = 1; a[k++] = x[0]; t = a[0] + a[1] + k - 2;",
    "Pair p, q; p.a = 1; p.b[1] = x[0]; q = p; t = q.a + q.b[1];",
    "int2 v; v.x = 1; v.y = x[0]; t = v.x + v.y;",
    "switch (N) { case N / ONE: t = x[0] + 1; }",
    "switch (x[0] & 1) { case 0: ; int v; default: v = 1; t = x[0] + v; }",
    "t = x[0] + isinf(1.0f / (x[0] < 0));",
    "int x[1] = {1}; t = pxl_task * N + x[0];",
    "int v; for (int k = 0; k < 2; k++) if (k) t = x[0] + v; else v = 1;",
    "int v; (void)v; t = x[0] + 1;",
    "t = x[0] + table[1] + table[x[0] < 0];",
    "t = x[0] + rows[1][1];",
    "int a[] = {[5] = 1}; t = x[0] + a[5];",
]


def test_correct_code_raises_no_alarm(rt: pxl.sync.Runtime) -> None:
    source = f"""typedef struct {{ int a, b[2]; }} Pair;
    enum {{ ONE = 1 }};
    constant int table[] = {{[1] = 1}}, rows[][2] = {{0, 0, 0, 1}};
    void set(int *p) {{ *p = 1; }}
    task f(in int x[N], out int y[{len(CORRECT)}]) {{
        {"".join(f"{{ int t; {code} y[{k}] = t; }}" for k, code in enumerate(CORRECT))}
    }}"""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        y = rt.map(checked(source))(X)
    assert_array_equal(y, np.broadcast_to(X[:, :1] + 1, y.shape))


def warned(driver: str, source: str, **settings: Any) -> list[str]:
    with (
        warnings.catch_warnings(record=True) as caught,
        pxl.sync.open_runtime(device=driver) as runtime,
    ):
        warnings.simplefilter("always")
        runtime.map(checked(source), **settings)(X)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    "source",
    [
        f"int g(int v) {{\n if (v = 3) v++; return v; }}\n{HEADER} {{ *y = g(x[0]); }}",
        f"{HEADER} {{ int v = x[0];\n v == 3;\n *y = v; }}",
    ],
    ids=["helper", "task"],
)
def test_the_drivers_warnings_are_given_on_every_run(driver: str, source: str) -> None:
    if driver.startswith("nvidia"):
        pytest.skip("this driver gives no warnings for these")
    for _ in range(2):
        messages = warned(driver, source)
        assert messages
        assert all("<source>:2:" in message for message in messages), messages


@pytest.mark.parametrize("team", [None, 4])
def test_generated_code_gives_no_warnings(driver: str, team: int | None) -> None:
    source = """team task f(in int x[N], out double y[N], sum long bins[4], message int m) {
        pxl_scratch(int, tile, N);
        int total = 0, spare;
        pxl_each(i, N) { total += tile[i] = x[i] / (i + 1); pxl_add(&bins[x[i] % 4], 1); }
        total = pxl_sum(total);
        pxl_each(i, N) { y[i] = total > 3 && x[i] ? tile[i] : 2; y[i]++; }
        pxl_once { spare = 1; if (total < 0) pxl_emit(m, spare); }
    }"""
    assert warned(driver, source, team_size=team, on_message=print) == []

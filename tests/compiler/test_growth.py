"""The compiler's work grows in step with the source, and what is past a limit is soon refused.

Work is counted in calls, which a busy machine does not change.
"""

from __future__ import annotations

import cProfile
from collections.abc import Callable

import numpy as np
import pytest

import pxl
from pxl.compiler.targets import Target


def task(body: str) -> str:
    return f"task f(in int x[N], out int *y) {{ int v = x[0]; {body} *y = v; }}"


def team(body: str) -> str:
    return f"team task f(in int x[N], out int y[N]) {{ int v = x[0]; {body} }}"


def many(pattern: str, count: int) -> str:
    return "".join(pattern.replace("@", str(k)) for k in range(count))


def call_tree(depth: int) -> str:
    helpers = (f"int g{k + 1}(int v) {{ return g{k}(v) + g{k}(v + 1); }}" for k in range(depth))
    return f"int g0(int v) {{ return v; }} {''.join(helpers)} {task(f'v = g{depth}(v);')}"


SOURCES: dict[str, Callable[[int], str]] = {
    "branches": lambda n: team(many("int a@ = v + x[@ % 8]; if (a@ > v) v ^= a@;", n)),
    "blocks": lambda n: team(many("pxl_each(i, N) y[i] = x[i] + @;", n)),
    "loops": lambda n: task(many("for (int i = 0; i < v; i++) if (x[i] == @) return;", n)),
    "cases": lambda n: task(f"switch (v) {{ {many('case @: v += x[1]; break;', n)} }}"),
    "terms": lambda n: task(f"v = {many('@ + ', n)} v {many(' + @', n)};"),
    "nests": lambda n: task(f"{many('if (v > x[@]) { v++;', n // 2)} {'}' * (n // 2)}"),
    "helpers": lambda n: many("int g@(int v) { return v + @; }", n) + task(many("v = g@(v);", n)),
    "a call tree": lambda n: call_tree(n // 3),
}


def work(source: str) -> int:
    with cProfile.Profile() as profile:
        f = pxl.Module(source)["f"]
        for target in (Target(), Target(cpu=True, simd=8)):
            f.source(np.zeros((40, 64), np.int32), target=target)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("name", SOURCES)
def test_four_times_the_source_is_about_four_times_the_work(name: str) -> None:
    work(task(""))  # for what is imported on first use
    # Work that grew as the square would be up to sixteen times as much.
    assert work(SOURCES[name](160)) < 6 * work(SOURCES[name](40))


DOUBLING = "#define M0 v++;\n" + "".join(f"#define M{k + 1} M{k} M{k}\n" for k in range(40))


@pytest.mark.parametrize(
    "source",
    [
        team(f"v = {'(' * 5000}v{')' * 5000};"),
        team(f"pxl_once {'if (v) ' * 5000} y[0] = 1;"),
        team(f"pxl_once y[0] = {'- ' * 20_000} v;"),
        DOUBLING + team("M40"),
    ],
    ids=["brackets", "statements", "operators", "macros"],
)
def test_a_source_past_a_limit_is_refused(source: str) -> None:
    with pytest.raises(pxl.BuildError, match=r"^<source>:\d+: .*(deep|too long)"):
        pxl.Module(source)


@pytest.mark.parametrize(
    "source",
    [
        team("for (int k = 0; k < 17; k++) pxl_each(i, N) y[i] = x[i] + k;"),
        f"int g(int v) {{ {'v = v * 3 + 1;' * 50} return v; }}"
        + task("for (int k = 0; k < 17; k++) v = g(v);"),
    ],
    ids=["a block", "a long helper"],
)
def test_a_loop_that_only_looks_short_is_not_unrolled(source: str) -> None:
    x = np.zeros((40, 33), np.int32)
    text = pxl.Module(source)["f"].source(x, target=Target(cpu=True, simd=8))
    assert "for (;;)" in text
    assert '_Pragma("unroll") for (;;)' not in text

"""A chain whose stages are fused gives what they give when each is a kernel of its own."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import pxl
from pxl.compiler.signature import Role

Compare: TypeAlias = Callable[..., None]

SEEDS = range(*map(int, os.environ.get("PXL_TEST_SEEDS", "0:4").split(":")))
PAIR = np.dtype([("low", np.int16), ("high", np.float32)], align=True)
# All the values are small whole numbers, so the order of a sum does not show.
STAGES = pxl.Module(
    """
    float folded(float v) { if (v > 8) return 16 - v; return v; }
    void put(global float *to, float v) { *to = v; }

    task twice(in float x, out float *y) { *y = 2 * x; }
    task fold(in float x, out float *y) { *y = folded(x); }
    task shift(in float x, float by, out float *y) { by += 1; *y = x + by; }
    task keep(in float x, out float *y) { if (x > 3) *y = x; }
    task leave(in float x, out float *y) { *y = 1; if (x < 2) return; *y += x; }
    task number(in float x, out float *y) { *y = x + pxl_task % 7; }
    task refuse(in float x, out float *y) { if (x == 40) pxl_fail(3); *y = x; }
    task tally(in float x, out float *y, sum long *total) { pxl_add(total, x); *y = x; }
    task bin(in float x, out float *y, sum long bins[40]) {
        pxl_add(&bins[abs((int)x)], 1);
        *y = x;
    }
    task tell(in float x, out float *y, message float large) {
        if (x > 8) pxl_emit(large, x);
        *y = x;
    }
    task lend(in float x, out float *y) { put(y, x + 1); }
    task steps(in float x, out float *y) { int k = 0; while (k * k < x) k++; *y = k; }
    task pack(in float x, out Pair *y) { y->high = x; if (x > 4) y->low = 3; }
    task unpack(in Pair x, out float *y) { *y = x.high - x.low; }
    task split(in float x, out float2 *y, out uchar *odd) { y->y = x; *odd = (int)x & 1; }
    task join(in float2 x, in uchar odd, out float *y) { *y = x.x + x.y + odd; }

    team task centre(in float x[N], out float y[N]) {
        float top = -INFINITY;
        pxl_each(i, N) top = fmax(top, x[i]);
        top = pxl_max(top);
        pxl_each(i, N) y[i] = top - x[i];
    }
    team task mirror(in float x[n], out float y[n]) { pxl_each(i, n) y[i] = x[n - 1 - i] + i % 2; }
    team task rotate_(in float x[N], out float y[N]) {
        pxl_scratch(float, tile, N);
        pxl_each(i, N) tile[(i + 1) % N] = x[i];
        pxl_each(i, N) y[i] = tile[i] + pxl_task % 3;
    }
    team task evens(in float x[N], out float y[N]) {
        if (x[0] > 7) return;
        pxl_each(i, (N + 1) / 2) y[2 * i] = x[i];
    }
    team task halve(in float x[N], out float y[N/2+1]) { pxl_each(i, N / 2 + 1) y[i] = x[i % N]; }
    team task guard(in float x[N], out float y[N]) {
        if (x[0] == 6) pxl_fail(5);
        pxl_each(i, N) y[i] = x[i];
    }
    team task count(in float x[N], out float y[N], sum long *seen, message float first) {
        pxl_each(i, N) { pxl_add(seen, x[i] > 2); y[i] = x[i]; }
        pxl_once pxl_emit(first, x[0]);
    }
    team task total(in float x[N], out float *y) {
        float t = 0;
        pxl_each(i, N) t += x[i];
        t = pxl_sum(t);
        pxl_once *y = t;
    }
    team task spread(in float x, out float y[9]) { pxl_each(i, 9) y[i] = x + i; }

    task scan(in float x[N], out float y[N]) {
        float t = 0;
        for (int i = 0; i < N; i++) y[i] = t = fmod(t + x[i], 16);
    }
    task slope(in float x[n], out float y[n]) {
        for (int i = 1; i < n; i++) y[i] = x[i] - x[i - 1];
    }
    task ends(in float x[N], out float y[2]) { y[0] = x[0]; y[1] = x[N - 1]; }
    """,
    types={"Pair": PAIR},
)
TARGETS: dict[str, dict[str, Any]] = {
    "as-it-is": {},
    "gpu": {"cpu": False, "subgroups": None, "compute_units": 2},
}


def stages(names: str) -> list[pxl.Function]:
    functions = [STAGES[name] for name in names.split()]
    return [f.bind(by=k) if f.name == "shift" else f for k, f in enumerate(functions)]


def rows(tasks: int = 19, length: int = 37) -> Any:
    x = np.random.default_rng(length).integers(0, 10, (tasks, length)).astype(np.float32)
    x[3::7, length // 2] = 40
    return x


def outcome(runtime: pxl.sync.Runtime, function: pxl.Function, x: Any, team: int | None) -> Any:
    messages: list[Any] = []
    listener = messages.append if function.signature.having(Role.MESSAGE) else None
    failures = {}
    try:
        outputs = runtime.map(function, team_size=team, on_message=listener)(x, first_task=100)
    except pxl.TaskError as error:
        outputs, found = error.outputs, error.kernel_errors
        failures = {task: found.reason(k) for k, task in enumerate(found.tasks.tolist())}
    sent = sorted(pair for m in messages for pair in zip(m.tasks, m.values, strict=True))
    return outputs, failures, sent


@pytest.fixture
def compare(driver: str, monkeypatch: pytest.MonkeyPatch) -> Compare:
    def run(
        functions: Sequence[pxl.Function], x: Any, target: str = "as-it-is", team: int | None = None
    ) -> None:
        with pxl.sync.open_runtime(device=driver) as runtime, monkeypatch.context() as patch:
            patch.setattr("pxl.functions.recipe.fuse_stages", tuple)
            expected = outcome(runtime, pxl.chain(*functions), x, None)
        with pxl.sync.open_runtime(device=driver) as runtime, monkeypatch.context() as patch:
            if (cluster := runtime.clusters[0]).kind == "cpu":
                described = attrs.evolve(cluster.target, **TARGETS[target])
                patch.setattr(cluster.device, "target", described)
            assert_equal(outcome(runtime, pxl.chain(*functions), x, team), expected)

    return run


def kernels(functions: Sequence[pxl.Function], x: Any) -> int:
    return pxl.chain(*functions).source(x).count("kernel void")


CHAINS = {
    "twice fold twice shift shift": 1,
    "keep leave number steps": 1,
    "tell tally refuse twice": 1,
    "pack unpack split join": 1,
    "twice centre fold": 1,
    "number keep mirror leave number": 1,
    "pack unpack rotate_ pack unpack": 1,
    "centre rotate_ evens halve rotate_": 1,
    "tally tell count guard": 1,
    "refuse centre twice": 1,
    "mirror ends centre": 1,
    "total twice spread": 1,
    "scan slope ends": 1,
    # The other elements of a failed task's row are still added, which a block cannot promise.
    "refuse tally centre": 2,
    "bin twice": 2,
    # A plain loop over a row would leave the rest of a team idle.
    "centre scan": 2,
    "lend twice": 2,
}


@pytest.mark.parametrize("names", CHAINS)
def test_fused_stages_give_what_separate_ones_do(compare: Compare, names: str) -> None:
    assert kernels(stages(names), rows()) == CHAINS[names]
    compare(stages(names), rows())


@pytest.mark.parametrize(
    "names", ["number keep mirror leave number", "refuse centre rotate_ evens"]
)
def test_in_a_team_of_work_items(compare: Compare, names: str) -> None:
    compare(stages(names), rows(), "gpu", team=8)


def test_a_chain_gives_what_one_call_after_another_does(rt: pxl.sync.Runtime) -> None:
    expected, functions = rows(), stages("twice centre fold")
    for function in functions:
        expected = rt.map(function)(expected)
    assert_array_equal(rt.map(pxl.chain(*functions))(rows()), expected)


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("#define step_(v) (v + 1)", "#define step_(v) (v * 3)", 1),
        ("#define step_(v) (v + 1)", "float step_(float v) { return v * 3; }", 1),
        ("float step_(float v) { return v + 1; }", "#define step_(v) (v * 3)", 1),
        ("float step_(float v) { return v + 1; }", "float step_(float v) { return v * 3; }", 2),
        (
            "enum { K = 1 };\n#define step_(v) (v + K)",
            "enum { K = 3 };\n#define step_(v) (v * K)",
            2,
        ),
        (
            "constant int k = 1;\n#define step_(v) (v + k)",
            "constant int j = 0, k = 3;\n#define step_(v) (v * k)",
            2,
        ),
        (
            "#define K 1\nfloat one(float v) { return v + K; }\n#define step_ one",
            "#ifndef K\n#define K 3\n#endif\n"
            "float other(float v) { return v * K; }\n#define step_ other",
            1,
        ),
        (
            "#define ONE float step_(float v) { return v + 1; }\nONE",
            "#define OTHER(a, b) float a##b(float v) { return v * 3; }\nOTHER(step, _)",
            2,
        ),
        (
            "struct S { int k; };\n#define step_(v) (v + (struct S){1}.k)",
            "struct S { float k; };\n#define step_(v) (v * (struct S){3}.k)",
            2,
        ),
    ],
)
def test_two_modules_keep_their_own_names(
    rt: pxl.sync.Runtime, first: str, second: str, count: int
) -> None:
    task = "\ntask f(in float x, out float *y) { *y = step_(x); }"
    functions = [pxl.Module(text + task)["f"] for text in (first, second)]
    assert kernels(functions, rows()) == count
    assert_array_equal(rt.map(pxl.chain(*functions))(rows()), (rows() + 1) * 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_chain(compare: Compare, seed: int) -> None:
    rng = random.Random(seed)
    pool = "twice fold shift keep leave number refuse tally bin tell lend steps".split()
    pool += "centre mirror rotate_ evens halve guard count scan slope ends".split()
    pool += ["pack unpack", "split join", "total spread", "total twice spread"]
    names = " ".join(rng.sample(pool, rng.randint(2, 5)))
    x = rows(rng.choice([1, 7, 33]), rng.choice([1, 5, 16, 37]))
    how = rng.choice([*TARGETS]), rng.choice([None, None, 1, 4, 16])
    print(names, x.shape, how)
    compare(stages(names), x, *how)

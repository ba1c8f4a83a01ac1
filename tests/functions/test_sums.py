"""Sums are exact or raise, and stay within their extents, wherever their partial totals live."""

import attrs
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl
import pxl.dask

TOP = 2**63 - 1
# How a real driver is described to the compiler, so that every place for a total is run on it.
TARGETS = {
    "as-it-is": {},
    "local": {"cpu": False, "subgroups": None, "compute_units": 2},
    "global": {"cpu": False, "subgroups": None, "compute_units": 2, "local_bytes": 1024 + 32},
    "no-atomics64": {"cpu": False, "subgroups": None, "compute_units": 2, "atomics64": False},
}


def only(source):
    return pxl.Module(source)["f"]


@pytest.fixture(params=TARGETS)
def make(request, driver, monkeypatch):
    with pxl.sync.open_runtime(device=driver) as runtime:
        cluster, changes = runtime.clusters[0], TARGETS[request.param]
        if cluster.kind == "gpu":  # it keeps its own instructions, unless they are what it lacks
            changes = {
                k: v for k, v in changes.items() if k != "subgroups" or "atomics64" in changes
            }
        monkeypatch.setattr(cluster.device, "target", attrs.evolve(cluster.target, **changes))
        yield lambda source, **settings: runtime.map(only(source), **settings)


def test_whole_reals_are_added_exactly(make):
    f = make(
        """team task f(in float x[N], out int *row, out long *tiled, sum long *s, sum uint b[5]) {
            pxl_scratch(long, tile, 1);
            pxl_once { *row = 1 << 30; tile[0] = 1L << 60; }
            pxl_each(i, N) {
                pxl_add(row, -x[i]);
                pxl_add(&tile[0], (double)x[i]);
                pxl_add(s, x[i]);
                pxl_add(&b[i % 5], x[i]);
            }
            pxl_once *tiled = tile[0];
        }"""
    )
    whole = np.random.default_rng(0).integers(1, 100_000, (500, 40))
    for f.team_size in (1, 4):
        row, tiled, total, bins = f(whole.astype("f4"))
        assert_array_equal(row, 2**30 - whole.sum(1))
        assert_array_equal(tiled, 2**60 + whole.sum(1))
        assert total == whole.sum()
        assert_array_equal(bins, whole.reshape(-1, 5).sum(0))


BOTH = """task f(in %s x[n], sum %s *s, sum %s b[5]) {
    for (int i = 0; i < n; i++) { pxl_add(s, x[i]); pxl_add(&b[3], x[i]); }
    pxl_add(s, 1); pxl_add(s, -1); pxl_add(&b[3], 1); pxl_add(&b[3], -1);
}"""


@pytest.mark.parametrize(
    ("given", "declared", "fitting", "lost"),
    [
        (
            "long",
            "long",
            [[TOP], [-TOP - 1], [TOP] * 300 + [-TOP] * 300 + [-5], [2**60] * 7],
            [[TOP, 1], [-TOP, -2], [18 * 10**17] * 8, [2**60] * 16, [2**55] * 1024],
        ),
        ("ulong", "ulong", [[2**64 - 1], [2**63, TOP]], [[2**64 - 1, 1], [2**63] * 4]),
        ("long", "ulong", [[-3, TOP, TOP]], [[-1], [5, -6]]),
        (
            "double",
            "ulong",
            [[2**63 + 2**11, 7], [2**70, -(2**70), 1]],
            [[2**64], [-1], [1e300], [np.inf], [np.nan, 1]],
        ),
    ],
)
def test_a_total_is_right_or_raises(make, given, declared, fitting, lost):
    f = make(BOTH % (given, declared, declared))
    dtype = {"long": "i8", "ulong": "u8", "double": "f8"}[given]
    # In one work-item, across partial totals, and across batches.
    for shape, f.batch_size in [((1, -1), None), ((-1, 1), None), ((-1, 1), 3)]:
        for values in fitting:
            total, bins = f(np.array(values, dtype).reshape(shape))
            assert (total.tolist(), bins.tolist()) == (sum(values), [0, 0, 0, sum(values), 0])
        for values in lost:
            with pytest.raises(OverflowError, match=r"long \*s"):
                f(np.array(values, dtype).reshape(shape))


def test_a_shared_total_that_wraps_and_comes_back(make):
    f = make("task f(in long x, sum long b[5]) { pxl_add(&b[2], x); }", batch_size=20_000)
    x = np.repeat([2**60 + 1, -(2**60)], 10_000)
    assert f(x).tolist() == [0, 0, 10_000, 0, 0]
    with pytest.raises(OverflowError, match=str(10_000 * (2**60 + 1))):
        f(x[:10_000])


def test_real_sums(make):
    f = make(
        """team task f(in float x[N], out double *row, sum float *s, sum double b[B]) {
            pxl_once *row = 0;
            pxl_each(i, N) { pxl_add(row, x[i]); pxl_add(s, x[i]); pxl_add(&b[i], x[i]); }
        }""",
        team_size=4,
    )
    x = np.random.default_rng(0).integers(0, 50, (3000, 8)).astype("f4")
    for size in (8, 300_000):
        f.extents = {"B": size}
        row, total, bins = f(x)
        assert_array_equal(row, x.sum(1))
        assert total == x.sum()
        assert_array_equal(bins, np.pad(x.sum(0), (0, size - 8)))


@pytest.mark.parametrize("team", [1, 4, 32])
def test_an_index_outside_a_sum_fails_its_task_and_adds_nothing(make, team):
    f = make(
        """team task f(in long at[N][2], sum double other[2], sum long s[H][W]) {
            pxl_each(i, N) pxl_add(&s[at[i][0]][at[i][1]], i);
            pxl_once pxl_add(&other[1], 1);
        }""",
        extents={"H": 2, "W": 3},
        team_size=team,
    )
    at = np.ones((200, 40, 2), "i8")
    wrong = [(0, 3), (1, -1), (2, 0), (-1, 0), (2**32, 0), (0, -(2**63))]
    for task, place in enumerate(wrong):
        at[30 * task, 7] = place
    with pytest.raises(pxl.TaskError, match="outside the extents of 's'") as caught:
        f(at)
    assert caught.value.kernel_errors.tasks.tolist() == list(range(0, 180, 30))
    other, total = caught.value.outputs
    assert (other.tolist(), total.tolist()) == ([0, 200], [[0, 0, 0], [0, 200 * 780 - 42, 0]])


@pytest.mark.parametrize(
    ("declared", "place"),
    [
        ("s[4]", "s + k"),
        ("s[4]", "k + s"),
        ("s[4]", "&s[k & 4]"),
        ("s[4]", "&s[k | k & 3]"),
        ("s[4]", "&s[k ? k : k & 3]"),
        ("s[4]", "&s[EITHER & 3]"),
        ("s[2][4]", "s[k - k] + k"),
        ("s[2][2]", "s[0] + k"),
        ("s[2][2]", "&s[0][0] + k"),
        ("*s", "&s[k]"),
    ],
)
def test_however_the_place_is_written(rt, declared, place):
    source = (
        f"#define EITHER k | k\ntask f(in int k, sum int {declared}) {{ pxl_add({place}, 1); }}"
    )
    with pytest.raises(pxl.TaskError, match=r"task 1 of .* 's'") as caught:
        rt.map(only(source))([0, 4, 0])
    assert caught.value.outputs.flat[0] == caught.value.outputs.sum() == 2


def test_an_index_that_is_certain_is_not_checked():
    f = only("task f(in float x, sum long s[256]) { pxl_add(&s[(int)(x * 256) & 255], 1); }")
    assert [argument.name for argument in f.arguments(np.ones(9, "f4"))] == ["x", "s", "pxl_count"]


def test_halves_vectors_and_small_integers_are_still_added(rt):
    f = only("""task f(inout float4 *v, inout uchar *c, sum long *s) {
        pxl_add(v, (float4)(1, 2, 3, 4)); pxl_add(v, 1); pxl_add(c, 2.0f);
        pxl_add(s, *c); pxl_add(s, *c > 0);
    }""")
    v, c = np.zeros((2, 4), "f4"), np.uint8([1, 255])
    assert rt.map(f)(v, c) == 6
    assert (v.tolist(), c.tolist()) == ([[2, 3, 4, 5]] * 2, [3, 1])


def test_a_total_across_a_resumed_run(rt):
    source = "task f(in long x, sum long *s) { if (!x) pxl_fail(1); pxl_add(s, x); }"
    f = rt.map(only(source), batch_size=1, fail_fast=True)

    def resumed(first, last):
        run = f.execute(np.array([first, 0] + [1] * 200 + [last]))
        with pytest.raises(pxl.TaskError):
            run.wait()
        assert run.progress.done < 203
        run.resume().wait()

    with pytest.raises(OverflowError, match=str(2**63 + 200)):
        resumed(2**62, 2**62)
    with pytest.raises(pxl.TaskError) as caught:
        resumed(TOP - 199, -TOP)
    assert caught.value.outputs == 1


def test_a_total_across_dask_chunks():
    def total(declared, values):
        f = only(f"task f(in long x, out long *y, sum {declared} *s) {{ *y = x; pxl_add(s, x); }}")
        x = da.from_array(np.array(values).reshape(-1, 2), chunks=(1, 2))
        result = pxl.dask.map(f)(x)[1].compute()
        assert result.dtype == f.signature.parameters[2].element.dtype
        return result.tolist()

    assert total("long", [TOP] * 40 + [-TOP] * 40 + [3, 4]) == 7
    assert total("ulong", [-1, -2, TOP, TOP]) == 2 * TOP - 3
    assert total("int", [2**31, 2**31, -(2**32), 5]) == 5
    for declared, values in [("long", [2**60] * 32), ("ulong", [1, 1, -1, -2])]:
        with pytest.raises(OverflowError, match=str(sum(values))):
            total(declared, values)


EXTREMES = """team task f(in %s x[N], min %s *low, max %s top[3], min %s none[1]) {
    pxl_each(i, N) { pxl_add(low, x[i]); pxl_add(&top[i %% 3], x[i]); }
}"""


@pytest.mark.parametrize("kind", ["float", "double", "short", "long", "ulong"])
def test_least_and_greatest_values(make, kind):
    f = make(EXTREMES % ((kind,) * 4), batch_size=70)
    dtype = f.function.signature.parameters[0].element.dtype
    x = np.random.default_rng(0).integers(0, 256, (300, 39 * dtype.itemsize), np.uint8).view(dtype)
    ends = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    finite = np.nan_to_num(x)
    edges = np.full_like(x, ends[0])
    for rows in (x, finite, finite // 2 - finite.max() // 2 if dtype.kind != "u" else x, edges):
        low, top, none = f(rows)
        assert_array_equal(low, rows.min())
        assert_array_equal(top, rows.reshape(-1, 3).max(0))
        assert (none.tolist(), low.dtype, top.dtype) == ([ends[1]], dtype, dtype)
    assert f(x[:0])[1].tolist() == [ends[0]] * 3


def test_a_greatest_value_that_does_not_fit_and_one_across_dask_chunks(rt):
    f = only(
        "task f(in long x, max short *top, min float *low) { pxl_add(top, x); pxl_add(low, x); }"
    )
    with pytest.raises(OverflowError, match="70000"):
        rt.map(f)([1, 70_000])
    top, low = pxl.dask.map(f)(da.arange(-500, 900, chunks=100))
    assert (top.compute(), low.compute()) == (899, -500)

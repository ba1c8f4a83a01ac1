"""The task language, on real drivers, against numpy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import pxl

pytestmark = pytest.mark.short

rng = np.random.default_rng(0)

HIT = np.dtype([("column", np.int16), ("value", np.float64)])
MODULE = pxl.Module(
    """
    task axpy(float a, in float x, in float y, out float *z) { *z = a * x + y; }

    team task softmax(in float x[N], out float y[N]) {
        float top = -INFINITY, total = 0;
        pxl_each(i, N) top = fmax(top, x[i]);
        top = pxl_max(top);
        pxl_each(i, N) total += y[i] = exp(x[i] - top);
        total = pxl_sum(total);
        pxl_each(i, N) y[i] /= total;
    }

    task nearest(in float point[D], whole float centres[K][D], out int *label) {
        float least = INFINITY;
        for (int k = 0; k < K; k++) {
            float d = 0;
            for (int i = 0; i < D; i++)
                d += (point[i] - centres[k][i]) * (point[i] - centres[k][i]);
            if (d < least) { least = d; *label = k; }
        }
    }

    team task extremes(in double x[n], out long at[2], out double *total) {
        double low = INFINITY, high = -INFINITY, part = 0;
        int low_at = -1, high_at = -1;
        pxl_each(i, n) {
            part += x[i];
            if (x[i] < low) { low = x[i]; low_at = i; }
            if (x[i] > high) { high = x[i]; high_at = i; }
        }
        low_at = pxl_argmin(low, low_at);
        high_at = pxl_argmax(high, high_at);
        part = pxl_sum(part);
        pxl_once { at[0] = low_at; at[1] = high_at; *total = part; }
    }

    team task mirror(inout int x[N]) {
        pxl_scratch(int, tile, N);
        const int first = x[0];
        pxl_each(i, N) tile[i] = x[i] - first;
        pxl_each(i, N) x[i] = tile[N - 1 - i];
    }

    team task row_histogram(in uchar x[N], out float counts[8], sum ulong all[8], sum float *ones) {
        pxl_each(b, 8) counts[b] = 0;
        pxl_each(i, N) { pxl_add(&counts[x[i] % 8], 1); pxl_add(&all[x[i] % 8], 1); }
        pxl_once pxl_add(ones, 1.0f);
    }

    team task scan(in float x[N], out float *y, message Hit hit) {
        pxl_each(i, N) {
            if (x[i] < 0) pxl_fail(7);
            if (x[i] > 0.99f) pxl_emit(hit, ((Hit){i, x[i]}));
        }
        pxl_once *y = x[0];
    }

    task count(sum float *total, sum long *indices) {
        pxl_add(total, 1.0f);
        pxl_add(indices, pxl_task);
    }

    task blur(in float w[3][3], out float *y) {
        float total = 0;
        for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++) total += w[i][j] * (i + 2 * j);
        *y = total;
    }

    team task upper(in uchar line[n], out uchar shout[n], out int *length) {
        pxl_each(i, n) shout[i] = line[i] - 32;
        pxl_once *length = n;
    }

    team task bump(inout float x[N], out float y[N]) {
        const float before = x[0];
        pxl_once x[0] = before + 1;
        const float after = x[0];
#pragma unroll
        for (int k = 0; k < 1; k++) pxl_each(i, N) y[i] = after;
    }

    task halves(in float x[2], in double y, out double *z) { *z = x[0] / 2 + x[1] / x[0] + y / 2; }
    task root(in float x, out float *r) { if (x < 0) pxl_fail(3); *r = sqrt(x); }
    task total(in float row[N], sum double *s) { for (int i = 0; i < N; i++) pxl_add(s, row[i]); }
    """,
    types={"Hit": HIT},
)
TEAMS = [None, 1, 4, 64]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize("count", [0, 1, 1009, 3_000_017])
def test_elements(any_rt, count):
    x, y = rng.random((2, count), np.float32)
    m = any_rt.map(MODULE["axpy"])
    for _ in range(3):  # the later calls know their pace, and their caller runs the small ones
        assert_allclose(m(2, x, y), 2 * x + y, rtol=1e-6)


@pytest.mark.parametrize(
    ("team", "width"), [(None, 7), (None, 20), (None, 1000), (None, 5003), (4, 30), (64, 100)]
)
def test_softmax(rt, team, width):
    x = rng.normal(size=(3, 37, width)).astype(np.float32)
    assert_allclose(rt.map(MODULE["softmax"], team_size=team)(x), softmax(x), rtol=1e-4)


@pytest.mark.parametrize("centres", [5, 40_000])
def test_whole_arrays(any_rt, centres):
    points = rng.integers(0, 1000, (101, 3)).astype(np.float32)
    c = rng.integers(0, 1000, (centres, 3)).astype(np.float32)
    expected = ((points[:, None] - c) ** 2).sum(-1).argmin(1)
    m = any_rt.map(MODULE["nearest"])
    assert_array_equal(m(points, c), expected)
    assert_array_equal(m(points, np.asfortranarray(c)), expected)
    assert_array_equal(m(any_rt.to_device(points), any_rt.to_device(c)), expected)


@pytest.mark.parametrize("team", TEAMS)
def test_combinations_and_run_time_extents(rt, team):
    m = rt.map(MODULE["extremes"], team_size=team)
    m(np.ones((1, 1)))
    builds = rt.stats().builds
    for length in (3, 257):
        x = rng.integers(0, 50, (29, length)).astype(np.float64)  # with ties
        at, total = m(x)
        assert_array_equal(at, np.stack([x.argmin(1), x.argmax(1)], 1))
        assert_array_equal(total, x.sum(1))
    assert rt.stats().builds == builds


@pytest.mark.parametrize(("team", "width"), [*((team, 77) for team in TEAMS), (None, 200_000)])
def test_a_team_sees_its_own_writes(rt, team, width):
    x = rng.integers(0, 1000, (11, width), np.int32)
    expected = (x - x[:, :1])[:, ::-1]
    assert rt.map(MODULE["mirror"], team_size=team)(x) is None
    assert_array_equal(x, expected)


@pytest.mark.parametrize("team", TEAMS)
def test_a_value_is_read_again_after_another_member_writes_it(rt, team):
    y = rt.map(MODULE["bump"], team_size=team)(np.zeros((2, 64), np.float32))
    assert_array_equal(y, 1)


@pytest.mark.parametrize("team", TEAMS)
def test_adding_to_rows_and_sums(rt, team):
    x = rng.integers(0, 256, (203, 131), np.uint8)
    counts, all_, ones = rt.map(MODULE["row_histogram"], team_size=team, batch_size=50)(x)
    assert_array_equal(counts, [np.bincount(row % 8, minlength=8) for row in x])
    assert_array_equal(all_, counts.sum(0))
    assert ones == 203


@pytest.mark.parametrize("team", TEAMS)
def test_messages_and_failures(rt, team):
    x = rng.random((301, 90), np.float32)
    x[[5, 200], -1] = -1
    got = []
    m = rt.map(MODULE["scan"], team_size=team, on_message=got.append, message_capacity=4)
    with pytest.raises(pxl.TaskError, match="2 tasks of 'scan' failed, first task 1005") as caught:
        m(x, first_task=1000)
    assert caught.value.kernel_errors.tasks.tolist() == [1005, 1200]
    assert caught.value.kernel_errors.codes.tolist() == [7, 7]
    assert_array_equal(np.delete(caught.value.outputs, [5, 200]), np.delete(x[:, 0], [5, 200]))
    assert all((np.diff(batch.tasks) >= 0).all() for batch in got)
    hits = [(t - 1000, *v) for b in got for t, v in zip(b.tasks, b.values.tolist(), strict=True)]
    assert sorted(hits) == [(r, c, x[r, c]) for r, c in np.argwhere(x > np.float32(0.99))]


def test_sums_are_merged_in_a_wider_type(any_rt):
    total, indices = any_rt.map(MODULE["count"])(tasks=20_000_000, first_task=2**33)
    assert total == 20_000_000
    assert indices == sum([2**33 * 20_000_000, 19_999_999 * 10_000_000])


@pytest.mark.parametrize("shape", [(9, 11), (700, 1001), (3, 50, 60)])
def test_sliding_windows_move_about_once(any_rt, shape):
    image = rng.integers(0, 100, shape).astype(np.float32)
    windows = sliding_window_view(image, (3, 3), axis=(-2, -1))
    weights = np.arange(3)[:, None] + 2 * np.arange(3)
    m = any_rt.map(MODULE["blur"])
    assert_array_equal(m(windows), (windows * weights).sum((-2, -1)))
    assert m.stats().bytes_uploaded < 3 * image.nbytes
    flipped = windows[..., ::-1, :, :, ::-1]
    assert_array_equal(m(flipped), (flipped * weights).sum((-2, -1)))


@pytest.mark.parametrize("dtype", ["u1", "i2", ">u2"])
def test_narrow_inputs_move_as_they_are_and_compute_as_declared(any_rt, dtype):
    x = rng.integers(1, 127, (1001, 2)).astype(dtype)
    m = any_rt.map(MODULE["halves"])
    assert_allclose(m(x, x[:, 1]), x[:, 0] / 2 + x[:, 1] / x[:, 0] + x[:, 1] / 2, rtol=1e-6)
    assert m.stats().bytes_uploaded <= 1.5 * x.nbytes


def test_broadcasting(any_rt):
    x, y = rng.random((700, 1), np.float32), rng.random(900, np.float32)
    m = any_rt.map(MODULE["axpy"])
    assert_allclose(m(3, x, y), 3 * x + y, rtol=1e-6)
    assert m.stats().bytes_uploaded < 700 * 900
    assert_allclose(m(3, any_rt.to_device(x), any_rt.to_device(y)), 3 * x + y, rtol=1e-6)


def test_ragged_rows(any_rt):
    lengths = rng.integers(0, 70, 1000)
    text = rng.integers(97, 123, lengths.sum() + 5, np.uint8)
    lines = pxl.ragged(text, np.concatenate([[5], 5 + lengths.cumsum()]))
    shout, length = any_rt.map(MODULE["upper"], batch_size=77)(lines)
    assert_array_equal(length, lengths)
    assert shout[500].tobytes() == lines[500].tobytes().upper()
    assert_array_equal(shout.values, text[5:] - 32)


def test_a_chain_skips_the_tasks_that_an_earlier_stage_failed(any_rt):
    x = rng.random((5000, 100), np.float32)
    m = any_rt.map(pxl.chain(MODULE["root"], MODULE["softmax"], MODULE["total"]))
    assert_allclose(m(x), 5000, rtol=1e-5)
    x[4000, [3, 4]] = -1
    with pytest.raises(pxl.TaskError) as caught:
        m(x)
    assert caught.value.kernel_errors.tasks.tolist() == [4000]
    assert_allclose(caught.value.outputs, 4999, rtol=1e-5)


def test_a_chain_passes_rows_on(any_rt):
    x = rng.random((5000, 100), np.float32)
    assert_allclose(
        any_rt.map(pxl.chain(MODULE["softmax"], MODULE["root"]))(x), softmax(x) ** 0.5, rtol=1e-5
    )


@pytest.mark.parametrize(("last", "held"), [("y[i]", True), ("FIRST(y[i])", False)])
def test_a_gpu_keeps_a_row_in_registers_unless_a_macro_can_take_its_address(rt, last, held):
    function = pxl.Module(f"""
        float first(global float *p) {{ return *p; }}
        #define FIRST(v) first(&(v))
        team task f(in float x[N], out float y[N]) {{
            pxl_each(i, N) y[i] = x[i] + 1;
            pxl_each(i, N) y[i] = 2 * {last};
        }}""")["f"]
    x = np.arange(3 * 77, dtype=np.float32).reshape(3, 77)
    assert ("pxl_y_held" in function.source(x)) == held
    assert_array_equal(rt.map(function)(x), 2 * x + 2)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("z[i] = y[i] * 2", lambda y: y * 2),
        ("z[i] = y[N - 1 - i]", lambda y: y[:, ::-1]),
        ("z[i] = y[0] + y[N - 1]", lambda y: y[:, :1] + y[:, -1:] + 0 * y),
    ],
)
def test_a_pass_sees_all_that_the_pass_before_it_wrote(any_rt, second, expected):
    function = pxl.Module(f"""
        team task f(in float x[N], out float y[N], out float z[N]) {{
            pxl_each(i, N) y[i] = x[i] + 1;
            pxl_each(i, N) {second};
        }}""")["f"]
    x = np.arange(3 * 77, dtype=np.float32).reshape(3, 77)
    assert_array_equal(any_rt.map(function)(x)[1], expected(x + 1))


@pytest.mark.parametrize(
    ("body", "is_passed"),
    [
        ("pxl_each(i, N) y[i] = x[N - 1 - i] + M;", True),
        ("float t = 0; pxl_each(i, N) t += 1; t = pxl_sum(t) - N + M;"
         "pxl_each(i, N) y[i] = x[N - 1 - i] + t;", True),
        ("char a[N]; pxl_each(i, N) y[i] = x[sizeof(a) - 1 - i] + M;", False),
        ("enum { K = N }; pxl_each(i, N) y[i] = x[K - 1 - i] + M;", False),
        ("const int k = N; float a[k]; *a = M; pxl_each(i, N) y[i] = x[k - 1 - i] + *a;", False),
        ("pxl_scratch(float, s, N); pxl_each(i, N) s[i] = x[i];"
         "pxl_each(i, N) y[i] = s[N - 1 - i] + M;", False),
    ],
)  # fmt: skip
def test_after_many_lengths_a_new_one_costs_no_build(any_rt, body, is_passed):
    function = pxl.Module(
        f"team task f(in float x[N], whole float w[2][M], out float y[N]) {{ {body} }}"
    )["f"]
    w = np.zeros((2, 3), np.float32)
    rows = [np.arange(5 * n, dtype=np.float32).reshape(5, n) for n in (*range(1, 17), 77, 300)]
    sources = [function.source(x, w) for x in rows]
    assert len(set(sources)) == len(rows) - is_passed
    assert function.source(rows[0], w) == sources[0]
    for x in rows[-2:]:
        assert_array_equal(any_rt.map(function)(x, w), x[:, ::-1] + 3)

"""Generated kernels under Oclgrind, a simulator that reports races and stray accesses.

Each case runs in a process of its own, which is this file as a script.
"""

import contextlib
import os
import shutil
import subprocess
import sys

import attrs
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import pxl

MODULE = pxl.Module("""
    team task mirror(inout int x[N], out int *top, int again) {
        pxl_scratch(int, tile, N);
        const int first = x[0];
        if (again) pxl_each(i, N) x[i] += 1;
        pxl_each(i, N) x[i] -= first;
        int best = -1, at = -1;
        pxl_each(i, N) { tile[i] = x[i]; if (x[i] > best) { best = x[i]; at = i; } }
        at = pxl_argmax(best, at);
        pxl_each(i, N) x[i] = tile[N - 1 - i] + pxl_task;
        pxl_once *top = at;
    }
    team task tally(in int x[n], out int counts[4], sum int all[4], sum float *r, message int m) {
        pxl_each(b, 4) counts[b] = 0;
        pxl_each(i, n) {
            if (x[i] < 0) pxl_fail(1);
            pxl_add(&counts[x[i] % 4], 1);
            pxl_add(&all[x[i] % 4], 1);
            if (x[i] == 3) pxl_emit(m, i);
        }
        pxl_once pxl_add(r, 1);
    }
    task root(in float x, out float *r) { if (x < 0) pxl_fail(1); *r = sqrt(x); }
    team task share(in float r[N], out float y[N]) {
        float total = 0;
        pxl_each(i, N) total += r[i];
        total = pxl_sum(total);
        pxl_each(i, N) y[i] = r[i] / total;
    }
    team task held(inout int x[N], out int y[N]) {
        int total = 0;
        pxl_each(i, N) total += y[i] = x[i]++;
        if ((total = pxl_sum(total)) < 0) return;
        pxl_each(i, N - 1) x[i] += y[i] += total;
    }
    task scan(in int x[N], out int y[N]) {
        for (int i = 0, total = 0; i < N; i++) y[i] = total += x[i];
    }
    task look_up(in int x, whole int table[n], out int *y) { if (x < n) *y = table[x]; }
    team task blur(in int x[n], out int y[n]) {
        pxl_each(i, n) if (x[i] > 2) y[i] = (i ? x[i - 1] : 0) + (i + 1 < n ? x[i + 1] : 0);
    }
    team task race(out int y[N]) { pxl_each(i, N) y[i / N] = i; }
    task overrun(out int y[N]) { y[1 << 24] = 1; }
""")
# Oclgrind gives 255 for `-(a < b)` of vectors, so these cases use no comparison as a number.
CPU = {"cpu": True, "simd": 8, "compute_units": 1}
rng = np.random.default_rng(0)


def teams_and_scratch(rt):
    for team in (1, 4, 32):
        x = np.stack([rng.permutation(37).astype(np.int32) for _ in range(3)])
        expected, top = (x - x[:, :1])[:, ::-1] + np.arange(3)[:, None], x.argmax(1)
        assert_array_equal(rt.map(MODULE["mirror"], team_size=team)(x, 0), top)
        assert_array_equal(x, expected)


def rows_in_registers(rt):
    for team in (4, 32):
        x = rng.integers(0, 9, (3, 37), np.int32)
        x[1] -= 99
        totals = x.sum(1, keepdims=True)
        changed = (totals >= 0) & (np.arange(37) < 36)
        y = x + changed * totals
        expected = x + 1 + changed * y
        assert "pxl_x_held" in MODULE["held"].source(x, target=rt.clusters[0].target)
        assert_array_equal(rt.map(MODULE["held"], team_size=team)(x), y)
        assert_array_equal(x, expected)


def sums_and_mailboxes(rt):
    for team in (1, 8):
        x, got = rng.integers(0, 4, (5, 19), np.int32), []
        x[2] = -1
        m = rt.map(MODULE["tally"], team_size=team, on_message=got.append, message_capacity=2)
        with pytest.raises(pxl.TaskError) as caught:
            m(x)
        _, counts, rows = caught.value.outputs
        assert (counts.tolist(), rows) == (np.bincount(x[x >= 0]).tolist(), 4)
        assert sum(len(messages.values) for messages in got) == counts[3]


def chains(rt):
    x = rng.random((4, 21), np.float32)
    x[3, 5] = -1
    with pytest.raises(pxl.TaskError) as caught:
        rt.map(pxl.chain(MODULE["root"], MODULE["share"]), team_size=8)(x)
    roots = np.sqrt(x[:3])
    assert_allclose(caught.value.outputs[:3], roots / roots.sum(1, keepdims=True), rtol=1e-5)


def comprehensions(rt):
    module = pxl.define("""
        def dot(float(B,N) x, float(N) w) -> (y) { y(b) +=! x(b,n) * w(n) }
        def matmul(float(M,K) a, float(K,N) b) -> (c) { c(m,n) +=! a(m,k) * b(k,n) }
    """)
    a, b = rng.random((19, 35), np.float32), rng.random((35, 21), np.float32)
    assert_allclose(rt.map(module["dot"])(a, b[:, 0]), a @ b[:, 0], rtol=1e-4)
    assert_allclose(rt.map(module["matmul"])(a, b), a @ b, rtol=1e-4)


def transforms(rt):
    x = rng.random((2, 256), np.float32)
    assert_allclose(rt.map(pxl.fft.rfft(256))(x), np.fft.rfft(x), atol=1e-3)
    z = x[:, :120].copy().view(np.complex64)
    assert_allclose(rt.map(pxl.fft.fft(60))(z), np.fft.fft(z), atol=1e-3)


@contextlib.contextmanager
def described(rt, **changes):
    device = rt.clusters[0].device
    before, device.target = device.target, attrs.evolve(device.target, **changes)
    try:
        yield device.target
    finally:
        device.target = before


def vectors_across_tasks(rt):
    with described(rt, **CPU) as target:
        for tasks, length in [(1, 3), (7, 9), (35, 13)]:
            x = rng.integers(0, 9, (tasks, length), np.int32)
            assert "PXL_WIDTH" in MODULE["scan"].source(x, target=target)
            assert_array_equal(rt.map(MODULE["scan"])(x), x.cumsum(1))
            assert_array_equal(rt.map(MODULE["scan"])(x.astype(np.uint8)), x.cumsum(1))
            windows = sliding_window_view(x.ravel(), 3)
            assert_array_equal(rt.map(MODULE["scan"])(windows), windows.cumsum(1))
            table = np.arange(5, dtype=np.int32)
            assert_array_equal(rt.map(MODULE["look_up"])(x, table), np.where(x < 5, x, 0))


def vectors_along_rows(rt):
    with described(rt, **CPU) as target:
        for length in (1, 7, 17, 33):
            x = rng.integers(0, 9, (3, length), np.int32)
            padded = np.pad(x, [(0, 0), (1, 1)])
            assert "PXL_WIDTH" in MODULE["blur"].source(x, target=target)
            for team in (8, 16):
                blurred = rt.map(MODULE["blur"], team_size=team)(x)
                assert_array_equal(blurred, (padded[:, :-2] + padded[:, 2:]) * (x > 2))
        teams_and_scratch(rt)
        sums_and_mailboxes(rt)


def fused_chains(rt):
    chain = pxl.chain(*(MODULE[name] for name in ("root", "share", "root")))
    for changes in ({}, CPU):
        with described(rt, **changes) as target:
            for shape in [(19, 5), (3, 37)]:
                x = rng.random(shape, np.float32)
                x[-1, -1] = -1
                assert chain.source(x, target=target).count("kernel void") == 1
                with pytest.raises(pxl.TaskError) as caught:
                    rt.map(chain, team_size=8 if shape[1] > 8 else None)(x)
                roots = np.sqrt(x[:-1])
                expected = np.sqrt(roots / roots.sum(1, keepdims=True))
                assert_allclose(caught.value.outputs[:-1], expected, rtol=1e-5)


def planted_faults(rt):
    rt.map(MODULE["race"], team_size=4, extents={"N": 4})(tasks=1)
    rt.map(MODULE["overrun"], extents={"N": 4})(tasks=1)


def reports(case, folder):
    if not shutil.which("oclgrind") and not os.environ.get("CI"):
        pytest.skip("oclgrind is not installed")
    log = folder / "log"
    command = ["oclgrind", "--data-races", "--max-errors", "5", "--log", log]
    # Oclgrind lacks the intrinsic that LLVM leaves when it inlines a function with `restrict`.
    command += ["--build-options", "-Drestrict="]
    subprocess.run([*command, sys.executable, __file__, case.__name__], check=True, timeout=100)
    return log.read_text()


@pytest.mark.parametrize(
    "case",
    [
        teams_and_scratch,
        rows_in_registers,
        sums_and_mailboxes,
        chains,
        comprehensions,
        transforms,
        vectors_across_tasks,
        vectors_along_rows,
        fused_chains,
    ],
)
def test_generated_code_is_clean(case, tmp_path):
    assert reports(case, tmp_path) == ""


def test_planted_faults_are_caught(tmp_path):
    log = reports(planted_faults, tmp_path)
    assert "data race" in log
    assert "Invalid write" in log


if __name__ == "__main__":
    with pxl.sync.open_runtime(device="oclgrind") as runtime:
        globals()[sys.argv[1]](runtime)

"""From process start to first result with warm caches, and what tuning gains."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pxl
from benchmarks.workloads import TUNED

OURS = """
import numpy as np, pxl
module = pxl.Module("task scale(in float x, out float *y) { *y = 2 * x + 1; }")
assert pxl.sync.map(module["scale"])(np.ones(1000, np.float32)).sum() == 3000
"""
NUMBA = """
import numba, numpy as np
@numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
def scale(x):
    y = np.empty_like(x)
    for i in numba.prange(len(x)):
        y[i] = 2 * x[i] + 1
    return y
assert scale(np.ones(1000, np.float32)).sum() == 3000
"""


def run(bench):
    # A cache of its own, so that no tuning outlives this.
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, PXL_CACHE_DIR=folder):
        if bench.wants("first result"):
            first_result(bench, Path(folder))
        with contextlib.closing(pxl.sync.open_runtime()) as rt:
            for workload in TUNED[: 1 if bench.quick else None]:
                if bench.wants(name := f"tuning gain, {workload.name}"):
                    tuning(bench, rt, name, workload)


def first_result(bench, folder):
    def starter(name, text):
        (script := folder / f"start_{name}.py").write_text(text)
        return lambda: subprocess.run([sys.executable, script], check=True)

    times = bench.time({"pxl": starter("pxl", OURS), "Numba": starter("numba", NUMBA)}, seconds=2)
    bench.ratios("start to first result", times.pop("pxl"), times, needed={"Numba": 2})


def tuning(bench, rt, name, workload):
    inputs, out, check = workload.data((1 if bench.quick else 256 if bench.gpu else 64) << 20)
    m = workload.map(rt)
    if bench.gpu:  # on the host, the bus would hide the kernel
        inputs = [rt.to_device(x) for x in inputs]
        out = rt.device_empty(out.shape, out.dtype)
    (result,) = m.tune(*inputs, out=out, budget=0.1 if bench.quick else 3)
    answer = m(*inputs, out=out)
    check(answer.get() if bench.gpu else answer)
    bench.figure(
        name,
        100 * (result.speedup - 1),
        "%",
        f"{result.tried} tried, {result.tuning}",
        20,
        at_most=True,
    )

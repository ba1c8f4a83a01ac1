"""How soon the first result comes, from C and from Python, and what tuning gains."""

import compileall
import contextlib
import inspect
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import pxl
from benchmarks import formulas, jobs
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
DECORATED = """
import math, time, numpy as np, {library}
x = np.linspace(0, 1, 6400, dtype=np.float32).reshape(100, 64)
began = time.perf_counter()
{definition}
y = {name}(x)
print(time.perf_counter() - began)
assert np.isclose(y.sum(), {total}, rtol=1e-4)
"""
# Of Numba's parallel forms, these compile soonest. A gufunc cannot return its row.
GUFUNC = '@numba.guvectorize(["f4[:], f4[:]"], "(n)->(n)", target="parallel", cache=True)\n'
IN_NUMBA = {
    "gelu": '@numba.vectorize(["f4(f4)"], target="parallel", cache=True)\n{}',
    "smooth": GUFUNC + "{}",
    "softmax": "@numba.njit(cache=True)\n{}\nrow = softmax\n"
    + GUFUNC
    + "def softmax(x, out):\n    out[:] = row(x)",
}
CACHES = ("PXL_CACHE_DIR", "NUMBA_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")


def run(bench):
    compileall.compile_dir(Path(pxl.__file__).parent, quiet=1)  # as pip did for Numba
    # A cache of its own, so that no tuning outlives this.
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, PXL_CACHE_DIR=folder):
        if bench.wants("first result"):
            first_result(bench, Path(folder))
        for name in IN_NUMBA:
            if bench.wants(f"{name} in Python"):
                from_python(bench, Path(folder), name)
        with contextlib.closing(pxl.sync.open_runtime()) as rt:
            for workload in TUNED[: 1 if bench.quick else None]:
                if bench.wants(name := f"tuning gain, {workload.name}"):
                    tuning(bench, rt, name, workload)


def starter(script, text):
    """A call that runs the text in a new process, with more variables, and returns its output."""
    script.write_text(text)
    return lambda **more: subprocess.check_output([sys.executable, script], env=os.environ | more)


def starters(folder, texts):
    return {who: starter(folder / f"start_{who}.py", text) for who, text in texts.items()}


def warm_start(bench, name, calls):
    times = bench.time(calls, seconds=2)
    bench.ratios(name, times.pop("pxl"), times, needed={"Numba": 2})


def first_result(bench, folder):
    warm_start(bench, "start to first result", starters(folder, {"pxl": OURS, "Numba": NUMBA}))


def from_python(bench, folder, name):
    """Cold, the clock starts at the decorator, and so covers opening the device."""
    source = inspect.getsource(getattr(jobs, name).py_func)
    x = np.linspace(0, 1, 6400).reshape(100, 64)
    total = getattr(formulas, name)(np, x).sum()
    texts = {"pxl": source, "Numba": IN_NUMBA[name].format(source.partition("\n")[2])}
    for who, text in texts.items():
        texts[who] = DECORATED.format(library=who.lower(), definition=text, name=name, total=total)
    calls, cold = starters(folder, texts), {who: [] for who in texts}
    warm_start(bench, f"{name} in Python, warm, from process start", calls)
    for _ in range(1 if bench.quick else 3):
        for who, call in calls.items():
            cold[who].append(float(call(**dict.fromkeys(CACHES, tempfile.mkdtemp(dir=folder)))))
    times = {who: statistics.median(seconds) for who, seconds in cold.items()}
    label = f"{name} in Python, cold, from the decorator"
    bench.ratios(label, times.pop("pxl"), times, needed={"Numba": 1})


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

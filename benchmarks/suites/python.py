"""Tasks written in Python, numpy to numpy, beside the best of their peers and the same job in C.

The `startup` suite has the time to their first result.
"""

import functools
import traceback

import numpy as np

from benchmarks import formulas, jobs, peers
from benchmarks.harness import by_peer, settle_heap, shown, spoil
from benchmarks.torch_forms import TORCH
from benchmarks.workloads import BOUND, WINDOWS, Workload

# Each has its MiB of input on a CPU and on a GPU, for which the best peer takes 20 to 100 ms.
JOBS = [
    (Workload(formulas.gelu), 128, 256),
    (Workload(formulas.softmax, (1024,)), 96, 256),
    (Workload(formulas.z_scores, (500,)), 96, 256),
    (Workload(formulas.moving_mean), 128, 256),
    (Workload(formulas.smooth, (1000,)), 96, 256),
    (Workload(formulas.median_filter, (2000,)), 2, 128),
    (Workload(formulas.median, (101,)), 48, 256),
    (Workload(formulas.quadratic_fit, (32,), arity=2), 256, 256),
    (Workload(formulas.lorenz, (3,)), 2, 96),
    (Workload(formulas.nearest, (16,)), 32, 256),
    (Workload(formulas.haversine, arity=4), 64, 256),
    (Workload(formulas.mandelbrot, arity=2), 16, 256),
    (Workload(formulas.histogram), 256, 256),
]
IN_C = ("gelu", "softmax", "moving_mean", "smooth", "nearest", "haversine", "histogram")


def on_cpu(workload, body, inputs, out):
    """The peers' calls. Numba's loops that change the arithmetic are left to `throughput`."""
    from benchmarks import job_loops

    ways = peers.on_cpu(workload, inputs, out)
    ways = {way: ways[way] for way in ways if not way.startswith(("PyTorch", "Numba, "))}
    ways |= job_loops.on_cpu(workload, body)
    return peers.bound(ways, peers.aligned(inputs), *peers.aligned([out]))


def on_gpu(workload, body, inputs, out):
    """The peers' calls. Each is built by its first, so that it can fail alone."""

    @functools.cache
    def built(make):
        return make()

    def with_cupy():
        return functools.partial(peers.with_cupy(workload), inputs, out)

    def with_numba():
        from benchmarks import job_loops

        return job_loops.on_gpu(workload, body, inputs, out)

    def with_torch():
        import torch

        form = TORCH.get(workload.formula, workload.formula)
        if workload.formula not in (formulas.lorenz, formulas.mandelbrot):  # which compile a step
            form = torch.compile(form, dynamic=False)
        return lambda: peers.through_cuda(torch, form, inputs, out)

    makers = {"CuPy": with_cupy, "numba-cuda": with_numba, "torch.compile": with_torch}
    return {name: lambda make=make: built(make)() for name, make in makers.items()}


def working(name, calls, check):
    """The calls that run and give the right answer. The others are reported."""
    good = {}
    for way, call in calls.items():
        try:
            check(result := call())
            spoil(result)
            good[way] = call
        except Exception as error:
            why = " ".join(str(error).split())[:300]
            print(f"{name}: {way} is left out: {type(error).__name__}: {why}", flush=True)
    return good


def against_peers(bench, workload, task, m, inputs, out, check):
    ours = functools.partial(m, *workload.arguments(inputs), out=out)
    check(ours())
    spoil(out)
    # The peers have their own arrays, since pxl pins those that it sees often.
    theirs = ([x.copy() for x in inputs], out.copy()) if bench.gpu else (inputs, out)
    calls = (on_gpu if bench.gpu else on_cpu)(workload, task.py_func, *theirs)
    good = working(workload.name, calls, check)
    settle_heap()
    ours(), ours()  # by which the pinning is done
    times = bench.medians({"pxl": ours, **good}, seconds=0.3)
    seconds, best = times.pop("pxl"), by_peer(times)
    ranked = [way for way in times if times[way] in best.values()]
    parts = [f"{shown(times[way])} ({way})" for way in sorted(ranked, key=times.get)]
    parts += [f"{peer} failed" for peer in by_peer(dict.fromkeys(calls, 0)) if peer not in best]
    ratio, needed = min(best.values()) / seconds, None if bench.gpu or bench.quick else 0.8
    detail = f"{shown(seconds)} against {'; '.join(parts)}"
    bench.figure(f"{workload.name} / the best peer", ratio, "x", detail, needed)
    return ratio


def against_c(bench, workload, m, inputs, out, check):
    resident = bench.gpu and workload.formula not in WINDOWS  # or the bus would hide the kernel
    if resident:
        inputs, out = [bench.rt.to_device(x) for x in inputs], bench.rt.to_device(out)

    def checked(result):
        check(result.get() if resident else result)
        if resident:
            result.set(np.ones(result.shape, result.dtype))

    ours, theirs = (
        functools.partial(each, *workload.arguments(inputs), out=out)
        for each in (m, workload.map(bench.rt))
    )
    name, needed = workload.name + ", resident" * resident, {} if bench.quick else {"C task": 0.9}
    return bench.compare(name, ours, {"C task": theirs}, checked, needed=needed)["C task"]


def run(bench):
    to_peers, to_c, failed = [], [], []
    for workload, *sizes in JOBS:
        if not bench.wants(workload.name):
            continue
        task = getattr(jobs, workload.formula.__name__)
        data = workload.data(1 << 18 if bench.quick else sizes[bench.gpu] << 20)
        try:
            bound = BOUND.get(workload.formula)
            m = bench.rt.map(task.bind(**bound) if bound else task)
            to_peers.append(against_peers(bench, workload, task, m, *data))
            if task.name in IN_C:
                to_c.append(against_c(bench, workload, m, *data))
        except Exception:  # the other jobs' figures are still worth having
            traceback.print_exc()
            failed.append(workload.name)
    if failed:
        raise RuntimeError(f"these jobs failed: {', '.join(failed)}")
    if len(to_peers) == len(JOBS):
        needed = (
            (None, None) if bench.quick else (3 if bench.gpu else 2.5 if bench.intel else 2, 0.9)
        )
        bench.geometric_mean("geometric mean / the best peer", to_peers, needed[0])
        bench.geometric_mean("geometric mean / C task", to_c, needed[1])

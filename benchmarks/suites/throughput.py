"""Large arrays, numpy in to numpy out, and data that stays on the device."""

import functools
import time

import numpy as np

import pxl
from benchmarks.by_hand import ByHand
from benchmarks.faces import in_each_face, wanted_faces
from benchmarks.formulas import gelu, layer_norm, scale, softmax
from benchmarks.harness import optional, settled, spoil
from benchmarks.peers import aligned, bound, on_cpu, on_gpu, with_cupy
from benchmarks.torch_forms import TORCH
from benchmarks.workloads import KERNELS, UNLIKE, Workload

MIB = 1 << 20
# A memory limit keeps pxl from pinning the arrays, so that every call is like their first.
FIRST_USE_LIMIT = 4 << 30
BUS_BOUND = [Workload(gelu), Workload(softmax, (1024,))]


def run(bench):
    if not bench.gpu:
        on_a_cpu(bench)
        return
    for workload in BUS_BOUND:
        across_the_bus(bench, workload)
        first_use(bench, workload)
    pinned(bench, Workload(scale))
    for formula, width in [
        (softmax, 1024),
        (softmax, 77),
        (softmax, 5000),
        (layer_norm, 777),
        (layer_norm, 4096),
    ]:
        resident(bench, Workload(formula, (width,)))
    waiting(bench)


def on_a_cpu(bench):
    nbytes, over_numba, over_best = (1 if bench.quick else 128) * MIB, [], []
    for workload in UNLIKE:
        if not bench.wants(workload.name):
            continue
        inputs, out, check = workload.data(nbytes)
        m = workload.map(bench.rt)
        peers = bound(on_cpu(workload, inputs, out), aligned(inputs), out)
        ours = functools.partial(m, *inputs, out=out)
        ratios = bench.compare(
            workload.name, ours, peers, check, nbytes=nbytes, needed={"Numba": bench.intel or None}
        )
        over_numba.append(ratios["Numba"])
        over_best.append(min(ratios.values()))
        if not bench.intel and workload in BUS_BOUND:
            hand, name = ByHand(bench.rt), workload.formula.__name__
            times = bench.time(
                {"pxl": ours} | {g: hand.in_place(name, *inputs, out, g) for g in (1, 16, 256)},
                check,
            )
            peer = {"launch by hand": min(times[g] for g in (1, 16, 256))}
            bench.ratios(
                workload.name, times["pxl"], peer, nbytes=nbytes, needed={"launch by hand": 0.95}
            )
    if len(over_best) == len(UNLIKE):  # a mean of fewer would pass for the headline
        bench.geometric_mean("mean / the best peer for each", over_best, 2 if bench.intel else None)
        bench.geometric_mean("mean / Numba", over_numba, 3 if bench.intel else None)


def across_the_bus(bench, workload):
    for use, limit, large in [("first use", FIRST_USE_LIMIT, 4.5), ("reused", None, 5)]:
        for mib, needed in [(4, None)] if bench.quick else [(64, 3), (1024, large)]:
            name = f"{workload.name}, {mib} MiB, {use}"
            kinds = [kind for kind in ("out=", "allocated") if bench.wants(f"{name}, {kind}")]
            if not kinds:
                continue
            (x,), out, check = workload.data(mib * MIB)
            for kind in kinds:
                target, goal = (out, needed) if kind == "out=" else (None, 5)
                peers = bound(on_gpu(workload), [x], target)
                with pxl.sync.open_runtime(**bench.options, memory_limit=limit) as rt:
                    ours = functools.partial(workload.map(rt), x, out=target)
                    for _ in range(3):
                        ours()
                    bench.compare(
                        f"{name}, {kind}",
                        ours,
                        peers,
                        check,
                        nbytes=x.nbytes,
                        needed={"CuPy": goal},
                    )


def first_use(bench, workload):
    """The largest first use again, under each face in turn with the usual CuPy."""
    name = f"{workload.name}, 1 GiB at first use"
    if not (faces := wanted_faces(bench, name)) or not optional("cupy"):
        return
    (x,), out, check = workload.data((4 if bench.quick else 1024) * MIB)
    theirs = functools.partial(with_cupy(workload), [x], out)
    check(theirs())

    async def body(face):
        ours = functools.partial(workload.map(face.rt), x, out=out)
        spoil(out)
        for _ in range(2):
            await settled(ours())
        check(out)
        times = await bench.in_turns({"pxl": ours, "CuPy": theirs}, seconds=0.4)
        label = f"{name}, {face.name}"
        bench.ratios(label, times.pop("pxl"), times, nbytes=x.nbytes, needed={"CuPy": 4.5})

    in_each_face(bench, body, faces, memory_limit=FIRST_USE_LIMIT)


def pinned(bench, workload):
    if not bench.wants("rt.empty arrays") or not (cupy := optional("cupy")):
        return
    import cupyx

    (x,), _, check = workload.data((4 if bench.quick else 1024) * MIB)
    ours_in, ours_out = bench.rt.empty(x.shape), bench.rt.empty(x.shape)
    their_in, their_out = cupyx.empty_like_pinned(x), cupyx.empty_like_pinned(x)
    ours_in[...] = their_in[...] = x
    kernel = cupy.ElementwiseKernel("float32 x", "float32 y", "y = 2 * x + 1")
    step = 4 * MIB
    lanes = [(cupy.cuda.Stream(non_blocking=True), cupy.empty(step, np.float32)) for _ in range(4)]

    def pipelined():
        for number, start in enumerate(range(0, len(x), step)):
            stream, buffer = lanes[number % len(lanes)]
            part = buffer[: len(x) - start]
            with stream:
                part.set(their_in[start : start + step])
                kernel(part, part).get(out=their_out[start : start + step], blocking=False)
        cupy.cuda.Device().synchronize()
        return their_out

    m, peer = workload.map(bench.rt), "CuPy pipelined by hand"
    bench.compare(
        "rt.empty arrays",
        lambda: m(ours_in, out=ours_out),
        {peer: pipelined},
        check,
        nbytes=x.nbytes,
        needed={peer: 0.95},
    )


def resident(bench, workload):
    if not bench.wants(name := f"resident {workload.name}") or not (torch := optional("torch")):
        return
    (x,), out, check = workload.data((4 if bench.quick else 512) * MIB)
    copies = 1 if bench.quick else 8  # so that the kernel's time, not the launch's, is what counts
    m, tensor = workload.map(bench.rt), torch.from_numpy(x).cuda().repeat(copies, 1)
    source = bench.rt.to_device(np.broadcast_to(x, (copies, *x.shape)))
    target = bench.rt.device_empty(source.shape)

    def theirs():
        result = TORCH[workload.formula](torch, tensor)
        torch.cuda.synchronize()
        return result

    times = bench.time({"pxl": lambda: m(source, out=target), "PyTorch": theirs}, seconds=0.2)
    check(m(bench.rt.to_device(x), out=bench.rt.device_empty(x.shape)).get(out))
    check(theirs()[: len(x)].cpu().numpy())
    bench.ratios(name, times.pop("pxl"), times, nbytes=source.nbytes, needed={"PyTorch": 0.9})


def waiting(bench):
    for name, tasks, steps in [
        ("one long kernel", 1 << 16, 40_000_000),
        ("many batches", 1 << 28, 50_000),
    ]:
        if bench.wants(label := f"CPU used while waiting on {name}") and not bench.quick:
            m, out = bench.rt.map(KERNELS["spin"]), bench.rt.device_empty(tasks)
            m(1, out=out)
            began, cpu = time.perf_counter(), time.process_time()
            m(steps, out=out)
            wall = time.perf_counter() - began
            bench.figure(
                label,
                100 * (time.process_time() - cpu) / wall,
                "%",
                f"{wall:.2f} s",
                10,
                at_most=True,
            )

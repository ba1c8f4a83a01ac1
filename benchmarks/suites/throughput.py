"""Large arrays, numpy in to numpy out, and data that stays on the device."""

import functools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pxl
from benchmarks.by_hand import ByHand
from benchmarks.faces import in_each_face, wanted_faces
from benchmarks.formulas import (
    collatz,
    deviation,
    gelu,
    layer_norm,
    scale,
    softmax,
    three_stages,
    total,
)
from benchmarks.harness import by_peer, close_to, optional, settled, shown, spoil
from benchmarks.peers import aligned, bound, on_cpu, on_gpu, with_cupy
from benchmarks.torch_forms import TORCH
from benchmarks.workloads import KERNELS, UNLIKE, Workload

MIB = 1 << 20
# A memory limit keeps pxl from pinning the arrays, so that every call is like their first.
FIRST_USE_LIMIT = 4 << 30
BUS_BOUND = [Workload(gelu), Workload(softmax, (1024,))]
MEMORY_BOUND = [scale, layer_norm, deviation, total]


def run(bench):
    stages(bench)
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
    nbytes, over_best = (1 if bench.quick else 128) * MIB, []
    for workload in [*UNLIKE, Workload(scale)]:
        if not bench.wants(name := workload.name):
            continue
        slow = workload.formula is collatz and not bench.quick  # or a call would take seconds
        inputs, out, check = workload.data(nbytes // 16 if slow else nbytes)
        ours = functools.partial(workload.map(bench.rt), *workload.arguments(inputs), out=out)
        check(ours())
        if workload in UNLIKE:
            over_best.append(against_peers(bench, workload, ours, inputs, out, check))
        if workload.formula in MEMORY_BOUND:
            against_a_copy(bench, name, ours, inputs[0], out)
        if not bench.intel and workload in BUS_BOUND:
            hand, kernel = ByHand(bench.rt), workload.formula.__name__
            times = bench.time(
                {"pxl": ours} | {g: hand.in_place(kernel, *inputs, out, g) for g in (1, 16, 256)},
                check,
            )
            peer = {"launch by hand": min(times[g] for g in (1, 16, 256))}
            bench.ratios(name, times["pxl"], peer, nbytes=nbytes, needed={"launch by hand": 0.95})
    if len(over_best) == len(UNLIKE):  # a mean of fewer would pass for the headline
        bench.geometric_mean("mean / the best peer for each", over_best, 3 if bench.intel else 2)


def against_peers(bench, workload, ours, inputs, out, check):
    """Records the ratio to each peer and to the best of them, and returns the last."""
    name, nbytes = workload.name, sum(x.nbytes for x in inputs)
    peers = bound(on_cpu(workload, inputs, out), aligned(inputs), out)
    times = bench.time({"pxl": ours, **peers}, check)
    our_time, best = times.pop("pxl"), min(times, key=times.get)
    bench.ratios(name, our_time, by_peer(times), nbytes=nbytes)
    ratio, needed = times[best] / our_time, 0.9 if bench.intel else 0.8
    detail = f"{shown(our_time, nbytes)} against {shown(times[best], nbytes)} for {best}"
    bench.figure(f"{name} / the best peer", ratio, "x", detail, needed)
    return ratio


def against_a_copy(bench, name, ours, x, out):
    """Compares the bytes read plus written each second. Which copy is faster varies by machine."""
    from benchmarks import loops

    source, target, cores = x.reshape(-1), np.empty(x.size, x.dtype), loops.THREADS
    pieces = np.array_split(target, cores), np.array_split(source, cores)
    with ThreadPoolExecutor(cores) as pool:
        copies = {
            "memcpy": lambda: list(pool.map(np.copyto, *pieces)),
            "loop": functools.partial(loops.compiled(loops.copy, (), True), source, target),
        }
        times = bench.time({"pxl": ours, **copies})
    moved = x.nbytes + out.nbytes
    peer = {"plain copy": min(map(times.get, copies)) * moved / (2 * x.nbytes)}
    bench.ratios(name, times["pxl"], peer, nbytes=moved, needed={"plain copy": 0.85})


def stages(bench):
    """A chain of element-wise stages against one. On a GPU, the bus would hide the difference."""
    if not bench.wants(name := "three element-wise stages"):
        return
    nbytes, calls = (1 if bench.quick else 1024 if bench.gpu else 128) * MIB, {}
    (x,), out, _ = Workload(scale).data(nbytes)
    source, target = x, out
    if bench.gpu:
        source, target = bench.rt.to_device(x), bench.rt.device_empty(out.shape, out.dtype)
    for who, formula in [("pxl", three_stages), ("one stage", scale)]:
        calls[who] = functools.partial(Workload(formula).map(bench.rt), source, out=target)
        calls[who]()
        close_to(formula(np, x))(target.get(out) if bench.gpu else out)
    times = bench.time(calls)
    bench.ratios(name, times.pop("pxl"), times, nbytes=x.nbytes, needed={"one stage": 0.9})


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

"""What each kind of small call costs beside the plainest one, and runs that depend on the last."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import pxl
from benchmarks.faces import from_async_generator, in_each_face, wanted_faces
from benchmarks.formulas import WINDOW
from benchmarks.harness import close_to, optional, settle_heap, settled, shown
from benchmarks.workloads import KERNELS

X = np.random.default_rng(0).random(1024, np.float32)
X[100::300] = 2  # these four are what `hits` reports
SCALED = 2 * X + 1
PLAIN = "4 KiB, plain call"
IN_A_ROW = 250  # the blocks of an imap, or the runs before a synchronize
DEPENDENT = ["2,000 dependent runs by execute", "2,000 dependent runs by direct calls"]


# Each case gives a call, and a check of its result. A call that is made of many is told to `keep`
# their results only when it is checked.
def plain(face):
    return functools.partial(face.rt.map(KERNELS["scale"]), X), close_to(SCALED)


def with_sum(face):
    return functools.partial(face.rt.map(KERNELS["total"]), X), close_to(X.sum(dtype=float))


def with_ragged_rows(face):
    offsets = np.arange(33) ** 2
    call = functools.partial(face.rt.map(KERNELS["row_sums"]), pxl.ragged(X, offsets))
    return call, close_to(np.add.reduceat(X, offsets[:-1]))


def with_windows(face):
    windows = sliding_window_view(X, WINDOW)
    call = functools.partial(face.rt.map(KERNELS["moving_mean"]), windows)
    return call, close_to(windows.mean(1))


def with_messages(face):
    found = []
    m = face.rt.map(KERNELS["hits"], on_message=lambda messages: found.append(messages.tasks))

    def call():
        found.clear()
        return m(X)

    return call, lambda _: assert_array_equal(np.sort(np.concatenate(found)), np.flatnonzero(X > 1))


def lone_submit(face):
    return functools.partial(face.rt.map(KERNELS["scale_row"]).submit, X), close_to(SCALED)


def imap(face, source=iter):
    m, scales = face.rt.map(KERNELS["scale"]), np.arange(IN_A_ROW, dtype=np.float32)
    blocks = [X * scale for scale in scales]

    def call(keep=False):
        return face.imap(m, source(block for block in blocks), keep)

    return call, close_to(2 * np.stack(blocks) + 1)


def async_imap(face):
    return imap(face, from_async_generator)


def queued(face):
    m = face.rt.map(KERNELS["scale"])

    async def call(keep=False):
        runs = await face.repeat(IN_A_ROW, m.execute, X)
        await settled(m.synchronize())
        return [await settled(run.wait()) for run in runs] if keep else None

    return call, close_to(np.tile(SCALED, IN_A_ROW))


SINGLE = {
    PLAIN: plain,
    "4 KiB, with a sum": with_sum,
    "4 KiB, with ragged rows": with_ragged_rows,
    "4 KiB, with windows": with_windows,
    "4 KiB, with messages": with_messages,
    "4 KiB, a lone submit": lone_submit,
}
MANY = {
    "4 KiB, each block of an imap from a generator": imap,
    "4 KiB, each block of an imap from an async generator": async_imap,
    "4 KiB, each queued execute": queued,
}


def run(bench):
    async def body(face):
        await small_calls(bench, face)
        await dependent_runs(bench, face)

    in_each_face(bench, body, wanted_faces(bench, *SINGLE, *MANY, *DEPENDENT))


async def small_calls(bench, face):
    cases = {
        name: case
        for name, case in (SINGLE | MANY).items()
        if bench.wants(f"{name}, {face.name}") and (face.awaits or case is not async_imap)
    }
    if not cases:
        return
    calls, checked = {}, []
    for name, case in ({PLAIN: plain} | cases).items():
        calls[name], check = case(face)
        checked.append(
            (functools.partial(calls[name], True) if name in MANY else calls[name], check)
        )

    async def check_all():
        for call, check in checked:
            check(await settled(call()))

    await check_all()
    for name in calls.keys() & SINGLE.keys():
        await face.repeat(50, calls[name])
    settle_heap()
    times = await bench.in_turns(calls, seconds=0.4, turns=8)
    await check_all()  # a warm call may take another path than the first did
    bench.figure(f"{PLAIN}, {face.name}", (base := times.pop(PLAIN)) * 1e6, "us")
    for name, seconds in times.items():
        each = seconds / IN_A_ROW if name in MANY else seconds
        detail = f"{shown(each)} against {shown(base)}"
        bench.figure(f"{name}, {face.name} / plain", each / base, "times", detail, 4, at_most=True)


async def dependent_runs(bench, face):
    names = [name for name in DEPENDENT if bench.wants(f"{name}, {face.name}")]
    if not names:
        return
    count, start = 20 if bench.quick else 2000, np.arange(1024, dtype=np.float32)
    m, x = face.rt.map(KERNELS["increment"]), await settled(face.rt.to_device(start))

    async def by_execute():
        await face.repeat(count, m.execute, x)
        await settled(m.synchronize())

    ways = dict(zip(DEPENDENT, [by_execute, lambda: face.repeat(count, m, x)], strict=True))
    calls, arrays = {name: ways[name] for name in names}, dict.fromkeys(names, x)
    if bench.gpu and (cupy := optional("cupy")):
        increment = cupy.ElementwiseKernel("float32 x", "float32 y", "y = x + 1", "increment")
        arrays["CuPy"] = theirs = cupy.asarray(start)

        def with_cupy():
            for _ in range(count):
                increment(theirs, theirs)
            cupy.cuda.Stream.null.synchronize()

        calls["CuPy"] = with_cupy
    for name, call in calls.items():
        await settled(arrays[name].set(start))
        await settled(call())
        assert_array_equal(await settled(arrays[name].get()), start + count)
    times = await bench.in_turns(calls, seconds=0.3)
    for name in names:
        label, ours = f"{name}, {face.name}", times[name]
        if "CuPy" in times:
            ratio, detail = ours / times["CuPy"], f"{shown(ours)} against {shown(times['CuPy'])}"
            bench.figure(f"{label} / CuPy", ratio, "times", detail, 3, at_most=True)
        else:
            bench.figure(label, ours * 1e3, "ms", f"{shown(ours / count)} each")

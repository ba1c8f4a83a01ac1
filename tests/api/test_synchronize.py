"""Waiting for, and cancelling, all the work of a runtime, a stream or a Map."""

import itertools

import numpy as np
import pytest
from faces import MODULE, Gate, each_face, ints, waiting_runs

import pxl
from pxl import Status


async def open_when_awaited(face, run, gate):
    await face.until(lambda: run._run.watchers)
    gate.open()


@each_face
async def test_a_runtime_waits_for_every_map_and_for_what_callbacks_start(face, rt):
    later, gate = [], Gate(ints(4))

    async def on_complete(run):
        later.append(await rt.map(MODULE["add"]).execute(1, run.outputs))

    run = await rt.map(MODULE["add"], on_complete=on_complete).execute(1, gate)

    async def synchronize():
        await rt.synchronize()
        return [each.status for each in (run, *later)]

    statuses, _ = await face.gather(synchronize, lambda: open_when_awaited(face, run, gate))
    assert statuses == [Status.COMPLETED] * 2


@each_face
async def test_a_stream_waits_for_its_own_runs_and_raises_its_own_failures(face, rt):
    stream, gate, other_gate = rt.stream(), Gate(ints(4)), Gate(ints(4))
    held = await rt.map(MODULE["add"]).execute(1, other_gate)
    failed = await rt.map(MODULE["picky"]).execute(-ints(2))
    await face.until(lambda: failed.status is Status.FAILED)
    await rt.map(MODULE["add"], stream=stream).execute(1, gate)
    last = await rt.map(MODULE["index"], stream=stream).execute(ints(4))

    async def synchronize():
        await stream.synchronize()
        return last.status, held.progress.done

    seen, _ = await face.gather(synchronize, lambda: open_when_awaited(face, last, gate))
    assert seen == (Status.COMPLETED, 0)
    other_gate.open()
    with pytest.raises(pxl.TaskError):
        await rt.synchronize()


@each_face
async def test_giving_up_on_synchronize_leaves_the_runs_going(face, rt):
    run = await rt.map(MODULE["add"]).execute(1, gate := Gate(ints(2)))
    await face.interrupt(rt.synchronize, when=lambda: run._run.watchers)
    gate.open()
    assert (await run.wait()).tolist() == [1, 2]


@each_face
async def test_cancelling_a_runtime_reaches_every_kind_of_work_and_leaves_it_usable(face, rt):
    x, host, gate = rt.device_zeros(400, np.int32), np.zeros(400, np.int32), Gate(ints(400))
    writing = await rt.map(MODULE["add"], batch_size=1).execute(1, gate, out=x)
    await face.until(gate.reached)  # or it may yet wait for the zeros, and be counted below
    queued = await rt.map(MODULE["add"]).execute(1, x, out=host)

    async def blocks():
        async with rt.map(MODULE["add"]).imap([(1, x)]) as results:
            await anext(results)

    async def cancel():
        await face.until(lambda: len(waiting_runs(rt)) == 5)
        rt.cancel()
        gate.open()

    submit, call = rt.map(MODULE["row"]).submit, rt.map(MODULE["add"])
    waits = [writing.wait, queued.wait, x.get, lambda: call(1, x), lambda: submit(host), blocks]
    *outcomes, _ = await face.outcomes(*waits, cancel)
    assert [type(outcome) for outcome in outcomes] == [pxl.Cancelled] * 6
    assert not host.any()
    assert await call(1, 1) == 2


@each_face
async def test_cancelling_a_map_ends_its_imap_and_closes_the_source(rt):
    m, closed = rt.map(MODULE["add"]), []

    def blocks():
        try:
            yield from itertools.repeat((1, ints(100)))
        finally:
            closed.append(True)

    for taken_first in (1, 30):  # by then, blocks are over before they have a run to cancel
        taken = 0
        with pytest.raises(pxl.Cancelled):
            async with m.imap(blocks()) as results:
                async for _ in results:
                    if (taken := taken + 1) == taken_first:
                        m.cancel()
                    assert taken <= taken_first + 5
    assert closed == [True, True]


@each_face
async def test_cancelling_a_map_spares_the_imap_of_another(rt):
    m, other = rt.map(MODULE["add"]), rt.map(MODULE["add"])
    async with other.imap((k, ints(1)) for k in range(20)) as results:
        assert [m.cancel() or y[0] async for y in results] == list(range(20))


@each_face
async def test_cancelling_a_map_reaches_the_submits_that_wait_for_room(face, rt, monkeypatch):
    monkeypatch.setattr("pxl.engine.gather.MAX_REQUESTS", 2)
    stream = rt.stream()
    await rt.map(MODULE["add"], stream=stream).execute(1, gate := Gate(ints(1)))
    m = rt.map(MODULE["add"], stream=stream)
    gatherers = m._submissions._gatherers

    async def cancel():
        await face.until(lambda: sum(g._blocked for g in list(gatherers.values())) == 4)
        m.cancel()

    *outcomes, _ = await face.outcomes(*[lambda: m.submit(1, 1)] * 6, cancel)
    assert [type(outcome) for outcome in outcomes] == [pxl.Cancelled] * 6
    gate.open()
    assert await m.submit(1, 1) == 2

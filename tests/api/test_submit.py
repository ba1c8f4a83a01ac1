"""Single requests, gathered into batches and kept apart."""

import functools

import numpy as np
import pytest
from faces import MODULE, Gate, Oops, each_face, each_loop, ints
from numpy.testing import assert_array_equal

import pxl
from pxl.engine import gather

pytestmark = pytest.mark.short


async def hold(rt, m):
    """Holds up the Map's work until the gate opens."""
    m.stream = rt.stream()
    await rt.map(MODULE["add"], stream=m.stream).execute(0, gate := Gate(ints(1)))
    return gate


@each_face
async def test_a_thousand_callers_share_batches_and_keep_their_own_outcomes(face, rt):
    m, begun = rt.map(MODULE["picky"], fail_fast=True), []
    gate = await hold(rt, m)
    requests = [-n if n % 7 == 0 else n + 0.5 if n % 11 == 0 else n for n in range(1, 1001)]

    async def request(x):
        begun.append(x)
        return await m.submit(x)

    async def release():
        await face.until(lambda: len(begun) == 1000)
        gate.open()

    callers = [functools.partial(request, x) for x in requests]
    *outcomes, late = await face.outcomes(*callers, release)
    assert late is None
    for x, outcome in zip(requests, outcomes, strict=True):
        if x < 0:
            assert (outcome.kernel_errors.codes.tolist(), outcome.outputs) == ([-x], None)
        elif x % 1:
            assert isinstance(outcome, TypeError | ValueError)
        else:
            assert outcome == 2 * x
    assert m.stats().runs < 100


@each_loop
async def test_a_cancelled_caller_disturbs_no_other(face, rt):
    m, begun, gone = rt.map(MODULE["picky"]), [], []
    gate = await hold(rt, m)

    async def request(x):
        begun.append(x)
        return await m.submit(x)

    async def caller(x):
        if x % 3:
            return await request(x)
        await face.interrupt(lambda: request(-x), lambda: len(begun) == 300)
        gone.append(x)

    async def release():
        await face.until(lambda: len(gone) == 100)
        gate.open()

    *results, _ = await face.gather(*(functools.partial(caller, x) for x in range(1, 301)), release)
    assert results == [2 * x if x % 3 else None for x in range(1, 301)]


@each_face
async def test_callers_may_differ_in_scalars_and_row_lengths(face, rt):
    add, row = rt.map(MODULE["add"]), rt.map(MODULE["row"])
    calls = [functools.partial(add.submit, n % 3, n) for n in range(30)]
    calls += [functools.partial(row.submit, ints(n % 5)) for n in range(30)]
    expected = [n % 3 + n for n in range(30)] + [ints(n % 5).sum() for n in range(30)]
    assert await face.gather(*calls) == expected


@each_face
async def test_an_unwritten_output_shows_nobody_elses_data(face, rt):
    m = rt.map(MODULE["picky"])
    for _ in range(5):
        assert await face.gather(*[lambda: m.submit(21)] * 8) == [42] * 8
        assert await face.gather(*[lambda: m.submit(0)] * 8) == [0] * 8


@each_face
async def test_an_inout_row_is_changed_in_place(rt):
    hits = np.array(5, np.int32)
    await rt.map(MODULE["bump"]).submit(2, hits)
    assert hits == 7


@each_face
async def test_the_queue_is_bounded(face, rt, monkeypatch):
    monkeypatch.setattr(gather, "MAX_REQUESTS", 4)
    m, begun = rt.map(MODULE["picky"]), []
    gate = await hold(rt, m)

    async def request(x):
        begun.append(x)
        return await m.submit(x)

    async def release():
        await face.until(lambda: len(begun) == 40)
        gate.open()

    *results, _ = await face.gather(*(functools.partial(request, x) for x in range(40)), release)
    assert results == list(range(0, 80, 2))
    assert m.stats().runs >= 10


@each_face
async def test_cancelling_the_map_answers_every_caller(face, rt):
    m = rt.map(MODULE["picky"])
    gate, intake = await hold(rt, m), m._submissions.intake

    async def cancel():
        await face.until(lambda: intake.next_task + intake.waiting_requests == 20)
        m.cancel()
        gate.open()

    *outcomes, _ = await face.outcomes(*[lambda: m.submit(1)] * 20, cancel)
    assert [(type(error), error.outputs) for error in outcomes] == [(pxl.Cancelled, None)] * 20
    assert await m.submit(1) == 2


@each_face
async def test_a_callback_that_raises_fails_its_callers_and_not_the_next(face, rt):
    def fail(progress):
        raise Oops

    m = rt.map(MODULE["picky"], on_progress=fail)
    assert [type(e) for e in await face.outcomes(*[lambda: m.submit(1)] * 10)] == [Oops] * 10
    m.on_progress = None
    assert await m.submit(1) == 2


@each_face
async def test_callbacks_may_submit_to_their_own_map(face, rt):
    results = []

    async def again(run):
        if (y := run.outputs[0]) < 64:
            results.append(await m.submit(y))

    m = rt.map(MODULE["picky"], on_complete=again)
    assert await m.submit(1) == 2
    assert results == [64, 32, 16, 8, 4]


@each_face
async def test_what_cannot_be_kept_apart_is_refused(rt):
    with pytest.raises(TypeError, match="sum"):
        await rt.map(MODULE["total"]).submit(1)
    with pytest.raises(ValueError, match="one row"):
        await rt.map(MODULE["picky"]).submit(ints(3))
    with pytest.raises(TypeError, match="out="):
        await rt.map(MODULE["picky"]).submit(1, out=np.array(0, np.int32))
    assert_array_equal(await rt.map(MODULE["row"]).submit([1, 2]), 3)

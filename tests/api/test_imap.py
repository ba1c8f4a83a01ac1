"""Streaming blocks from a source."""

import itertools
import threading

import numpy as np
import pytest
import trio
from faces import MODULE, PATIENCE, Gate, Oops, each_face, each_loop, ints
from numpy.testing import assert_array_equal

import pxl

pytestmark = pytest.mark.short


class Endless:
    """A source that reuses one buffer."""

    def __init__(self, size=100):
        self.given, self.closed, self._buffer = 0, False, np.empty(size, np.int32)

    def __iter__(self):
        try:
            for self.given in itertools.count(1):
                self._buffer[:] = self.given
                yield self._buffer
        finally:
            self._buffer[:] = -1
            self.closed = True


@each_face
async def test_results_come_in_order_with_tasks_numbered_on(rt):
    sizes = [5, 0, 300_000, 1, 7]
    async with rt.map(MODULE["index"]).imap(map(ints, sizes), first_task=10) as results:
        blocks = [y async for y in results]
    assert list(map(len, blocks)) == sizes
    assert_array_equal(np.concatenate(blocks), ints(sum(sizes)) + 10)


@each_face
async def test_a_source_may_reuse_its_buffer(rt):
    async with rt.map(MODULE["add"], batch_size=30_000).imap(
        (5, block) for block in Endless(100_000)
    ) as results:
        for number in range(1, 20):
            assert (await anext(results) == number + 5).all()


@pytest.mark.parametrize("pinned", [False, True])
@each_face
async def test_the_reader_itself_starts_large_blocks_from_one_buffer(rt, pinned):
    buffer = (rt.empty if pinned else np.empty)(1 << 20, np.int32)

    def blocks():
        for number in range(40):
            buffer[::-1] = number  # from the end, which is the last to be read
            yield 5, buffer

    m = rt.map(MODULE["add"])
    async with m.imap(blocks()) as results:
        assert [(y.min(), y.max()) async for y in results] == [(n, n) for n in range(5, 45)]
    assert m.stats().completed == 40
    assert m.stats().phases["queued"].count < 40


@each_face
async def test_a_block_that_only_looks_like_the_last_is_checked_all_the_same(rt):
    buffer = rt.empty(1 << 20, np.int32)

    def blocks():
        for number in range(30):
            buffer[...] = number + 1
            yield buffer
        yield from (buffer.view(">i4"), buffer.reshape(4, -1), buffer.view(np.float32))

    async with rt.map(MODULE["picky"]).imap(blocks()) as results:
        for expected in [*range(2, 62, 2), 60 << 24, 60]:
            assert (await anext(results) == expected).all()
        with pytest.raises(TypeError, match="float32"):
            await anext(results)


@each_face
async def test_the_next_block_is_read_while_a_copy_of_the_last_is_at_work(face, options):
    async with face.open(**options | {"staged": True}) as rt:
        m, done_at_each = rt.map(MODULE["churn"]), []

        def blocks():
            for _ in range(2):
                done_at_each.append(m.stats().completed)
                yield 100_000_000 if rt.clusters[0].kind == "cpu" else 20_000_000, ints(1)

        async with m.imap(blocks()) as results:
            first, second = [y async for y in results]
    assert done_at_each == [0, 0]
    assert first == second


@each_face
async def test_synchronize_waits_for_a_block_that_its_reader_started(face, options):
    async with face.open(**options | {"staged": True}) as rt:
        m, started = rt.map(MODULE["churn"]), threading.Event()
        for _ in range(3):  # so that it is expected to be quick
            await m(0, ints(1))

        def blocks():
            yield 100_000_000 if rt.clusters[0].kind == "cpu" else 20_000_000, ints(1)
            started.set()

        async with m.imap(blocks()):
            await face.until(started)
            await m.synchronize()
            assert m.status is pxl.Status.COMPLETED


@each_face
async def test_sums_failures_and_a_waiting_source_once_the_reader_starts_the_blocks(rt):
    taken = threading.Semaphore(0)

    def blocks(last):
        for _ in range(5):
            yield ints(300_000) % 5 + 1
            assert taken.acquire(timeout=PATIENCE)  # so no result may wait for a later block
        yield last

    async def results_of(name, last):
        async with rt.map(MODULE[name]).imap(blocks(last)) as results:
            return [taken.release() or y async for y in results]

    assert await results_of("total", ints(3)) == [900_000] * 5 + [3]
    with pytest.raises(pxl.TaskError, match="task 1500001 "):
        await results_of("picky", -ints(2))


@each_face
async def test_reading_stops_at_the_bound_and_leaving_closes_the_source(face, rt):
    m, source = rt.map(MODULE["picky"]), Endless()
    async with m.imap(source, read_ahead=3) as results:
        for taken in range(3):
            await face.until(lambda taken=taken: m.stats().completed >= taken + 3)
            await rt.map(MODULE["add"])(1, ints(3))
            assert source.given == taken + 3
            await anext(results)
    assert source.closed
    assert m.stats().runs <= source.given


@each_face
async def test_errors_come_out_in_their_place(rt):
    def blocks():
        yield from (ints(2) + 1, -ints(2), ints(2) + 2)
        raise Oops

    m = rt.map(MODULE["picky"])
    async with m.imap(blocks()) as results:
        assert_array_equal(await anext(results), [2, 4])
        with pytest.raises(pxl.TaskError, match="task 3 "):
            await anext(results)
        assert_array_equal(await anext(results), [4, 6])
        with pytest.raises(Oops):
            await anext(results)
        assert [y async for y in results] == []
    async with m.imap([ints(2) + 1, np.zeros(2)]) as results:
        assert_array_equal(await anext(results), [2, 4])
        with pytest.raises(TypeError, match="float64"):
            await anext(results)


@each_face
async def test_a_wait_that_is_cancelled_loses_no_block(face, rt):
    gate = Gate(ints(3) + 1)
    async with rt.map(MODULE["picky"]).imap([gate, ints(3) + 2]) as results:

        async def take():
            return await anext(results)

        await face.interrupt(take, gate.reached)
        gate.open()
        assert_array_equal([y async for y in results], [[2, 4, 6], [4, 6, 8]])


@each_face
async def test_several_consumers_each_get_finished_blocks(face, rt):
    blocks = (np.full(1000, number, np.int32) for number in range(1, 41))
    async with rt.map(MODULE["picky"], batch_size=200).imap(blocks) as results:

        async def consume():
            return [np.unique(y).tolist() async for y in results]

        parts = await face.gather(consume, consume, consume)
    assert sorted(itertools.chain(*parts)) == [[2 * number] for number in range(1, 41)]


@each_face
async def test_a_plain_source_that_blocks_holds_up_nothing(face, rt):
    go, closed = threading.Event(), threading.Event()

    def blocks():
        try:
            yield ints(2) + 1
            assert go.wait(PATIENCE)
            yield ints(2) + 1
        finally:
            closed.set()

    m = rt.map(MODULE["picky"])
    async with m.imap(blocks()) as results:
        assert_array_equal(await anext(results), await m(ints(2) + 1))
        go.set()
    await face.until(closed)


@each_loop
async def test_an_async_source_runs_on_the_loop_and_is_cancelled_on_leaving(face, rt):
    log = []

    async def blocks():
        try:
            for number in (1, 2):
                assert face.is_home()
                yield np.int32([number])
            log.append("waiting")
            await face.sleep(3600)
        finally:
            log.append("closed")

    async with rt.map(MODULE["picky"]).imap(blocks()) as results:
        assert [await anext(results), await anext(results)] == [2, 4]
        await face.until(lambda: log)
    assert log == ["waiting", "closed"]


@each_loop
async def test_an_async_source_keeps_its_context_from_block_to_block(rt):
    async def blocks():
        with np.errstate(divide="ignore"):
            for _ in range(3):
                yield np.int32([1]) + (np.geterr()["divide"] == "ignore")

    async with rt.map(MODULE["picky"]).imap(blocks()) as results:
        assert [y async for y in results] == [4] * 3


@pytest.mark.parametrize("endless", [True, False])
async def test_leaving_early_closes_a_source_that_holds_a_nursery(endless):
    closed = []

    async def blocks():
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.sleep_forever)
                yield ints(2)
                while endless:
                    yield ints(2)
                await trio.sleep_forever()
        finally:
            closed.append(True)

    async with pxl.open_runtime() as rt, rt.map(MODULE["index"]).imap(blocks()) as results:
        assert_array_equal(await anext(results), [0, 1])
        await trio.sleep(0.05)
    assert closed


@each_face
async def test_leaving_early_leaves_the_latest_run_ended(rt):
    m = rt.map(MODULE["picky"], batch_size=60)
    for _ in range(30):
        async with m.imap(Endless()) as results:
            await anext(results)
        assert m.status not in (pxl.Status.QUEUED, pxl.Status.RUNNING)


@each_face
async def test_closing_the_runtime_ends_an_imap_that_was_left_open(face, options):
    source = Endless()
    async with face.open(**options) as rt:
        results = await rt.map(MODULE["picky"]).imap(source).__aenter__()
        await anext(results)
    assert source.closed
    await results.__aexit__(None, None, None)


@each_face
async def test_misuse_is_refused(rt):
    m = rt.map(MODULE["picky"])
    with pytest.raises(TypeError, match="iterable"):
        m.imap(3)
    with pytest.raises(TypeError, match="out="):
        m.imap([], out=ints(3))
    with pytest.raises(ValueError, match="read_ahead"):
        m.imap([], read_ahead=0)
    with pytest.raises(RuntimeError, match="enter"):
        await anext(m.imap([]))

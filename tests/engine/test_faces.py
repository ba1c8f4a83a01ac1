"""A runtime that is used from the wrong place says so, and no clock can stop one."""

import asyncio
import concurrent.futures
import functools
import os

import pytest
import trio
import trio.testing
from faces import MODULE, Gate, each_loop, ints

import pxl


@each_loop
async def test_another_event_loop_is_refused_and_disturbs_nothing(face, rt):
    m, x = rt.map(MODULE["add"]), await rt.to_device(ints(2))
    run = await m.execute(1, gate := Gate(ints(2)))

    async def fill():
        x.fill(9)

    async def blocks():
        async with m.imap([(1, x)]):
            pass

    uses = [functools.partial(use, 1, 1) for use in (m, m.execute, m.submit, m.compile, m.tune)]
    uses += [run.wait, run.resume, m.synchronize, rt.synchronize, rt.stream().synchronize]
    uses += [x.get, functools.partial(x.set, x), fill, blocks]

    async def misuse():
        for use in uses:
            with pytest.raises(RuntimeError, match="another event loop"):
                await use()

    for start in (lambda: trio.run(misuse), lambda: asyncio.run(misuse())):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(start).result()
    gate.open()
    assert (await run.wait()).tolist() == [1, 2]
    assert (await x.get()).tolist() == [0, 1]


def test_so_is_a_second_asyncio_loop_in_the_same_thread():
    first, opening = asyncio.new_event_loop(), pxl.aio.open_runtime()
    m = first.run_until_complete(opening.__aenter__()).map(MODULE["add"])
    with pytest.raises(RuntimeError, match="another event loop"):
        asyncio.run(m(1, 1))
    assert first.run_until_complete(m(1, 1)) == 2
    first.run_until_complete(opening.__aexit__(None, None, None))
    first.close()


@pytest.mark.parametrize("threshold", [float("inf"), 0], ids=["frozen", "jumping"])
def test_a_mock_clock_changes_nothing(threshold):
    async def main():
        async with pxl.open_runtime() as rt:
            seen, x = [], rt.device_zeros(20_000, "i4")
            m = rt.map(MODULE["churn"], batch_size=2000, on_progress=seen.append)
            expected = await m(500, x)
            await m.execute(500, x, out=x)
            await rt.synchronize()
            assert (await x.get() == expected).all()
            assert await m.submit(500, 0) == expected[0]
            async with m.imap((0, ints(2)) for _ in range(100)) as results:
                assert (await anext(results)).tolist() == [1, 1]
            with trio.CancelScope() as scope:
                m.on_progress = lambda progress: scope.cancel()
                m.batch_size = 1
                await m(10_000, ints(5_000_000))
            assert seen and scope.cancelled_caught
        assert trio.current_time() == 0

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=threshold))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.parametrize(
    ("opener", "start"),
    [("pxl.open_runtime", "trio.run(main)"), ("pxl.aio.open_runtime", "asyncio.run(main())")],
    ids=["trio", "asyncio"],
)
def test_a_forked_child_is_refused_by_an_old_runtime_and_a_new_one(program, opener, start):
    printed = program(f"""
        import asyncio, signal, threading, trio
        add = pxl.Module("task f(in int x, out int *y) {{ *y = x + 1; }}")["f"]

        def in_child(use):
            async def main():
                try:
                    await use()
                except pxl.DeviceError as error:
                    print("forked" in str(error), flush=True)

            if not os.fork():
                signal.alarm(20)
                (thread := threading.Thread(target=lambda: {start})).start()
                thread.join()
                os._exit(0)
            assert os.wait()[1] == 0

        async def main():
            async with {opener}() as rt:
                m, x = rt.map(add), rt.device_zeros(1, "i4")
                run = await m.execute(x)
                for use in (lambda: m(1), lambda: m.submit(1), run.wait, x.get, rt.synchronize):
                    in_child(use)
                assert await m(1) == 2

        {start}
        in_child({opener}().__aenter__)
    """)
    assert printed.split() == ["True"] * 6

"""Runs a benchmark's body under each of the two event loops."""

import asyncio

import trio

import pxl


async def _trio_together(calls):
    async with trio.open_nursery() as nursery:
        for call in calls:
            nursery.start_soon(call)


async def _asyncio_together(calls):
    await asyncio.gather(*(call() for call in calls))


def in_each_loop(bench, body):
    """Awaits `body(name, rt, to_thread, together)` under trio, and then under asyncio."""

    async def opened(name, open_runtime, to_thread, together):
        async with open_runtime(**bench.options) as rt:
            await body(name, rt, to_thread, together)

    trio.run(opened, "trio", pxl.open_runtime, trio.to_thread.run_sync, _trio_together)
    asyncio.run(opened("asyncio", pxl.aio.open_runtime, asyncio.to_thread, _asyncio_together))

"""Runs a benchmark's body, which is written once as a coroutine, under each face.

Under the blocking face nothing is wrapped: the body calls pxl directly, skips the `await`, and
never yields.
"""

import asyncio

import attrs
import trio

import pxl
from benchmarks.harness import without_loop

LOOPS = ("trio", "asyncio")
FACES = ("blocking", *LOOPS)


@attrs.frozen
class Face:
    """An open runtime. An event loop also has its ways to use a thread and to run many calls."""

    name: str
    rt: object
    to_thread: object = None
    together: object = None

    @property
    def awaits(self):
        return self.name in LOOPS

    async def repeat(self, count, call, *args):
        """Makes a call so many times, one after another, and returns the results."""
        if self.awaits:
            return [await call(*args) for _ in range(count)]
        return [call(*args) for _ in range(count)]

    async def imap(self, m, blocks, keep=False):
        """Streams the blocks. Each result is dropped as it comes, unless told to `keep` them."""
        if self.awaits:
            async with m.imap(blocks) as results:
                return [y async for y in results if keep]
        with m.imap(blocks) as results:
            return [y for y in results if keep]


async def from_async_generator(blocks):
    for block in blocks:
        yield block


async def _trio_together(calls):
    async with trio.open_nursery() as nursery:
        for call in calls:
            nursery.start_soon(call)


async def _asyncio_together(calls):
    await asyncio.gather(*(call() for call in calls))


def in_each_face(bench, body, faces=FACES, **options):
    """Awaits `body(face)` under each of `faces`, on a new runtime that has these options."""
    options = bench.options | options

    async def opened(name, open_runtime, to_thread, together):
        async with open_runtime(**options) as rt:
            await body(Face(name, rt, to_thread, together))

    if "blocking" in faces:
        with pxl.sync.open_runtime(**options) as rt:
            without_loop(body(Face("blocking", rt)))
    if "trio" in faces:
        trio.run(opened, "trio", pxl.open_runtime, trio.to_thread.run_sync, _trio_together)
    if "asyncio" in faces:
        asyncio.run(opened("asyncio", pxl.aio.open_runtime, asyncio.to_thread, _asyncio_together))


def wanted_faces(bench, *cases):
    """The faces under which any of these cases is wanted. A row's name is "case, face"."""
    return [face for face in FACES if any(bench.wants(f"{case}, {face}") for case in cases)]

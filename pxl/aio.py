"""pxl under asyncio: the same Runtime, Map and Run, with asyncio's cancellation and callbacks."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import Unpack

from pxl.api.device_array import DeviceArray
from pxl.api.map import Map, Results
from pxl.api.run import Run
from pxl.api.runtime import Runtime, RuntimeOptions
from pxl.api.stream import Stream
from pxl.engine.faces import AsyncioFace

__all__ = ["DeviceArray", "Map", "Results", "Run", "Runtime", "Stream", "open_runtime"]


@contextlib.asynccontextmanager
async def open_runtime(**options: Unpack[RuntimeOptions]) -> AsyncIterator[Runtime]:
    """Opens a runtime under asyncio. It takes the options of `pxl.open_runtime`, and closes alike.

    Callbacks run on this event loop.
    """
    face = AsyncioFace()
    try:
        runtime: Runtime = await face.run(Runtime._open, face, options)
        try:
            yield runtime
        except BaseException as error:
            await face.run(runtime._close, error)
            raise
        await face.run(runtime._close, None)
    finally:
        face.stop()

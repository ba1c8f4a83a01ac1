"""Streams, as the user holds them."""

from __future__ import annotations

from pxl.engine import stream, waiting


class Stream(stream.Stream):
    """Runs that take their turns in the order of their calls. Get one from `Runtime.stream`."""

    async def synchronize(self) -> None:
        """Waits for the stream's runs, as `Map.synchronize` does for a Map's."""
        await waiting.synchronize(self._owner, self)

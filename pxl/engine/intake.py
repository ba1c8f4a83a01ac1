"""The state of one Map's `submit`s, whatever their types."""

from __future__ import annotations

from typing import Any

import attrs


@attrs.define(eq=False)
class Intake:
    """A Map's gatherers share it, so that a request of one type does not end another's group."""

    next_task: int = 0
    """Requests are numbered on, from one group to the next."""
    open: dict[object, Any] = attrs.Factory(dict)
    """The groups that can still be joined, by their keys."""
    stream_length: int = 0
    """That of the Map's stream, when the last group was opened."""
    waiting_requests: int = 0
    waiting_bytes: int = 0

"""The scopes of the functions that are being inlined."""

from __future__ import annotations

from typing import Any

import attrs

from pxl.compiler.frontends.python import sources


@attrs.define(eq=False)
class Frame:
    """One inlined call."""

    function: Any
    """Whose globals and closure it sees."""
    definition: sources.Definition
    variables: dict[str, Any]
    outer: Frame | None = None
    """For a function that is defined within another."""


@attrs.frozen(eq=False)
class Closure:
    definition: sources.Definition
    frame: Frame
    defaults: dict[str, Any]

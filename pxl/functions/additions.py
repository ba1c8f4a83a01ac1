"""Reads the `pxl_add`s of a body: which element of a sum each names, and what it adds."""

from __future__ import annotations

import re

import attrs

from pxl.functions.signature import Parameter
from pxl.functions.source import Source

_SMALL_NUMBER = re.compile(r"(0|[1-9]\d{0,3})[uUlL]*")
_MASK = re.compile(r"(0[xX][0-9a-fA-F]+|0|[1-9]\d*)[uUlL]*")
_LOOSER_THAN_AND = re.compile(r"[|^?,]|&&|\|\||([-+*/%&|^]|<<|>>)?=")


@attrs.frozen
class Addition:
    """One `pxl_add` to a sum."""

    array: Parameter
    subscripts: list[range] | None
    """One for each axis, or None where the place is some other pointer arithmetic."""
    is_inside: bool
    """Whether the place is certain to be within the sum, whatever the data."""
    is_count: bool
    """Whether the value is a small literal, of which no run could add enough to overflow."""


def read_addition(source: Source, array: Parameter, place: range, value: range) -> Addition:
    subscripts = _subscripts(source, array, place)
    is_inside = subscripts is not None and all(
        not extent.names and _is_below(source, subscript, extent.value({}))
        for subscript, extent in zip(subscripts, array.extents, strict=True)
    )
    is_count = len(value) == 1 and bool(_SMALL_NUMBER.fullmatch(source.text_at(value.start)))
    return Addition(array, subscripts, is_inside, is_count)


def _subscripts(source: Source, array: Parameter, place: range) -> list[range] | None:
    """Those of `&s[i][j]`, of `s[i] + j`, or of a bare `s` that has no axes."""
    addressed = source.text_at(place.start) == "&"
    if source.text_at(place.start + addressed) != array.name:
        return None
    subscripts, end = [], place.start + addressed + 1
    while source.text_at(end) == "[":
        subscripts.append(range(end + 1, source.closing[end]))
        end = source.closing[end] + 1
    if end == place.stop and addressed == bool(subscripts):
        return subscripts if len(subscripts) == len(array.extents) and all(subscripts) else None
    # `s[0] + k` is a common way to count through all the rows.
    is_flat = bool(subscripts) and all(source.text_at(i) == "0" for s in subscripts for i in s)
    if addressed or is_flat or source.text_at(end) != "+":
        return None
    subscripts.append(range(end + 1, place.stop))
    return subscripts if len(subscripts) == len(array.extents) and all(subscripts) else None


def _is_below(source: Source, index: range, extent: int) -> bool:
    """Whether the index is a literal below `extent`, or is masked by one, as in `k & 255`."""
    mask = _MASK.fullmatch(source.text_at(index[-1]))
    if not mask or int(mask[1], 0) >= extent:
        return False
    position = index.start
    while position < index.stop:
        if source.macro_at(position) or _LOOSER_THAN_AND.fullmatch(source.text_at(position)):
            return False
        position = source.closing.get(position, position) + 1
    return len(index) == 1 or source.text_at(index[-2]) == "&"

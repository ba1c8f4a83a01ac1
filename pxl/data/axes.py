"""Named axes. pxl pairs axes by their position, so it refuses names that say otherwise."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Mapping
from typing import Any

from pxl.compiler.signature import READ, SPLIT, Parameter
from pxl.data.libraries import is_xarray


def check_axis_names(parameters: Mapping[str, Parameter], values: Mapping[str, Any]) -> None:
    """Raises if xarray would pair the axes of the split arguments in another way."""
    named = [
        (parameters[name], value)
        for name, value in values.items()
        if is_xarray(value) and parameters[name].role in SPLIT
    ]
    for (one, first), (two, second) in itertools.combinations(named, 2):
        if _disagree(one, first, two, second):
            raise ValueError(
                f"'{one.name}' has the axes {first.dims} and '{two.name}' has {second.dims}, but "
                "pxl pairs axes by position: transpose, broadcast or rename one of them, or pass "
                "its .data"
            )


def _disagree(one: Parameter, first: Any, two: Parameter, second: Any) -> bool:
    (tasks_a, row_a), (tasks_b, row_b) = _names(one, first), _names(two, second)
    pairs = list(itertools.zip_longest(reversed(tasks_a), reversed(tasks_b)))
    # An output may give an axis a new name, but two inputs that differ are not about the same one.
    both_read = one.role in READ and two.role in READ
    if both_read and any(None not in (a, b) and a != b for a, b in pairs):
        return True
    if list(map(str, one.extents)) == list(map(str, two.extents)):
        pairs += zip(row_a, row_b, strict=False)
    shared = {*tasks_a, *row_a} & {*tasks_b, *row_b} - {None}
    return any(a != b and (a in shared or b in shared) for a, b in pairs)


def _names(parameter: Parameter, array: Any) -> tuple[list[Hashable], list[Hashable]]:
    """The names of its task axes and of its row's. None stands for a name that says nothing."""
    names = [
        None if size == 1 or re.fullmatch(r"dim_\d+", str(name)) else name
        for name, size in zip(array.dims, array.shape, strict=True)
    ]
    cut = max(len(names) - len(parameter.extents) - len(parameter.element.tail), 0)
    return names[:cut], names[cut:]

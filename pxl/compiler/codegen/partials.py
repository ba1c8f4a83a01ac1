"""Writes the part of a kernel that keeps a sum's partial totals, and hands them in at its end."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from pxl.compiler.codegen.geometry import Geometry, Total


@attrs.frozen
class Partial:
    """Where a work-item's tasks add, and the lines that go before and after all of them."""

    type: str
    address: str
    opening: Sequence[str] = ()
    closing: Sequence[str] = ()


def carries_of(name: str, total: Total) -> str:
    return f"{name} + {total.copies * total.size}"


def keep_partial(name: str, total: Total, geometry: Geometry) -> Partial:
    kind, size, items = total.element.name, total.size, geometry.team * geometry.teams
    item = f"(get_local_id(1) * {geometry.team} + get_local_id(0))"
    copy = f"{name} + (get_group_id(0) * {items} + {item}) % {total.copies} * {size}"
    partial = f"pxl_{name}_partial"

    def hand_in(how: str, place: str, part: str, index: str) -> str:
        if not total.carries:
            return f"pxl_{how}_{total.operation}({place}, {part}, {part} != 0);"
        carries = carries_of(name, total)
        return f"pxl_{how}_add_carrying({place}, {part}, {part} != 0, {carries}, {index});"

    if total.place == "private":
        # Without 64-bit atomics, a double is only ever added to a copy that nobody shares.
        alone = total.copies == items * (geometry.max_groups or 0)
        add = hand_in("plain" if alone else "atomic", copy, partial, "0")
        return Partial(kind, f"&{partial}", [f"{kind} {partial} = 0;"], [add])
    if total.place == "local":
        length, index = size * total.local_copies, f"pxl_i % {size}"
        every = f"for (int pxl_i = {item}; pxl_i < {length}; pxl_i += {items})"
        wait = "barrier(CLK_LOCAL_MEM_FENCE);"
        add = hand_in("atomic", f"{name} + {index}", f"{partial}[pxl_i]", index)
        return Partial(
            f"local {kind}",
            f"{partial} + {item} % {total.local_copies} * {size}",
            [f"local {kind} {partial}[{length}];", f"{every} {partial}[pxl_i] = 0;", wait],
            [wait, f"{every} {add}"],
        )
    return Partial(f"global {kind}", copy)

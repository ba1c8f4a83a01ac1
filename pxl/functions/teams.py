"""Fits a task to a device: the team's size, the work-group's, and where sums and scratch live."""

from __future__ import annotations

import math
from typing import Literal

import attrs

from pxl.functions.body import Body
from pxl.functions.definition import Definition
from pxl.functions.elements import Element, builtin
from pxl.functions.shapes import size_of
from pxl.functions.signature import Parameter, Role
from pxl.functions.variants import Form, Variant

_BOARD_BYTES = 8  # of local memory for each member, to combine values through
_HELD_BYTES = 128  # of registers for each member
_OWN_ELEMENTS = 8 << 20  # in all the work-items' own copies of a sum


@attrs.frozen
class Target:
    """What lowering needs to know about a device. The defaults describe a plain GPU."""

    cpu: bool = False
    compute_units: int = 64
    max_group: int = 256
    max_team: int = 256
    local_bytes: int = 32 << 10
    fp64: bool = True
    simd: int = 32
    """How many work-items run in step."""
    subgroups: Literal["intel", "nvidia"] | None = None
    """Whose instructions let those work-items exchange values without a work-group barrier."""
    atomics64: bool = True
    """Whether it has 64-bit atomics, without which work-items cannot share a `double` total."""


@attrs.frozen
class Total:
    """A `sum` on the device: `copies` partial totals of `size` elements each, in a wide type.

    Its buffer starts as zeros. Integers are held as `long`, whether or not they are signed.
    """

    element: Element
    size: int
    place: Literal["private", "local", "own", "global"]
    """Where tasks add: a variable, local memory, a copy of their own, or a shared copy."""
    copies: int
    local_copies: int = 1
    carries: bool = False
    """Whether the copies are followed by a word of flags, and a carry for each element."""

    @property
    def nbytes(self) -> int:
        carries = 1 + self.size if self.carries else 0
        return (self.copies * self.size + carries) * self.element.size


@attrs.frozen
class Geometry:
    team: int
    teams: int
    """Teams in a work-group. If `flexible`, this is only the most that a launch should use."""
    flexible: bool
    exact: bool
    """Whether launches have just the tasks' work-items, so the kernel need not test for others."""
    scalar: bool
    """Whether running neighbouring tasks in one vector unit would be slower than one by one."""
    in_subgroup: bool
    max_groups: int | None
    """If set, so many groups loop over all the tasks, which keeps partial totals few."""
    scratch_place: Literal["private", "local", "global"]
    totals: dict[str, Total]
    rounds: int | None
    """The most iterations of one `pxl_each` that a member has, if the extents say."""
    held: tuple[str, ...] = ()
    """Written rows of which each member keeps its own elements in registers until the end."""

    @property
    def unrolls(self) -> bool:
        return self.rounds is not None and self.rounds <= 32


def fit(definition: Definition, body: Body, variant: Variant, target: Target) -> Geometry:
    sizes = dict(variant.extents)
    width = _width(body, variant, sizes)
    team = 1
    if definition.signature.kind == "team task":
        team = min(variant.team or _team_size(body, width, target), _floor_pow2(target.max_team))
    sums = {p: row_size(p, sizes) for p in definition.signature.having(Role.SUM)}
    unshareable = [p for p in sums if _wide(p, target).name == "double" and not target.atomics64]
    most_items = 2**31
    if unshareable:  # each work-item needs a copy of these, so there may have to be fewer
        elements = _OWN_ELEMENTS if target.cpu else _OWN_ELEMENTS // 8
        most_items = _floor_pow2(max(elements // max(1, *(sums[p] for p in unshareable)), 1))
        team = min(team, most_items)
    if body.adds_to_rows and not target.atomics64 and _writes_doubles(definition, body):
        team = 1
    in_subgroup = team // target.simd in (1, 2) if target.cpu else 1 < team <= target.simd
    in_subgroup &= target.subgroups is not None
    if team > 1 and not in_subgroup:
        teams = 1
    elif variant.group:
        teams = max(variant.group // team, 1)
    elif not target.cpu:
        teams = (256 if team == 1 else 128) // team
    else:
        teams = 1024 if team == 1 else min(max(4096 // max(width, 1), 1), 16)
    teams = min(teams, max(min(target.max_group, most_items) // team, 1))

    room = target.local_bytes - 1024 - (_BOARD_BYTES * team if team > 1 else 0)
    scratch = sum(row_size(array, sizes) * array.element.size + 128 for array in body.scratch)
    place: Literal["private", "local", "global"] = "local"
    if scratch > room:
        place, teams = "global", min(teams, target.simd // team or 1)
    elif team == 1 and scratch <= 2048 and not body.escaped & {a.name for a in body.scratch}:
        place = "private"
    elif scratch:
        teams = min(teams, _floor_pow2(max(min(room, 32 << 10) // scratch, 1)))
        room -= teams * scratch

    # A vector unit adds to scattered places one by one, and a light task does little else.
    scatters = target.cpu and body.is_light and any(array.extents for array in sums)
    totals: dict[str, Total] = {}
    max_groups = None
    if sums and target.cpu:
        heavy = max(sums.values()) > 4096
        teams = min(teams, 1 if heavy or scatters or team > 1 else target.simd)
        max_groups = target.compute_units * (1 if heavy else 4)
    elif sums:
        max_groups = target.compute_units * max(1024 // (teams * team), 1)
    if max_groups:
        max_groups = min(max_groups, most_items // (teams * team))
        items = max_groups * teams * team
        for array, size in sums.items():
            element = _wide(array, target)
            if array in unshareable or (target.cpu and size * items <= _OWN_ELEMENTS):
                # Atomics are slow on a CPU, so there too each work-item has a copy of its own.
                total = Total(element, size, "own" if array.extents else "private", items)
            else:
                total = _shared_total(array, size, 0 if target.cpu else room // len(sums), element)
            counts = all(a.is_count for a in body.additions.values() if a.array is array)
            totals[array.name] = attrs.evolve(total, carries=element.name == "long" and not counts)
    unshared = place == "private" or not scratch
    flexible = target.cpu and team == 1 and unshared and not (sums or variant.group)
    known = all(w and w.names <= sizes.keys() for w in body.widths)
    rounds = -(-width // team) if known else None
    # On Intel that test makes every load a masked one. PoCL would compile anew for each odd group.
    exact = flexible and target.subgroups == "intel"
    ragged = any(layout.form is Form.RAGGED for _, layout in variant.layouts)
    scalar = team == 1 and (
        ragged or scatters or body.adds_to_rows or "PXL_OWN_VECTORS" in body.names
    )
    geometry = Geometry(
        team, teams, flexible, exact, scalar, in_subgroup, max_groups, place, totals, rounds
    )
    if team > 1 and geometry.unrolls and not target.cpu:
        return attrs.evolve(geometry, held=_held(definition, body, variant, team))
    return geometry


def _writes_doubles(definition: Definition, body: Body) -> bool:
    """Whether a row or scratch may hold a `double`. A record's field can be one."""
    arrays = [*definition.signature.having(Role.OUT, Role.INOUT), *body.scratch]
    return any(a.element.dtype.kind not in "biu" and a.element.size >= 8 for a in arrays)


def _shared_total(array: Parameter, size: int, local_bytes: int, element: Element) -> Total:
    room = min(local_bytes, 32 << 10)
    if not array.extents:
        return Total(element, size, "private", 256)
    if 0 < (nbytes := size * element.size) <= room:
        return Total(element, size, "local", 1, min(_floor_pow2(room // nbytes), 16))
    return Total(element, size, "global", 1)


def _held(definition: Definition, body: Body, variant: Variant, team: int) -> tuple[str, ...]:
    """Left to itself, a GPU's compiler stores a row once for each pass that writes it."""
    if definition.code.checked or body.adds_to_rows:
        return ()
    sizes, layouts = dict(variant.extents), dict(variant.layouts)
    held, room = [], _HELD_BYTES
    for array in definition.signature.having(Role.OUT, Role.INOUT):
        dealers = [use.dealer for use in body.uses.values() if use.array is array]
        if (
            len(array.extents) == 1
            and array.extents[0].names <= sizes.keys()
            and array.name not in body.escaped
            and not array.element.dtype.names  # a field that is an array becomes a pointer
            and not layouts[array.name].row_strides
            and all(dealer and body.is_short(dealer) for dealer in dealers)
            and any(dealer is not dealers[0] for dealer in dealers)
            and 0 < (need := -(-row_size(array, sizes) // team) * array.element.size) <= room
        ):
            held.append(array.name)
            room -= need
    return tuple(held)


def row_size(array: Parameter, sizes: dict[str, int]) -> int:
    return math.prod(size_of(extent, sizes, f"'{array.name}'") for extent in array.extents)


def _width(body: Body, variant: Variant, sizes: dict[str, int]) -> int:
    """The most iterations in any `pxl_each`, or a guess where only the run knows."""
    guess = 128 if any(layout.form is Form.RAGGED for _, layout in variant.layouts) else 1024
    known = (w.value(sizes) if w and w.names <= sizes.keys() else guess for w in body.widths)
    return max(known, default=1)


def _team_size(body: Body, width: int, target: Target) -> int:
    if target.cpu:
        # A team is one vector unit, where the driver can make it so and no atomics undo the gain.
        pays = target.subgroups and width >= 2 * target.simd and not body.adds_to_rows
        if not pays or "PXL_OWN_VECTORS" in body.names:
            return 1
        # With two, a long sum need not wait for each addition. A larger block would spill.
        short = all(body.is_short(form) for form in body.forms.values() if form.statement)
        return target.simd * (2 if short and width >= 512 * target.simd else 1)
    if width < 8:
        return 1
    if width <= 256 and target.subgroups:
        return min(_floor_pow2(width // 4), target.simd)
    rounds = 8 if body.scratch else 16  # a team's scratch limits how many fit on the device
    return min(max(_floor_pow2(max(width // rounds, 1)), target.simd), 1024)


def _wide(array: Parameter, target: Target) -> Element:
    real = "double" if target.fp64 else "float"
    element = builtin(real if array.element.dtype.kind == "f" else "long")
    assert element
    return element


def _floor_pow2(number: int) -> int:
    return 1 << (number.bit_length() - 1)

"""Fits a task to a device: the team's size, the work-group's, and where sums and scratch live."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import attrs

from pxl.compiler import ir, trees
from pxl.compiler.elements import Element, builtin
from pxl.compiler.passes.effects import Effects, is_short
from pxl.compiler.signature import Parameter, Role
from pxl.compiler.targets import Form, Target, Variant

_BOARD_BYTES = 8  # of local memory for each member, to combine values through
_HELD_BYTES = 128  # of registers for each member
_OWN_ELEMENTS = 8 << 20  # in all the work-items' own copies of a sum
_STACK_BYTES = 128 << 10  # of scratch, for a work-item that has a core to itself
_SHARES = 16  # of a launch for each core, which evens out their loads
_COPIED_NODES = 400
_SHORT_ROW = 32  # below this, a vector is better filled with several tasks


class Vectors(NamedTuple):
    lanes: int = 1
    is_across: bool = False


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
    def operation(self) -> str:
        """What joins two parts. A `min` or a `max` is held as a key, of which the greater wins."""
        return "keep" if self.element.name == "ulong" else "add"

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
    lanes: int = 1
    """If more than 1, each work-item has explicit vectors of this width, and no team."""
    is_across: bool = False
    """Whether those lanes are neighbouring tasks, rather than the members of one."""
    shares_task: bool = False
    """Whether these tasks are parts of one task of a chain."""
    has_two_copies: bool = False
    """Whether the task is short enough to be compiled again for vectors that are not full."""

    @property
    def members(self) -> int:
        return self.team if self.is_across else self.team * self.lanes

    @property
    def unrolls(self) -> bool:
        return self.rounds is not None and self.rounds <= 32


def vector_shapes(
    task: ir.Task,
    effects: Effects,
    variant: Variant,
    target: Target,
    sizes: Mapping[ir.Variable, int],
) -> Iterator[Vectors]:
    """The ways to give it explicit vectors that are worth trying, best first."""
    if not target.cpu or variant.wide or _has_own_vectors(effects):
        return
    if variant.team and variant.team not in (1, 8, 16) and target.max_team > 1:
        return
    # Two registers at a time keep a core busy while one waits for a result.
    lanes = 16 if target.simd >= 8 else 8
    width = _width(effects, variant, sizes)
    along = [Vectors(variant.team if variant.team in (8, 16) else lanes)]
    if not (task.is_team and effects.passes) or variant.team == 1:
        along = []
    if width >= _SHORT_ROW or variant.team:
        yield from along
    if not (_is_ragged(variant) or variant.few_tasks):
        yield Vectors(lanes, is_across=True)
    if 8 <= width < _SHORT_ROW:
        yield from (Vectors(8) for _ in along)


def fit(
    task: ir.Task,
    effects: Effects,
    variant: Variant,
    target: Target,
    sizes: Mapping[ir.Variable, int],
    vectors: Vectors = Vectors(),  # noqa: B008
) -> Geometry:
    width, has_vectors = _width(effects, variant, sizes), vectors.lanes > 1
    team = 1
    if task.is_team and not has_vectors:
        team = min(
            variant.team or _team_size(task, effects, width, target), _floor_pow2(target.max_team)
        )
    sums = {p: row_size(task, p, sizes) or 0 for p in task.signature.having(Role.SUM)}
    unshareable = [
        p for p in sums if _wide(p, target).name in ("double", "ulong") and not target.atomics64
    ]
    most_items = 2**31
    if unshareable:  # each work-item needs a copy of these, so there may have to be fewer
        elements = _OWN_ELEMENTS if target.cpu else _OWN_ELEMENTS // 8
        most_items = _floor_pow2(max(elements // max(1, *(sums[p] for p in unshareable)), 1))
        team = min(team, most_items)
    if effects.adds_to_rows and not target.atomics64 and _writes_doubles(task):
        team = 1
    in_subgroup = team // target.simd in (1, 2) if target.cpu else 1 < team <= target.simd
    in_subgroup &= target.subgroups is not None
    if has_vectors or (team > 1 and not in_subgroup):
        teams = 1
    elif variant.group:
        teams = max(variant.group // team, 1)
    elif not target.cpu:
        teams = (256 if team == 1 else 128) // team
    else:
        teams = 1024 if team == 1 else min(max(4096 // max(width, 1), 1), 16)
    teams = min(teams, max(min(target.max_group, most_items) // team, 1))

    room = target.local_bytes - 1024 - (_BOARD_BYTES * team if team > 1 else 0)
    held = _held(task, effects, variant, sizes, team) if team > 1 and not target.cpu else ()
    arrays = [array for array in task.scratch if array.name not in held]
    # What only the run knows the size of has to be in a buffer.
    scratch = sum(
        (room if (n := row_size(task, a, sizes)) is None else n * a.element.size) + 128
        for a in arrays
    )
    place: Literal["private", "local", "global"] = "local"
    is_lent = any(array.name in effects.escaped for array in arrays)
    if team == 1 and scratch <= min(_STACK_BYTES if has_vectors else 2048, room) and not is_lent:
        place = "private"
    elif scratch > room:
        place, teams = "global", min(teams, target.simd // team or 1)
    elif scratch:
        teams = min(teams, _floor_pow2(max(min(room, 32 << 10) // scratch, 1)))
        room -= teams * scratch

    # A vector unit adds to scattered places one by one, and a light task does little else.
    scatters = target.cpu and effects.is_light and any(array.extents for array in sums)
    totals: dict[str, Total] = {}
    max_groups = None
    if sums and target.cpu:
        heavy = max(sums.values()) > 4096
        teams = min(teams, 1 if heavy or scatters or team > 1 else target.simd)
        max_groups = target.compute_units * (1 if heavy else 4)
    elif sums:
        max_groups = target.compute_units * max(1024 // (teams * team), 1)
    elif has_vectors:
        max_groups = target.compute_units * _SHARES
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
            carries = element.name == "long" and array.name in effects.uncounted
            totals[array.name] = attrs.evolve(total, carries=carries)
    unshared = place == "private" or not scratch
    flexible = target.cpu and team == 1 and unshared and not (max_groups or variant.group)
    known = all(trees.constant(each.count, sizes) is not None for each in effects.passes)
    rounds = -(-width // (team if vectors.is_across else team * vectors.lanes)) if known else None
    # On Intel that test makes every load a masked one. PoCL would compile anew for each odd group.
    exact = flexible and target.subgroups == "intel"
    is_uneven = _is_ragged(variant) or scatters or effects.adds_to_rows
    scalar = team == 1 and (has_vectors or is_uneven or _has_own_vectors(effects))
    shape = (team, teams, flexible, exact, scalar, in_subgroup, max_groups, place, totals, rounds)
    return Geometry(*shape, held, *vectors, variant.lifted, effects.nodes <= _COPIED_NODES)


def _has_own_vectors(effects: Effects) -> bool:
    return any(variable.name == "PXL_OWN_VECTORS" for variable in effects.used)


def _is_ragged(variant: Variant) -> bool:
    return any(layout.form is Form.RAGGED for _, layout in variant.layouts)


def _writes_doubles(task: ir.Task) -> bool:
    """Whether a row or scratch may hold a `double`. A record's field can be one."""
    arrays = [*task.signature.having(Role.OUT, Role.INOUT), *task.scratch]
    return any(a.element.dtype.kind not in "biu" and a.element.size >= 8 for a in arrays)


def _shared_total(array: Parameter, size: int, local_bytes: int, element: Element) -> Total:
    room = min(local_bytes, 32 << 10)
    if not array.extents:
        return Total(element, size, "private", 256)
    if 0 < (nbytes := size * element.size) <= room:
        return Total(element, size, "local", 1, min(_floor_pow2(room // nbytes), 16))
    return Total(element, size, "global", 1)


def _held(
    task: ir.Task, effects: Effects, variant: Variant, sizes: Mapping[ir.Variable, int], team: int
) -> tuple[str, ...]:
    """Left to itself, a GPU's compiler stores a row once for each pass that writes it."""
    counts = [trees.constant(each.count, sizes) for each in effects.passes]
    if effects.adds_to_rows or any(count is None or count > 32 * team for count in counts):
        return ()
    layouts, held, room = dict(variant.layouts), [], _HELD_BYTES
    for array in [*task.scratch, *task.signature.having(Role.OUT, Role.INOUT)]:
        dealers = effects.dealers[array.name]
        if (
            len(array.extents) == 1
            and array.name not in effects.escaped
            and not array.element.dtype.names  # a field that is an array becomes a pointer
            and not (array.name in layouts and layouts[array.name].row_strides)
            and all(dealer and is_short(dealer.body) for dealer in dealers)
            and any(dealer is not dealers[0] for dealer in dealers)
            and 0
            < (need := -(-(row_size(task, array, sizes) or 0) // team) * array.element.size)
            <= room
        ):
            held.append(array.name)
            room -= need
    return tuple(held)


def row_size(task: ir.Task, array: Parameter, sizes: Mapping[ir.Variable, int]) -> int | None:
    """How many elements it has, if that is compiled in."""
    known = {name: sizes[v] for name, v in task.variables.items() if v in sizes}
    if any(not extent.names <= known.keys() for extent in array.extents):
        return None
    lengths = [extent.value(known) for extent in array.extents]
    if min(lengths, default=0) < 0:
        raise ValueError(f"'{array.name}' would have the negative extent {min(lengths)}")
    return math.prod(lengths)


def _width(effects: Effects, variant: Variant, sizes: Mapping[ir.Variable, int]) -> int:
    """The most iterations in any `pxl_each`, or a guess where only the run knows."""
    counts = (trees.constant(each.count, sizes) for each in effects.passes)
    guess = 128 if _is_ragged(variant) else 1024
    return max((guess if count is None else count for count in counts), default=1)


def _team_size(task: ir.Task, effects: Effects, width: int, target: Target) -> int:
    if target.cpu:
        # A team is one vector unit, where the driver can make it so and no atomics undo the gain.
        pays = target.subgroups and width >= 2 * target.simd and not effects.adds_to_rows
        if not pays or _has_own_vectors(effects):
            return 1
        # With two, a long sum need not wait for each addition. A larger block would spill.
        short = all(is_short(each.body) for each in effects.passes)
        return target.simd * (2 if short and width >= 512 * target.simd else 1)
    loops = (node for node in task.body.walk() if isinstance(node, ir.Loop))
    # A short row fits one thread's registers, which beats combining it again and again.
    if width < 8 or (width <= 32 and any(trees.contains(loop, ir.Combine) for loop in loops)):
        return 1
    if width <= 256 and target.subgroups:
        return min(_floor_pow2(width // 4), target.simd)
    rounds = (
        8 if effects.shared & {array.name for array in task.scratch} else 16
    )  # a team's scratch limits how many fit on the device
    return min(max(_floor_pow2(max(width // rounds, 1)), target.simd), 1024)


def _wide(array: Parameter, target: Target) -> Element:
    real = "double" if target.fp64 else "float"
    name = real if array.element.dtype.kind == "f" else "long"
    element = builtin(name if array.combination == "sum" else "ulong")
    assert element
    return element


def _floor_pow2(number: int) -> int:
    return 1 << (number.bit_length() - 1)

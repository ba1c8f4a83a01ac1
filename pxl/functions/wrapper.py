"""Writes the kernel around a task: which task a work-item has, and where its rows are.

In the kernel, `pxl_slot` is the task's place in this launch and `pxl_row` its place in the batch.
"""

from __future__ import annotations

import re

import attrs

from pxl.functions.body import Body
from pxl.functions.definition import Definition
from pxl.functions.extents import is_compiled
from pxl.functions.partials import carries_of, keep_partial
from pxl.functions.rewriting import UNWRITTEN
from pxl.functions.signature import SPLIT, WRITTEN, Parameter, Role
from pxl.functions.teams import Geometry, Total, row_size
from pxl.functions.variants import Form, Layout, Variant

FAILURES = "pxl_failures"
"""The channel that `pxl_fail` posts to. No parameter can have this name."""


@attrs.frozen
class Argument:
    """One real argument of a kernel."""

    name: str
    type: str

    def __str__(self) -> str:
        return f"{self.type}{'' if self.type.endswith('*') else ' '}{self.name}"


class Wrapper:
    def __init__(
        self, definition: Definition, body: Body, variant: Variant, geometry: Geometry
    ) -> None:
        self._definition, self._body = definition, body
        self._variant, self._geometry = variant, geometry
        self._layouts = dict(variant.layouts)
        self._sizes = dict(variant.extents)
        self._index = "long" if variant.wide else "int"
        self._task_axes = max((len(x.task_strides) for x in self._layouts.values()), default=0)
        # A batch with buffers of its own runs in pieces, so that they stay in cache.
        in_pieces = variant.chained or geometry.scratch_place == "global" or definition.code.checked
        self._skip = " + pxl_skip" * in_pieces
        self.name = f"pxl_{definition.name}_kernel"
        # A CPU loads neighbours as one vector only if it sees that they are on one line.
        self.in_lines = (
            variant.long_lines and geometry.flexible and self._task_axes > 1 and not variant.lifted
        )
        self.arguments: list[Argument] = []
        self.workspace: list[tuple[str, int]] = []
        self.row_strides: dict[str, list[str]] = {}
        self.watched: set[str] = set()
        self.widened: set[str] = set()
        self._offered: dict[str, str] = {}  # possible arguments; those that the code uses are kept
        self._passed: dict[str, str] = {}  # the task function's parameters, and what each is given
        self._opening: list[str] = []  # once for each work-item
        self._before: list[str] = []  # once for each task
        self._after: list[str] = []
        self._closing: list[str] = []
        self._lengths: dict[str, str] = {}  # of ragged extents
        for position, parameter in enumerate(definition.signature.parameters):
            self._parameter(parameter, position)
        for array in body.scratch:
            self._scratch(array)
        self._context()

    def task_header(self) -> str:
        return (
            f"PXL_INLINE void pxl_{self._definition.name}_task({', '.join(self._passed) or 'void'})"
        )

    def kernel(self) -> str:
        geometry, variant = self._geometry, self._variant
        team, teams = geometry.team, geometry.teams
        call = f"pxl_{self._definition.name}_task({', '.join(self._passed.values())});"
        if variant.skips_failed:
            call = f"if (!pxl_skipped[pxl_slot{' / pxl_fan' * variant.lifted}]) {call}"
        row = "const long pxl_row = pxl_slot" + self._skip + ";"
        each = [row, *self._task_position(), *self._before, call, *self._after]
        if geometry.max_groups:
            again = ["PXL_SYNC();"] * bool(self._body.scratch)
            each = (
                [*each, *again]
                if teams == 1
                else ["if (pxl_slot < pxl_count) {", *_indent([*each, *again]), "}"]
            )
            lines = [
                f"const long pxl_teams = get_num_groups(0) * {teams};",
                "const long pxl_rounds = (pxl_count - 1) / pxl_teams + 1;",
                f"const long pxl_from = get_group_id(0) * pxl_rounds * {teams};",
                f"const long pxl_to = PXL_MIN(pxl_from + pxl_rounds * {teams}, pxl_count);",
                f"for (long pxl_base = pxl_from; pxl_base < pxl_to; pxl_base += {teams}) {{",
                *_indent([f"const long pxl_slot = pxl_base + {self._team_id()};", *each]),
                "}",
            ]
        elif self.in_lines:
            width, start = f"pxl_axis{self._task_axes - 1}", f"pxl_start{self._skip}"
            ends = (
                f"pxl_column < -pxl_shift || pxl_column >= PXL_MIN({width}, pxl_count - pxl_shift)"
            )
            lines = [
                f"const long pxl_line = ({start}) / {width} + get_global_id(1);",
                f"const long pxl_shift = pxl_line * {width} - ({start});",
                "const long pxl_column = get_global_id(0), pxl_slot = pxl_shift + pxl_column;",
                *[f"if ({ends}) return;"] * (not geometry.exact),
                *each,
            ]
        else:
            in_team = f"get_group_id(0) * {teams} + {self._team_id()}"
            lines = [
                f"const long pxl_slot = {'get_global_id(0)' if team == 1 else in_team};",
                *["if (pxl_slot >= pxl_count) return;"] * (not geometry.exact),
                *each,
            ]
        code = "\n".join(_indent([*self._opening, *lines, *self._closing]))
        used = set(re.findall(r"\w+", code))
        used |= {
            name
            for name in self._offered
            if name.rpartition("_")[0] in used and name.startswith(f"pxl_{FAILURES}")
        }
        self.arguments = [
            Argument(name, kind) for name, kind in self._offered.items() if name in used
        ]
        shape = f"{teams}, 1, 1" if team == 1 else f"{team}, {teams}, 1"
        attributes = (
            "" if geometry.flexible else f"__attribute__((reqd_work_group_size({shape})))\n"
        )
        if geometry.scalar:
            attributes += "#if PXL_INTEL\n__attribute__((intel_vec_len_hint(1)))\n#endif\n"
        if geometry.in_subgroup:
            attributes += (
                f"#if PXL_INTEL\n__attribute__((intel_reqd_sub_group_size({team})))\n#endif\n"
            )
        declared = ",\n    ".join(
            str(a).replace("*", f"*{self._restrict(a.name)}") for a in self.arguments
        )
        return f"{attributes}kernel void {self.name}(\n    {declared})\n{{\n{code}\n}}"

    def _restrict(self, name: str) -> str:
        """Not for what a team shares, or the compiler would carry its values across barriers."""
        shared = any(name in (array, f"pxl_{array}_scratch") for array in self._body.shared)
        notes = name.endswith("_written") and name.startswith("pxl_")
        return "" if self._geometry.team > 1 and (shared or notes) else "restrict "

    def _team_id(self) -> str:
        """Which of the work-group's teams this is."""
        if self._geometry.teams == 1:
            return "0"
        return f"get_local_id({int(self._geometry.team > 1)})"

    def _task_position(self) -> list[str]:
        """The task's index along each axis, for windows."""
        if not self._task_axes:
            return []
        axes, rest = list(range(self._task_axes)), "pxl_rest"
        if self.in_lines:
            lines = [f"const long pxl_at{axes.pop()} = pxl_column;", f"ulong {rest} = pxl_line;"]
        else:
            lines = [f"ulong {rest} = pxl_start + pxl_row{' / pxl_fan' * self._variant.lifted};"]
        for axis in reversed(axes[1:]):
            lines.append(
                f"const long pxl_at{axis} = {rest} % pxl_axis{axis}; {rest} /= pxl_axis{axis};"
            )
        return [*lines, f"const long pxl_at0 = {rest};"]

    def _parameter(self, parameter: Parameter, position: int) -> None:
        name, kind = parameter.name, parameter.element.name
        if parameter.role is Role.SCALAR and name not in self._layouts:
            self._offered[name] = "uchar" if parameter.element.dtype == bool else kind
            self._passed[f"{kind} {name}"] = name
            return
        if parameter.role is Role.MESSAGE:
            for argument, declared in self._mailbox(name, kind).items():
                self._passed[f"{declared} {argument}"] = argument
            return
        if parameter.role is Role.SUM:
            self._sum(parameter, self._geometry.totals[name])
            return
        layout = self._layouts[name]
        pointed = f"global {'const ' * (parameter.role not in WRITTEN)}{layout.stored_as or kind}"
        if layout.stored_as and parameter.extents:
            self.widened.add(name)
        self._offered[name] = f"{pointed} *"
        for extent in parameter.extents[:1]:
            if layout.form is Form.RAGGED:
                self._offered[f"pxl_{name}_rows"] = "global const long *"
                self._lengths.setdefault(
                    extent.text, f"pxl_{name}_rows[pxl_row + 1] - pxl_{name}_rows[pxl_row]"
                )
            else:
                self._offered |= {
                    n: self._index for n in sorted(extent.names) if not is_compiled(n)
                }
        address = " + ".join([name, *self._offsets(parameter, layout)])
        if not parameter.extents and parameter.role not in WRITTEN:
            self._passed[f"{kind} {name}"] = f"*({address})"
        elif name in self._geometry.held:
            self._hold(parameter, address)
        else:
            self._pass_array(parameter, pointed, address, flat=name in self.row_strides)
        unwritten = parameter.role is Role.OUT and layout.form is not Form.RAGGED
        if self._definition.code.checked and unwritten and name not in self._body.escaped:
            self._watch(parameter, position)

    def _offsets(self, array: Parameter, layout: Layout) -> list[str]:
        """The terms that lead from an array's buffer to this task's row."""
        name, sizes = array.name, [extent.c_text() for extent in array.extents]
        strides = []
        for axis, stride in enumerate((*layout.task_strides, *(layout.row_strides or ()))):
            strides.append(f"pxl_{name}_stride{axis}" if stride is None else str(stride))
            if stride is None:
                self._offered[strides[-1]] = "long"
                if axis >= len(layout.task_strides):
                    self._passed[f"const long {strides[-1]}"] = strides[-1]
        if layout.row_strides:
            self.row_strides[name] = strides[len(layout.task_strides) :]
        self._offered[f"pxl_{name}_offset"] = "long"
        terms = [f"pxl_{name}_offset"] * layout.offset
        if layout.form is Form.WINDOW:
            terms += [
                f"pxl_at{i} * {s}" for i, s in enumerate(strides[: self._task_axes]) if s != "0"
            ]
            terms += [" * ".join(["pxl_row % pxl_fan", *sizes])] * self._variant.lifted
        elif layout.form is Form.RAGGED:
            terms.append(" * ".join([f"pxl_{name}_rows[pxl_row]", *sizes[1:]]))
        elif array.role in SPLIT:
            terms.append(
                " * ".join(["pxl_slot" if layout.form is Form.TEMPORARY else "pxl_row", *sizes])
            )
        return [f"({' + '.join(terms)})"] if terms else []

    def _pass_array(self, array: Parameter, pointed: str, address: str, flat: bool = False) -> None:
        alone = self._restrict(array.name)
        axes = (
            ""
            if flat
            else "".join(f"[PXL_MAX({extent.c_text()}, 1)]" for extent in array.extents[1:])
        )
        self._passed[f"{pointed} (*{alone}{array.name}){axes}"] = (
            f"({pointed} (*){axes})({address})"
        )

    def _hold(self, array: Parameter, address: str) -> None:
        """Has the task work on a member's own elements, loaded before it and stored after it."""
        name, team = f"pxl_{array.name}_held", self._geometry.team
        size = row_size(array, self._sizes)
        rounds, index = -(-size // team), f"pxl_i * {team} + (int)get_local_id(0)"
        each = f"PXL_UNROLL for (int pxl_i = 0; pxl_i < {rounds}; pxl_i++)"
        each += f" if (pxl_i < {size // team} || {index} < {size})"
        self._before.append(f"{array.element.name} {name}[{rounds}] = {{0}};")
        if array.role is Role.INOUT or array.name in self._definition.partly_written:
            self._before.append(f"{each} {name}[pxl_i] = ({address})[{index}];")
        self._after.append(f"{each} ({address})[{index}] = {name}[pxl_i];")
        self._pass_array(array, array.element.name, name)

    def _mailbox(self, name: str, kind: str) -> dict[str, str]:
        parts = {
            "head": "global uint *",
            "tasks": "global long *",
            "values": f"global {kind} *",
            "capacity": "long",
        }
        arguments = {f"pxl_{name}_{part}": declared for part, declared in parts.items()}
        self._offered |= arguments
        return arguments

    def _sum(self, array: Parameter, total: Total) -> None:
        self._offered[array.name] = f"global {total.element.name} *"
        partial = keep_partial(array.name, total, self._geometry)
        self._opening += partial.opening
        self._closing += partial.closing
        self._pass_array(array, partial.type, partial.address)
        if total.carries:
            self._passed[f"global long *pxl_{array.name}_carries"] = carries_of(array.name, total)

    def _scratch(self, array: Parameter) -> None:
        name, kind, size = (
            f"pxl_{array.name}_scratch",
            array.element.name,
            max(row_size(array, self._sizes), 1),
        )
        place = self._geometry.scratch_place
        if place == "global":
            self._offered[name] = f"global {kind} *"
            self.workspace.append((name, size * array.element.size))
            self._pass_array(array, f"global {kind}", f"{name} + pxl_slot * {size}")
        elif place == "local":
            self._opening.append(f"local {kind} {name}[{self._geometry.teams * size}];")
            self._pass_array(array, f"local {kind}", f"{name} + {self._team_id()} * {size}")
        else:
            self._opening.append(f"{kind} {name}[{size}];")
            self._pass_array(array, kind, name)

    def _watch(self, array: Parameter, position: int) -> None:
        """Has a checked task note which elements of an output it writes, and fail if not all."""
        size = " * ".join(extent.c_text() for extent in array.extents) or "1"
        name = f"pxl_{array.name}_written"
        alive = (
            f"!pxl_skipped[pxl_slot{' / pxl_fan' * self._variant.lifted}] && "
            * self._variant.skips_failed
        )
        self.watched.add(array.name)
        self._offered[name] = "global uchar *"
        self._passed[f"global uchar *{name}"] = f"{name} + pxl_slot * {size}"
        self._after += [
            "PXL_SYNC();",
            f"for (long pxl_i = 0; pxl_i < {size}; pxl_i++)",
            f"    if ({alive}!pxl_status && !{name}[pxl_slot * {size} + pxl_i])",
            f"        pxl_status = PXL_FAILED({UNWRITTEN - position});",
        ]

    def _context(self) -> None:
        """What the body needs besides its parameters."""
        definition, variant, team = self._definition, self._variant, self._geometry.team
        for name in definition.extent_names:
            if not is_compiled(name) and (name in self._body.names or definition.code.checked):
                self._passed[f"const {self._index} {name}"] = self._lengths.get(name, name)
            if not is_compiled(name) and name not in self._lengths:
                self._offered.setdefault(name, self._index)
        if "pxl_task" in self._body.names:
            # Where the tasks have an extent, the body indexes arrays by them, so they start at 0.
            first = "pxl_first" if definition.task_shape is None else "pxl_start"
            self._passed["const long pxl_task"] = (
                f"{first}{' * pxl_fan' * variant.lifted} + pxl_row"
            )
        reported = f"pxl_first + pxl_row{' / pxl_fan' * variant.lifted}"
        if definition.has(Role.MESSAGE):
            self._passed["const long pxl_reported"] = reported
        member = "get_local_id(0)" if team > 1 else "0"
        if definition.signature.kind == "team task":
            self._passed["const int pxl_member"] = member
            boarded = team > 1 and not self._geometry.in_subgroup
            self._opening += [f"local ulong pxl_board[{team}];"] * boarded
            self._passed["local ulong *pxl_board"] = "pxl_board" if boarded else "0"
        slot = f"pxl_slot{' / pxl_fan' * variant.lifted}"
        if definition.can_fail:
            if variant.skips_failed and variant.marks_failed:
                self._after.append(f"if (pxl_skipped[{slot}]) atomic_or(pxl_failed + {slot}, 1);")
            self._mailbox(FAILURES, "int")
            self._before.append("long pxl_status = 0;")
            self._after.insert(0, "PXL_SYNC();")
            if self._body.may_miss_a_sum:
                self._note_misses()
            self._passed["long *pxl_status"] = "&pxl_status"
            post = f"PXL_POST(int, pxl_{FAILURES}, {reported}, pxl_status);"
            if variant.marks_failed:
                post += f" atomic_or(pxl_failed + {slot}, 1);"
            self._after.append(f"if (pxl_status && {member} == 0) {{ {post} }}")
        self._offered |= {"pxl_skipped": "global const int *", "pxl_failed": "global int *"}
        counters = [
            "count",
            "skip",
            "first",
            "start",
            "fan",
            *(f"axis{i}" for i in range(self._task_axes)),
        ]
        self._offered |= {f"pxl_{counter}": "long" for counter in counters}

    def _note_misses(self) -> None:
        """Fails a task, once it has ended, if any of its members had an index outside a sum."""
        self._before.append("int pxl_missed = 0;")
        self._passed["int *pxl_missed"] = "&pxl_missed"
        lines = ["if (pxl_missed && !pxl_status) pxl_status = PXL_FAILED(pxl_missed);"]
        if self._geometry.team > 1:
            board = self._passed["local ulong *pxl_board"]
            lines.insert(0, f"pxl_missed = pxl_team_min(pxl_missed, {board});")
        self._after[:0] = lines


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]

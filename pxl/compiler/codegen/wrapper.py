"""Writes the kernel around a task: its arguments, and where each task's rows are."""

from __future__ import annotations

import re

import attrs

from pxl.compiler import ir, trees, types
from pxl.compiler.codegen.geometry import Geometry, Total
from pxl.compiler.codegen.loops import TaskLoop, indent
from pxl.compiler.codegen.partials import carries_of, keep_partial
from pxl.compiler.codegen.statuses import FAILURES
from pxl.compiler.codegen.teams import Rows
from pxl.compiler.passes.effects import Effects
from pxl.compiler.passes.writes import partly_written
from pxl.compiler.signature import SPLIT, WRITTEN, Parameter, Role
from pxl.compiler.targets import Form, Layout, Variant


@attrs.frozen
class Argument:
    """One real argument of a kernel."""

    name: str
    type: str

    def __str__(self) -> str:
        return f"{self.type}{'' if self.type.endswith('*') else ' '}{self.name}"


class Wrapper:
    def __init__(
        self, task: ir.Task, effects: Effects, variant: Variant, geometry: Geometry, can_fail: bool
    ) -> None:
        self._task, self._effects, self._can_fail = task, effects, can_fail
        self._variant, self._geometry = variant, geometry
        self._layouts = dict(variant.layouts)
        self._sizes = dict(variant.extents)
        self._index = "long" if variant.wide else "int"
        reports = can_fail or bool(task.signature.having(Role.MESSAGE))
        self._loop = TaskLoop(variant, geometry, bool(task.scratch), reports)
        self.in_lines = self._loop.in_lines
        self.name, self._function = (
            f"pxl_{task.signature.name}_{part}" for part in ("kernel", "task")
        )
        self._own_slot = f"pxl_slot{' / pxl_fan' if variant.lifted else ''}"
        self.arguments: list[Argument] = []
        self.workspace: list[tuple[str, Parameter]] = []
        self.rows: dict[ir.Variable, Rows] = {}
        self.elements: dict[ir.Variable, ir.Variable] = {}
        self._offered: dict[str, str] = {}  # possible arguments; those that the code uses are kept
        self._passed: dict[str, str] = {}  # the task function's parameters, and what each is given
        self._opening: list[str] = []  # once for each work-item
        self._before: list[str] = []  # once for each task
        self._after: list[str] = []
        self._closing: list[str] = []
        self._lengths: dict[str, str] = {}  # of ragged extents
        for parameter in task.signature.parameters:
            self._parameter(parameter)
        for array in () if geometry.is_across else task.scratch:
            self._scratch(array)
        self._context()

    def task_header(self) -> str:
        return f"PXL_INLINE void {self._function}({', '.join(self._passed) or 'void'})"

    def kernel(self) -> str:
        geometry, variant = self._geometry, self._variant
        team, teams = geometry.team, geometry.teams
        call = f"{self._function}({', '.join(self._passed.values())});"
        if variant.skips_failed:
            call = f"if (!pxl_skipped[{self._own_slot}]) {call}"
        lines = self._loop.around([*self._before, call, *self._after])
        code = "\n".join(indent([*self._opening, *lines, *self._closing]))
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
        shared = any(name in (array, f"pxl_{array}_scratch") for array in self._effects.shared)
        return "" if self._geometry.team > 1 and shared else "restrict "

    def _parameter(self, parameter: Parameter) -> None:
        name, kind, variable = (
            parameter.name,
            parameter.element.c_type,
            self._task.variables[parameter.name],
        )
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
        self._offered[name] = f"{pointed} *"
        for extent in parameter.extents[:1]:
            if layout.form is Form.RAGGED:
                self._offered[f"pxl_{name}_rows"] = "global const long *"
                self._lengths.setdefault(
                    extent.text, f"pxl_{name}_rows[pxl_row + 1] - pxl_{name}_rows[pxl_row]"
                )
            else:
                self._offered |= {
                    n: self._index for n in sorted(extent.names) if n not in self._sizes
                }
        address, rows = self._rows(parameter, layout, pointed)
        if parameter.extents or parameter.role in WRITTEN:
            self.rows[variable] = rows
            if name in self._geometry.held:
                self._hold(parameter, address)
            else:
                self._pass_array(parameter, pointed, address, flat=bool(rows.strides))
        elif self._geometry.is_across:
            row = ir.Variable(name, types.Array(variable.type, trees.ONE), ir.Storage.CONSTANT)
            self.elements[variable], self.rows[row] = row, rows
            self._pass_array(parameter, pointed, address)
        else:
            self._passed[f"{kind} {name}"] = f"*({address})"

    def _rows(self, array: Parameter, layout: Layout, pointed: str) -> tuple[str, Rows]:
        """The address of this task's rows, and how they lie."""
        name, axes = array.name, self._loop.axes if layout.form is Form.WINDOW else 0
        strides: list[ir.Node] = []
        texts = []
        for axis, stride in enumerate((*layout.task_strides, *(layout.row_strides or ()))):
            texts.append(f"pxl_{name}_stride{axis}" if stride is None else str(stride))
            variable = ir.Variable(texts[-1], types.LONG, ir.Storage.SIZE)
            strides.append(ir.Name(variable) if stride is None else trees.number(stride))
            if stride is None:
                self._offered[texts[-1]] = "long"
                if axis >= axes - self._geometry.is_across:
                    self._passed[f"const long {texts[-1]}"] = texts[-1]
        step = trees.ZERO
        if self._geometry.is_across and array.role in SPLIT:
            size = trees.product(trees.lengths(self._task.variables[name]))
            step = strides[axes - 1] if axes and not self._variant.lifted else size
        stored_as = types.Scalar(layout.stored_as) if layout.stored_as else None
        rows = Rows(pointed, tuple(strides[axes:]) or None, stored_as, step)
        return " + ".join([name, *self._offsets(array, layout, texts)]), rows

    def _offsets(self, array: Parameter, layout: Layout, strides: list[str]) -> list[str]:
        """The terms that lead from an array's buffer to this task's row."""
        name, sizes = array.name, [extent.c_text() for extent in array.extents]
        self._offered[f"pxl_{name}_offset"] = "long"
        terms = [f"pxl_{name}_offset"] * layout.offset
        if layout.form is Form.WINDOW:
            terms += [
                f"pxl_at{i} * {s}" for i, s in enumerate(strides[: self._loop.axes]) if s != "0"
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
        size = array.extents[0].value(self._sizes)
        rounds, index = -(-size // team), f"pxl_i * {team} + (int)get_local_id(0)"
        each = f"PXL_UNROLL for (int pxl_i = 0; pxl_i < {rounds}; pxl_i++)"
        each += f" if (pxl_i < {size // team} || {index} < {size})"
        self._before.append(f"{array.element.c_type} {name}[{rounds}] = {{0}};")
        if array.role is Role.INOUT or (
            array.role is Role.OUT and array.name in partly_written(self._task)
        ):
            self._before.append(f"{each} {name}[pxl_i] = ({address})[{index}];")
        if array.role is not Role.LOCAL:
            self._after.append(f"{each} ({address})[{index}] = {name}[pxl_i];")
        self._pass_array(array, array.element.c_type, name)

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
        self._pass_array(array, partial.type, partial.address, flat=True)
        if total.carries:
            self._passed[f"global long *pxl_{array.name}_carries"] = carries_of(array.name, total)

    def _scratch(self, array: Parameter) -> None:
        name, kind, place = (
            f"pxl_{array.name}_scratch",
            array.element.c_type,
            self._geometry.scratch_place,
        )
        size = f"PXL_MAX({' * '.join(['1L', *(extent.c_text() for extent in array.extents)])}, 1)"
        pointed = f"{place} {kind}"
        self.rows[self._task.variables[array.name]] = Rows(pointed)
        if array.name in self._geometry.held:
            self._hold(array, "")
        elif place == "global":
            self._offered[name] = f"{pointed} *"
            self.workspace.append((name, array))
            self._pass_array(array, pointed, f"{name} + pxl_slot * {size}")
        elif place == "local":
            self._opening.append(f"{pointed} {name}[{self._geometry.teams} * {size}];")
            self._pass_array(array, pointed, f"{name} + {self._loop.team_id} * {size}")
        else:
            aligned = " __attribute__((aligned(64)))" if self._geometry.lanes > 1 else ""
            self._opening.append(f"{kind} {name}[{size}]{aligned};")
            self._pass_array(array, pointed, name)

    def _context(self) -> None:
        """What the body needs besides its parameters."""
        task, variant, geometry = self._task, self._variant, self._geometry
        for name, variable in task.variables.items():
            if variable.storage is ir.Storage.SIZE and name not in self._sizes:
                self._passed[f"const pxl_index {name}"] = self._lengths.get(name, name)
                if name not in self._lengths:
                    self._offered.setdefault(name, self._index)
        if ir.TASK in self._effects.used:
            first = "pxl_start" if variant.counts_from_zero else "pxl_first"
            self._passed["const long pxl_task"] = (
                f"{first}{' * pxl_fan' * variant.lifted} + pxl_row"
            )
        reported = f"pxl_first + pxl_row{' / pxl_fan' * variant.lifted}"
        if task.signature.having(Role.MESSAGE):
            self._passed["const long pxl_reported"] = reported
        member = "get_local_id(0)" if geometry.team > 1 else "0"
        if geometry.is_across:
            self._passed["const int pxl_live"] = "pxl_live"
        elif task.is_team and geometry.lanes == 1:
            self._passed["const int pxl_member"] = member
            boarded = geometry.team > 1 and not geometry.in_subgroup
            self._opening += [f"local ulong pxl_board[{geometry.team}];"] * boarded
            self._passed["local ulong *pxl_board"] = "pxl_board" if boarded else "0"
        if self._can_fail:
            self._report_failure(reported, member)
        self._offered |= {"pxl_skipped": "global const int *", "pxl_failed": "global int *"}
        counters = [
            "count",
            "skip",
            "first",
            "start",
            "fan",
            "first_reason",
            *(f"axis{i}" for i in range(self._loop.axes)),
        ]
        self._offered |= {f"pxl_{counter}": "long" for counter in counters}

    def _report_failure(self, reported: str, member: str) -> None:
        variant, slot, is_across = self._variant, self._own_slot, self._geometry.is_across
        self._mailbox(FAILURES, "ulong")
        if variant.skips_failed and variant.marks_failed:
            self._after.append(f"if (pxl_skipped[{slot}]) atomic_or(pxl_failed + {slot}, 1);")
        status, lane = (
            "pxl_status[pxl_i]" if is_across else "pxl_status",
            " + pxl_i" if is_across and not variant.lifted else "",
        )
        numbered = f"PXL_AMONG_STAGES({status}, pxl_first_reason)"
        post = f"PXL_POST(ulong, pxl_{FAILURES}, {reported}{lane}, {numbered});"
        if variant.marks_failed:
            post += f" atomic_or(pxl_failed + {slot}{lane}, 1);"
        if is_across:
            self._opening.append(f"ulong pxl_status[{self._geometry.lanes}] = {{0}};")
            self._before.append("bool pxl_any_failed = false;")
            self._passed |= {
                "ulong *pxl_status": "pxl_status",
                "bool *pxl_any_failed": "&pxl_any_failed",
            }
            self._after.append("if (pxl_any_failed) for (int pxl_i = 0; pxl_i < pxl_live; pxl_i++)")
            self._after.append(f"    if ({status}) {{ {post} {status} = 0; }}")
        else:
            self._before.append("ulong pxl_status = 0;")
            self._passed["ulong *pxl_status"] = "&pxl_status"
            self._after.insert(0, "PXL_SYNC();")
            self._after.append(f"if (pxl_status && {member} == 0) {{ {post} }}")

"""Writes the part of a kernel that gives each work-item its tasks.

In the kernel, `pxl_slot` is the task's place in this launch and `pxl_row` its place in the batch.
"""

from __future__ import annotations

import attrs

from pxl.compiler.codegen.geometry import Geometry
from pxl.compiler.targets import Variant


@attrs.frozen
class TaskLoop:
    _variant: Variant
    _geometry: Geometry
    _has_scratch: bool
    _reports: bool
    """Whether a task can fail or send a message, and so must know which of a chain's it is in."""

    @property
    def axes(self) -> int:
        """How many the tasks have, if any array is a window."""
        return max((len(layout.task_strides) for _, layout in self._variant.layouts), default=0)

    @property
    def in_lines(self) -> bool:
        """A CPU loads neighbours as one vector only if it sees that they are on one line."""
        variant = self._variant
        return (
            variant.long_lines and self._geometry.flexible and self.axes > 1 and not variant.lifted
        )

    @property
    def team_id(self) -> str:
        """Which of the work-group's teams this is."""
        if self._geometry.teams == 1:
            return "0"
        return f"get_local_id({int(self._geometry.team > 1)})"

    @property
    def _skip(self) -> str:
        """A batch with buffers of its own runs in pieces, so that they stay in cache."""
        in_pieces = self._variant.chained or self._geometry.scratch_place == "global"
        return " + pxl_skip" if in_pieces else ""

    def around(self, work: list[str]) -> list[str]:
        """The lines that do `work` for each of this work-item's tasks."""
        geometry, row = self._geometry, f"const long pxl_row = pxl_slot{self._skip};"
        if geometry.is_across:
            return self._vector_loop(row, work)
        each = [row, *self._task_position(), *work]
        if geometry.max_groups:
            return self._rounds([*each, "PXL_SYNC();"] if self._has_scratch else each)
        if self.in_lines:
            width, start = f"pxl_axis{self.axes - 1}", f"pxl_start{self._skip}"
            ends = (
                f"pxl_column < -pxl_shift || pxl_column >= PXL_MIN({width}, pxl_count - pxl_shift)"
            )
            lines = [
                f"const long pxl_line = ({start}) / {width} + get_global_id(1);",
                f"const long pxl_shift = pxl_line * {width} - ({start});",
                "const long pxl_column = get_global_id(0), pxl_slot = pxl_shift + pxl_column;",
            ]
        else:
            in_team = f"get_group_id(0) * {geometry.teams} + {self.team_id}"
            slot = "get_global_id(0)" if geometry.team == 1 else in_team
            lines, ends = [f"const long pxl_slot = {slot};"], "pxl_slot >= pxl_count"
        return [*lines, *each] if geometry.exact else [*lines, f"if ({ends}) return;", *each]

    def _rounds(self, each: list[str]) -> list[str]:
        if (teams := self._geometry.teams) > 1:
            each = ["if (pxl_slot < pxl_count) {", *indent(each), "}"]
        return [
            f"const long pxl_teams = get_num_groups(0) * {teams};",
            "const long pxl_rounds = (pxl_count - 1) / pxl_teams + 1;",
            f"const long pxl_from = get_group_id(0) * pxl_rounds * {teams};",
            f"const long pxl_to = PXL_MIN(pxl_from + pxl_rounds * {teams}, pxl_count);",
            f"for (long pxl_base = pxl_from; pxl_base < pxl_to; pxl_base += {teams}) {{",
            *indent([f"const long pxl_slot = pxl_base + {self.team_id};", *each]),
            "}",
        ]

    def _vector_loop(self, row: str, work: list[str]) -> list[str]:
        """Takes `pxl_live` tasks at a time, from each stretch whose rows are evenly spaced."""
        lanes, variant, last = self._geometry.lanes, self._variant, self.axes - 1
        stretch = [row, *self._task_position(), "long pxl_end = pxl_to;"]
        step = "pxl_slot += pxl_live"
        if variant.lifted and (self.axes or variant.skips_failed or self._reports):
            stretch.append("pxl_end = PXL_MIN(pxl_end, pxl_slot + pxl_fan - pxl_row % pxl_fan);")
        elif self.axes:
            if last:  # a kernel is not told the first axis, so that any length can share its plan
                line = f"pxl_slot + pxl_axis{last} - pxl_at{last}"
                stretch.append(f"pxl_end = PXL_MIN(pxl_end, {line});")
            step += f", pxl_at{last} += pxl_live"
        if variant.skips_failed and not variant.lifted:
            stretch.append("for (long pxl_i = pxl_slot; pxl_i < pxl_end; pxl_i++)")
            stretch.append("    if (pxl_skipped[pxl_i]) pxl_end = PXL_MAX(pxl_i, pxl_slot + 1);")
        heads = [f"for (int pxl_live; (pxl_live = PXL_MIN({lanes}, pxl_end - pxl_slot)); {step})"]
        if self._geometry.has_two_copies:  # the first has no masks left
            heads.insert(
                0, f"for (const int pxl_live = {lanes}; pxl_slot + {lanes} <= pxl_end; {step})"
            )
        for head in heads:
            stretch += [f"{head} {{", *indent([row, *work]), "}"]
        return [
            "const long pxl_even = (pxl_count - 1) / (long)get_num_groups(0) + 1;",
            f"const long pxl_round = (pxl_even + {lanes - 1}) & -{lanes};",
            f"const long pxl_share = pxl_even < {lanes} ? pxl_even : pxl_round;",
            "const long pxl_from = get_group_id(0) * pxl_share;",
            "const long pxl_to = PXL_MIN(pxl_from + pxl_share, pxl_count);",
            "for (long pxl_slot = pxl_from; pxl_slot < pxl_to;) {",
            *indent(stretch),
            "}",
        ]

    def _task_position(self) -> list[str]:
        """The task's index along each axis, for windows."""
        if not self.axes:
            return []
        axes, rest = list(range(self.axes)), "pxl_rest"
        if self.in_lines:
            lines = [f"long pxl_at{axes.pop()} = pxl_column;", f"ulong {rest} = pxl_line;"]
        else:
            lines = [f"ulong {rest} = pxl_start + pxl_row{' / pxl_fan' * self._variant.lifted};"]
        for axis in reversed(axes[1:]):
            lines.append(f"long pxl_at{axis} = {rest} % pxl_axis{axis}; {rest} /= pxl_axis{axis};")
        return [*lines, f"long pxl_at0 = {rest};"]


def indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]

"""Turns a task's body into plain OpenCL C, keeping each statement on its own line number."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from pxl.compiler.forms import COMBINATIONS
from pxl.functions.body import Body, Form, Use
from pxl.functions.definition import Definition
from pxl.functions.signature import Parameter, Role
from pxl.functions.teams import Geometry
from pxl.functions.tokens import line_marker

# The codes of pxl's own checks: one of these, less the parameter's position.
OUT_OF_RANGE = -(2**30)
UNWRITTEN = -(2**30) - 2**16

# The hardware sees to shorter rows, and longer ones would leave the cache before their use.
_PREFETCH_ROUNDS = range(32, 2049)


def explain_code(definition: Definition, code: int) -> str | None:
    """What went wrong, if a check gave `code` rather than the task's own `pxl_fail`."""
    if definition.body and (definition.code.checked or definition.body.may_miss_a_sum):
        for position, array in enumerate(
            [*definition.signature.parameters, *definition.body.scratch]
        ):
            if not definition.code.checked and array.role is not Role.SUM:
                continue
            if code == OUT_OF_RANGE - position:
                return f"an index was outside the extents of '{array.name}'"
            if code == UNWRITTEN - position:
                return f"part of the output '{array.name}' was never written"
    return None


class Rewriter:
    """`strides` has C for the steps of rows with gaps.

    Writes to `watched` outputs are noted, and `widened` inputs are stored in a narrower type.
    """

    def __init__(
        self,
        definition: Definition,
        body: Body,
        geometry: Geometry,
        strides: Mapping[str, list[str]],
        watched: set[str],
        widened: set[str],
    ) -> None:
        self._source = definition.code.outline.source
        self._checked = definition.code.checked
        self._arrays = [*definition.signature.parameters, *body.scratch]
        self._body = body
        self._geometry = geometry
        self._strides = strides
        self._watched, self._widened = watched, widened
        self._exit: str | None = None  # where a member that fails inside a block goes
        self._exit_used = False
        self._synced_at = body.span.start + 1
        self._forms: dict[str, Callable[[Form], str]] = {
            "pxl_each": self._block,
            "pxl_once": self._block,
            "pxl_scratch": lambda form: "",
            "pxl_add": self._add,
            "pxl_emit": self._emit,
            "pxl_fail": lambda form: self._fail(self.render(form.arguments[0])),
        }

    def render(self, span: range) -> str:
        tokens, text = self._source.tokens, self._source.text
        parts, copied, index = [], tokens[span.start].offset, span.start
        while index < span.stop:
            form, use = self._body.forms.get(index), self._body.uses.get(index)
            if form and form.name not in COMBINATIONS:
                replaced, new = form.span, self._forms[form.name](form)
            elif use and use.array.name in self._geometry.held:
                replaced, new = use.span, f"{use.array.name}[pxl_at / PXL_TEAM]"
            elif use and (self._checked or use.array.name in {*self._strides, *self._widened}):
                replaced, new = use.span, self._element(use)
            else:
                index += 1
                continue
            first, last = tokens[index], tokens[replaced.stop - 1]
            if form and form.statement:
                new += line_marker(last.file, last.line)
            else:
                new += "\n" * (text.count("\n", first.offset, last.end) - new.count("\n"))
            parts += [text[copied : first.offset], new]
            copied, index = last.end, replaced.stop
        return "".join([*parts, text[copied : tokens[span.stop - 1].end]])

    def _fail(self, code: str) -> str:
        self._exit_used = True
        leave = f"goto {self._exit}" if self._exit else "return"
        return f"do {{ *pxl_status = PXL_FAILED({code}); {leave}; }} while (0)"

    def _block(self, form: Form) -> str:
        assert form.statement
        source, team = self._source, self._geometry.team
        count = self.render(form.arguments[1]) if form.arguments else ""
        # Members that parted ways before a barrier would hang, so they leave together afterwards.
        self._exit, self._exit_used = (f"pxl_exit{form.span.start}" if team > 1 else None), False
        # From the end of the form's head, so that an `#if` just after it stays in place.
        head, first = source.tokens[form.statement.start - 1], source.tokens[form.statement.start]
        statement = line_marker(head.file, head.line) + source.text[head.end : first.offset]
        statement += self.render(form.statement)
        if not form.arguments:
            code = f"if (pxl_member == 0) do {statement} while (0);"
        else:
            name = source.text_at(form.arguments[0].start)
            step = (
                f"const __typeof__(pxl_n) {name} = pxl_at + pxl_member; do {statement} while (0);"
            )
            code = f"__typeof__(({count}) + 0) pxl_n = ({count}), pxl_at = 0; "
            if team == 1:
                code += f"for (; pxl_at < pxl_n; pxl_at++) {{ {step} }}"
            else:  # full rounds need no test of the index, so they load and store whole vectors
                code += "PXL_UNROLL " * (self._geometry.unrolls and self._body.is_short(form))
                code += "for (; pxl_at + PXL_TEAM <= pxl_n; pxl_at += PXL_TEAM) "
                code += f"{{ {self._prefetches(form)}{step} }}"
                code += f" if (pxl_at + pxl_member < pxl_n) {{ {step} }}"
        words = {source.text_at(index) for index in form.span}
        shared = self._body.shared
        syncs = bool(shared & words or shared & self._body.escaped)
        before = syncs and self._body.read_between_blocks and form.span.start != self._synced_at
        code = f"{'PXL_SYNC(); ' * before}{{ {code} }}"
        if self._exit and self._exit_used:
            code += f" {self._exit}: if ((*pxl_status = pxl_max(*pxl_status))) return;"
        self._exit = None
        if syncs and source.text_at(form.span.start - 1) in (";", "{", "}"):  # not under an `if`
            self._synced_at = form.span.stop
        return f"{{ {code}{' PXL_SYNC();' * syncs} }}"

    def _prefetches(self, form: Form) -> str:
        """A CPU does one pass over a row at a time, and memory would idle through the middle ones.

        So an output is fetched in the pass before its first, and the next task's input in the last.
        """
        passes = [f for f in self._body.forms.values() if f.name == "pxl_each"]
        count = "".join(map(self._source.text_at, form.arguments[1]))
        rounds, code = self._geometry.rounds, ""
        for array in self._arrays if rounds in _PREFETCH_ROUNDS else ():
            if [extent.text for extent in array.extents] != [count]:
                continue
            uses = [start for start, use in self._body.uses.items() if use.array is array]
            first = next((k for k, f in enumerate(passes) if any(u in f.span for u in uses)), 0)
            if array.role is Role.OUT and passes.index(form) == first - 1:
                code += f"PXL_PREFETCH({array.name} + pxl_at, 1); "
            if array.role is Role.IN and form is passes[-1] and first < len(passes) - 1:
                code += f"PXL_PREFETCH({array.name} + pxl_n + pxl_at, 0); "
        return code

    def _add(self, form: Form) -> str:
        value = self.render(form.arguments[1])
        if not (addition := self._body.additions.get(form.span.start)):
            how = "atomic" if self._geometry.team > 1 else "plain"
            return f"pxl_{how}_add(({self.render(form.arguments[0])}), ({value}), 1)"
        array, total = addition.array, self._geometry.totals[addition.array.name]
        element, indices = f"PXL_ELEMENT({array.name})", ""
        if addition.subscripts and not addition.is_inside:
            names = [f"pxl_along{axis}" for axis in range(len(array.extents))]
            axes = list(zip(names, addition.subscripts, array.extents, strict=True))
            # The `| 0` refuses a real index, as a subscript would.
            indices = "".join(f"const ulong {n} = ({self.render(s)}) | 0; " for n, s, _ in axes)
            place = f"&{array.name}[{']['.join(names)}]"
            inside = " && ".join(f"{name} < {extent.c_text()}" for name, _, extent in axes)
        else:
            place = self.render(form.arguments[0])
            inside = "1" if addition.is_inside else f"(ulong){element} < {total.size}"
        if not addition.is_inside:
            # The task goes on, so that which of its additions stand does not depend on its team.
            inside = f"({inside}) || !(*pxl_missed = {OUT_OF_RANGE - self._arrays.index(array)})"
        add = "pxl_atomic_add" if total.place in ("local", "global") else "pxl_plain_add"
        carries = ""
        if total.carries:
            add, carries = f"{add}_carrying", f", pxl_{array.name}_carries, {element}"
        return f"({{ {indices}{add}({place}, ({value}), {inside}{carries}); }})"

    def _emit(self, form: Form) -> str:
        channel = self._body.target(form)
        assert channel
        value = self.render(form.arguments[1])
        return f"PXL_POST({channel.element.name}, pxl_{channel.name}, pxl_reported, ({value}))"

    def _element(self, use: Use) -> str:
        array = use.array
        indices = [
            self._index(array, axis, self.render(s)) for axis, s in enumerate(use.subscripts)
        ]
        if strides := self._strides.get(array.name):
            terms = (
                f"({index}) * {stride}" for index, stride in zip(indices, strides, strict=True)
            )
            return f"{array.name}[{' + '.join(terms)}]"
        element = array.name + "".join(f"[{index}]" for index in indices or ["0"])
        if array.name in self._widened:
            return f"(({array.element.name}){element})"
        if use.assigned and array.name in self._watched:
            row = f"(global {array.element.name} *){array.name}"
            note = f"pxl_{array.name}_written[pxl_to - {row}] = 1"
            return f"(*({{ global {array.element.name} *pxl_to = &{element}; {note}; pxl_to; }}))"
        return element

    def _index(self, array: Parameter, axis: int, index: str) -> str:
        if not self._checked:
            return index
        extent = array.extents[axis].c_text() if array.extents else "1"
        fail = self._fail(str(OUT_OF_RANGE - self._arrays.index(array)))
        name = f"pxl_index{len(index)}"  # differs from that of any subscript within this one
        check = f"if ({name} < 0 || {name} >= {extent}) {fail};"
        return f"({{ const long {name} = ({index}); {check} {name}; }})"

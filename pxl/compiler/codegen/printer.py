"""Prints a tree as C. Forms come out as a task's source has them; subclasses write their code."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping

from pxl.compiler import ir, trees, types
from pxl.compiler.tokens import line_marker

_LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"]
_BINARY = {sign: 4 + level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_COMMA, _ASSIGN, _CHOICE = 1, 2, 3
UNARY, POSTFIX = 14, 15
"""How tightly an expression must bind to need no brackets in such a place."""
_NOWHERE = ir.Position()


def show(tree: ir.Node) -> str:
    printer = Printer()
    with trees.deep():
        printer.statement(tree)
    return printer.text(marks_lines=False)


class Printer:
    """`names` are those of the variables that are declared around the tree."""

    def __init__(self, names: Mapping[ir.Variable, str] | None = None) -> None:
        self._names = dict(names or {})
        self._visible = set(self._names.values())
        self._declared: list[str] = []  # within the innermost braces
        self._lines: list[tuple[str, ir.Position]] = []
        self._indent, self._at = 0, _NOWHERE
        self._numbers = itertools.count(1)
        self._labels: dict[object, str] = {}
        self._jumped_to: set[str] = set()

    def text(self, marks_lines: bool = True) -> str:
        """With `#line`s, so that a driver's messages point into the user's source."""
        parts, expected = [], _NOWHERE
        for line, at in self._lines:
            if marks_lines and at not in (_NOWHERE, expected):
                parts.append(line_marker(*at).strip())
                expected = at
            parts.append(line)
            expected = _NOWHERE if "\n" in line else expected._replace(line=expected.line + 1)
        return "\n".join(parts)

    def line(self, text: str) -> None:
        self._lines.append(("    " * min(self._indent, 20) + text, self._at))

    @contextlib.contextmanager
    def braces(self, head: str = "", tail: str = "") -> Iterator[None]:
        if head == "else" and self._lines[-1][0].strip() == "}":
            head = "} else"
            self._lines.pop()
        self.line(f"{head} {{".lstrip())
        outer, self._declared = self._declared, []
        self._indent += 1
        yield
        self._visible.difference_update(self._declared)
        self._indent, self._declared, self._at = self._indent - 1, outer, _NOWHERE
        self.line(f"}}{tail}")

    def fresh(self, stem: str) -> str:
        return f"pxl_{stem}{next(self._numbers)}"

    def bind(self, variable: ir.Variable) -> str:
        """Names a new variable: as the source does, unless that would hide another."""
        name = variable.name
        while name in self._visible:
            name = f"{variable.name}_{next(self._numbers)}"
        self._visible.add(name)
        self._declared.append(name)
        self._names[variable] = name
        return name

    @contextlib.contextmanager
    def label(self, key: object) -> Iterator[None]:
        """Puts a label after what is written within, if anything there has a `goto` for it."""
        name = self._labels[key] = self.fresh("after")
        yield
        if name in self._jumped_to:
            self.line(f"{name}:;")

    def goto(self, key: object) -> str:
        self._jumped_to.add(self._labels[key])
        return f"goto {self._labels[key]};"

    # Statements.

    def statements(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            self.statement(node)

    def block(self, head: str, body: ir.Block, tail: str = "") -> None:
        with self.braces(head, tail):
            self.statements(body.statements)

    def statement(self, node: ir.Node) -> None:
        self._at = _place(node)
        match node:
            case ir.Block():
                self.block("", node)
            case ir.Declare():
                self.line(f"{self._declaration(node)};")
            case ir.If():
                self._branches(node)
            case ir.Switch(value, labels, cases):
                with self.braces(f"switch ({self.expression(value)})"):
                    for label, case in zip(labels, cases, strict=True):
                        self.line(f"case {self.expression(label)}:;" if label else "default:;")
                        self.statements(case.statements)
            case ir.Loop():
                self._loop(node)
            case ir.Jump(keyword):
                self.line(f"{keyword};")
            case ir.Region(label, body):
                with self.label(label):
                    self.block("", body)
            case ir.Leave(label):
                self.line(self.goto(label))
            case ir.Goto(name, is_label):
                self.line(f"{name}:;" if is_label else f"goto {name};")
            case ir.Each() | ir.Once():
                self.team_block(node)
            case ir.Fail():
                self.fail(node)
            case ir.Sequence(statements, value):
                is_idle = isinstance(value, ir.Literal) or bool(trees.root(value))
                self.block(
                    "",
                    ir.Block(statements if is_idle and not trees.changed(value) else node.children),
                )
            case _:
                self.line(f"{self.expression(node)};")

    def _branches(self, node: ir.If) -> None:
        """A chain of `else if` stays flat, since drivers limit how deep braces nest."""
        self.block(f"if ({self.expression(node.condition)})", node.then)
        while len(rest := node.otherwise.statements) == 1 and isinstance(rest[0], ir.If):
            node, self._at = rest[0], _place(rest[0])
            self.block(f"else if ({self.expression(node.condition)})", node.then)
        if node.otherwise.statements:
            self.block("else", node.otherwise)

    def _loop(self, node: ir.Loop) -> None:
        with self.braces() if node.start else contextlib.nullcontext():
            self.statements(node.start)
            self._at = _place(node)
            test, step = (
                self.expression(part) if part else "" for part in (node.condition, node.step)
            )
            hint = f'_Pragma("{node.hint}") ' if node.hint else ""
            if node.tests_after:
                self.block(f"{hint}do", node.body, f" while ({test});")
            else:
                self.block(f"{hint}for (; {test}; {step})", node.body)

    def _declaration(self, node: ir.Declare) -> str:
        name = self.bind(node.variable)
        if node.spelling:
            declared = name.join(map(self.expression, node.spelling))
        else:
            declared = self.declarator(node.variable.type, name)
        return f"{declared} = {self.expression(node.value, _ASSIGN)}" if node.value else declared

    def declarator(self, kind: types.Type, name: str = "") -> str:
        while isinstance(kind, types.Array):
            if kind.length is None:
                name = f"*{name}"
            else:
                name = f"({name})" if name.startswith("*") else name
                name += f"[PXL_MAX({self.expression(kind.length, _ASSIGN)}, 1)]"
            kind = kind.element
        return f"{kind.name} {name}".rstrip()

    # Expressions.

    def expression(self, node: ir.Node, tightness: int = 0) -> str:
        text, binds = self._expression(node)
        return text if binds >= tightness else f"({text})"

    def listed(self, nodes: Iterable[ir.Node]) -> str:
        return ", ".join([self.expression(node, _ASSIGN) for node in nodes])

    def _expression(self, node: ir.Node) -> tuple[str, int]:
        match node:
            case ir.Literal(text):
                return text, UNARY if text.startswith("-") else POSTFIX
            case ir.Name(variable):
                return self.name(variable), POSTFIX
            case ir.Index():
                return self.element(node), POSTFIX
            case ir.Field(base, name):
                return f"{self.expression(base, POSTFIX)}.{name}", POSTFIX
            case ir.Operation():
                return self._operation(node)
            case ir.Address(place):
                return f"&{self.expression(place, POSTFIX)}", UNARY
            case ir.Cast(kind, value, spelling):
                spelled = self.expression(spelling).strip() if spelling else self.declarator(kind)
                return f"({spelled}){self.expression(value, UNARY)}", UNARY
            case ir.Call(name, arguments):
                return f"{name}({self.listed(arguments)})", POSTFIX
            case ir.Assign(target, operator, _, True):
                return self.expression(target, POSTFIX) + operator * 2, POSTFIX
            case ir.Assign(target, operator, value):
                left = self.expression(target, UNARY)
                return f"{left} {operator}= {self.expression(value, _ASSIGN)}", _ASSIGN
            case ir.Opaque(parts):
                if not parts and node.at != _NOWHERE:  # a line break within such text
                    return line_marker(*node.at), POSTFIX
                return "".join(
                    [p if isinstance(p, str) else self.expression(p, _ASSIGN) for p in parts]
                ), POSTFIX
            case ir.Sequence(statements, value):
                outer, at, self._lines = self._lines, self._at, []
                with self.braces():
                    self.statements(statements)
                    self.line(f"{self.expression(value)};")
                inner, self._lines, self._at = self._lines, outer, at
                return f"({' '.join(line.strip(' ') for line, _ in inner)})", POSTFIX
            case ir.Fail():
                return self._expression(ir.Sequence((node,), trees.ZERO))
        return self.form(node), POSTFIX

    def _operation(self, node: ir.Operation) -> tuple[str, int]:
        sign, operands = node.operator, node.operands
        if sign in (",", "{}"):
            return (
                (self.listed(operands), _COMMA)
                if sign == ","
                else (f"{{{self.listed(operands)}}}", POSTFIX)
            )
        if sign == "?":
            test, one, other = [self.expression(part, _CHOICE + 1) for part in operands[:2]] + [
                self.expression(operands[2], _CHOICE)
            ]
            return f"{test} ? {one} : {other}", _CHOICE
        if len(operands) == 1:
            return sign + self.expression(operands[0], POSTFIX), UNARY
        level = _BINARY[sign]
        # Drivers warn of a mixture of the looser operators that has no brackets.
        tightness = level + 1 if level >= _BINARY["+"] else UNARY
        if sign in ir.LOGICAL:
            tightness = _BINARY["=="]
        is_run = (
            isinstance(operands[0], ir.Operation) and _BINARY.get(operands[0].operator) == level
        )
        if sign in ir.COMPARISONS:  # some refuse `a < b < c`
            is_run, tightness = False, _BINARY["<<"]
        left = self.expression(operands[0], level if is_run else tightness)
        return f"{left} {sign} {self.expression(operands[1], max(tightness, level + 1))}", level

    # What subclasses write in ways of their own.

    def name(self, variable: ir.Variable) -> str:
        return self._names.get(variable, variable.name)

    def element(self, node: ir.Index) -> str:
        return f"{self.expression(node.base, POSTFIX)}[{self.expression(node.index)}]"

    def team_block(self, node: ir.Each | ir.Once) -> None:
        if isinstance(node, ir.Once):
            return self.block("pxl_once", node.body)
        count = self.expression(node.count, _ASSIGN)
        self.block(f"pxl_each({self.bind(node.index)}, {count})", node.body)
        self._visible.remove(self.name(node.index))

    def fail(self, node: ir.Fail) -> None:
        reason = f" /* {node.reason} */" if node.reason else ""
        self.line(f"pxl_fail({self.expression(node.code)});{reason}")

    def form(self, node: ir.Node) -> str:
        name = node.how if isinstance(node, ir.Combine) else type(node).__name__.lower()
        arguments = (
            (ir.Address(node.place), node.value) if isinstance(node, ir.Add) else node.children
        )
        return f"pxl_{name}({self.listed(arguments)})"


def _place(node: ir.Node) -> ir.Position:
    """The line for a statement: that of a name which the driver may not know, if it has one."""
    pending = [node]
    while pending:
        part = pending.pop()
        if (
            isinstance(part, ir.Name | ir.Call)
            and part.type == types.UNKNOWN
            and part.at != _NOWHERE
        ):
            return part.at
        pending += [
            c for c in part.children[::-1] if not isinstance(c, ir.Block | ir.Opaque | ir.Sequence)
        ]
    return node.at

"""Refuses a task that has a form, or a store, where it must not be."""

from __future__ import annotations

from collections.abc import Iterator

from pxl.compiler import ir, trees, types
from pxl.compiler.signature import Parameter, Role

_WORK_ITEM_FUNCTIONS = frozenset(
    "get_global_id get_global_size get_local_id get_local_size get_group_id get_num_groups "
    "barrier work_group_barrier".split()
)
_PUT_IN_BLOCK = "so the answer would depend on the team's size: put it in pxl_once or pxl_each"


def check_forms(task: ir.Task) -> None:
    """Raises `BuildError`, with what to write instead."""
    _Walk(task).on(task.body)


def pointed_into(pointer: ir.Node) -> Iterator[ir.Variable]:
    """The variables that a pointer, or a place, may lead into."""
    match pointer:
        case ir.Name(variable):
            yield variable
        case ir.Index(base) | ir.Field(base) | ir.Address(base) | ir.Cast(_, base):
            yield from pointed_into(base)
        case ir.Operation("+" | "-" | "?" | ",", operands):
            for operand in operands:
                if isinstance(operand.type, types.Array):
                    yield from pointed_into(operand)


def _form(node: ir.Node) -> str:
    return f"pxl_{node.how if isinstance(node, ir.Combine) else type(node).__name__.lower()}"


class _Walk:
    def __init__(self, task: ir.Task) -> None:
        self._is_team = task.is_team
        self._arrays = {task.variables[array.name]: array for array in task.arrays}
        roles = (Role.OUT, Role.INOUT, Role.LOCAL)
        self._written = {variable for variable, p in self._arrays.items() if p.role in roles}
        """With the pointers into them."""
        self._block: ir.Each | ir.Once | None = None
        self._inner: set[object] = set()  # what a jump can leave without leaving the block

    @property
    def _is_unguarded(self) -> bool:
        return self._is_team and not self._block

    def on(self, node: ir.Node) -> None:
        match node:
            case ir.Each() | ir.Once() | ir.Combine():
                return self._team_form(node)
            case ir.Add() | ir.Emit():
                return self._contribution(node)
            case ir.Name(variable) if (p := self._arrays.get(variable)) and _is_one_way(p):
                form = "pxl_add" if p.role is Role.SUM else "pxl_emit"
                raise node.at.error(f"the {p.role} '{p.name}' can only be given to {form}")
            case ir.Call(name) if name in _WORK_ITEM_FUNCTIONS:
                raise node.at.error(
                    f"{name} would make the answer depend on how pxl launches the tasks: use "
                    "pxl_task and the team forms, or write a plain kernel"
                )
            case ir.Call(name, arguments, _, helper) if not name.startswith(("vload", "prefetch")):
                for position, argument in enumerate(arguments):
                    only_reads = helper and any(helper.only_reads[position : position + 1])
                    if isinstance(argument.type, types.Array) and not only_reads:
                        self._store(argument, node)
            case ir.Declare(variable, value) | ir.Assign(ir.Name(variable), _, value):
                if isinstance(self._block, ir.Each) and variable is self._block.index:
                    raise node.at.error(
                        f"'{variable.name}' belongs to pxl_each, and cannot be changed"
                    )
                if value and isinstance(value.type, types.Array) and self._is_written(value):
                    self._written.add(variable)
            case ir.Assign(target):
                self._store(target, node)
                if (found := trees.subscripted(target)) and found[0].storage is ir.Storage.CONSTANT:
                    raise node.at.error(
                        f"'{found[0].name}' is read-only: to change it, make it inout"
                    )
            case ir.Jump("break") | ir.Leave() | ir.Goto(is_label=False) if self._block:
                self._jump(node, self._block)
            case ir.Region(label) if self._block:
                self._inner.add(label)
            case ir.Loop() | ir.Switch() if self._block and "break" not in self._inner:
                self._inner.add("break")
                self.on(node)
                return self._inner.remove("break")
        for child in node.children:
            self.on(child)

    def _is_written(self, place: ir.Node) -> bool:
        return not self._written.isdisjoint(pointed_into(place))

    def _store(self, place: ir.Node, node: ir.Node) -> None:
        if self._is_unguarded and self._is_written(place):
            name = next(v.name for v in pointed_into(place) if v in self._written)
            raise node.at.error(f"every member would write '{name}' here, {_PUT_IN_BLOCK}")

    def _jump(self, node: ir.Node, block: ir.Node) -> None:
        word = {ir.Jump: "break", ir.Leave: "return", ir.Goto: "goto"}[type(node)]
        if (node.label if isinstance(node, ir.Leave) else word) not in self._inner:
            raise node.at.error(
                f"'{word}' would take only one member out of {_form(block)}: use 'continue', or "
                "set a flag and combine it with pxl_max after the block"
            )

    def _team_form(self, node: ir.Each | ir.Once | ir.Combine) -> None:
        if not self._is_team:
            raise node.at.error(f"{_form(node)} needs a team: write 'team task'")
        if self._block:
            raise node.at.error(
                f"{_form(node)} cannot be inside {_form(self._block)}: move it after the block, or "
                "use a plain loop"
            )
        if isinstance(node, ir.Each):
            both = trees.mentioned(node.count) & trees.mentioned(node.body) & self._written
            if both:
                raise node.at.error(
                    f"one member could change '{both.pop().name}' while another reads the count "
                    "from it: put the count in a variable first"
                )
        for child in node.children:
            self._block = (
                node if isinstance(child, ir.Block) and not isinstance(node, ir.Combine) else None
            )
            self.on(child)
        self._block = None

    def _contribution(self, node: ir.Add | ir.Emit) -> None:
        if self._is_unguarded:
            raise node.at.error(f"every member would run this {_form(node)}, {_PUT_IN_BLOCK}")
        place, value = node.children
        targets = [self._arrays[v] for v in dict.fromkeys(pointed_into(place)) if v in self._arrays]
        roles = [target.role for target in targets]
        is_message = roles == [Role.MESSAGE] and isinstance(place, ir.Name)
        if (isinstance(node, ir.Emit) or Role.MESSAGE in roles) and not (
            is_message and isinstance(node, ir.Emit)
        ):
            raise node.at.error("a message goes with pxl_emit(name, value), and nothing else does")
        if Role.SUM in roles and len(roles) > 1:
            name = targets[roles.index(Role.SUM)].name
            raise node.at.error(
                f"the sum '{name}' needs a pxl_add of its own, as in pxl_add(&{name}[i], value)"
            )
        for target in targets:
            is_odd = target.element.size < 4 or target.element.lanes > 1
            if self._is_team and is_odd and not _is_one_way(target):
                raise node.at.error(
                    f"a team can only add to scalars of 32 or 64 bits, not '{target}'"
                )
        own = [variable for variable in pointed_into(place) if variable in self._arrays]
        hidden = {variable: self._arrays.pop(variable) for variable in set(own)}
        self.on(place)
        self._arrays |= hidden
        self.on(value)


def _is_one_way(parameter: Parameter) -> bool:
    return parameter.role in (Role.SUM, Role.MESSAGE)

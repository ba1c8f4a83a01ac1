"""Small ways to build trees, and to ask about them, that front ends and passes share."""

from __future__ import annotations

import contextlib
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from pxl.compiler import ir, types
from pxl.compiler.elements import Element
from pxl.compiler.extents import Extent, Tree, divide
from pxl.compiler.signature import WRITTEN, Parameter, Role, Signature
from pxl.compiler.types import INDEX, INT, LONG, Array, Type

MAX_DEPTH = 1000
"""Of a tree. A long sum, or a long chain of `else if`, is as deep as it is long."""

SIGNED = (INT, INDEX, LONG)
_FRAMES = 30 * MAX_DEPTH
_SIGNS = {"negate": "-", "keep": "+", "not": "!", "invert": "~"}
_FOLDED: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": divide,
    "%": lambda a, b: a - b * divide(a, b),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
    "PXL_MIN": min,
    "PXL_MAX": max,
    "min": min,
    "max": max,
}
_lock = threading.Lock()
_limits: list[int] = []


@contextlib.contextmanager
def deep() -> Iterator[None]:
    """Lets passes recurse through the deepest tree. The limit is the same for all threads."""
    with _lock:
        _limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_limits[0] + _FRAMES, _limits[-1]))
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_limits.pop())


# Building.


def number(value: int) -> ir.Node:
    if -(2**31) < value < 2**31:
        return ir.Literal(str(value), value)
    return ir.Literal(f"{value}L", value, LONG)


ZERO, ONE = number(0), number(1)


def op(sign: str, *operands: ir.Node | int) -> ir.Node:
    nodes = tuple(number(each) if isinstance(each, int) else each for each in operands)
    if len(nodes) == 2 and all(types.is_integer(node.type) for node in nodes):
        neutral = {"+": "0", "-": "0", "*": "1"}.get(sign)
        for kept, other in [nodes, nodes[::-1]][: 1 if sign == "-" else 2]:
            if isinstance(other, ir.Literal) and other.text == neutral:
                return kept
    return ir.Operation(sign, nodes)


def cast(kind: Type, value: ir.Node) -> ir.Node:
    return value if value.type == kind else ir.Cast(kind, value)


def with_children(node: ir.N, change: Callable[[ir.Node], ir.Node]) -> ir.N:
    """`node` with `change` applied to each child, in order."""
    changes: dict[str, Any] = {}
    for name in node.fields:
        old = getattr(node, name)
        if isinstance(old, ir.Node):
            if (new := change(old)) is not old:
                changes[name] = new
        elif type(old) is tuple:
            parts = tuple([change(part) if isinstance(part, ir.Node) else part for part in old])
            if parts != old:
                changes[name] = parts
    return attrs.evolve(node, **changes) if changes else node


def block(*statements: ir.Node) -> ir.Block:
    return ir.Block(statements)


def when(condition: ir.Node, *statements: ir.Node) -> ir.If:
    return ir.If(condition, ir.Block(statements))


def assign(target: ir.Variable | ir.Node, value: ir.Node) -> ir.Assign:
    return ir.Assign(ir.Name(target) if isinstance(target, ir.Variable) else target, "", value)


def element(array: ir.Variable, *indices: ir.Node) -> ir.Node:
    place: ir.Node = ir.Name(array)
    for index in indices:
        place = ir.Index(place, index)
    return place


def let(name: str, value: ir.Node, statements: list[ir.Node]) -> ir.Node:
    """What stands for `value` once it has been worked out, at the end of `statements`."""
    if isinstance(value, ir.Literal):
        return value
    statements.append(ir.Declare(variable := ir.Variable(name, value.type), value, at=value.at))
    return ir.Name(variable)


def counting(index: ir.Variable, count: ir.Node, body: ir.Block, hint: str = "") -> ir.Loop:
    test, step = op("<", ir.Name(index), count), ir.Assign(ir.Name(index), "+", ONE, True)
    return ir.Loop((ir.Declare(index, ZERO),), test, step, body, hint=hint)


def over(lengths: Iterable[ir.Node], work: Callable[..., ir.Node], deals: bool) -> ir.Node:
    """`work` for every index of an array with these `lengths`: in a team, if it `deals` them."""
    axes = [(ir.Variable("at", types.common(length.type)), length) for length in lengths]
    code = work(*(ir.Name(index) for index, _ in axes))
    for index, length in reversed(axes):
        loop = ir.Each if deals and index is axes[-1][0] else counting
        code = loop(index, length, block(code))
    return code


def of_extent(extent: Extent, variables: Mapping[str, ir.Variable]) -> ir.Node:
    def node(tree: Tree) -> ir.Node:
        if isinstance(tree, int | str):
            return number(tree) if isinstance(tree, int) else ir.Name(variables[tree])
        name, operands = tree[0], tuple(map(node, tree[1]))
        if name in ("min", "max"):  # OpenCL's own would not be constants
            return ir.Call(
                f"PXL_{name.upper()}", operands, types.common(*(o.type for o in operands))
            )
        return ir.Operation(_SIGNS.get(name, name), operands)

    return node(extent.tree)


def declare(
    parameters: Iterable[Parameter],
    variables: dict[str, ir.Variable],
    type_of: Callable[[Element], Type] = types.of_element,
) -> None:
    """Adds variables for these parameters or scratch arrays, and for their new extents."""
    for parameter in parameters:
        kind, storage = type_of(parameter.element), ir.Storage.LOCAL
        for extent in reversed(parameter.extents):
            for name in sorted(extent.names - variables.keys()):
                variables[name] = ir.Variable(name, INDEX, ir.Storage.SIZE)
            kind, storage = Array(kind, of_extent(extent, variables)), ir.Storage.CONSTANT
        if parameter.role in (*WRITTEN, Role.LOCAL, Role.MESSAGE):
            kind, storage = kind if parameter.extents else Array(kind, ONE), ir.Storage.SHARED
        variables[parameter.name] = ir.Variable(parameter.name, kind, storage)


def variables_of(signature: Signature) -> dict[str, ir.Variable]:
    variables: dict[str, ir.Variable] = {}
    declare(signature.parameters, variables)
    return variables


# Asking.


def lengths(variable: ir.Variable) -> list[ir.Node]:
    """Of each axis of a parameter or a local array."""
    return [length for length in types.innermost(variable.type)[1] if length]


def product(factors: Iterable[ir.Node]) -> ir.Node:
    result = ONE
    for factor in factors:
        result = op("*", result, factor)
    return result


def flat(indices: Iterable[ir.Node], sizes: Iterable[ir.Node]) -> ir.Node:
    """The position of an element among all of an array's, in C order."""
    result = None
    for index, size in zip(indices, sizes, strict=True):
        if result is None:
            result = index
        else:
            result = _undivided(result, index, size) or op("+", op("*", result, size), index)
    return result or ZERO


def _undivided(outer: ir.Node, inner: ir.Node, size: ir.Node) -> ir.Node | None:
    """`i`, if they are `i / size` and `i % size`, as `ravel` makes them."""
    match [outer, inner]:
        case [ir.Operation("/", (ir.Name() as i, a)), ir.Operation("%", (ir.Name() as j, b))]:
            is_size = constant(a, {}) == constant(b, {}) == (constant(size, {}) or 0) > 0
            return i if is_size and i.variable is j.variable else None
    return None


def subscripted(place: ir.Node) -> tuple[ir.Variable, list[ir.Node]] | None:
    """The array and the subscripts, if `place` is one element of it, as in `x[i][j]` or `*y`."""
    indices: list[ir.Node] = []
    while isinstance(place, ir.Index):
        indices.insert(0, place.index)
        place = place.base
    if indices and isinstance(place, ir.Name):
        axes = types.innermost(place.type)[1]
        if len(axes) == len(indices) and all(axes):
            return place.variable, indices
    return None


def root(place: ir.Node) -> ir.Variable | None:
    """The variable that `place` is, or is a part of, or is reached through."""
    while isinstance(place, ir.Index | ir.Field):
        place = place.base
    return place.variable if isinstance(place, ir.Name) else None


def changed(tree: ir.Node) -> set[ir.Variable]:
    """The variables that are assigned in `tree`, wholly or in part, or have their address taken."""
    places: list[ir.Node] = []
    for node in tree.walk():
        if isinstance(node, ir.Assign | ir.Address | ir.Add):
            places.append(node.children[0])
        elif isinstance(node, ir.Opaque) and not node.is_inert:
            places += node.children
    return {variable for variable in map(root, places) if variable}


def lent(tree: ir.Node) -> set[ir.Variable]:
    """The variables that a pointer may lead into, or that code which pxl cannot read may use."""
    found: set[ir.Variable | None] = set()
    for node in tree.walk():
        for child in node.children:
            is_subscripted = isinstance(node, ir.Index) and child is node.base
            is_pointer = isinstance(child.type, Array) and not is_subscripted
            if is_pointer or isinstance(node, ir.Address | ir.Opaque):
                found.add(root(child))
    return {variable for variable in found if variable}


def mentioned(tree: ir.Node) -> set[ir.Variable]:
    return {node.variable for node in tree.walk() if isinstance(node, ir.Name)}


def contains(tree: ir.Node, *kinds: type[ir.Node]) -> bool:
    return any(isinstance(node, kinds) for node in tree.walk())


def constant(node: ir.Node, values: Mapping[ir.Variable, int]) -> int | None:
    """The value of a plain integer expression, if it follows from `values`."""
    match node:
        case ir.Literal(value=int(value)):
            return value
        case ir.Name(variable):
            return values.get(variable)
        case ir.Operation("-", (inner,)) if types.common(inner.type) in SIGNED:
            return (known := constant(inner, values)) and -known
        case ir.Cast(kind, inner) if kind in SIGNED:
            known = constant(inner, values)
            return known if known is not None and (kind == LONG or abs(known) < 2**31) else None
        case ir.Operation("?", (test, one, other)):
            known = constant(test, values)
            return None if known is None else constant(one if known else other, values)
        case ir.Operation(name, (left, right)) | ir.Call(name, (left, right), _, None):
            if name in _FOLDED and (a := constant(left, values)) is not None:
                if (b := constant(right, values)) is None or (name in "/%" and not b):
                    return None
                result = int(_FOLDED[name](a, b))
                is_signed = types.common(left.type, right.type) in SIGNED
                return result if is_signed or min(a, b, result) >= 0 else None
    return None


def substitute(
    tree: ir.N, meanings: Mapping[ir.Variable, ir.Node], crosses_rows: bool = False
) -> ir.N:
    """A copy with other nodes for these variables, and new variables and labels of its own."""
    known, labels = dict(meanings), dict[object, object]()

    def renewed(kind: Type) -> Type:
        if not isinstance(kind, Array):
            return kind
        return Array(renewed(kind.element), kind.length and visit(kind.length))

    def fresh(variable: ir.Variable) -> ir.Variable:
        new = attrs.evolve(variable, type=renewed(variable.type))
        known[variable] = ir.Name(new)
        return new

    def visit(node: ir.Node) -> ir.Node:
        match node:
            case ir.Name(variable) if variable in known:
                return attrs.evolve(known[variable], at=node.at)
            case ir.Declare(variable):
                node = attrs.evolve(node, variable=fresh(variable))
            case ir.Each(index):
                node = attrs.evolve(node, index=fresh(index))
            case ir.Region(label):
                labels[label] = object()
                node = attrs.evolve(node, label=labels[label])
            case ir.Leave(label):
                return attrs.evolve(node, label=labels.get(label, label))
        return followed(with_children(node, visit), crosses_rows)

    return with_children(tree, visit)


def followed(node: ir.Node, crosses_rows: bool = False) -> ir.Node:
    """An element that is reached through `&x[i]` or `x + i`, as a plain element of `x`.

    A pointer may run on from one row of `x` into the next. Only if `x` is known to have no gaps
    can the result do that, and so be one that `crosses_rows`.
    """
    match node:
        case ir.Index(ir.Address(place), ir.Literal(value=0)):
            return place
        case ir.Index(ir.Address(ir.Index(base, start)), index):
            sign = "+"
        case ir.Index(ir.Operation("+" | "-" as sign, (base, start)), index):
            if isinstance(start.type, Array) and sign == "+":
                base, start = start, base
        case _:
            return node
    is_pointer = isinstance(base.type, Array) and types.is_integer(start.type)
    if not is_pointer or (isinstance(base, ir.Index) and not crosses_rows):
        return node
    # The two were added to a pointer, where an unsigned one could not wrap the other around.
    a, b = (n if types.common(n.type) in SIGNED else cast(LONG, n) for n in (index, start))
    return followed(ir.Index(base, op(sign, a, b), at=node.at), crosses_rows)

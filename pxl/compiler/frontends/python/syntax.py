"""What can be told about variables from the syntax alone."""

from __future__ import annotations

import ast
import collections
import functools
from collections.abc import Iterator

_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp)
_REDUCTIONS = {
    "sum": ("pxl_total = 0", "pxl_total += ({})", "pxl_total"),
    "any": ("pass", "if ({}): return True", "False"),
    "all": ("pass", "if not ({}): return False", "True"),
}


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All within it, but for what is in the functions that it defines."""
    pending = list(ast.iter_child_nodes(node))
    while pending:
        yield (inner := pending.pop())
        if not isinstance(inner, _SCOPES):
            pending += ast.iter_child_nodes(inner)


@functools.lru_cache(maxsize=4096)
def assigned(node: ast.AST) -> collections.Counter[str]:
    """How often each variable is given a value."""
    names = (
        n.id for n in own_nodes(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    )
    return collections.Counter(
        [*names, *(n.name for n in own_nodes(node) if isinstance(n, ast.FunctionDef))]
    )


@functools.lru_cache(maxsize=4096)
def augmented(node: ast.AST) -> set[str]:
    """The variables that are only ever the targets of `+=` and its kin."""
    targets = (n.target for n in own_nodes(node) if isinstance(n, ast.AugAssign))
    counts = collections.Counter(target.id for target in targets if isinstance(target, ast.Name))
    return {name for name, count in counts.items() if count == assigned(node)[name]}


@functools.lru_cache(maxsize=4096)
def only_added_to(node: ast.AST) -> set[str]:
    """Those that are never read, and only changed by `+=` and `-=`."""
    others = {
        n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)
    }
    for each in own_nodes(node):
        if isinstance(each, ast.AugAssign) and not isinstance(each.op, ast.Add | ast.Sub):
            others.add(getattr(each.target, "id", ""))
    return augmented(node) - others


@functools.lru_cache(maxsize=4096)
def growing(node: ast.AST) -> set[str]:
    """Those that accumulate: a new value is the old one, plus, less or times something."""
    found = set()
    for each in own_nodes(node):
        match each:
            case ast.AugAssign(target=ast.Name(id=name)):
                found.add(name)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.BinOp()):
                value = each.value
                while isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add | ast.Sub):
                    value = value.right if getattr(value.right, "id", "") == name else value.left
                sides = (
                    (value.left, value.right)
                    if isinstance(value, ast.BinOp) and value is each.value
                    else (value,)
                )
                if any(getattr(side, "id", "") == name for side in sides):
                    found.add(name)
    return found


def jumps(loop: ast.For | ast.While) -> set[type]:
    """Which of `break` and `continue` it has, not counting those of the loops within it."""
    found, pending = set[type](), list[ast.AST](loop.body)
    while pending:
        if isinstance(node := pending.pop(), ast.Break | ast.Continue):
            found.add(type(node))
        is_loop = isinstance(node, ast.For | ast.While)
        pending += getattr(node, "orelse", ()) if is_loop else ast.iter_child_nodes(node)
    return found


@functools.lru_cache(maxsize=1024)
def as_loop(name: str, node: ast.ListComp | ast.GeneratorExp) -> ast.FunctionDef:
    """A function that does what `sum`, `any` or `all` does with this comprehension."""
    start, step, result = _REDUCTIONS[name]
    heads = []
    for loop in node.generators:
        heads.append(f"for {ast.unparse(loop.target)} in ({ast.unparse(loop.iter)}):")
        heads += [f"if ({ast.unparse(test)}):" for test in loop.ifs]
    # As in Python, the first iterable is worked out where the loop's variables do not hide any.
    heads[0] = f"for {ast.unparse(node.generators[0].target)} in pxl_items:"
    nest = [" " * k + line for k, line in enumerate([*heads, step.format(ast.unparse(node.elt))])]
    text = "\n ".join([f"def {name}(pxl_items):", start, *nest, f"return {result}"])
    function = ast.parse(text).body[0]
    for part in ast.walk(function):
        ast.copy_location(part, node)
    assert isinstance(function, ast.FunctionDef)
    return function


def count_results(node: ast.FunctionDef | ast.Lambda) -> int:
    values = (
        [node.body]
        if isinstance(node, ast.Lambda)
        else [n.value for n in own_nodes(node) if isinstance(n, ast.Return)]
    )
    given = (v for v in values if v and not (isinstance(v, ast.Constant) and v.value is None))
    return max(
        (len(value.elts) if isinstance(value, ast.Tuple) else 1 for value in given), default=0
    )

"""Makes the loops of a group of fused statements."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pxl.compiler import ir, trees, types
from pxl.compiler.frontends.comprehensions.dtypes import DType, widened
from pxl.compiler.frontends.comprehensions.expressions import Expressions, apply, literal
from pxl.compiler.frontends.comprehensions.formulas import ZERO, index_name
from pxl.compiler.frontends.comprehensions.nests import Axis, Parts, Reduction
from pxl.compiler.frontends.comprehensions.programs import Statement
from pxl.compiler.frontends.comprehensions.ranges import Range
from pxl.compiler.frontends.comprehensions.schedules import Group
from pxl.compiler.frontends.comprehensions.scope import Indices, Scope
from pxl.compiler.trees import op


def group_code(scope: Scope, group: Group, is_team: bool) -> ir.Node:
    first, task = group.statements[0], ir.Cast(types.INDEX, ir.Name(ir.TASK))
    indices: dict[str, ir.Node] = {group.row: task} if group.row else {}
    axes, reduced = (_axes(scope, first, names, indices) for names in (group.axes, group.reduced))
    reduction, value = None, _right_side(scope, first, indices)
    if reduced:
        total = ir.Variable("total", value.type)
        term = trees.assign(total, apply(first.reduction, ir.Name(total), value))
        identity = _identity(first.reduction, scope.program.dtypes[first.target])
        reduction, value = Reduction(total, identity, reduced, trees.block(term)), ir.Name(total)
    subscripts = [indices[index] for index in first.indices]
    finish = [_store(scope, first, subscripts, value)]
    for statement in group.statements[1:]:
        own = dict(zip(statement.indices, subscripts, strict=True))
        finish.append(_store(scope, statement, subscripts, _right_side(scope, statement, own)))
    parts = Parts(axes, reduction, trees.block(*finish))
    code = parts.nest(group.schedule) if is_team else parts.one_result()
    if not group.row or first.ranges[group.row] == Range(ZERO, scope.split.count or ZERO):
        return code
    low, high = map(scope.tree, first.ranges[group.row])
    return trees.when(op("&&", op(">=", task, low), op("<", task, high)), code)


def _axes(
    scope: Scope, statement: Statement, names: Sequence[str], indices: dict[str, ir.Node]
) -> list[Axis]:
    """Loops for these indices. What each then stands for is entered in `indices`."""
    axes = []
    for name in names:
        counter, span = ir.Variable(index_name(name), types.INDEX), statement.ranges[name]
        axes.append(Axis(counter, scope.tree(span.length)))
        indices[name] = op("+", scope.tree(span.low), ir.Name(counter))
    return axes


def _right_side(scope: Scope, statement: Statement, indices: Indices) -> ir.Node:
    dtype = widened(scope.program.dtypes[statement.target])
    return Expressions(scope, statement, indices).converted(statement.value, dtype)


def _identity(reduction: str, dtype: DType) -> ir.Node:
    value: float
    if reduction in ("+", "*") or dtype.kind == "b":
        value = int(reduction in ("*", "min"))
    elif dtype.kind == "f":
        value = math.inf if reduction == "min" else -math.inf
    else:
        value = np.iinfo(dtype).max if reduction == "min" else np.iinfo(dtype).min
    return literal(value, widened(dtype))


def _store(
    scope: Scope, statement: Statement, subscripts: Sequence[ir.Node], value: ir.Node
) -> ir.Node:
    place = scope.element(statement.target, subscripts)
    if statement.target in scope.split.totals:
        return ir.Add(place, value)
    if not statement.fresh:
        value = apply(statement.reduction, trees.cast(value.type, place), value)
    return trees.assign(place, value)

"""Chains: several functions as one."""

from __future__ import annotations

import itertools
from typing import Any

from pxl.compiler.signature import SPLIT, Parameter, Role, Signature
from pxl.functions.function import Function
from pxl.functions.recipe import Recipe
from pxl.functions.stage import Stage


def chain(*functions: Function) -> Function:
    """One function that runs these in turn, with what passes between them left on the device.

    Each stage's `out`s feed the next one's `in`s by position. All other parameters become the
    chain's, under their own names. A stage whose rows have fewer axes than its neighbour's runs on
    each part of the row, so an element-wise stage fits anywhere.
    """
    if not functions or not all(isinstance(f, Function) for f in functions):
        raise TypeError("chain takes one or more Functions")
    if plain := [f.name for f in functions if f.signature.kind == "kernel"]:
        raise TypeError(f"'{plain[0]}' is a plain kernel, which has no rows to pass on")
    renames: list[dict[str, str]] = [{} for _ in functions]
    lifts = [0]
    for position, (first, second) in enumerate(itertools.pairwise(functions)):
        pairs = list(
            zip(first.signature.having(Role.OUT), second.signature.having(Role.IN), strict=False)
        )
        steps = {len(out.extents) - len(taken.extents) for out, taken in pairs}
        if len(steps) != 1:
            raise TypeError(
                f"the outs of {first.signature} do not fit the ins of {second.signature}"
            )
        for out, taken in pairs:
            if (out.element.dtype, out.element.lanes) != (taken.element.dtype, taken.element.lanes):
                raise TypeError(
                    f"'{out}' of '{first.name}' cannot feed '{taken}' of '{second.name}'"
                )
            renames[position][out.name] = renames[position + 1][taken.name] = (
                f"{position}.{out.name}"
            )
        lifts.append(lifts[-1] + steps.pop())

    parameters: dict[str, Parameter] = {}
    stages: list[Stage] = []
    constants: dict[str, Any] = {}
    for position, (function, rename) in enumerate(zip(functions, renames, strict=True)):
        recipe, lift = function.recipe, lifts[position] - min(lifts)
        rename |= {name: f"{position}/{name}" for name in (*recipe.constants, *recipe.temporaries)}
        constants |= {rename[name]: value for name, value in recipe.constants.items()}
        stages += [
            Stage(
                s.definition, {own: rename.get(n, n) for own, n in s.names.items()}, s.lift + lift
            )
            for s in recipe.stages
        ]
        for parameter in recipe.signature.parameters:
            if parameter.name in rename:
                continue
            if parameter.name in parameters:
                raise ValueError(
                    f"two stages have a parameter '{parameter.name}': rename one, or fix it with "
                    ".bind()"
                )
            parameters[parameter.name] = parameter.lifted(lift if parameter.role in SPLIT else 0)
    name = "_".join(function.name for function in functions)
    return Function(
        Recipe(Signature(name, tuple(parameters.values()), "chain"), tuple(stages), constants)
    )

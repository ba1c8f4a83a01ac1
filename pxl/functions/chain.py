"""Chains: several functions as one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pxl.compiler.signature import SPLIT, Parameter, Role, Signature
from pxl.functions.function import Function
from pxl.functions.generic import ANY, Generic, Specialised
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
    if any(isinstance(function, Generic) for function in functions):
        return GenericChain(functions)
    signature, renames, lifts = _link([function.signature for function in functions])
    stages: list[Stage] = []
    constants: dict[str, Any] = {}
    for position, (function, rename, lift) in enumerate(
        zip(functions, renames, lifts, strict=True)
    ):
        recipe = function.recipe
        rename |= {name: f"{position}/{name}" for name in (*recipe.constants, *recipe.temporaries)}
        constants |= {rename[name]: value for name, value in recipe.constants.items()}
        stages += [
            Stage(
                s.definition, {own: rename.get(n, n) for own, n in s.names.items()}, s.lift + lift
            )
            for s in recipe.stages
        ]
    return Function(Recipe(signature, tuple(stages), constants))


def _link(signatures: Sequence[Signature]) -> tuple[Signature, list[dict[str, str]], list[int]]:
    """The chain's signature, and for each stage, the names of what is passed on, and its lift."""
    renames: list[dict[str, str]] = [{} for _ in signatures]
    lifts = [0]
    for position, (first, second) in enumerate(itertools.pairwise(signatures)):
        pairs = list(zip(first.having(Role.OUT), second.having(Role.IN), strict=False))
        steps = {len(out.extents) - len(taken.extents) for out, taken in pairs}
        if len(steps) != 1:
            raise TypeError(f"the outs of {first} do not fit the ins of {second}")
        for out, taken in pairs:
            a, b = out.element, taken.element
            if ANY not in (a, b) and (a.dtype, a.lanes) != (b.dtype, b.lanes):
                raise TypeError(
                    f"'{out}' of '{first.name}' cannot feed '{taken}' of '{second.name}'"
                )
            renames[position][out.name] = renames[position + 1][taken.name] = (
                f"{position}.{out.name}"
            )
        lifts.append(lifts[-1] + steps.pop())
    lifts = [lift - min(lifts) for lift in lifts]
    parameters: dict[str, Parameter] = {}
    for signature, rename, lift in zip(signatures, renames, lifts, strict=True):
        for parameter in signature.parameters:
            if parameter.name in rename:
                continue
            if parameter.name in parameters:
                raise ValueError(
                    f"two stages have a parameter '{parameter.name}': rename one, or fix it with "
                    ".bind()"
                )
            parameters[parameter.name] = parameter.lifted(lift if parameter.role in SPLIT else 0)
    name = "_".join(signature.name for signature in signatures)
    return Signature(name, tuple(parameters.values()), "chain"), renames, lifts


class GenericChain(Generic):
    """Each stage takes its types from what the one before gives."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self.functions = tuple(functions)
        self._signature, self._renames, _ = _link([function.signature for function in functions])
        self._chain = functools.lru_cache(maxsize=256)(chain)

    @property
    def signature(self) -> Signature:
        return self._signature

    @property
    def defaults(self) -> Mapping[str, Any]:
        return {
            name: value
            for function, passed_on in zip(self.functions, self._renames, strict=True)
            if isinstance(function, Generic)
            for name, value in function.defaults.items()
            if name not in passed_on
        }

    def specialised(
        self, values: Mapping[str, Any], extents: Mapping[str, int], split: Collection[str] = ()
    ) -> Specialised:
        known, stages, compiled_in, checks = dict(values), [], dict[str, Any](), []
        for function, rename in zip(self.functions, self._renames, strict=True):
            own = {name: known.get(rename.get(name, name)) for name in function.signature.positions}
            if isinstance(function, Generic):
                function, fixed, has_changed = function.specialised(own, extents, {*split, *rename})
                compiled_in |= fixed
                checks.append(has_changed)
            stages.append(function)
            recipe, signature = function.recipe, function.signature
            sizes = {name: size for name, size in extents.items() if name in recipe.extent_names}
            given = {name: own[name] for name in signature.input_names if own[name] is not None}
            tasks = None if signature.having(Role.IN, Role.INOUT) else ()
            if any(p.name in rename for p in signature.outputs):
                specs = function.infer(**given, extents=sizes, tasks=tasks)
                known |= {rename[name]: spec for name, spec in specs.items() if name in rename}
        return Specialised(
            self._chain(*stages), compiled_in, lambda: any(check() for check in checks)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return GenericChain, (self.functions,)

"""Finds the types of a generic function for each call, and then the `Binder` for those."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from pxl.compiler.extents import Sizes
from pxl.compiler.signature import WRITTEN
from pxl.data.arrays import ResidentHandle
from pxl.data.ragged import Ragged
from pxl.data.wrappers import unwrap
from pxl.functions.function import Function
from pxl.functions.generic import Generic, is_equal
from pxl.functions.literals import NUMBERS, SEQUENCES
from pxl.functions.shapes import Shape
from pxl.planning.binder import Binder, Memory
from pxl.planning.job import Job

_MAX_KINDS = 256


class Choice(NamedTuple):
    """How to make a call of the generic function, with one of its specialisations."""

    binder: Binder
    defaults: list[Any]
    moves: list[tuple[int, int]]
    """From each position among the generic function's values, to that among its own."""
    compiled_in: list[tuple[int, Any]]
    has_changed: Callable[[], bool]
    extents: Sizes

    def fits(self, values: list[Any]) -> bool:
        return all(is_equal(values[at], value) for at, value in self.compiled_in)

    def values_from(self, values: list[Any]) -> list[Any]:
        own = self.defaults.copy()
        for source, target in self.moves:
            own[target] = values[source]
        return own


class Specialiser:
    """Stands in for a `Binder`. Safe to share among threads."""

    def __init__(self, function: Generic, memory: Memory) -> None:
        self._function, self._memory = function, memory
        self._positions = function.signature.positions
        self._binders: dict[Function, Binder] = {}
        self._known: dict[object, Choice] = {}

    def defaults(self, preset: Mapping[str, Any]) -> list[Any]:
        return [preset.get(name) for name in self._positions]

    def bind(
        self,
        values: list[Any],
        extents: Sizes,
        tasks: Shape | None = None,
        local_size: Shape | None = None,
    ) -> Job:
        choice = self.choose(values, extents)
        return choice.binder.bind(choice.values_from(values), choice.extents, tasks, local_size)

    def choose(self, values: list[Any], extents: Sizes, split: Collection[str] = ()) -> Choice:
        key: list[object] = [extents, split]
        for position, value in enumerate(values):
            if (kind := type(value)) is np.ndarray:
                key += (value.dtype, value.shape)
            elif value is None or kind is float or (kind is int and -(2**63) < value < 2**63):
                key.append(kind)
            else:
                is_plain = isinstance(value, ResidentHandle)
                array = value if is_plain else self._described(position, value)
                key += (
                    kind,
                    getattr(array, "dtype", None),
                    getattr(array, "shape", None),
                    getattr(array, "longest", 0).bit_length(),
                )
        choice = self._known.get(whole_key := tuple(key))
        if (
            choice is None
            or choice.has_changed()
            or (choice.compiled_in and not choice.fits(values))
        ):
            if len(self._known) >= _MAX_KINDS:
                self._known.clear()
                self._binders.clear()
            choice = self._known[whole_key] = self._learn(values, dict(extents), split)
        return choice

    def _described(self, position: int, value: Any) -> Any:
        """Something with its shape and dtype, if it is an array of any kind."""
        if isinstance(value, SEQUENCES):
            return np.asarray(value)
        if (
            value is None
            or isinstance(value, (*NUMBERS, str, np.ndarray, np.generic, np.dtype, Ragged))
            or callable(value)
        ):
            return value
        signature = self._function.signature
        parameter = (*signature.inputs, *signature.outputs)[position]
        return self._memory.adopt(parameter.name, value) or unwrap(
            parameter.name, value, parameter.role in WRITTEN
        )

    def _learn(self, values: list[Any], extents: dict[str, int], split: Collection[str]) -> Choice:
        named = {name: self._described(at, values[at]) for name, at in self._positions.items()}
        function, compiled_in, has_changed = self._function.specialised(named, extents, split)
        if (binder := self._binders.get(function)) is None:
            binder = self._binders[function] = Binder(function.recipe, self._memory)
        own = function.signature.positions
        return Choice(
            binder,
            binder.defaults({}),
            [(at, own[name]) for name, at in self._positions.items() if name in own],
            [
                (at, values[at])
                for name, at in self._positions.items()
                if name in compiled_in and values[at] is not None
            ],
            has_changed,
            tuple(pair for pair in extents.items() if pair[0] in function.recipe.extent_names),
        )

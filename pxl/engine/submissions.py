"""Hands each of a Map's `submit`s to the gatherer for its types."""

from __future__ import annotations

from collections.abc import Coroutine, Sequence
from typing import Any

import numpy as np

from pxl.compiler.extents import Sizes
from pxl.engine.binding import Binding
from pxl.engine.gather import Gatherer
from pxl.engine.intake import Intake
from pxl.errors import BuildError
from pxl.functions.function import place_arguments
from pxl.planning.binder import Binder
from pxl.planning.specialiser import Choice, Specialiser

_MAX_GATHERERS = 256
_SHARED_BYTES = 64 << 10


class Submissions:
    def __init__(self, binding: Binding) -> None:
        self._binding, self.intake = binding, Intake()
        self._gatherers: dict[Binder, Gatherer] = {}
        self._shares_scalars = False

    def submit(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Coroutine[Any, Any, Any]:
        binding = self._binding
        binder, settings = binding.binder, binding.settings
        values = place_arguments(binding.signature, args, kwargs, binding.defaults)
        sizes = settings.sizes
        if not isinstance(binder, Binder):
            choice = self._choose(binder, values, sizes)
            binder, values, sizes = choice.binder, choice.values_from(values), choice.extents
        if (gatherer := self._gatherers.get(binder)) is None:
            if len(self._gatherers) >= _MAX_GATHERERS:
                self._gatherers.clear()
            gatherer = self._gatherers.setdefault(binder, Gatherer(binding, binder, self.intake))
        return gatherer.submit(values, sizes, settings, "out" in kwargs)

    def _choose(self, specialiser: Specialiser, values: list[Any], sizes: Sizes) -> Choice:
        if not self._shares_scalars:
            try:
                return specialiser.choose(values, sizes, self._own_inputs(values, 0))
            except BuildError:  # the code may need to know one, such as a size
                pass
        choice = specialiser.choose(values, sizes, self._own_inputs(values, 1))
        self._shares_scalars = True
        return choice

    def _own_inputs(self, values: list[Any], least_axes: int) -> tuple[str, ...]:
        """A Python task does not say which inputs are shared. The answer is the same either way.

        A request's own are copied into its batch. Requests share a batch only if they have the
        very same other inputs.
        """
        names, presets = self._binding.signature.input_names, self._binding.defaults
        own = names[:1]
        for at in range(1, len(names)):
            if values[at] is not presets[at] and _is_small_array(values[at], least_axes):
                own += (names[at],)
        return own


def _is_small_array(value: Any, least_axes: int) -> bool:
    return isinstance(value, list) or (
        isinstance(value, np.ndarray | np.generic)
        and value.ndim >= least_axes
        and value.nbytes <= _SHARED_BYTES
    )

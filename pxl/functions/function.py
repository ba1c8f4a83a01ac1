"""Functions: what a Map runs."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from pxl.compiler.codegen.kernels import Kernel
from pxl.compiler.codegen.wrapper import Argument
from pxl.compiler.signature import Role, Signature
from pxl.compiler.targets import Target
from pxl.functions.literals import snapshot
from pxl.functions.lowering import lower
from pxl.functions.recipe import Recipe
from pxl.functions.shapes import Shape, Shapes, infer_shapes
from pxl.functions.variants import narrow_inputs, stage_variants
from pxl.functions.windows import element_strides, find_windows


class ArraySpec(NamedTuple):
    """An array's shape and dtype, without its data."""

    shape: Shape
    dtype: np.dtype[Any]


class Function:
    """Something to run: a task, a plain kernel, a chain, or generated code. It needs no device."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @property
    def name(self) -> str:
        """The name in the source."""
        return self.signature.name

    @property
    def signature(self) -> Signature:
        """The parameters, in order."""
        return self.recipe.signature

    def infer(self, /, *args: Any, **kwargs: Any) -> dict[str, ArraySpec]:
        """The shape and dtype of each output, by name, without compiling.

        Takes a call's arguments, and `extents=`. Anything with a `shape` stands for an array, and
        scalars can be left out.
        """
        shapes, _ = self._shapes(args, kwargs)
        return {p.name: ArraySpec(shapes.of(p), p.element.dtype) for p in self.signature.outputs}

    def source(self, /, *args: Any, target: Target | None = None, **kwargs: Any) -> str:
        """The OpenCL C for a call with these arguments, on a cluster's `target` or a plain GPU."""
        return "\n".join(kernel.source for kernel in self._lower(args, kwargs, target))

    def arguments(
        self, /, *args: Any, target: Target | None = None, **kwargs: Any
    ) -> list[Argument]:
        """The real arguments of the kernels in `source(...)`, in order."""
        return [a for kernel in self._lower(args, kwargs, target) for a in kernel.arguments]

    def bind(self, /, **values: Any) -> Function:
        """A function with these `whole` and scalar parameters fixed.

        Arrays and stores are copied. One that is on a device stays there, and is not copied.
        """
        fixed = {p.name: p for p in self.signature.having(Role.WHOLE, Role.SCALAR)}
        if wrong := sorted(values.keys() - fixed.keys()):
            raise TypeError(f"'{wrong[0]}' is not a whole or scalar parameter of {self.signature}")
        return self.with_constants({name: snapshot(fixed[name], v) for name, v in values.items()})

    def with_constants(self, values: Mapping[str, Any]) -> Function:
        kept = tuple(p for p in self.signature.parameters if p.name not in values)
        signature = attrs.evolve(self.signature, parameters=kept)
        return Function(Recipe(signature, self.recipe.stages, {**self.recipe.constants, **values}))

    def __repr__(self) -> str:
        return f"<pxl.Function {self.signature}>"

    def _shapes(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        extents, tasks = kwargs.pop("extents", None), as_shape(kwargs.pop("tasks", None), "tasks")
        kwargs = {k: v for k, v in kwargs.items() if k not in ("first_task", "local_size")}
        values = {**name_arguments(self.signature, args, kwargs), **self.recipe.constants}
        arrays = {}
        for name, parameter in self.recipe.parameters.items():
            if name in values and parameter.role not in (Role.SCALAR, Role.LOCAL):
                arrays[name] = values[name]
            elif parameter.role in (Role.IN, Role.INOUT, Role.WHOLE) and not parameter.any_shape:
                raise TypeError(f"'{name}' is missing from this call of {self.signature}")
        shapes = {n: (len(a),) if isinstance(a, bytes) else np.shape(a) for n, a in arrays.items()}
        if self.signature.kind == "kernel":
            tasks = ()
        return infer_shapes(self.recipe, shapes, extents or {}, tasks), arrays

    def _lower(
        self, args: Sequence[Any], kwargs: dict[str, Any], target: Target | None
    ) -> list[Kernel]:
        shapes, arrays = self._shapes(args, kwargs)
        strides = {
            name: found
            for name, array in arrays.items()
            if isinstance(array, np.ndarray)
            and (found := element_strides(self.recipe.parameters[name], shapes, array)) is not None
        }
        windows = find_windows(self.recipe, shapes, strides, set(), 2**62)
        variants = stage_variants(
            self.recipe, shapes, windows, narrow_inputs(self.recipe, arrays, windows)
        )
        pairs = zip(self.recipe.kernels, variants, strict=True)
        return [
            lower(stage.definition, variant, target or Target()) for stage, (variant, _) in pairs
        ]


def name_arguments(
    signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """A call's values by parameter, `out=` included. Missing ones are left out."""
    missing: Any = object()
    values = place_arguments(signature, args, kwargs, [missing] * len(signature.positions))
    pairs = zip(signature.positions, values, strict=True)
    return {name: value for name, value in pairs if value is not missing}


def place_arguments(
    signature: Signature, args: Sequence[Any], kwargs: dict[str, Any], defaults: list[Any]
) -> list[Any]:
    """A copy of `defaults`, with a call's values at their `Signature.positions`."""
    given, inputs = len(args), len(signature.input_names)
    if given > inputs:
        raise TypeError(f"{signature} takes {inputs} arguments, not {given}; outputs go in out=")
    values = defaults.copy()
    values[:given] = args
    for name, value in kwargs.items():
        position = signature.keywords.get(name, -1)
        if position < given:
            fault = f"is not an input of {signature}" if position < 0 else "is given twice"
            raise TypeError(f"'{name}' {fault}")
        if position < inputs or (type(value) is np.ndarray and len(signature.outputs) == 1):
            values[position] = value
        elif value is not None:
            _place_outputs(signature, value, values)
    return values


def _place_outputs(signature: Signature, out: Any, values: list[Any]) -> None:
    arrays = out if isinstance(out, tuple) and not isinstance(out, ArraySpec) else (out,)
    if len(arrays) != len(signature.outputs):
        raise TypeError(
            f"out= has {len(arrays)} arrays, for the {len(signature.outputs)} outputs "
            f"of {signature}"
        )
    for position, array in enumerate(arrays, len(signature.input_names)):
        if array is not None:
            values[position] = array


def as_shape(value: int | Sequence[int] | None, name: str) -> Shape | None:
    if value is None:
        return None
    try:
        shape = tuple(map(operator.index, value if isinstance(value, Sequence) else (value,)))
    except TypeError:
        raise TypeError(f"{name} must be an int or a shape, not {value!r}") from None
    if min(shape, default=0) < 0:
        raise ValueError(f"{name} cannot be negative, but is {value!r}")
    return shape

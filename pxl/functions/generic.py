"""Functions whose types come from the arguments of each call."""

from __future__ import annotations

import abc
import array
import functools
import importlib
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from pxl.compiler.codegen.kernels import Kernel
from pxl.compiler.elements import Element
from pxl.compiler.signature import Role, Signature
from pxl.compiler.targets import Target
from pxl.functions.function import ArraySpec, Function, name_arguments
from pxl.functions.literals import NUMBERS, SEQUENCES, snapshot
from pxl.functions.recipe import Recipe

ANY = Element("any", np.dtype(object))
"""The element of a parameter that has no type yet."""

_NOT_VALUES = ("tasks", "first_task", "local_size", "extents")


class Specialised(NamedTuple):
    function: Function
    """It has those of the parameters whose values are not compiled in."""
    compiled_in: Mapping[str, Any]
    has_changed: Callable[[], bool]
    """Whether a global, or anything else from outside that it has used, is now different."""


class Generic(Function, abc.ABC):
    @abc.abstractmethod
    def specialised(
        self, values: Mapping[str, Any], extents: Mapping[str, int], split: Collection[str] = ()
    ) -> Specialised:
        """For these arguments, of which arrays need only a `shape` and a `dtype`.

        Those that are to be `split` belong to one task each, even if they have no leading axes.
        """

    @property
    def recipe(self) -> Recipe:  # type: ignore[override]
        raise TypeError(f"'{self.name}' has no types until it is given arguments")

    @property
    @abc.abstractmethod
    def defaults(self) -> Mapping[str, Any]:
        """The inputs that a call can leave out, with their values."""

    def __reduce__(self) -> str | tuple[Any, ...]:
        # These two modules know every kind of Generic, and so stand above this one.
        snapshot, _ = importlib.import_module("pxl.functions.snapshots").take([self])
        return importlib.import_module("pxl.functions.restoring").unpickle, tuple(snapshot)

    def __dask_tokenize__(self) -> str:
        """A pickle may hold only its name, which would hide a changed global from Dask."""
        snapshots = importlib.import_module("pxl.functions.snapshots")
        try:
            return str(snapshots.digest(snapshots.take([self])[0]))
        except snapshots.Uncarriable:
            return uuid.uuid4().hex  # it can still run on threads

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Short for `pxl.sync.map(task)(...)`."""
        return self._default_map(*args, **kwargs)

    @functools.cached_property
    def _default_map(self) -> Any:
        return importlib.import_module("pxl.sync").map(self)  # which stands above this module

    def for_call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Function, dict[str, Any]]:
        """A function with types, and the keyword arguments that make this call of it."""
        options = {name: kwargs[name] for name in _NOT_VALUES if kwargs.get(name) is not None}
        values = name_arguments(
            self.signature, args, {n: v for n, v in kwargs.items() if n not in _NOT_VALUES}
        )
        arrays = {n: np.asarray(v) for n, v in values.items() if becomes_array(v)}
        function = self.specialised(values | arrays, options.get("extents", {})).function
        known = function.recipe.extent_names
        options["extents"] = {
            n: size for n, size in options.get("extents", {}).items() if n in known
        }
        given = {name: values[name] for name in function.signature.input_names}
        outputs = tuple(values.get(p.name) for p in function.signature.outputs)
        return function, options | given | (
            {"out": outputs} if any(o is not None for o in outputs) else {}
        )

    def infer(self, /, *args: Any, **kwargs: Any) -> dict[str, ArraySpec]:
        function, keywords = self.for_call(args, kwargs)
        return function.infer(**keywords)

    def _lower(
        self, args: Sequence[Any], kwargs: dict[str, Any], target: Target | None
    ) -> list[Kernel]:
        function, keywords = self.for_call(args, kwargs)
        return function._lower((), keywords, target)

    def bind(self, /, **values: Any) -> Function:
        inputs = {p.name: p for p in self.signature.inputs}
        if wrong := sorted(values.keys() - inputs.keys()):
            raise TypeError(f"'{wrong[0]}' is not an input of {self.signature}")
        arrays = {n: np.asarray(v) if becomes_array(v) else v for n, v in values.items()}
        return Bound(
            self, {n: snapshot(inputs[n], v) if is_array(v) else v for n, v in arrays.items()}
        )


def is_array(value: Any) -> bool:
    return (
        hasattr(value, "shape")
        and isinstance(getattr(value, "dtype", None), np.dtype)
        and not isinstance(value, type)
    )


def becomes_array(value: Any) -> bool:
    """A list, a buffer, or another library's array whose dtypes are not numpy's."""
    is_like_one = isinstance(value, (*SEQUENCES, memoryview, array.array))
    return (is_like_one or hasattr(type(value), "__array__")) and not is_array(value)


def is_scalar(value: Any) -> bool:
    return isinstance(value, NUMBERS) and not isinstance(value, np.generic)


def is_equal(one: Any, other: Any) -> bool:
    """Whether code that has one of them compiled in does for the other."""
    return one is other or (
        type(one) is type(other)
        and isinstance(one, (*NUMBERS, str, tuple, np.generic, np.dtype))
        and repr(one) == repr(other)
    )


class Bound(Generic):
    """With some inputs fixed."""

    def __init__(self, inner: Generic, values: Mapping[str, Any]) -> None:
        self.inner, self.values = inner, values
        kept = tuple(p for p in inner.signature.parameters if p.name not in values)
        self._signature = attrs.evolve(inner.signature, parameters=kept)
        self._bound: dict[Function, Function] = {}

    @property
    def signature(self) -> Signature:
        return self._signature

    @property
    def defaults(self) -> Mapping[str, Any]:
        return {n: v for n, v in self.inner.defaults.items() if n not in self.values}

    def specialised(
        self, values: Mapping[str, Any], extents: Mapping[str, int], split: Collection[str] = ()
    ) -> Specialised:
        function, compiled_in, has_changed = self.inner.specialised(
            {**values, **self.values}, extents, split
        )
        if function not in self._bound:
            roles = {p.name: p.role for p in function.signature.inputs if p.name in self.values}
            if rows := [
                name for name, role in roles.items() if role not in (Role.WHOLE, Role.SCALAR)
            ]:
                raise TypeError(
                    f"'{rows[0]}' has leading axes or is changed, "
                    "so bind cannot fix it for all tasks"
                )
            if len(self._bound) > 256:
                self._bound.clear()
            self._bound[function] = function.with_constants(
                {name: self.values[name] for name in roles}
            )
        own = {name: value for name, value in compiled_in.items() if name not in self.values}
        return Specialised(self._bound[function], own, has_changed)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if all(is_array(v) or isinstance(v, (*NUMBERS, str)) for v in self.values.values()):
            return Bound, (self.inner, self.values)
        return super().__reduce__()  # a bound function or object travels as a global does

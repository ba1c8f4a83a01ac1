"""Tasks that are written in Python."""

from __future__ import annotations

import functools
import pkgutil
import sys
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, overload

import attrs
import numpy as np
from numpy.typing import DTypeLike

from pxl.compiler.extents import Extent
from pxl.compiler.frontends.python import sources, storage
from pxl.compiler.frontends.python.declarations import Channel, Total, declare
from pxl.compiler.frontends.python.tasks import Compiled, Given, Length, compile_task
from pxl.compiler.frontends.python.values import PYTHON_TYPES
from pxl.compiler.signature import Parameter, Role, Signature
from pxl.functions.definition import Definition
from pxl.functions.function import Function
from pxl.functions.generic import ANY, Generic, Specialised, is_array, is_equal, is_scalar
from pxl.functions.python_code import PythonCode
from pxl.functions.recipe import Recipe
from pxl.functions.shapes import RAGGED
from pxl.functions.stage import Stage

MAX_LENGTHS = 4
"""So many sets of row lengths are compiled in. Further ones are passed at run time."""

_MAX_KEPT = 256
_LEAST_ROOM = 256


class PythonTask(Generic):
    """A Python function of one row, as a `Function`. Make one with `pxl.task`."""

    py_func: Callable[..., Any]
    """The plain function, for a debugger or a test."""

    def __init__(
        self,
        function: Any,
        signature: str | None,
        otypes: Sequence[DTypeLike] | None,
        extras: Mapping[str, Total | Channel],
    ) -> None:
        if (plain := sources.plain_function(function)) is None:
            raise TypeError(f"pxl.task takes a function made by def or lambda, not {function!r}")
        functools.update_wrapper(self, plain)
        self.py_func, self.gufunc_signature = plain, signature
        self.declaration = declaration = declare(plain, signature, extras)
        listed: list[Any] = (
            []
            if otypes is None
            else list(otypes)
            if isinstance(otypes, list | tuple | str)
            else [otypes]
        )
        if listed and len(listed) != len(declaration.outputs):
            raise TypeError(
                f"otypes= has {len(listed)} dtypes, for {len(declaration.outputs)} outputs"
            )
        self.otypes = {
            name: np.dtype(kind) for name, kind in zip(declaration.outputs, listed, strict=False)
        }
        self.is_element_wise = (
            not any(declaration.inputs.values()) and not declaration.takes_outputs
        )
        parameters = [
            Parameter(name, role, ANY, tuple(Extent.parse(str(axis)) for axis in axes))
            for role, operands in ((Role.IN, declaration.inputs), (Role.OUT, declaration.outputs))
            for name, axes in operands.items()
        ]
        for name, extra in declaration.extras.items():
            role, shape = (
                (Role.MESSAGE, ()) if isinstance(extra, Channel) else (Role.SUM, extra.shape)
            )
            extents = tuple(Extent.parse(str(size)) for size in shape)
            parameters.append(
                Parameter(
                    name,
                    role,
                    storage.element_for(extra.dtype),
                    extents,
                    combination=getattr(extra, "how", "sum"),
                )
            )
        self._signature = Signature(declaration.name, tuple(parameters))
        self._lock = threading.RLock()
        self._made: dict[Hashable, list[tuple[Specialised, Mapping[str, int]]]] = {}
        self._lengths: set[Hashable] = set()
        self.binaries: dict[str, bytes | Callable[[], bytes]] = {}

    @property
    def signature(self) -> Signature:
        return self._signature

    @property
    def defaults(self) -> Mapping[str, Any]:
        return self.declaration.defaults

    def __reduce__(self) -> str | tuple[Any, ...]:
        if _is_importable(module := self.py_func.__module__):
            for name, value in list(vars(sys.modules[module]).items()):
                if value is self:
                    return pkgutil.resolve_name, (f"{module}:{name}",)
        return super().__reduce__()

    def specialised(
        self, values: Mapping[str, Any], extents: Mapping[str, int], split: Collection[str] = ()
    ) -> Specialised:
        given, known, lengths, longest = self._read(values, extents, split)
        declaration, dtypes = self.declaration, dict(self.otypes)
        if declaration.takes_outputs:
            dtypes = {
                n: values[n].dtype for n in declaration.outputs if is_array(values.get(n))
            } | dtypes
        with self._lock:
            sizes = self._sizes(lengths, longest)
            key = (tuple(given.items()), tuple(sizes.items()), tuple(dtypes.items()))
            made = self._made.setdefault(key, [])
            made[:] = [pair for pair in made[-_MAX_KEPT:] if not pair[0].has_changed()]
            for specialised, fixed in made:
                if (
                    all(is_equal(known[n], v) for n, v in specialised.compiled_in.items())
                    and fixed.items() <= lengths.items()
                ):
                    return specialised
            compiled = compile_task(declaration, given, known, sizes, lengths, dtypes)
            compiled_in = {
                n: v for n, v in known.items() if n not in given or n in compiled.compiled_in
            }
            specialised = Specialised(
                self._function(compiled), compiled_in, compiled.around.have_changed
            )
            made.append(
                (specialised, {n: size for n, size in lengths.items() if n in compiled.compiled_in})
            )
            if len(self._made) > _MAX_KEPT:
                del self._made[next(iter(self._made))]
            return specialised

    def _read(
        self, values: Mapping[str, Any], extents: Mapping[str, int], split: Collection[str]
    ) -> tuple[dict[str, Given], dict[str, Any], dict[str, int], dict[str, int]]:
        """The inputs' types, the values that could be compiled in, and the axes' lengths.

        Last come the ragged axes, each with the length of its longest row.
        """
        declaration, given, known = self.declaration, dict[str, Given](), dict[str, Any]()
        lengths, longest, owners = dict[str, int](), dict[str, int](), dict[str, str]()
        for name, axes in {**declaration.inputs, **declaration.outputs}.items():
            value = values.get(name)
            if value is None and name in declaration.outputs:
                continue
            if value is None and name not in declaration.defaults:
                raise TypeError(f"'{name}' is missing from this call of {self.signature}")
            if value is None or not (
                is_array(value)
                or ((is_scalar(value) and abs(value.real) < 2**63) or isinstance(value, float))
            ):
                known[name] = declaration.defaults[name] if value is None else value
                continue
            shape = tuple(value.shape) if is_array(value) else ()
            if len(shape) < len(axes):
                raise ValueError(
                    f"'{name}' has shape {shape}, "
                    f"but its rows need the axes ({','.join(map(str, axes))})"
                )
            for axis, size in zip(axes, shape[len(shape) - len(axes) :], strict=True):
                expected = axis if isinstance(axis, int) else lengths.setdefault(axis, size)
                if size != expected:
                    other = "the signature" if isinstance(axis, int) else f"'{owners[axis]}'"
                    raise ValueError(
                        f"'{name}' has length {size} along its axis {axis}, "
                        f"but {other} has {expected}"
                    )
                owners.setdefault(str(axis), name)
                if size == RAGGED:
                    longest[str(axis)] = max(value.longest, longest.get(str(axis), 0))
            if name in declaration.inputs:
                dtype = (
                    value.dtype
                    if is_array(value)
                    else PYTHON_TYPES[next(k for k in PYTHON_TYPES if isinstance(value, k))]
                )
                given[name] = Given(
                    dtype, len(shape) > len(axes) or name in split, not is_array(value)
                )
                if not given[name].is_split and isinstance(value, (*PYTHON_TYPES, np.generic)):
                    known[name] = value
        of_outputs = {axis for own in declaration.outputs.values() for axis in own}
        lengths = {name: size for name, size in extents.items() if name in of_outputs} | lengths
        return (
            given,
            known,
            {name: size for name, size in lengths.items() if size != RAGGED},
            longest,
        )

    def _sizes(
        self, lengths: Mapping[str, int], longest: Mapping[str, int]
    ) -> dict[str, int | Length]:
        """Local arrays need room for the longest, so even these lengths go by powers of two."""
        declaration, key = self.declaration, tuple(lengths.items())
        sizes: dict[str, int | Length] = dict(lengths)
        if len(self._lengths) < MAX_LENGTHS:
            self._lengths.add(key)
        if key not in self._lengths:
            inner = {
                axis
                for axes in (*declaration.inputs.values(), *declaration.outputs.values())
                for axis in axes[1:]
            }
            leading = {axes[0] for axes in declaration.inputs.values() if axes} - inner
            # A length of 1 broadcasts, which is settled while compiling.
            sizes |= {
                name: Length(2, _room(size))
                for name, size in lengths.items()
                if name in leading and size > 1
            }
        return sizes | {name: Length(0, _room(size)) for name, size in longest.items()}

    def _function(self, compiled: Compiled) -> Function:
        task, names = compiled.task, compiled.names
        named = (attrs.evolve(p, name=names[p.name]) for p in task.signature.parameters)
        signature = Signature(
            self.name,
            tuple(p for p in named if p.name not in compiled.constants),
            task.signature.kind,
        )
        code = PythonCode(task, compiled.text, binaries=self.binaries)
        stage = Stage(Definition(code, task.signature.name), names)
        return Function(Recipe(signature, (stage,), compiled.constants))


def _is_importable(module: str) -> bool:
    """A module that was made by hand, or loaded from a path, is in `sys.modules` too."""
    if module in ("__main__", "__mp_main__") or module not in sys.modules:
        return False
    return any(finder.find_spec(module.partition(".")[0], None) for finder in sys.meta_path)


def _room(size: int) -> int:
    return max(1 << (size - 1).bit_length(), _LEAST_ROOM)


@overload
def task(
    function: Callable[..., Any],
    /,
    *,
    otypes: Sequence[DTypeLike] | None = None,
    **extras: Total | Channel,
) -> PythonTask: ...
@overload
def task(
    signature: str | None = None,
    /,
    *,
    otypes: Sequence[DTypeLike] | None = None,
    **extras: Total | Channel,
) -> Callable[[Callable[..., Any]], PythonTask]: ...
def task(
    first: Any = None, /, *, otypes: Sequence[DTypeLike] | None = None, **extras: Total | Channel
) -> Any:
    """Makes a `Function` of a Python function of one row, or with no signature, of one element.

    Args:
        first: numpy's gufunc signature, such as `"(n),(k,n)->(k)"`, or the function itself.
        otypes: The outputs' dtypes. By default they are those of the values.
        extras: The parameters that are a `Sum`, `Min`, `Max` or `Channel`, by name. The
            signature leaves them out.

    Raises:
        BuildError: The function's source cannot be found. Other mistakes show at its first call.
    """
    if first is None or isinstance(first, str):
        return lambda function: PythonTask(function, first, otypes, extras)
    return PythonTask(first, None, otypes, extras)

"""Python tasks as data, for a process that has neither their source nor their globals.

A snapshot has the text of each function that is used, and the values that those name. In its JSON,
None, bools, integers, finite floats and strings stand for themselves, and any other value is a list
that starts with its kind. Whatever has an identity, or can be part of a cycle, is an entry in a
table, and is referred to by its number. `restoring.py` reads all this back.
"""

from __future__ import annotations

import ast
import builtins
import enum
import functools
import hashlib
import json
import math
import sys
import types
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pxl.compiler.frontends.python import sources
from pxl.compiler.frontends.python.values import Refusal
from pxl.functions.chain import GenericChain
from pxl.functions.function import Function
from pxl.functions.generic import Bound, Generic
from pxl.functions.python_task import PythonTask

ENUMS = (enum.IntFlag, enum.Flag, enum.IntEnum, enum.StrEnum, enum.Enum)

_PUBLIC = ("builtins", "numpy", "math", "cmath", "operator", "scipy.special", "pxl")
"""Looked in first, since a library may move the private module that defines a function."""

_BEHAVIOURS = [
    f"__{name}__"
    for name in """add array bool call complex contains enter float getitem index int iter len lt
    mul next""".split()
]


class Snapshot(NamedTuple):
    text: str
    """JSON."""
    arrays: list[NDArray[Any]]
    typed: list[Function]
    """The stages and functions that are not Python's, which have their own ways to travel."""


class Uncarriable(TypeError):
    pass


def take(functions: Iterable[Function]) -> tuple[Snapshot, list[PythonTask]]:
    """Also gives the tasks in it, in order. Raises `TypeError` for what it cannot carry."""
    writer = _Writer()
    try:
        roots = [writer.value(function, f"'{function.name}'") for function in functions]
        writer.add_attributes()
    except RecursionError:
        raise _refusal(writer.latest, "it contains itself, or is nested too deeply") from None
    text = json.dumps({"functions": roots, "table": writer.table})
    return Snapshot(text, writer.arrays, writer.typed), writer.tasks


def digest(snapshot: Snapshot) -> str:
    """Equal for the same code and values, in any process."""
    facts, arrays = [snapshot.text], list(snapshot.arrays)
    for function in snapshot.typed:
        facts += [function.recipe.digest, str(function.signature)]
        for name, value in function.recipe.constants.items():
            arrays.append(_plain_array(value, f"'{name}' of '{function.name}'"))
    total = hashlib.sha256(repr((facts, [(a.dtype.descr, a.shape) for a in arrays])).encode())
    for array in arrays:
        total.update(array.tobytes())
    return total.hexdigest()


class _Owner(NamedTuple):
    """Something of which only the attributes that the code names are carried."""

    thing: Any
    where: str
    attributes: dict[str, Any]
    only: Collection[str] | None


class _Writer:
    """Each `where` says how the code reaches a value, for errors."""

    def __init__(self) -> None:
        self.table: list[dict[str, Any]] = []
        self.arrays: list[NDArray[Any]] = []
        self.typed: list[Function] = []
        self.tasks: list[PythonTask] = []
        self.latest = ""
        # Each is kept alive, so that no other object can get its id.
        self._known: dict[int, tuple[Any, list[Any]]] = {}
        self._owners: list[_Owner] = []
        self._named: set[str] = set()
        """Every attribute that any of the code reads."""
        self._used_whole: set[str] = set()
        """The attributes that are not just a step to another, as `b` is in `a.b.c`."""

    def value(self, value: Any, where: str, is_used_whole: bool = True) -> Any:
        kind, self.latest = type(value), where
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind in (float, complex):
            return [kind.__name__, repr(value)]
        if kind is bytes:
            return ["bytes", value.hex()]
        if value is ...:
            return ["library", "builtins", "Ellipsis"]
        if isinstance(value, np.dtype):
            return ["dtype", self._array(np.empty(0, value), where)]
        if isinstance(value, np.generic):
            return ["scalar", self._array(value, where)]
        if isinstance(value, range | slice):
            return [kind.__name__, *self._items((value.start, value.stop, value.step), where)]
        if kind in (tuple, list):
            return [kind.__name__, *self._items(value, where)]
        if kind in (set, frozenset):
            return [kind.__name__, *self._items(sorted(value, key=repr), where)]
        if isinstance(value, dict | types.MappingProxyType):
            return ["dict", *(self._items(pair, where) for pair in value.items())]
        if id(value) in self._known:
            return self._known[id(value)][1]
        return self._other(value, where, is_used_whole)

    def _items(self, values: Iterable[Any], where: str) -> list[Any]:
        return [self.value(value, where) for value in values]

    def _array(self, value: Any, where: str) -> int:
        self.arrays.append(_plain_array(value, where))
        return len(self.arrays) - 1

    def _other(self, value: Any, where: str, is_used_whole: bool) -> Any:
        if isinstance(value, np.ndarray):
            self._known[id(value)] = (value, ["array", self._array(value, where)])
        elif isinstance(value, Function):
            self._pxl_function(value, where)
        elif name := _library_name(value):
            return ["library", *name]
        elif isinstance(value, functools.partial):
            parts = (value.func, value.args, value.keywords)
            return ["partial", *self._items(parts, where)]
        elif isinstance(value, types.MethodType) and not sources.library_of(value):
            owner = self.value(value.__self__, where, is_used_whole=False)
            return ["method", self.value(value.__func__, where), owner]
        elif isinstance(value, types.BuiltinMethodType) and (
            isinstance(value.__self__, np.ufunc | dict | list | tuple | str)
        ):
            return ["attribute", self.value(value.__self__, where), value.__name__]
        elif (plain := sources.plain_function(value)) and not sources.library_of(plain):
            if plain is not value:  # one of Numba's wrappers
                return self.value(plain, where)
            self._function(plain, where)
        elif isinstance(value, enum.Enum):
            return ["member", self.value(type(value), where), self.value(value.value, where)]
        elif isinstance(value, enum.EnumMeta):
            members: Any = value.__members__
            entry = self._enter(value, "enum", name=value.__name__)
            entry["base"] = next(base.__name__ for base in ENUMS if issubclass(value, base))
            entry["members"] = {key: self.value(m.value, where) for key, m in members.items()}
        elif isinstance(value, type) and issubclass(value, BaseException):
            self._enter(value, "exception", name=value.__name__)
        elif isinstance(value, tuple) and hasattr(value, "_fields"):
            entry = self._enter(value, "namedtuple", name=type(value).__name__)
            entry |= {"fields": value._fields, "items": self._items(value, where)}
            self._own(value, where, entry, set(dir(value)) - {*dir(tuple), *value._fields})
        else:
            self._object(value, where, is_used_whole)
        return self._known[id(value)][1]

    def _enter(self, value: Any, kind: str, **facts: Any) -> dict[str, Any]:
        self._known[id(value)] = (value, ["entry", len(self.table)])
        self.table.append({"kind": kind, **facts})
        return self.table[-1]

    def _pxl_function(self, function: Function, where: str) -> None:
        if not isinstance(function, Generic):
            self._known[id(function)] = (function, ["typed", len(self.typed)])
            self.typed.append(function)
        elif isinstance(function, GenericChain):
            entry = self._enter(function, "chain")
            entry["stages"] = self._items(function.functions, where)
        elif isinstance(function, Bound):
            entry = self._enter(function, "bound")
            entry["function"] = self.value(function.inner, where)
            entry["values"] = {
                name: self.value(value, f"'{name}', which is bound in '{function.name}',")
                for name, value in function.values.items()
            }
        else:
            assert isinstance(function, PythonTask)
            entry = self._enter(function, "task", signature=function.gufunc_signature)
            self.tasks.append(function)
            entry["otypes"] = self._items(function.otypes.values(), where)
            entry["extras"] = {
                name: [
                    type(extra).__name__,
                    self.value(extra.dtype, where),
                    getattr(extra, "shape", None),
                ]
                for name, extra in function.declaration.extras.items()
            }
            entry["function"] = self.value(function.py_func, where)

    def _function(self, function: types.FunctionType, where: str) -> None:
        try:
            excerpt = sources.excerpt_of(function)
            definition, code = sources.compile_excerpt(excerpt)
        except (Refusal, SyntaxError) as error:
            raise _refusal(where, str(error)) from None
        name = function.__name__
        entry = self._enter(function, "function", name=name, module=str(function.__module__))
        entry |= excerpt._asdict()
        self._own(function, where, entry, vars(function))
        nodes = list(ast.walk(definition))
        reads = [node for node in nodes if isinstance(node, ast.Attribute)]
        steps = {node.value for node in reads}
        self._named |= {node.attr for node in reads}
        self._used_whole |= {node.attr for node in reads if node not in steps}
        whole = {node.id for node in nodes if isinstance(node, ast.Name) and node not in steps}
        default = f"a default of '{name}'"
        entry["defaults"] = self.value(function.__defaults__, default)
        entry["keyword_defaults"] = self.value(function.__kwdefaults__, default)
        entry["variables"] = variables = {}
        for key in sources.outer_names(code):
            try:
                value = sources.Surroundings().variable(function, key, is_watched=False)
            except Refusal:
                continue  # as here, that is an error only if the compiler reaches it
            if key not in vars(builtins) or value is not vars(builtins)[key]:
                variables[key] = self.value(value, f"'{key}', which '{name}' uses,", key in whole)

    def _object(self, value: Any, where: str, is_used_whole: bool) -> None:
        kind = type(value)
        is_namespace = isinstance(value, type | types.ModuleType | types.SimpleNamespace)
        is_opaque = kind.__module__.partition(".")[0] in sys.stdlib_module_names
        if callable(value) and not isinstance(value, type) and sources.library_of(value):
            raise _refusal(where, f"it is a {kind.__name__} that cannot be imported by name")
        # A stand-in has attributes only, so it cannot be indexed, called or added as this can.
        defined = {name for base in kind.__mro__[:-1] for name in vars(base)}
        behaves = not defined.isdisjoint(_BEHAVIOURS)
        if is_used_whole and not is_namespace and (is_opaque or behaves):
            remedy = "use a number, a string, an array, or a tuple, list or dict of them"
            raise _refusal(where, f"it is a {kind.__name__}: {remedy}")
        name = value.__name__ if isinstance(value, type | types.ModuleType) else kind.__name__
        entry = self._enter(value, "object", name=name, has_equality="__eq__" in defined)
        self._own(value, where, entry, None)

    def _own(
        self, value: Any, where: str, entry: dict[str, Any], only: Collection[str] | None
    ) -> None:
        self._owners.append(_Owner(value, where, entry.setdefault("attributes", {}), only))

    def add_attributes(self) -> None:
        """An object can be passed to any helper, so it keeps all that any of the code names.

        An attribute can be one more function, which names more. So this goes on until none is new.
        """
        tried: set[tuple[int, str]] = set()
        while pending := [
            (number, name)
            for number in range(len(self._owners))
            for name in sorted(self._named)
            if (number, name) not in tried
        ]:
            tried.update(pending)
            for number, name in pending:
                thing, where, attributes, only = self._owners[number]
                if only is not None and name not in only:
                    continue
                place = f"'.{name}' of {where}"
                try:
                    value = getattr(thing, name)
                except AttributeError:
                    continue
                except Exception as error:  # a property of the user's
                    raise _refusal(place, f"reading it raised {error!r}") from error
                attributes[name] = self.value(value, place, name in self._used_whole)


def _plain_array(value: Any, where: str) -> NDArray[Any]:
    if isinstance(value, np.ma.MaskedArray):
        raise _refusal(where, "it is a masked array, whose mask would be lost")
    if not isinstance(value, np.ndarray | np.generic | int | float | complex | bytes):
        raise _refusal(where, f"it is a {type(value).__name__}: use a numpy array")
    if (array := np.asarray(value)).dtype.hasobject:
        raise _refusal(where, "its dtype holds Python objects")
    return array


def _library_name(value: Any) -> tuple[str, str] | None:
    """The module to import, and the dotted name in it, which is empty for the module itself."""
    if not sources.library_of(value):
        return None
    if isinstance(value, types.ModuleType):
        return value.__name__, ""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    own = str(getattr(value, "__module__", ""))
    for module in (*_PUBLIC, own) if isinstance(name, str) else ():
        found: Any = sys.modules.get(module)
        # Asking numpy for a name that it has dropped would warn.
        if found and (module == "pxl" or str(name).partition(".")[0] in vars(found)):
            for part in str(name).split("."):
                found = getattr(found, part, None)
            if found is value:
                return module, str(name)
    return None


def _refusal(where: str, why: str) -> Uncarriable:
    return Uncarriable(f"{where} cannot be pickled or saved: {why}")

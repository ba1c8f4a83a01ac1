"""Makes Python tasks from a snapshot, whose form `snapshots.py` describes.

None of the user's code runs here. A function is made from the code object of its `def`, so its
decorators, annotations and defaults are never evaluated, and only libraries are imported.
"""

from __future__ import annotations

import collections
import enum
import functools
import importlib
import json
import threading
import types
from collections.abc import Callable
from typing import Any

from pxl.compiler.frontends.python import sources
from pxl.compiler.frontends.python.declarations import Channel, Max, Min, Sum
from pxl.functions.chain import chain
from pxl.functions.function import Function
from pxl.functions.generic import Bound, Generic
from pxl.functions.python_task import PythonTask
from pxl.functions.snapshots import ENUMS, Snapshot, digest

_MAX_RECENT = 16
_TOTALS = {kind.__name__: kind for kind in (Sum, Min, Max)}
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}

_lock = threading.Lock()
_recent: dict[str, Function] = {}


def restore(snapshot: Snapshot) -> tuple[list[Function], list[PythonTask]]:
    """The functions that were taken, and all the tasks in it, in order."""
    facts = json.loads(snapshot.text)
    reader = _Reader(snapshot, facts["table"])
    functions = [reader.value(root) for root in facts["functions"]]
    if not all(isinstance(function, Function) for function in functions):
        raise ValueError("it lists something that is no function")
    numbers = [number for number, entry in enumerate(facts["table"]) if entry["kind"] == "task"]
    tasks = [reader.value(["entry", number]) for number in numbers]
    reader.fill()
    return functions, tasks


def unpickle(*parts: Any) -> Function:
    """A worker may be sent a task anew with every chunk, and should compile it only once."""
    snapshot = Snapshot(*parts)
    key = digest(snapshot)
    with _lock:
        function = _recent.pop(key, None)
    function = function or restore(snapshot)[0][0]
    with _lock:
        _recent[key] = function
        if len(_recent) > _MAX_RECENT:
            del _recent[next(iter(_recent))]
    return function


class StandIn:
    """For a user's module, class or object, with the attributes that the code names."""

    def __init__(self, name: str, has_equality: bool) -> None:
        self.__name, self.__has_equality = name, has_equality

    def __eq__(self, other: object) -> bool:
        if self.__has_equality and isinstance(other, StandIn) and other is not self:
            raise TypeError(f"a pickled or saved {self.__name} cannot be compared: use its fields")
        return other is self

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{self.__name}>"


class _Reader:
    def __init__(self, snapshot: Snapshot, table: list[dict[str, Any]]) -> None:
        self._snapshot, self._table = snapshot, table
        self._made: dict[int, Any] = {}
        self._unfilled: list[tuple[dict[str, Any], dict[str, Any]]] = []
        """Namespaces, with what belongs in them. Filling them last lets them form cycles."""
        self._excerpts: list[sources.Excerpt] = []

    def fill(self) -> None:
        while self._unfilled:
            namespace, facts = self._unfilled.pop()
            namespace.update(self._values(facts))

    def _values(self, facts: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in facts.items()}

    def value(self, facts: Any) -> Any:
        match facts:
            case None | int() | float() | str():
                return facts
            case ["float", text]:
                return float(text)
            case ["complex", text]:
                return complex(text)
            case ["bytes", text]:
                return bytes.fromhex(text)
            case ["array", number]:
                return self._snapshot.arrays[number]
            case ["scalar", number]:
                return self._snapshot.arrays[number][()]
            case ["dtype", number]:
                return self._snapshot.arrays[number].dtype
            case ["typed", number]:
                return self._snapshot.typed[number]
            case ["range", *parts]:
                return range(*map(self.value, parts))
            case ["slice", *parts]:
                return slice(*map(self.value, parts))
            case [str(kind), *items] if kind in _COLLECTIONS:
                return _COLLECTIONS[kind](map(self.value, items))
            case ["dict", *pairs]:
                return {self.value(key): self.value(value) for key, value in pairs}
            case ["library", module, name] if module.partition(".")[0] in sources.LIBRARIES:
                return _from_library(module, name)
            case ["attribute", owner, name]:
                return getattr(self.value(owner), name)
            case ["partial", function, args, kwargs]:
                function, args, kwargs = map(self.value, (function, args, kwargs))
                return functools.partial(function, *args, **kwargs)
            case ["method", function, owner]:
                return types.MethodType(self.value(function), self.value(owner))
            case ["member", kind, value] if isinstance(found := self.value(kind), enum.EnumMeta):
                return found(self.value(value))
            case ["entry", number]:
                if number not in self._made:
                    made = self._made[number] = self._entry(entry := self._table[number])
                    if "attributes" in entry:
                        self._unfilled.append((vars(made), entry["attributes"]))
                return self._made[number]
        raise ValueError(f"{facts!r:.60} is no value")

    def _entry(self, entry: dict[str, Any]) -> Any:
        match entry["kind"]:
            case "function":
                return self._function(entry)
            case "task":
                return self._task(entry)
            case "chain":
                return chain(*map(self.value, entry["stages"]))
            case "bound" if isinstance(inner := self.value(entry["function"]), Generic):
                return Bound(inner, self._values(entry["values"]))
            case "object":
                return StandIn(entry["name"], entry["has_equality"])
            case "exception":
                return type(entry["name"], (Exception,), {})
            case "enum":
                base: Callable[..., Any] = {kind.__name__: kind for kind in ENUMS}[entry["base"]]
                return base(entry["name"], self._values(entry["members"]))
            case "namedtuple":
                make: Callable[..., type] = collections.namedtuple
                fields = make(entry["name"], entry["fields"], rename=True)
                # A subclass has room for the attributes that stand for methods and properties.
                return type(entry["name"], (fields,), {})(*map(self.value, entry["items"]))
        raise ValueError(f"{entry!r:.60} is no value")

    def _function(self, entry: dict[str, Any]) -> types.FunctionType:
        """Each has globals of its own, which also hold what was in its closure."""
        excerpt = sources.Excerpt(entry["file"], entry["line"], entry["text"])
        definition, code = sources.compile_excerpt(excerpt)
        namespace = {"__name__": entry["module"]}
        function = types.FunctionType(code, namespace, entry["name"], self.value(entry["defaults"]))
        function.__kwdefaults__ = self.value(entry["keyword_defaults"])
        self._unfilled.append((namespace, entry["variables"]))
        self._excerpts.append(excerpt)
        sources.remember(function, definition, excerpt, self._excerpts)
        return function

    def _task(self, entry: dict[str, Any]) -> PythonTask:
        extras = {
            name: Channel(self.value(dtype))
            if kind == "Channel"
            else _TOTALS[kind](self.value(dtype), shape)
            for name, (kind, dtype, shape) in entry["extras"].items()
        }
        otypes = [self.value(dtype) for dtype in entry["otypes"]]
        return PythonTask(self.value(entry["function"]), entry["signature"], otypes, extras)


def _from_library(module: str, name: str) -> Any:
    return functools.reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))

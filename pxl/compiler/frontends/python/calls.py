"""Calls: of the user's functions and the library's, which are inlined, and of primitives."""

from __future__ import annotations

import ast
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from pxl.compiler import ir, trees
from pxl.compiler.frontends.python import arrays, library, primitives, sources, syntax, texts
from pxl.compiler.frontends.python.expressions import on_host
from pxl.compiler.frontends.python.frames import Closure, Frame
from pxl.compiler.frontends.python.merges import Merge, resolved
from pxl.compiler.frontends.python.statements import Flow, Statements
from pxl.compiler.frontends.python.values import Array, Method, Number, Refusal, describe, is_known

MAX_DEPTH = 32
"""Of calls within calls."""

_MAX_WRITTEN_OUT = 16
_PURE = ("builtins", "cmath", "math", "_operator", "operator", "numpy", "scipy")
_IMPURE = frozenset(
    "open input eval exec id next setattr delattr globals locals vars print load save".split()
)


class Interpreter(Statements):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.b.call, self._open = self.call, list[object]()

    def _on_Call(self, node: ast.Call) -> Any:
        if (function := self.visit(node.func)) is print:
            return texts.show(self, node)
        match node:
            case ast.Call(args=[ast.ListComp() | ast.GeneratorExp() as items], keywords=[]) if (
                function in (sum, any, all) and self._needs_loop(items)
            ):
                loop = Closure(syntax.as_loop(function.__name__, items), self.frame, {})
                return self.call(loop, self.visit(items.generators[0].iter))
        values = self.spread([*node.args, *(keyword.value for keyword in node.keywords)])
        count, kwargs = len(values) - len(node.keywords), dict[str, Any]()
        args = values[:count]
        for keyword, value in zip(node.keywords, values[count:], strict=True):
            if not (keyword.arg or isinstance(value, dict)):
                raise Refusal(f"** needs a dict, not {describe(value)}")
            kwargs |= {keyword.arg: value} if keyword.arg else value
        if function in (enumerate, zip, reversed):  # the loop may change what they come from
            args = arrays.named(self.b, args, node, "")
        path, self.b.path = self.b.path, (*self.b.path, node)
        result = self.call(function, *args, **kwargs)
        self.b.path = path
        return result

    def _needs_loop(self, node: ast.ListComp | ast.GeneratorExp) -> bool:
        """Whether a comprehension cannot be written out item by item, or is better not."""
        if self.b.is_trusted or any(isinstance(n, ast.NamedExpr) for n in ast.walk(node)):
            return False
        with self.b.apart():
            source = self.visit(node.generators[0].iter)
        is_short = isinstance(source, range) and not source[_MAX_WRITTEN_OUT:]
        if is_short or isinstance(source, tuple | list):
            return any(loop.ifs for loop in node.generators)
        return True

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        b = self.b
        if isinstance(function, Method):
            return self.call(function.function, function.owner, *args, **kwargs)
        if isinstance(function, functools.partial):
            return self.call(function.func, *function.args, *args, **function.keywords | kwargs)
        if function is functools.partial:
            return on_host(functools.partial, *args, **kwargs)
        if function is map and len(args) > 1:
            return self._mapped(args[0], args[1:])
        if isinstance(function, Closure):
            return self._inline(function.frame.function, function, args, kwargs)
        name = getattr(function, "__name__", type(function).__name__)
        if isinstance(function, types.MethodType) and not sources.library_of(function):
            return self.call(function.__func__, function.__self__, *args, **kwargs)
        primitive, is_pure = primitives.find(function), _is_pure(function, name)
        if (
            is_known((args, list(kwargs.values())))
            and (is_pure or function in library.ON_HOST)
            and function not in primitives.MAKERS
        ):
            result = on_host(function, *args, **kwargs)
            return b.constant(result) if isinstance(result, np.ndarray) else result
        if primitive:
            try:
                _signature(primitive).bind(b, *args, **kwargs)
            except TypeError as error:
                raise Refusal(
                    f"{name} cannot be compiled with these arguments: it {error}".replace(
                        "it missing", "it is missing"
                    )
                ) from None
            return primitive(b, *args, **kwargs)
        if isinstance(function, np.ufunc):
            return primitives.call_ufunc(b, function, *args, **kwargs)
        own = library.implementation(function) or sources.plain_function(function)
        if own is None or (sources.library_of(own) and not library.is_own(own)):
            if function in library.ON_HOST:
                b.compile_in(args, f"the arguments of {name} must be known before the task runs")
            raise Refusal(primitives.why_not(function, name))
        if getattr(function, "is_element_wise", False) and any(isinstance(a, Array) for a in args):
            return arrays.elementwise(b, lambda *each: self._inline(own, None, each, kwargs), args)
        return self._inline(own, None, args, kwargs, name)

    def _mapped(self, function: Any, iterables: Sequence[Any]) -> list[Any]:
        path, results = self.b.path, list[Any]()
        for items in zip(*map(self.items, iterables), strict=False):
            self.b.path = (*path, len(results))
            results.append(self.b.let(self.call(function, *items)))
        self.b.path = path
        return results

    def _inline(
        self,
        function: types.FunctionType,
        closure: Closure | None,
        args: Any,
        kwargs: Any,
        name: str = "",
    ) -> Any:
        b, definition = self.b, closure.definition if closure else sources.definition_of(function)
        variables = bind_arguments(function, closure, definition, args, kwargs, name)
        path = b.path
        # A function that is used with other types has other lessons to learn.
        b.path = (*path, definition, tuple(_kind(value) for value in variables.values()))
        merge, results = Merge(b, definition, ["return"]), dict[str, Any]()

        def give_back(value: Any) -> None:
            if flow.has_left:
                merge.arrive({"return": value})
            results["return"] = value

        flow = Flow(give_back)
        for key, value in variables.items():
            value = b.constant(value) if isinstance(value, np.ndarray) else value
            variables[key] = arrays.named(b, value, (definition, key), key)
        self.enter(Frame(function, definition, variables, closure.frame if closure else None), flow)
        if flow.has_left:
            merge.read(results)
        result = resolved(results.get("return", 0))  # if it always fails, any value will do
        b.path = path
        return result

    def enter(self, frame: Frame, flow: Flow) -> None:
        """Runs a function's body."""
        b, definition, is_own = self.b, frame.definition, library.is_own(frame.function)
        if (frame.function, definition) in self._open and not is_own:
            raise Refusal(
                f"'{frame.function.__name__}' calls itself, which cannot be compiled: use a loop"
            )
        if len(self._open) >= MAX_DEPTH:
            raise Refusal(f"calls may nest {MAX_DEPTH} deep")
        outer = (getattr(self, "frame", frame), getattr(self, "flow", flow), b.is_trusted, b.at)
        self.frame, self.flow, b.is_trusted = frame, flow, is_own
        b.count_operation()
        self._open.append((frame.function, definition))
        with b.apart() as code:
            if isinstance(definition, ast.Lambda):
                if not is_own:
                    b.at = ir.Position(frame.function.__code__.co_filename, definition.lineno)
                flow.give_back(self.visit(definition.body))
            elif self.run(definition.body):
                if not is_own:
                    b.at = ir.Position(
                        frame.function.__code__.co_filename, definition.end_lineno or 0
                    )
                flow.give_back(None)
        b.statements += [ir.Region(flow.label, trees.block(*code))] if flow.has_left else code
        self._open.pop()
        self.frame, self.flow, b.is_trusted, b.at = outer


def _is_pure(function: Any, name: str) -> bool:
    """Whether it can be called here and now, once for all tasks."""
    owner = getattr(function, "__self__", None)
    places = (getattr(function, "__module__", ""), type(owner).__module__)
    if name in _IMPURE or any("random" in str(place) for place in places):
        return False
    if isinstance(owner, dict | list | set):
        return name in ("get", "items", "keys", "values", "index", "count")
    return sources.library_of(function) in _PURE and (
        not isinstance(owner, types.ModuleType) or owner.__name__.partition(".")[0] in _PURE
    )


@functools.lru_cache(maxsize=256)
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _kind(value: Any) -> Hashable:
    if isinstance(value, Array):
        return value.dtype, tuple(size if isinstance(size, int) else None for size in value.shape)
    if isinstance(value, Number):
        return value.kind
    return value if isinstance(value, str | np.dtype | int) else type(value).__name__


def bind_arguments(
    function: types.FunctionType,
    closure: Closure | None,
    definition: sources.Definition,
    args: Any,
    kwargs: Any,
    name: str,
) -> dict[str, Any]:
    given, name = definition.args, name or getattr(definition, "name", "this lambda")
    names = [argument.arg for argument in (*given.posonlyargs, *given.args)]
    keywords = [*names, *(argument.arg for argument in given.kwonlyargs)]
    if closure:
        defaults = closure.defaults
    else:
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False)) | (
            function.__kwdefaults__ or {}
        )
    variables: dict[str, Any] = dict(zip(names, args, strict=False))
    if given.vararg:
        variables[given.vararg.arg] = tuple(args[len(names) :])
    elif len(args) > len(names):
        raise Refusal(f"{name} takes {len(names)} arguments here, not {len(args)}")
    if wrong := [key for key in kwargs if key not in keywords or key in variables]:
        raise Refusal(f"{name} cannot take '{wrong[0]}=' here")
    variables = {**defaults, **variables, **kwargs}
    if missing := [key for key in keywords if key not in variables]:
        raise Refusal(f"this call of {name} needs '{missing[0]}'")
    return variables

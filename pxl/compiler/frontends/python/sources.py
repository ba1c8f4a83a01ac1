"""Finds a function's syntax tree, and the things outside it that it uses."""

from __future__ import annotations
import __future__

import ast
import builtins
import collections
import dis
import functools
import inspect
import linecache
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from pxl.compiler.frontends.python.values import Refusal

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

LIBRARIES = ("builtins", "cmath", "math", "_operator", "operator", "numpy", "scipy", "numba", "pxl")
"""Whose functions are never read as source, and whose attributes are taken not to change."""

_MISSING = object()
_OPERATIONS = ("BINARY_OP", "COMPARE_OP")


def plain_function(function: Any) -> types.FunctionType | None:
    """The function itself, also from inside a task or one of Numba's wrappers."""
    function = getattr(function, "py_func", None) or getattr(
        getattr(function, "_dispatcher", None), "py_func", function
    )
    return function if isinstance(function, types.FunctionType) else None


def library_of(thing: Any) -> str | None:
    if isinstance(thing, types.FunctionType) and thing.__module__ is None:
        return None  # its globals have no `__name__`, as a doctest's may not
    name = (
        thing.__name__
        if isinstance(thing, types.ModuleType)
        else getattr(thing, "__module__", None) or type(thing).__module__
    )
    return root if (root := str(name).partition(".")[0]) in LIBRARIES else None


class Excerpt(NamedTuple):
    """The text of one function, and where it starts."""

    file: str
    line: int
    text: str


class _Found(NamedTuple):
    code: types.CodeType
    definition: Definition
    excerpt: Excerpt
    companions: Sequence[Excerpt] = ()
    """All that came in the same snapshot, if it came in one."""


_found: weakref.WeakKeyDictionary[types.FunctionType, _Found] = weakref.WeakKeyDictionary()
"""A function keeps working after its file is edited, or its doctest has ended."""


def definition_of(function: types.FunctionType) -> Definition:
    return _find(function).definition


def excerpt_of(function: types.FunctionType) -> Excerpt:
    return _find(function).excerpt


def remember(
    function: types.FunctionType,
    definition: Definition,
    excerpt: Excerpt,
    companions: Sequence[Excerpt],
) -> None:
    """For a function whose file is not here."""
    _found[function] = _Found(function.__code__, definition, excerpt, companions)


def line_at(file: str, line: int, task: types.FunctionType | None = None) -> str:
    """For an error in a task or its helpers. The file of that name may by now be another."""
    found = _found.get(task) if task else None
    for excerpt in (found.excerpt, *found.companions) if found else ():
        lines = excerpt.text.split("\n")
        if excerpt.file == file and 0 <= line - excerpt.line < len(lines):
            return lines[line - excerpt.line].strip()
    return linecache.getline(file, line).strip()


def compile_excerpt(excerpt: Excerpt) -> tuple[Definition, types.CodeType]:
    """Runs nothing. In the code, the variables of enclosing functions are globals."""
    file, line, text = excerpt
    is_lambda = text.startswith("lambda")
    # Both forms add a line in front. Neither minds how the text is indented.
    before = "if 1:\n" if text[:1].isspace() else "\n"
    tree = ast.parse(f"(\n{text})" if is_lambda else before + text, file)
    ast.increment_lineno(tree, line - 2)
    definition = next(n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda))
    flags = __future__.annotations.compiler_flag
    module = compile(_alone(definition), file, "exec", flags, dont_inherit=True, optimize=0)
    name = getattr(definition, "name", "<lambda>")
    return definition, [c for c in module.co_consts if getattr(c, "co_name", None) == name][-1]


def outer_names(code: types.CodeType) -> list[str]:
    steps = (step for inner in _codes(code) for step in dis.get_instructions(inner))
    return sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})


def _alone(node: Definition) -> ast.Module:
    statement = ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node
    return ast.Module([statement], [])


def _find(function: types.FunctionType) -> _Found:
    code = function.__code__
    if (found := _found.get(function)) is None or found.code is not code:
        file = code.co_filename
        text = "".join(linecache.getlines(file, function.__globals__)) or _source(code)
        try:
            node = _definition(code, file, text)
        except Refusal:  # the lines may be from before the file was edited and loaded again
            linecache.checkcache(file)
            text = "".join(linecache.getlines(file, function.__globals__)) or text
            node = _definition(code, file, text)
        own = "\n".join(text.split("\n")[code.co_firstlineno - 1 : node.end_lineno])
        if isinstance(node, ast.Lambda):
            own = ast.get_source_segment(text, node) or own
        found = _found[function] = _Found(code, node, Excerpt(file, code.co_firstlineno, own))
    return found


def _source(code: types.CodeType) -> str:
    try:
        return "".join(inspect.findsource(code)[0])
    except OSError:
        return ""


@functools.lru_cache(maxsize=1024)
def _definition(code: types.CodeType, file: str, text: str) -> Definition:
    found = [
        node
        for node in _definitions(text).get(code.co_firstlineno, ())
        if _is_source_of(node, code)
    ]
    if len(found) > 1:  # lambdas that are alike, on one line
        columns = [start for _, _, start, _ in code.co_positions() if start]
        found = [node for node in found if columns and node.col_offset <= min(columns)][
            -1:
        ] or found
    if not found:
        why = (
            "its file has changed since it was loaded: load it again"
            if text
            else "write it in a file or a notebook"
        )
        raise Refusal(f"the source of '{code.co_name}' cannot be found; {why}")
    return found[0]


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[int, list[Definition]]:
    """By their first lines."""
    found = collections.defaultdict(list)
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            found[min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))].append(node)
    return found


def _is_source_of(node: Definition, code: types.CodeType) -> bool:
    """A file can be edited after it was run, and its new text would then give other answers."""
    if getattr(node, "name", "<lambda>") != code.co_name:
        return False
    if any(
        name.startswith("@")
        for inner in _codes(code)
        for name in (*inner.co_names, *inner.co_varnames)
    ):
        return True  # pytest has rewritten its assertions
    try:
        flags = code.co_flags & __future__.annotations.compiler_flag
        module = compile(_alone(node), "", "exec", flags, dont_inherit=True)
    except SyntaxError:  # it has `nonlocal`, which is refused later
        return True
    own = [
        c for c in module.co_consts if isinstance(c, types.CodeType) and c.co_name == code.co_name
    ]
    return _fingerprint(own[-1]) == _fingerprint(code)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _fingerprint(code: types.CodeType) -> object:
    """What does not depend on where it was compiled, such as whether a name is a global."""
    steps = [step for inner in _codes(code) for step in dis.get_instructions(inner)]
    names = {
        n
        for c in _codes(code)
        for n in (*c.co_names, *c.co_varnames, *c.co_freevars, *c.co_cellvars)
    }
    is_constant = ("LOAD_CONST", "LOAD_SMALL_INT")
    numbers = [
        repr(s.argval)
        for s in steps
        if s.opname in is_constant and isinstance(s.argval, int | float | complex)
    ]
    return names, [s.argrepr for s in steps if s.opname in _OPERATIONS], numbers


class Surroundings:
    """Notes each global, closure value and attribute that is used, to tell when one has changed."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, str], tuple[Callable[[], Any], Any, Any]] = {}

    def variable(self, function: types.FunctionType, name: str, is_watched: bool) -> Any:
        if name in (names := function.__code__.co_freevars):
            owner: Any = (function.__closure__ or ())[names.index(name)]
            fetch = functools.partial(_contents, owner)
        else:
            owner, fetch = (
                function.__globals__,
                functools.partial(function.__globals__.get, name, _MISSING),
            )
        value = self._watched(owner, name, fetch) if is_watched else fetch()
        if value is _MISSING and (value := getattr(builtins, name, _MISSING)) is _MISSING:
            raise Refusal(f"the name '{name}' is not defined")
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        fetch = functools.partial(getattr, owner, name, _MISSING)
        is_fixed = isinstance(owner, tuple | list | dict) or (
            library_of(owner) and not isinstance(owner, types.SimpleNamespace)
        )
        value = fetch() if is_fixed else self._watched(owner, name, fetch)
        if value is _MISSING:
            raise Refusal(f"{owner!r:.60} has no attribute '{name}'")
        return value

    def _watched(self, owner: Any, name: str, fetch: Callable[[], Any]) -> Any:
        value = fetch()
        self._seen[id(owner), name] = (fetch, value, _contents_of(value))
        return value

    def have_changed(self) -> bool:
        for fetch, value, contents in self._seen.values():
            now = fetch()
            if now is not value and not (type(now) is type(value) and _is_equal(now, value)):
                return True
            if contents is not None and _contents_of(now) != contents:
                return True
        return False


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _is_equal(one: Any, other: Any) -> bool:
    if isinstance(one, int | float | complex | str) or (
        hasattr(type(one), "itemsize") and not getattr(one, "shape", ())
    ):
        return repr(one) == repr(other)
    return isinstance(one, types.MethodType) and one == other


def _contents_of(value: Any) -> Any:
    """What can change in it without it being another object. An array's elements are not kept."""
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        return [
            repr(item)
            if isinstance(item, int | float | complex | str)
            else _contents_of(item) or _Identity(item)
            for item in items
        ]
    if isinstance(value, types.FunctionType):
        return [_Identity(part) for part in (value.__code__, value.__defaults__)]
    return None


class _Identity:
    def __init__(self, thing: Any) -> None:
        self._thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._thing is self._thing

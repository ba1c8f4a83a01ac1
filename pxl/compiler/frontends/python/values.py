"""The stand-ins for what is only known when a task runs. Any other value is itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from pxl.compiler import ir, trees, types

DType: TypeAlias = np.dtype[Any]

BOOL, INT64, UINT64, FLOAT32, FLOAT64 = map(np.dtype, ("?", "i8", "u8", "f4", "f8"))
PYTHON_TYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: np.dtype("c16")}


class Refusal(Exception):
    """What cannot be compiled, and what to write instead. It is shown with the user's line."""


class Kind(NamedTuple):
    dtype: DType
    is_weak: bool = False
    """Whether it is one of Python's own numbers, which take the dtype of what they meet."""

    @property
    def operand(self) -> Any:
        """What stands for it in `np.result_type`."""
        return self.dtype.type(0).item() if self.is_weak else self.dtype


@attrs.frozen(eq=False)
class Number:
    """Its nodes have no effects, and use only variables that never change."""

    kind: Kind
    node: ir.Node
    imag: ir.Node | None = None
    bounds: tuple[int, int] | None = None
    """Of an integer, if they are closer than its dtype's. Its node may then be narrower too."""
    linear: Mapping[ir.Variable | None, int] | None = None
    """An integer as a sum of multiples of variables, and under None a constant."""
    wide: ir.Node | None = None
    """The same as a `double`, for a total that is being kept in 64 bits."""

    @property
    def dtype(self) -> DType:
        return self.kind.dtype


Size: TypeAlias = "int | Number"
Shape: TypeAlias = "tuple[Size, ...]"
Indices: TypeAlias = "Sequence[Size]"


@attrs.define(eq=False)
class Buffer:
    """The memory under some arrays."""

    name: str
    is_parameter: bool = False
    is_changed: bool = False
    """Whether anything is stored in it after its first contents."""
    is_refilled: bool = False
    """Whether it is a variable's, and gets each new value of that."""
    is_inferred: bool = False
    """Whether it is an output whose dtype follows from what is stored in it."""
    readers: set[Hashable] = attrs.field(factory=set)
    """The places where an array that is still to be worked out from it was given a name."""


@attrs.frozen(eq=False)
class Array:
    """An element is worked out, or loaded, each time that it is asked for."""

    shape: Shape
    dtype: DType
    get: Callable[[Indices], Any]
    put: Callable[[Indices, Any], None] | None = None
    buffer: Buffer | None = None
    """Set if it is a view of this."""
    sources: frozenset[tuple[Buffer, Array | None]] = frozenset()
    """What else it reads, each with the view, if it takes just that view's element at its index."""
    cost: int = 0
    is_scattered: bool = False
    """Whether two of its elements may be in the same place."""
    is_strided: bool = False
    """Whether numpy would have its elements apart or out of order, and copy to flatten it."""

    @property
    def reads(self) -> frozenset[tuple[Buffer, Array | None]]:
        return self.sources | {(self.buffer, self)} if self.buffer else self.sources

    @property
    def reads_anywhere(self) -> frozenset[tuple[Buffer, Array | None]]:
        return frozenset((buffer, None) for buffer, _ in self.reads)


@attrs.frozen(eq=False)
class Selection:
    """`array[mask]`, which reductions and arithmetic can use without packing it."""

    array: Array
    mask: Array


@attrs.frozen(eq=False)
class Record:
    """`field` gives an `Array` for each name, with no axes unless the field has some."""

    dtype: DType
    field: Callable[[str], Array]


@attrs.frozen(eq=False)
class Total:
    """Some or all of a `Sum`, `Min` or `Max`. Its array's `put` adds, and it has no `get`."""

    name: str
    how: str
    array: Array


@attrs.frozen(eq=False)
class Iteration:
    count: Size
    item: Callable[[Size], Any]


@attrs.frozen(eq=False)
class Object:
    """Something with methods and nothing else, each of which takes `state` first."""

    name: str
    state: Any
    methods: Mapping[str, Any]


@attrs.frozen(eq=False)
class Primitive:
    """A function of the compiler's own, which takes the `Builder` first."""

    function: Callable[..., Any]


@attrs.frozen(eq=False)
class Method:
    function: Any
    owner: Any


_STAND_INS = (Number, Array, Selection, Record, Total, Iteration, Object, Method)


def is_known(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_known, value))
    if isinstance(value, slice):
        return is_known((value.start, value.stop, value.step))
    return not isinstance(value, _STAND_INS)


def is_number(value: Any) -> bool:
    return isinstance(value, Number | int | float | complex | np.number | np.bool_ | np.datetime64)


def kind_of(value: Any) -> Kind:
    if isinstance(value, Number):
        return value.kind
    if isinstance(value, Selection):
        value = value.array
    if isinstance(value, Array | Record | np.generic) and value.dtype.kind not in "SUO":
        return Kind(value.dtype)
    if isinstance(value, int) and value >= 2**63:
        return Kind(UINT64, True)
    for kind, dtype in PYTHON_TYPES.items():
        if isinstance(value, kind):
            return Kind(dtype, True)
    raise Refusal(f"this needs a number or an array, not {describe(value)}")


def joined(*kinds: Kind) -> Kind:
    """One that can stand for any of them."""
    if Kind(UINT64, True) in kinds and all(k.is_weak and k.dtype.kind in "biu" for k in kinds):
        return Kind(UINT64, True)
    try:
        return Kind(np.result_type(*(k.operand for k in kinds)), all(k.is_weak for k in kinds))
    except TypeError:
        raise Refusal(f"no dtype holds both {kinds[0].dtype} and {kinds[-1].dtype}") from None


def describe(value: Any) -> str:
    if isinstance(value, Total):
        return f"the total '{value.name}', which a task cannot read"
    if isinstance(value, Array):
        return f"an array of shape {spelled(value.shape)}"
    names = {
        Number: "a number",
        Selection: "an array",
        Record: "a record",
        Iteration: "an iterator",
    }
    return names.get(type(value)) or getattr(value, "name", None) or f"a {type(value).__name__}"


def spelled(shape: Shape) -> str:
    sizes = ", ".join(str(n) if isinstance(n, int) else "n" for n in shape)
    return f"({sizes},)" if len(shape) == 1 else f"({sizes})"


def c_type(dtype: DType) -> types.Scalar:
    """What one is worked on as, or each part of it."""
    if dtype.kind in "mM":
        return types.LONG
    if dtype.kind in "fc":
        if (bits := np.finfo(dtype).bits) > 64:
            raise Refusal(f"no device has {dtype}: use float64")
        return types.DOUBLE if bits == 64 else types.FLOAT
    if dtype.kind not in "biu":
        raise Refusal(f"this needs a number, not a {dtype}")
    return types.scalar(dtype)


def limits(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    info = np.iinfo(dtype if dtype.kind in "iu" else INT64)
    return int(info.min), int(info.max)


def bounds(value: Any) -> tuple[int, int]:
    if isinstance(value, Number):
        return value.bounds or limits(value.dtype)
    return int(value), int(value)


def fits(span: tuple[int, int], dtype: DType) -> bool:
    low, high = limits(dtype)
    return low <= span[0] and span[1] <= high


def is_same(one: Size, other: Size) -> bool:
    """Whether two integers are surely equal."""
    if isinstance(one, Number) and isinstance(other, Number):
        return one is other or (one.linear is not None and one.linear == other.linear)
    return not (isinstance(one, Number) or isinstance(other, Number)) and one == other


def as_number(value: Any) -> Number:
    if isinstance(value, Number):
        return value
    if not is_number(value):
        raise Refusal(f"this needs one number, not {describe(value)}")
    kind = kind_of(value)
    ctype = c_type(kind.dtype)
    if kind.dtype.kind in "fc":
        parts = [_real(float(part), ctype) for part in (value.real, value.imag)]
        return Number(kind, parts[0], parts[1] if kind.dtype.kind == "c" else None)
    whole = int(value.view("i8") if kind.dtype.kind in "mM" else value)
    if not -(2**63) <= whole < 2**64:
        raise Refusal(f"{whole} does not fit in 64 bits")
    node = trees.number(whole)
    if ctype == types.BOOL:
        node = ir.Literal("true" if whole else "false", whole, types.BOOL)
    if not -(2**63) < whole < 2**63:
        node = (
            ir.Literal(f"{whole}UL", whole, types.ULONG)
            if whole > 0
            else ir.Literal("LONG_MIN", whole, types.LONG)
        )
    return Number(kind, node, None, (whole, whole), {None: whole})


def _real(value: float, ctype: types.Scalar) -> ir.Node:
    if math.isfinite(value):
        return ir.Literal(repr(value) + ("f" if ctype == types.FLOAT else ""), value, ctype)
    text = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return trees.cast(ctype, ir.Literal(text, None, types.FLOAT))

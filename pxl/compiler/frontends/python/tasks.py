"""Makes the tree of a Python task, for one set of dtypes and row shapes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from pxl.compiler import ir, trees, types
from pxl.compiler.extents import Extent
from pxl.compiler.frontends.python import arrays, extras, integers, library, sources, storage
from pxl.compiler.frontends.python.builder import Builder
from pxl.compiler.frontends.python.calls import Interpreter
from pxl.compiler.frontends.python.declarations import Channel, Declaration
from pxl.compiler.frontends.python.frames import Frame
from pxl.compiler.frontends.python.statements import Flow
from pxl.compiler.frontends.python.values import (
    BOOL,
    INT64,
    Array,
    Buffer,
    DType,
    Indices,
    Kind,
    Number,
    Refusal,
    Shape,
    Size,
    bounds,
    describe,
    fits,
    is_known,
    is_number,
    joined,
    kind_of,
)
from pxl.compiler.passes.spreading import spread
from pxl.compiler.signature import WRITTEN, Parameter, Role, Signature
from pxl.errors import BuildError

_MAX_PASSES = 100


class Given(NamedTuple):
    """What a call has for one input."""

    dtype: DType
    is_split: bool
    """Whether each task has its own part of it."""
    is_weak: bool = False


class Length(NamedTuple):
    """An axis whose length is only passed at run time."""

    least: int
    most: int


@attrs.frozen
class Compiled:
    task: ir.Task
    names: Mapping[str, str]
    """The user's name for each of its parameters."""
    text: str
    """The types that it needs defined."""
    constants: Mapping[str, Any]
    around: sources.Surroundings
    compiled_in: frozenset[str]
    """The scalars and axes that it had to know."""


def compile_task(
    declaration: Declaration,
    given: Mapping[str, Given],
    values: Mapping[str, Any],
    sizes: Mapping[str, int | Length],
    lengths: Mapping[str, int],
    dtypes: Mapping[str, DType],
) -> Compiled:
    """Inputs that are not `given` have their `values` compiled in. So may a scalar that is, and a
    `Length` that is among the `lengths`, if the code needs them. `dtypes` are outputs' own."""
    lessons: dict[Hashable, Any] = {}
    library.load()
    with trees.deep():
        for _ in range(_MAX_PASSES):
            b = Builder(lessons)
            attempt = _Pass(b, declaration, sizes, lengths, dtypes)
            try:
                attempt.run(given, values)
            except Refusal as refusal:
                if b.is_too_long or not (b.has_learnt or attempt.settle_weak_outputs()):
                    raise refused(b.at, str(refusal), declaration.function) from None
            if not (b.has_learnt or attempt.settle_weak_outputs()):
                return attempt.finish()
    raise refused(
        declaration.at, "the types of its variables do not settle: convert them with astype"
    )


def refused(at: ir.Position, message: str, function: Any = None) -> BuildError:
    line = sources.line_at(at.file, at.line, function)
    return at.error(f"{message}\n    {line}" if line else message)


class _Pass:
    def __init__(
        self,
        b: Builder,
        declaration: Declaration,
        sizes: Mapping[str, int | Length],
        lengths: Mapping[str, int],
        dtypes: Mapping[str, DType],
    ) -> None:
        self._b, self._declaration, self._dtypes = b, declaration, dtypes
        b.at, b.constant = declaration.at, self._constant
        self._around = sources.Surroundings()
        self._parameters: dict[str, Parameter] = {}
        self._variables: dict[str, ir.Variable] = {}
        self._constants: dict[int, tuple[str, Any, Array]] = {}
        self._outputs: dict[str, Array | None] = {}
        self._sizes: dict[str, Size] = {}
        self._extents: dict[Size, str] = {}
        for name, size in sizes.items():
            is_passed = isinstance(size, Length) and not b.lessons.get(("known", name))
            self._sizes[name] = (
                self._length(name, size, name in lengths)
                if isinstance(size, Length) and is_passed
                else lengths[name]
            )

    def _length(self, name: str, size: Length, can_be_known: bool) -> Number:
        variable = ir.Variable(f"n{len(self._variables)}", types.INDEX, ir.Storage.SIZE)
        self._variables[variable.name] = variable
        if can_be_known:
            self._b.origins[variable] = ("known", name)
        node = trees.cast(integers.working_type(integers.WEAK, size), ir.Name(variable))
        length = Number(integers.WEAK, node, None, tuple(size), {variable: 1})  # type: ignore[arg-type]
        self._extents[length] = variable.name
        return length

    def run(self, given: Mapping[str, Given], values: Mapping[str, Any]) -> None:
        b, declaration = self._b, self._declaration
        interpreter, variables = Interpreter(b, self._around), dict[str, Any]()
        for name, axes in declaration.inputs.items():
            if name in given and not b.lessons.get(("known", name)):
                variables[name] = self._input(name, given[name], self._shape(axes), name in values)
            else:
                variables[name] = (
                    b.constant(value) if isinstance(value := values[name], np.ndarray) else value
                )
        for name, axes in declaration.outputs.items():
            self._outputs[name] = output = self._output(name, axes)
            if declaration.takes_outputs and output:
                variables[name] = output if axes else self._as_row(output)
        for name, extra in declaration.extras.items():
            if isinstance(extra, Channel):
                variable = self._declare(name, Role.MESSAGE, extra.dtype, ())
                variables[name] = extras.channel(name, variable, self._parameters[name].element)
            else:
                variable = self._declare(name, Role.SUM, extra.dtype, extra.shape, extra.how)
                variables[name] = extras.total(b, name, variable, extra)
        frame = Frame(declaration.function, sources.definition_of(declaration.function), variables)
        interpreter.enter(frame, Flow(self._give_back))
        if conflict := b.aliases.conflict():
            b.at, name = conflict
            what = f"'{name}'" if name.isidentifier() and name != "return" else "this"
            raise Refusal(
                f"{what} would be another name for an array that changes, on only some paths or "
                "iterations: assign a .copy(), or store into it with [:] = ..."
            )

    def _as_row(self, output: Array) -> Array:
        """An output with no axes is written as `out[0]`."""
        put = output.put
        assert put
        return attrs.evolve(
            output, shape=(1,), get=lambda at: output.get(()), put=lambda at, value: put((), value)
        )

    def _shape(self, axes: tuple[str | int, ...]) -> Shape:
        return tuple(axis if isinstance(axis, int) else self._sizes[axis] for axis in axes)

    def _declare(
        self, name: str, role: Role, dtype: DType, shape: Shape, how: str = "sum"
    ) -> ir.Variable:
        extents = tuple(
            Extent.parse(str(n) if isinstance(n, int) else self._extents[n]) for n in shape
        )
        own = (
            f"p{len(self._parameters)}_{name}"
            if name.isascii() and name.isidentifier()
            else f"p{len(self._parameters)}"
        )
        try:
            parameter = Parameter(own, role, storage.element_for(dtype), extents, combination=how)
        except (TypeError, ValueError) as error:
            raise Refusal(f"'{name}' has dtype {dtype}, which no device can use: {error}") from None
        self._parameters[name] = parameter
        trees.declare([parameter], self._variables, storage.type_of)
        return self._variables[own]

    def _memory(self, name: str, role: Role, dtype: DType, shape: Shape) -> Array:
        variable, buffer = self._declare(name, role, dtype, shape), Buffer(name, is_parameter=True)
        buffer.is_changed = role in WRITTEN
        dtype = self._parameters[name].element.dtype
        return storage.stored(
            self._b,
            shape,
            dtype,
            buffer,
            lambda at: storage.parts(storage.place(variable, at), dtype),
        )

    def _input(self, name: str, given: Given, shape: Shape, can_be_known: bool) -> Any:
        role = Role.IN if given.is_split else Role.WHOLE if shape else Role.SCALAR
        array = self._memory(
            name, Role.INOUT if self._b.lessons.get(("written", name)) else role, given.dtype, shape
        )
        if shape:
            return array
        if can_be_known:
            self._b.origins[self._variables[self._parameters[name].name]] = ("known", name)
        value = array.get(())
        return (
            attrs.evolve(value, kind=Kind(value.dtype, given.is_weak))
            if isinstance(value, Number)
            else value
        )

    def _constant(self, value: Any) -> Any:
        if not value.shape:
            return value[()]
        if id(value) not in self._constants:
            name = f"the constant {len(self._constants)}"
            array = self._memory(name, Role.WHOLE, value.dtype, value.shape)
            self._constants[id(value)] = (name, value, Array(array.shape, array.dtype, array.get))
        return self._constants[id(value)][2]

    # Outputs.

    def _output(self, name: str, axes: tuple[str | int, ...]) -> Array | None:
        """None until a pass has shown its shape."""
        b = self._b
        for axis in axes:
            if isinstance(axis, str) and axis not in self._sizes:
                if self._declaration.takes_outputs:
                    raise Refusal(
                        f"no argument gives the length {axis}: "
                        f"pass out=, or extents={{'{axis}': ...}}"
                    )
                if ("length", axis) not in b.lessons:
                    return None
                self._sizes[axis] = b.lessons["length", axis]
        if name in self._dtypes:
            return self._memory(name, Role.OUT, self._dtypes[name], self._shape(axes))
        kind = b.lessons.get(("dtype", name), Kind(BOOL, True))
        array = self._memory(
            name, Role.OUT, BOOL if kind.is_weak else kind.dtype, self._shape(axes)
        )
        assert array.buffer
        array.buffer.is_inferred = True

        def get(at: Indices) -> Any:
            b.learn(("read", name))
            return (
                attrs.evolve(arrays.stand_in(kind.dtype), kind=kind)
                if kind.is_weak
                else array.get(at)
            )

        def put(at: Indices, value: Any) -> None:
            new = kind_of(value) if not isinstance(value, tuple) else kind
            new = new if new.dtype.names or kind == Kind(BOOL, True) else joined(kind, new)
            if (
                kind == integers.WEAK
                and new.dtype.kind in "iu"
                and new.dtype.itemsize < 8
                and ("read", name) in b.lessons
            ):
                new = Kind(INT64)  # it starts as a Python integer, and then accumulates
            is_python = is_number(value) and kind_of(value) == integers.WEAK
            is_narrow = new.dtype.kind in "iu" and new.dtype.itemsize < 8
            is_returned = not self._declaration.takes_outputs
            if is_python and is_narrow and is_returned and not fits(bounds(value), new.dtype):
                new = Kind(INT64)  # on this path, Python would not have failed
            if new != kind:
                b.learn(("dtype", name), new)
                raise Refusal  # what follows would be worked out from the wrong dtype
            if not kind.is_weak and array.put:
                array.put(at, value)

        return attrs.evolve(array, get=get, put=put)

    def settle_weak_outputs(self) -> bool:
        """Those that only got Python's own numbers take numpy's default types."""
        b = self._b
        for name in self._outputs:
            kind = b.lessons.get(("dtype", name))
            if name not in self._dtypes and (kind is None or kind.is_weak):
                b.learn(("dtype", name), Kind(kind.dtype if kind else BOOL))
                return True
        return False

    def _give_back(self, value: Any) -> None:
        b, outputs = self._b, self._declaration.outputs
        if self._declaration.takes_outputs or not outputs:
            if value is not None and not any(value is output for output in self._outputs.values()):
                raise Refusal(
                    "this task has no result in its signature, or takes its outputs as "
                    "parameters: write a bare return"
                )
            return
        results = value if isinstance(value, tuple) and len(outputs) > 1 else (value,)
        if value is None or len(results) != len(outputs):
            given = "nothing" if value is None else f"{len(results)} results"
            raise Refusal(
                f"this path gives {given}, but the task has {len(outputs)}: "
                "end each path with a return"
            )
        for (name, axes), result in zip(outputs.items(), results, strict=True):
            is_record = isinstance(result, tuple) and self._dtypes.get(name, BOOL).names
            result = result if is_number(result) or is_record else arrays.as_array(b, result)
            if isinstance(result, Array) and len(result.shape) != len(axes):
                raise Refusal(
                    f"this gives {describe(result)}, but the signature has {len(axes)} axes "
                    "for it: name them, as in '(n)->(n)'"
                )
            if (output := self._outputs[name]) is None:
                for axis, size in zip(axes, arrays.as_array(b, result).shape, strict=False):
                    if isinstance(axis, str) and axis not in self._sizes:
                        b.learn(
                            ("length", axis),
                            size
                            if is_known(size)
                            else b.known(size, f"the length {axis} of a result"),
                        )
                raise Refusal(
                    "this gives one number, so nothing says how long the result is: return an array"
                )
            try:
                arrays.assign(b, output, result)
            except Refusal:
                # The other results do not depend on this one, so one pass can learn all dtypes.
                if not b.has_learnt:
                    raise

    def finish(self) -> Compiled:
        declaration, b = self._declaration, self._b
        order = [
            name for name in (*declaration.order, *self._parameters) if name in self._parameters
        ]
        parameters = {name: self._parameters[name] for name in order}
        name = (
            declaration.name
            if declaration.name.isascii() and declaration.name.isidentifier()
            else "task"
        )
        task = ir.Task(
            Signature(name, tuple(parameters.values())),
            (),
            self._variables,
            trees.block(*b.statements),
        )
        records = {
            p.element.c_type: p.element for p in parameters.values() if p.element.dtype.names
        }
        return Compiled(
            spread(task),
            {parameter.name: name for name, parameter in parameters.items()},
            "".join(map(storage.type_definition, records.values())),
            {name: value for name, value, _ in self._constants.values()},
            self._around,
            frozenset(key[1] for key in b.lessons if isinstance(key, tuple) and key[0] == "known"),
        )

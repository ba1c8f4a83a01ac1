"""Random C tasks, each with a Python function that does the same, one statement after another.

A team task has no races and combines all that its members own, so a team of one is its meaning.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs
from random_values import (
    INTEGERS,
    KINDS,
    REALS,
    State,
    Value,
    Values,
    binary,
    bits_of,
    cast,
    choice,
    convert,
    is_signed,
    literal,
    logical,
    masked,
    variable,
)

RECORDS = {
    "Record": {".a": "short", ".b": "double", ".c": "uchar", ".d": "int"},
    "float2": {".x": "float", ".y": "float"},
}
BINS, COLUMNS, TABLE = 5, 3, 11


class Jump(Exception):
    """`break`, `continue`, `return` or `fail`, with the value that goes with it."""


class Code(NamedTuple):
    text: str
    run: Callable[[State], object]


class Place(NamedTuple):
    text: str
    kind: str
    find: Callable[[State], tuple[Any, Any]]
    """Gives what holds it, and its key there."""

    @property
    def value(self) -> Value:
        def get(state: State) -> Any:
            holder, key = self.find(state)
            return holder[key]

        return Value(self.text, self.kind, bits_of(self.kind), get)

    def assigned(self, value: Value, text: str = "") -> Value:
        def get(state: State) -> Any:
            number, (holder, key) = convert(value.get(state), self.kind), self.find(state)
            holder[key] = number
            return number

        return Value(text or f"({self.text} = {value.text})", self.kind, bits_of(self.kind), get)


@attrs.frozen
class Array:
    name: str
    kind: str
    lengths: tuple[Value, ...]
    role: str = "local"

    @property
    def fields(self) -> dict[str, str]:
        return RECORDS.get(self.kind, {"": self.kind})

    @property
    def declaration(self) -> str:
        star = "*" if self.role in ("out", "inout", "sum") and not self.lengths else ""
        return f"{self.kind} {star}{self.name}{''.join(f'[{n.text}]' for n in self.lengths)}"

    def at(self, indices: Sequence[Value], field: str = "") -> Place:
        def find(state: State) -> tuple[Any, Any]:
            flat = 0
            for index, length in zip(indices, self.lengths, strict=True):
                flat = flat * length.get(state) + index.get(state)
            holder = state[self.name + field]
            return (holder[0], holder[1] + flat) if self.role == "pointer" else (holder, flat)

        text = self.name + "".join(f"[{index.text}]" for index in indices)
        text = text if indices or self.role == "in" else f"(*{text})"
        return Place(text + field, self.fields[field], find)


@attrs.frozen
class Scope:
    """What code may use where it stands."""

    values: tuple[Value, ...] = ()
    variables: tuple[Place, ...] = ()
    readable: tuple[Array, ...] = ()
    writable: tuple[Array, ...] = ()
    jumps: tuple[str, ...] = ()
    indices: tuple[tuple[Value, Value], ...] = ()
    """Loop counters, each with the length that it stays below."""
    has_effects: bool = False
    result: str = ""
    """The type that `return` gives."""
    depth: int = 0


class Helper(NamedTuple):
    name: str
    result: str
    kinds: Sequence[str]
    pointed: str
    """The type of the private array that it takes first, and may change, if any."""
    body: Code

    def called(self, given: Sequence[Value], pointer: Value | None = None) -> Value:
        def get(state: State) -> Any:
            own = {f"p{k}": convert(v.get(state), self.kinds[k]) for k, v in enumerate(given)}
            try:
                self.body.run(own | {"q": pointer and pointer.get(state)})
            except Jump as jump:
                return convert(jump.args[1], self.result)

        texts = ", ".join(value.text for value in [pointer, *given] if value)
        return Value(f"{self.name}({texts})", self.result, bits_of(self.result), get)


def joined(parts: Sequence[Code], head: str | None = None) -> Code:
    """With a `head`, they are in braces."""

    def run(state: State) -> None:
        for part in parts:
            part.run(state)

    text = "\n".join(part.text for part in parts if part.text)
    inside = text.replace("\n", "\n    ")
    return Code(text if head is None else f"{head} {{\n    {inside}\n}}".lstrip(), run)


def done(value: Value) -> Code:
    return Code(f"{value.text};", value.get)


def when(test: Value, then: Code, otherwise: Code | None = None) -> Code:
    text = joined([then], f"if ({test.text})").text
    text += joined([otherwise], "else").text.replace("else", " else", 1) if otherwise else ""
    other = otherwise or joined([])
    return Code(text, lambda state: (then if test.get(state) else other).run(state))


def goes_on(body: Code, state: State, caught: Sequence[str] = ("break", "continue")) -> bool:
    try:
        body.run(state)
    except Jump as jump:
        if jump.args[0] not in caught:
            raise
        return bool(jump.args[0] == "continue")
    return True


def counted(head: str, index: str, count: Value, body: Code) -> Code:
    def run(state: State) -> None:
        state[index] = 0
        while state[index] < count.get(state) and goes_on(body, state):
            state[index] += 1

    return Code(joined([body], head).text, run)


def named(name: str, kind: str) -> Place:
    return Place(name, kind, lambda state: (state, name))


def declared(place: Place, value: Value) -> Code:
    return Code(f"{place.kind} {place.text} = {value.text};", place.assigned(value).get)


class Statements:
    """Makes statements that mean the same in a plain task, a helper and a team's block."""

    def __init__(self, rng: random.Random) -> None:
        self.rng, self.scope, self.values = rng, Scope(), Values(rng, self._leaf)
        self.helpers: list[Helper] = []
        self.sums: list[Array] = []
        self.channel = ""
        """The type of the messages, if there are any."""
        self._count = 0

    def name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    @contextlib.contextmanager
    def inside(self, **changes: Any) -> Iterator[None]:
        outer, self.scope = self.scope, attrs.evolve(self.scope, **changes)
        yield
        self.scope = outer

    def add(self, **more: Any) -> None:
        grown: dict[str, Any] = {
            name: (*getattr(self.scope, name), new) for name, new in more.items()
        }
        self.scope = attrs.evolve(self.scope, **grown)

    def value_for(self, kind: str, depth: int = 2) -> Value:
        return self.values.fitting(kind, self.values.any(depth))

    def index(self, length: Value, depth: int) -> Value:
        rng = self.rng
        counters = [index for index, end in self.scope.indices if end.text == length.text]
        if counters and rng.random() < 0.75:
            index, last = rng.choice(counters), binary("-", length, literal(1))
            return rng.choice([index, index, index, binary("-", last, index)])
        if depth < 0 or rng.random() < 0.3:
            return binary("%", literal(rng.randrange(40)), length)
        return self.values.below(length, depth)

    def element(self, array: Array, depth: int = 0) -> Place:
        indices = [self.index(length, depth) for length in array.lengths]
        return array.at(indices, self.rng.choice([*array.fields]))

    def _leaf(self, depth: int) -> Value:
        rng, scope = self.rng, self.scope
        pure = [helper for helper in self.helpers if not helper.pointed]
        if pure and depth > 0 and rng.random() < 0.2:
            helper = rng.choice(pure)
            return helper.called([self.value_for(kind, 0) for kind in helper.kinds])
        rows = [array for array in scope.readable if len(array.lengths) == 1]
        if scope.indices and rows and rng.random() < 0.1:  # a neighbour, if there is one
            array, (index, _) = rng.choice(rows), rng.choice(scope.indices)
            near, zero = binary("+", index, literal(rng.randint(-2, 2))), literal(0)
            test = logical("&&", binary(">=", near, zero), binary("<", near, array.lengths[0]))
            return choice(test, array.at([near], rng.choice([*array.fields])).value, zero)
        if scope.readable and rng.random() < 0.45:
            return self.element(rng.choice(scope.readable), depth - 1 + (rng.random() < 0.3)).value
        known = [*scope.values, *(place.value for place in scope.variables)]
        return rng.choice(known[-4:] if rng.random() < 0.5 else known)

    def several(self, count: int) -> Code:
        return joined([self.statement() for _ in range(count)])

    def nested(self, **changes: Any) -> Code:
        with self.inside(depth=self.scope.depth + 1, **changes):
            return self.several(self.rng.randint(1, 3))

    def statement(self) -> Code:
        scope = self.scope
        makers: list[Callable[[], Code | None]]
        makers = [self.declaration, self.store, self.store, self.store, self._sequenced]
        makers += [self._pointer, self._call] * (self.rng.random() < 0.5)
        if scope.depth < 3:
            makers += [self._branch, self._branch, self._loop, self._loop]
            makers += [self._switch, self._local_array] * (self.rng.random() < 0.5)
        makers += [self.jump] * len({*scope.jumps} - {"fail"})
        makers += [self.jump] * ("fail" in scope.jumps)
        makers += [self._effect] * (2 * scope.has_effects)
        return self.rng.choice(makers)() or self.store() or self.declaration()

    def declaration(self) -> Code:
        place = named(self.name("v"), self.rng.choice(KINDS))
        code = declared(place, self.value_for(place.kind))
        self.add(variables=place)
        return code

    def _local_array(self) -> Code:
        kind, size = self.rng.choice(KINDS), self.rng.choice([2, 4, 9])
        array = Array(self.name("a"), kind, (literal(size),))
        first = [self.value_for(kind, 0) for _ in range(self.rng.randint(1, 2))]

        def run(state: State) -> None:
            numbers = [*(value.get(state) for value in first), *[0] * size][:size]
            state[array.name] = [convert(number, kind) for number in numbers]

        self.add(readable=array, writable=array)
        return Code(f"{array.declaration} = {{{', '.join(v.text for v in first)}}};", run)

    def _target(self) -> Place | None:
        rng, scope = self.rng, self.scope
        if scope.writable and (not scope.variables or rng.random() < 0.5):
            return self.element(rng.choice(scope.writable), rng.randrange(2))
        return rng.choice(scope.variables) if scope.variables else None

    def store(self, place: Place | None = None) -> Code | None:
        if (place := place or self._target()) is None:
            return None
        if place.kind in REALS or self.rng.random() < 0.4:
            return done(place.assigned(self.value_for(place.kind)))
        can_overflow = place.kind in ("int", "long")
        sign = self.rng.choice(["^", "^", "|", "/", ">>", *([] if can_overflow else "++-*")])
        value = self.values.integer(2)
        if sign in ("/", ">>"):
            value = binary("+", masked(value, 3), literal(1))
        elif sign in "+-*":
            value = self.values.small(value, 14)
        new = binary(sign, place.value, value)
        return done(place.assigned(new, f"{place.text} {sign}= {value.text}"))

    def _sequenced(self) -> Code | None:
        """An assignment within an expression, which may not be reached."""
        if len(self.scope.variables) < 2:
            return None
        rng, (one, other) = self.rng, self.rng.sample(self.scope.variables, 2)
        change = one.assigned(self.value_for(one.kind, 1))
        if one.kind in INTEGERS and one.kind not in ("int", "long") and rng.random() < 0.5:
            step = one.assigned(binary("+", one.value, literal(1)))
            change = one.value._replace(
                text=f"({one.text}++)", get=lambda state: (state[one.text], step.get(state))[0]
            )
        if rng.random() < 0.5:
            value = logical(rng.choice(["&&", "||"]), self.values.test(), change)
        else:
            value = choice(self.values.test(), change, literal(3))
        return done(other.assigned(self.values.fitting(other.kind, value)))

    def _address(self, array: Array) -> Value:
        """Of two elements."""
        start = self.values.below(binary("-", array.lengths[0], literal(1)), 0)
        text = self.rng.choice(["&{}[{}]", "{} + {}"]).format(array.name, start.text)
        return Value(text, "", 0, lambda state: (state[array.name], start.get(state)))

    def _pointer(self) -> Code | None:
        arrays = [a for a in self.scope.writable if a.role == "local"]
        if not arrays:
            return None
        array = self.rng.choice(arrays)
        pointer = Array(self.name("q"), array.kind, (literal(2),), "pointer")
        address = self._address(array)
        self.add(readable=pointer, writable=pointer)
        text = f"{array.kind} *{pointer.name} = {address.text};"
        return Code(text, lambda state: state.update({pointer.name: address.get(state)}))

    def _call(self) -> Code | None:
        if not (helpers := [helper for helper in self.helpers if helper.pointed]):
            return None
        helper = self.rng.choice(helpers)
        array = Array(self.name("a"), helper.pointed, (literal(4),))
        start = Code(f"{array.declaration} = {{0}};", lambda s: s.update({array.name: [0] * 4}))
        given = [self.value_for(kind, 1) for kind in helper.kinds]
        result = named(self.name("v"), helper.result)
        code = declared(result, helper.called(given, self._address(array)))
        self.add(readable=array, writable=array, variables=result)
        return joined([start, code])

    def _branch(self) -> Code:
        test, then = self.values.test(), self.nested()
        return when(test, then, self.nested() if self.rng.random() < 0.4 else None)

    def _loop(self) -> Code:
        rng, index = self.rng, variable(self.name("k"), "int", 8)
        counts = [n for array in self.scope.readable for n in array.lengths]
        if self.scope.indices or not counts or rng.random() < 0.4:
            counts = [cast("int", masked(self.values.integer(), 3)), literal(rng.randint(1, 4))]
        # The count is kept, since the body may change what it came from.
        count, k = rng.choice(counts), index.text
        end = named(self.name("end"), "int")
        body = (
            self.nested(
                values=(*self.scope.values, index),
                indices=(*self.scope.indices, (index, count)),
                jumps=(*self.scope.jumps, "break", "continue"),
            )
            if (form := rng.randrange(4))
            else None
        )
        if body is None:
            body = self.nested(jumps=(*self.scope.jumps, "break", "continue"))
            loop = counted("do", k, binary("|", end.value, literal(1)), body)
            loop = loop._replace(
                text=f"int {k} = 0;\n{loop.text} while (++{k} < ({end.text} | 1));"
            )
        elif form == 1:
            loop = counted(f"int {k} = -1;\nwhile (++{k} < {end.text})", k, end.value, body)
        elif count.text.isalnum():
            return counted(f"for (int {k} = 0; {k} < {count.text}; {k}++)", k, count, body)
        else:
            loop = counted(f"for (int {k} = 0; {k} < {end.text}; {k}++)", k, end.value, body)
        return joined([declared(end, count), loop], "")

    def _switch(self) -> Code:
        rng, value = self.rng, masked(self.values.integer(), 3)
        labels = rng.sample([0, 1, 2, 3, None], rng.randint(1, 3))
        cases = [self.nested(jumps=(*self.scope.jumps, "break")) for _ in labels]
        cases = [
            joined([joined([case], ""), *[self._leave("break")] * rng.randrange(2)])
            for case in cases
        ]

        def run(state: State) -> None:
            label = number if (number := value.get(state)) in labels else None
            if label in labels:
                goes_on(joined(cases[labels.index(label) :]), state, ["break"])

        heads = ["default" if label is None else f"case {label}" for label in labels]
        text = "\n".join(f"{head}: {case.text}" for head, case in zip(heads, cases, strict=True))
        return Code(joined([Code(text, run)], f"switch ({value.text})").text, run)

    def _leave(self, keyword: str, value: Value | None = None) -> Code:
        def run(state: State) -> None:
            raise Jump(keyword, value and value.get(state))

        text = f"{keyword} {value.text};" if value else f"{keyword};"
        return Code(f"pxl_fail({value.text});" if value and keyword == "fail" else text, run)

    def jump(self) -> Code:
        keyword, test, value = self.rng.choice(self.scope.jumps), self.values.test(), None
        if keyword in ("fail", "return"):  # rarely, or little else would run
            rare = binary("==", masked(self.values.integer(), 7), literal(5))
            test = logical("&&", test, rare) if not self.scope.result else test
            value = self.value_for(self.scope.result, 1) if self.scope.result else None
        if keyword == "fail":
            value = cast("uchar", self.values.integer(0))
        return when(test, self._leave(keyword, value))

    def _effect(self) -> Code | None:
        if self.channel and self.rng.random() < 0.4:
            kind, sent = self.channel, self.value_for(self.channel, 1)
            return Code(
                f"pxl_emit(m, {sent.text});", lambda s: s["m"].append(convert(sent.get(s), kind))
            )
        if not self.sums:
            return None
        array = self.rng.choice(self.sums)
        place, value = self.element(array, 1), self.values.small(self.values.any(1), 12)
        if value.kind in ("uint", "ulong") or (value.kind in REALS and is_signed(array.kind)):
            value = cast("int", value) if self.rng.random() < 0.5 else value

        def run(state: State) -> None:
            holder, key = place.find(state)
            holder[key] += convert(value.get(state), array.kind)

        return Code(f"pxl_add(&{place.text}, {value.text});", run)

    def helper(self) -> str:
        rng, name, result = self.rng, self.name("helper"), self.rng.choice(KINDS)
        kinds = [rng.choice(KINDS) for _ in range(rng.randint(1, 2))]
        pointed = rng.choice(KINDS) if rng.random() < 0.5 else ""
        arrays = (Array("q", pointed, (literal(2),), "pointer"),) if pointed else ()
        given = tuple(named(f"p{k}", kind) for k, kind in enumerate(kinds))
        self.scope = Scope((), given, arrays, arrays, ("return",), result=result, depth=2)
        body = joined([self.several(3), self._leave("return", self.value_for(result))])
        self.helpers.append(Helper(name, result, kinds, pointed, body))
        listed = [f"{pointed} *q"] * len(arrays) + [f"{p.kind} {p.text}" for p in given]
        return joined([body], f"{result} {name}({', '.join(listed)})").text


class Program(Statements):
    """A task called `f`. Unless it `writes_all`, it may leave parts of its outputs as they were.

    The state that `body` runs on needs the parameters, the extent, `pxl_task` and a list `m`.
    """

    def __init__(self, seed: int, is_team: bool, extent: str, writes_all: bool) -> None:
        super().__init__(rng := random.Random(seed))
        self.is_team, self.length = is_team, variable(extent, "int", 8)
        helpers = [self.helper() for _ in range(rng.choice([0, 1, 1, 2]))]
        self.arrays, self.scalar = self._parameters(), rng.choice(KINDS)
        self.sums = [array for array in self.arrays if array.role == "sum"]
        self.channel = rng.choice(KINDS) if rng.random() < 0.3 else ""
        self._written = [array for array in self.arrays if array.role in ("out", "inout")]
        self.scope = Scope(
            (self.length, variable("pxl_task", "long", 40), variable("s", self.scalar)),
            readable=tuple(array for array in self.arrays if array.role in ("in", "whole")),
            jumps=rng.choice([(), (), ("return",), ("fail",), ("return", "fail")]),
        )
        parts = [self._scratch()] if is_team and extent == "N" and rng.random() < 0.5 else []
        for array in self._written:
            if array.role == "scratch" or (array.role == "out" and writes_all):
                parts.append(self._fill(array))
            self.add(readable=array)
        parts += [self.declaration() for _ in range(2)]
        if is_team:
            parts += [self._each(), *(self._step() for _ in range(rng.randint(1, 3)))]
        else:
            self.scope = attrs.evolve(self.scope, writable=tuple(self._written), has_effects=True)
            parts.append(self.several(rng.randint(3, 6)))
        self.body = joined([*parts, self._digest()])
        listed = [f"{array.role} {array.declaration}" for array in self.arrays]
        listed += [f"{self.scalar} s", *[f"message {self.channel} m"] * bool(self.channel)]
        head = f"{'team task' if is_team else 'task'} f({', '.join(listed)})"
        self.source = "\n".join([*helpers, joined([self.body], head).text])

    def _parameters(self) -> list[Array]:
        rng, row, kinds = self.rng, (self.length,), [*KINDS, *RECORDS]
        shapes = [(), row, row, (self.length, literal(COLUMNS)), (literal(TABLE),)]
        arrays = [
            Array("x", rng.choice(kinds), row, "in"),
            Array("u", rng.choice(kinds), rng.choice(shapes), "in"),
            Array("y", rng.choice(kinds), rng.choice([row, *shapes]), "out"),
            Array("digest", "ulong", (), "out"),
        ]
        others = [
            Array("w", rng.choice(KINDS), (literal(TABLE),), "whole"),
            Array("z", rng.choice(kinds), rng.choice(shapes), "inout"),
            Array("total", rng.choice(["long", "double"]), (), "sum"),
            Array("bins", rng.choice(["long", "double"]), (literal(BINS),), "sum"),
        ]
        return arrays + [array for array in others if rng.random() < 0.4]

    def _scratch(self) -> Code:
        array = Array("tile", self.rng.choice(KINDS), (self.length,), "scratch")
        self._written.insert(0, array)
        return Code(
            f"pxl_scratch({array.kind}, tile, N);", lambda s: s.update(tile=[None] * s["N"])
        )

    def _over(self, length: Value, body: Callable[[Value], Code], deals: bool) -> Code:
        index = variable(i := self.name("i"), "int", 8)
        head = f"for (int {i} = 0; {i} < {length.text}; {i}++)"
        with self.inside(depth=self.scope.depth + 1):
            self.add(values=index, indices=(index, length))
            return counted(
                f"pxl_each({i}, {length.text})" if deals else head, i, length, body(index)
            )

    def _once(self, code: Code) -> Code:
        return joined([code], "pxl_once") if self.is_team else code

    def _fill(self, array: Array, *indices: Value) -> Code:
        if rest := array.lengths[len(indices) :]:
            deals = self.is_team and not indices
            return self._over(rest[0], lambda i: self._fill(array, *indices, i), deals)
        places = [array.at(indices, field) for field in array.fields]
        code = joined([done(place.assigned(self.value_for(place.kind, 1))) for place in places])
        return code if indices else self._once(code)

    def _mixed(self, places: Sequence[Value]) -> Value:
        total = literal(0, "ulong")
        for value in places:
            value = binary("*", value, literal(4)) if value.kind in REALS else value
            total = binary("+", binary("*", total, literal(31)), cast("long", value))
        return total

    def _seen(self) -> list[Value]:
        """The variables and local arrays, which would otherwise often be dead code."""
        local = [array for array in self.scope.writable if array.role == "local"]
        elements = [array.at([literal(k)]).value for array in local for k in range(2)]
        return [*(place.value for place in self.scope.variables), *elements]

    def _digest(self) -> Code:
        digest = next(array for array in self.arrays if array.name == "digest")
        return self._once(done(digest.at([]).assigned(self._mixed(self._seen()))))

    # The parts of a team task.

    def _step(self) -> Code:
        rng = self.rng
        match rng.randrange(7):
            case 0:
                return self.several(2)
            case 1 | 2:
                shared = {"values": (*self.scope.values, *self._seen()), "variables": ()}
                jumps = tuple({*self.scope.jumps} & {"fail"})
                with self.inside(**shared, writable=tuple(self._written), jumps=jumps):
                    return self._once(self.nested(has_effects=True))
            case 3 if self.scope.depth == 0:
                test = self.values.test()
                with self.inside(depth=1):
                    return when(test, self._step())
            case 4 if self.scope.depth == 0:
                return self._over(literal(2), lambda _: self._step(), deals=False)
        return self._each()

    def _each(self) -> Code:
        rng, outer = self.rng, self.scope
        rows = [a for a in self._written if a.lengths and a.lengths[0] is self.length]
        own = [array for array in rows if rng.random() < 0.7]
        total = named(self.name("t"), rng.choice(["int", "long", "uint", "float", "double"]))
        best, at = (
            named(self.name("best"), rng.choice(["int", "float"])),
            named(self.name("at"), "int"),
        )
        how, result = rng.choice(["min", "max"]), named(self.name("v"), "long")
        can_fail = "fail" in outer.jumps and rng.random() < 0.3

        def body(index: Value) -> Code:
            self.scope = attrs.evolve(
                self.scope,
                values=(*self._seen(), *self.scope.values),
                variables=(),
                readable=tuple(array for array in outer.readable if array not in own),
                writable=(),
                jumps=("continue",),
                # Which other iterations run before one fails is up to the team.
                has_effects=not can_fail,
            )
            places = []
            for array in own:  # each iteration has its own part of these
                last = binary("-", binary("-", self.length, literal(1)), index)
                first = index if rng.random() < 0.8 else last
                rest = [literal(rng.randrange(COLUMNS))] * (len(array.lengths) - 1)
                places.append(array.at([first, *rest], rng.choice([*array.fields])))
                self.add(values=places[-1].value)
            code = [self.declaration(), self.several(rng.randint(0, 2))]
            if can_fail:
                rare = binary("==", cast("uchar", self.values.integer()), literal(5))
                code.append(when(rare, self._leave("fail", literal(7))))
            for place in places:
                store = done(place.assigned(self.value_for(place.kind)))
                code.append(store if rng.random() < 0.5 else when(self.values.test(), store))
            term = masked(self._mixed(self._seen()), 255)
            term = binary("+", cast("int", term), cast("char", self.values.integer()))
            new = binary("+", total.value, term)
            code.append(done(total.assigned(new, f"{total.text} += {term.text}")))
            is_better = binary("<" if how == "min" else ">", term, best.value)
            code.append(
                when(is_better, joined([done(best.assigned(term)), done(at.assigned(index))]))
            )
            return joined(code)

        start = literal(512 if how == "min" else -512)
        code = [declared(total, literal(0)), declared(best, start), declared(at, literal(-1))]
        code.append(self._over(self.length, body, deals=True))
        combined = [
            total.value._replace(text=f"pxl_sum({total.text})"),
            best.value._replace(text=f"pxl_{how}({best.text})"),
            at.value._replace(text=f"pxl_arg{how}({best.text}, {at.text})"),
        ]
        if rng.random() < 0.5:  # it then holds the same in each member, but in a place of its own
            code.append(done(total.assigned(combined[0])))
            combined[0] = total.value
            self.add(values=cast("long", total.value))
        code.append(declared(result, self._mixed(combined[: rng.randint(1, 3)])))
        self.add(variables=result)
        return joined(code)

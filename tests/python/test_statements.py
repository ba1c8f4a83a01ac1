"""Python's statements, calls and scopes in a task, against the plain function."""

import enum
import functools
import importlib.util
import math
import types
from typing import NamedTuple

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pxl

rng = np.random.default_rng(0)
ROWS = rng.normal(size=(37, 45)).astype(np.float32)
COUNTS = rng.integers(1, 60, 101)


def check(rt, function, signature, first, *shared, dtypes=True):
    """The first argument has a leading axis of tasks."""
    got = rt.map(pxl.task(signature)(function))(first, *shared)
    results = [function(row, *shared) for row in first]
    columns = zip(*results, strict=True) if isinstance(got, tuple) else [results]
    for own, column in zip(got if isinstance(got, tuple) else [got], columns, strict=True):
        assert_allclose(own, np.array(column), rtol=2e-4, atol=1e-5)
        assert not dtypes or own.dtype == np.array(column).dtype


def branches(x):
    if x > 40:
        kind, size = 2, x - 40
    elif 10 < x <= 40 and not x % 7 == 0:  # noqa: SIM201
        kind, size = 1, x
    else:
        return 0, x * 2
    return kind + (x in (41, 43)), size or -1


def collatz(n):
    steps: int = 0
    while True:
        if n == 1:
            break
        n = 3 * n + 1 if n & 1 else n >> 1
        steps += 1
    return steps


def primes(n):
    count = last = 0
    for k in range(2, n):
        for d in range(2, k):
            if k % d == 0:
                break
        else:
            count, last = count + 1, k
    return count, last


def fibonacci(n):
    a, b = 0, 1
    while (n := n - 1) > 0:
        a, b = b, a + b
    return a, n


def ranges(n):
    total = 0
    for k in range(n, -5, -3):
        if k % 2:
            continue
        total += k
    for k in reversed(range(1, n, n // 9 + 1)):
        total = total * 3 % 1000 - k
    return total, k


@pytest.mark.parametrize("function", [branches, collatz, primes, fibonacci, ranges])
def test_control_flow(rt, function):
    check(rt, function, None, COUNTS)


def first_above(x, level):
    for position, value in enumerate(x, 1):
        if value > level:
            return position, value
    return -1, np.float32(np.nan)


def previous(x, level):
    worst = x[0] * 0
    for i in range(len(x)):
        if i > 0:
            worst = max(worst, abs(x[i] - before))  # noqa: F821
        before = x[i] * level  # noqa: F841
    return worst, i


def pairs(x, level):
    total, (first, *rest) = 0.0, x[:3]
    for a, b in zip(x, reversed(x[1:]), strict=False):
        total += a * b
    for weight in (0.5, 2, level):
        total -= weight * first
    return total, rest[1]


def nested(x, level):
    def scaled(v, by=2):
        return v * by + level

    twice = lambda f, v: f(f(v))  # noqa: E731
    return twice(scaled, x[0]), max([scaled(x[k], by=k) for k in range(4) if k != 2])


@pytest.mark.parametrize("function", [first_above, previous, pairs, nested])
def test_loops_over_rows(rt, function):
    check(rt, function, "(n),()->(),()", ROWS, 1.7)


def stepped(x):
    y, old = x, x * 0
    for _ in range(3):
        y, old = y + 0.5 * old[::-1], y
    return y - old


def changed_later(x):
    y = x * 2
    z = y + 1
    y[0] = 100
    y[1:] = y[:-1]
    return y + z


def either(x):
    y = -x if x[0] > 0 else np.exp(x)
    if x[1] > 0:
        y = y[::-1]
    return y


def shrinking(x):
    y = x
    while len(y) > 3 and y[0] < 1:
        y = y[2:]
    return x * len(y) + y[0]


def swapped(x):
    a, b = x * 1, np.zeros_like(x)
    for _ in range(3):
        for i in range(1, len(x)):
            b[i] = a[i] - a[i - 1]
        a, b = b, a
    return a


def fill(target, value):
    for i in range(0, len(target), 2):
        target[i] += value


def filled_by_a_helper(x):
    y = x + 1
    fill(y[3:], x[0])
    return y


@pytest.mark.parametrize(
    "function", [stepped, changed_later, either, shrinking, swapped, filled_by_a_helper]
)
def test_variables_that_hold_arrays(rt, function):
    check(rt, function, "(n)->(n)", ROWS)


def test_an_accumulator_is_kept_in_64_bits(rt):
    @pxl.task("(n),(n)->(),(),()")
    def totals(x, k):
        real, whole, product = 0.0, 0, 1
        for i in range(len(x)):
            real = real + x[i]
            whole += k[i]
            if i < 3:
                product *= k[i]
        return real, whole, product

    x = np.tile(np.float32([2**24] + [1] * 100), (3, 1))
    real, whole, product = rt.map(totals)(x, np.full(x.shape, 200, np.uint8))
    assert (real.dtype, whole.dtype) == (np.float32, np.int64)
    assert (real[0], whole[0], product[0]) == (2**24 + 100, 20_200, 200**3)


@pytest.mark.parametrize("team", [None, 1, 4, 16])
def test_loops_are_shared_only_if_their_iterations_are_independent(rt, team):
    def loops(x, w):
        y, z, total = np.zeros_like(x), np.zeros_like(x), 0.0
        for i in range(len(x) - len(w) + 1):
            for k in range(len(w)):
                y[i] += x[i + k] * w[k]
            total += y[i]
        for i in range(len(x)):
            z[len(x) - 1 - i] = y[i] - total
        return z

    def carried(x, w):
        y = x * 1
        for i in range(1, len(x)):
            y[i] += y[i - 1] * w[0]
        for i in range(len(x)):
            y[i // 2] = y[i] + 1
        return y

    w = np.float32([0.5, -1, 2])
    for function, kind in [(loops, "team task"), (carried, "task")]:
        task = pxl.task("(n),(k)->(n)")(function)
        assert task.for_call((ROWS, w), {})[0].signature.kind == kind
        expected = [function(row, w) for row in ROWS]
        assert_allclose(rt.map(task, team_size=team)(ROWS, w), expected, rtol=1e-3, atol=1e-4)


# Outputs.


def test_outputs_as_parameters(rt):
    @pxl.task("(n),()->(n),(),()")
    def f(x, step, running, total, count):
        running[0] = total[0] = count[0] = 0
        for i in range(1, len(x)):
            running[i] = 0.5 * running[i - 1] + x[i] * step[0]
            total[0] += x[i]
            count[0] += np.uint8(x[i] > -9) * np.uint8(100)

    running, total, count = rt.map(f)(ROWS, 2)
    assert [a.dtype for a in (running, total, count)] == [np.float32, np.float32, np.int64]
    assert_allclose(running[:, 2], ROWS[:, 1] + 2 * ROWS[:, 2], rtol=1e-5)
    assert_allclose(total, ROWS[:, 1:].sum(1), atol=1e-5)
    assert_array_equal(count, 4400)
    wide = np.zeros(ROWS.shape)
    assert rt.map(f)(ROWS, 2, out=(wide, None, None))[0] is wide


def test_lengths_of_outputs(rt):
    halved = pxl.task("(n)->(m)")(lambda x: x[::2])
    assert_array_equal(rt.map(halved)(ROWS), ROWS[:, ::2])

    @pxl.task("(n)->(m)", otypes=[np.int16])
    def head(x, out):
        out[:] = x[: len(out)] * 10

    assert_array_equal(rt.map(head, extents={"m": 3})(ROWS), (ROWS[:, :3] * 10).astype(np.int16))
    with pytest.raises(pxl.BuildError, match="no argument gives the length m"):
        rt.map(head)(ROWS)


def test_an_input_that_is_written_changes_in_place(rt):
    @pxl.task("(n)->")
    def centre(x):
        x -= x.mean()

    x = ROWS.copy()
    assert rt.map(centre)(x) is None
    assert_allclose(x, ROWS - ROWS.mean(1, keepdims=True), atol=1e-6)


def test_shared_and_broadcast_arguments(rt):
    m = rt.map(pxl.task("(n),(n),()->()")(lambda x, w, k: (x * w).sum() + k))
    assert_allclose(m(ROWS, ROWS[0], 1), ROWS @ ROWS[0] + 1, atol=1e-4)
    assert_allclose(
        m(ROWS[:, None], ROWS[:5], np.arange(5)), ROWS @ ROWS[:5].T + range(5), atol=1e-4
    )
    assert m(ROWS[0], ROWS[1], 0).shape == ()
    with pytest.raises(ValueError, match="'w' has length 3 along its axis n, but 'x' has 45"):
        m(ROWS, ROWS[0, :3], 0)


def test_a_task_with_no_arrays(rt):
    f = pxl.task(lambda k, scale=2: pxl.task_index() * scale + k)
    assert rt.map(f)(1, tasks=3, first_task=10).tolist() == [21, 23, 25]
    assert rt.map(f)(0.5, scale=4, tasks=2).tolist() == [0.5, 4.5]


def test_arguments_that_the_code_must_know_are_compiled_in(rt):
    @pxl.task("(n),(),(),()->()")
    def f(x, count, shift, how):
        window = np.zeros(count) + x[:count] + shift
        return window.max() if how == "max" else window.min()

    m = rt.map(f)
    m(ROWS, 3, 0, "max")
    builds = rt.stats().builds
    assert_allclose(m(ROWS, 3, 5, "max"), ROWS[:, :3].max(1) + 5, rtol=1e-6)
    assert rt.stats().builds == builds
    assert_allclose(m(ROWS, 4, 0, "min"), ROWS[:, :4].min(1))


def test_many_lengths_share_a_build(rt):
    def centred(x):
        e = np.exp(x)
        return e[::-1] - e.mean() + x[-1]

    m, programs = rt.map(pxl.task("(n)->(n)")(centred)), set()
    for n in range(1, 30):
        assert_allclose(m(ROWS[:, :n]), [centred(row) for row in ROWS[:, :n]], atol=1e-5)
        programs.add(m.function.source(ROWS[:, :n]))
    assert len(programs) == 5


def test_ragged_rows(rt):
    @pxl.task("(n)->(n),()")
    def f(x):
        return x - x[-1], len(x)

    rows = pxl.ragged(ROWS.ravel()[:400], [0, 1, 30, 30, 400])
    with pytest.raises(pxl.TaskError, match=r"task 2 .*index -1 is out of bounds") as caught:
        rt.map(f)(rows)
    shifted, lengths = caught.value.outputs
    assert lengths.tolist() == [1, 29, 0, 370]
    assert_array_equal(shifted[3], rows[3] - rows[3][-1])


# Totals, messages and failure.


def test_totals_messages_and_failures(any_rt):
    hit = np.dtype([("group", "u1"), ("value", "f8")])

    @pxl.task(
        counts=pxl.Sum(np.int64, 256),
        total=pxl.Sum(np.float64),
        top=pxl.Max(np.float32, 256),
        low=pxl.Min(np.int16),
        large=pxl.Channel(hit),
    )
    def tally(group, x, counts, total, top, low, large):
        if np.isnan(x):
            raise ValueError(f"no reading in group {group}")
        counts[group] += 1
        total -= x
        top[group] = max(top[group], x)
        low = min(low, np.int16(x * 100))
        if x > 3:
            large.emit((group, x))

    group, x, seen = (
        rng.integers(0, 200, 50_000, np.uint8),
        rng.normal(size=50_000).astype("f4"),
        [],
    )
    x[777], group[777] = np.nan, 9
    line = tally.py_func.__code__.co_firstlineno + 9
    reason = rf"task 777 .*ValueError: no reading in group 9, at .*test_statements.py:{line}$"
    with pytest.raises(pxl.TaskError, match=reason) as caught:
        any_rt.map(tally, on_message=seen.append, batch_size=9000)(group, x)
    counts, total, top, low = caught.value.outputs
    group, x = np.delete(group, 777), np.delete(x, 777)
    np.maximum.at(expected := np.full(256, -np.inf, "f4"), group, x)
    assert_array_equal(counts, np.bincount(group, minlength=256))
    assert_allclose(total, -x.sum(dtype="f8"))
    assert_array_equal(top, expected)
    assert low == (x * 100).astype("i2").min()
    assert sorted(v for m in seen for v in m.values.tolist()) == sorted(
        zip(group[x > 3].tolist(), x[x > 3].tolist(), strict=True)
    )


def test_each_failed_task_has_its_own_reason(rt):
    @pxl.task("(n),()->()")
    def f(x, k):
        assert k != 7, "unlucky"
        return x[k] + 10 // k

    with pytest.raises(pxl.TaskError) as caught:
        rt.map(f)(ROWS[0], np.array([1, 45, -45, -46, 0, 7, 2**40]))
    errors = caught.value.kernel_errors
    assert errors.tasks.tolist() == [1, 3, 4, 5, 6]
    assert [errors.reason(k).partition(", at")[0] for k in range(5)] == [
        "IndexError: index 45 is out of bounds for an axis of length 45",
        "IndexError: index -46 is out of bounds for an axis of length 45",
        "ZeroDivisionError: integer division by zero",
        "AssertionError: unlucky",
        f"IndexError: index {2**40} is out of bounds for an axis of length 45",
    ]
    assert_allclose(caught.value.outputs[[0, 2]], [ROWS[0, 1] + 10, ROWS[0, 0] - 1], rtol=1e-6)


@pytest.mark.parametrize("length", [45, 46])
def test_checks_that_can_be_proved_cost_nothing(length):
    @pxl.task("(n),(k),(256),()->(n)")
    def f(x, w, table, byte, out):
        for i in range(len(x)):
            out[i] = table[byte] + x[-1] + x[max(i - 1, 0)]
            for k in range(len(w)):
                if 0 <= i - k < len(x):
                    out[i] += x[i - k] * w[k]

    for n in (5, 6, 7, 8) if length == 46 else ():  # so that the next is passed at run time
        f.infer(np.ones((2, n)), np.ones(3), np.ones(256), np.uint8(1))
    arguments = (np.ones((2, length)), np.ones(3), np.ones(256), np.uint8([1, 2]))
    assert not f.for_call(arguments, {})[0].recipe.can_fail


@pytest.mark.parametrize("is_cpu", [True, False])
def test_a_device_with_no_doubles(driver, monkeypatch, is_cpu):
    @pxl.task("(n),()->()")
    def f(x, scale):
        total = 0.0
        for value in x:
            total += value * math.sqrt(scale)
        return total + (np.zeros(20) + 0.25).sum().astype(np.float32)

    with pxl.sync.open_runtime(device=driver) as runtime:
        cluster = runtime.clusters[0]
        target = attrs.evolve(cluster.target, fp64=False, cpu=is_cpu and cluster.kind == "cpu")
        if cluster.kind == "cpu" and not is_cpu:
            target = attrs.evolve(target, subgroups=None)
        monkeypatch.setattr(cluster.device, "target", target)
        own = f.source(ROWS, 0.1, target=target).partition("<pxl task")[2]
        assert "double" not in own.replace("pxl_from_double", "")
        assert_allclose(runtime.map(f)(ROWS, 0.1), ROWS.sum(1) * 0.1**0.5 + 5, rtol=1e-4)
        with pytest.raises(pxl.BuildError, match="no double precision"):
            runtime.map(f)(ROWS.astype(float), 0.1)


def test_print(program, tmp_path):
    (tmp_path / "talk.py").write_text(
        "import pxl\n@pxl.task('(n)->()')\ndef f(x):\n    print('100%', f'of {x[0]}:', x, len(x))\n"
        "    return x[1]\n"
    )
    before = f"import sys; sys.path.append({str(tmp_path)!r})"
    output = program("import talk; talk.f(np.float32([[1.5, 2]]))", before)
    assert output == "100% of 1.5: [1.5 2 ] 2\n"


# Calls, globals and closures.

GAIN, TABLE, WEIGHTS = 2.0, np.arange(4.0), [1, 2]
SETTINGS = types.SimpleNamespace(offset=0)


class Point(NamedTuple):
    x: float
    y: float


class Mode(enum.IntEnum):
    DOUBLE = 2


ORIGIN = Point(1, 2)


def helper(v, by=1, *, plus=0):
    return v * by + plus


@pxl.task
def softplus(x):
    return math.log(1 + math.exp(x))


def test_calls(rt):
    def f(x):
        ten = functools.partial(helper, plus=10)
        return ten(x, by=ORIGIN.y)[::-1] + helper(*(x[0], Mode.DOUBLE))

    check(rt, f, "(n)->(n)", ROWS, dtypes=False)
    got = rt.map(pxl.task("(n)->(n)")(lambda x: softplus(x) + softplus(x[0])))(ROWS)
    assert_allclose(got, np.logaddexp(0, ROWS) + np.logaddexp(0, ROWS[:, :1]), rtol=1e-4)


def test_no_cache_hides_a_change(rt, monkeypatch):
    own = 0

    @pxl.task
    def f(k):
        return helper(TABLE[k]) * GAIN + WEIGHTS[1] + SETTINGS.offset + own

    m, k = rt.map(f), np.arange(4)

    def same():
        for _ in range(3):
            assert_array_equal(m(k), f.py_func(k))

    same()
    for name, value in [("GAIN", 3.0), ("TABLE", np.ones(5)), ("WEIGHTS", [0, 7])]:
        monkeypatch.setitem(globals(), name, value)
        same()
    for own in (5, -0.5):  # noqa: B007
        TABLE[2] += 1
        WEIGHTS[1] += 1
        same()
    monkeypatch.setattr(SETTINGS, "offset", 9)
    same()
    monkeypatch.setitem(globals(), "helper", lambda v: -v)
    same()


def test_lambdas_on_one_line(rt):
    up, down = pxl.task(lambda x: x + 1), pxl.task(lambda x: 1 - x)
    one, two = pxl.task(lambda a, b: a - b), pxl.task(lambda a, b: b - a)
    assert [rt.map(f)([5]).item() for f in (up, down)] == [6, -4]
    assert [rt.map(f)([5], 1).item() for f in (one, two)] == [4, -4]


def test_a_file_that_has_changed_is_not_compiled_in_its_functions_place(tmp_path):
    (path := tmp_path / "edited.py").write_text("def f(x):\n    return x + 1\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text("def f(x):\n    return x + 22\n")
    with pytest.raises(pxl.BuildError, match="has changed since it was loaded"):
        pxl.task(module.f)


# What cannot be compiled.


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("return f(x)", "calls itself.*use a loop"),
        ("return {1: x[0]}[1]", "use a tuple"),
        ("return np.fft.rfft(x)[0]", "rfft is not among the functions that compile"),
        ("return np.random.random()", r"use pxl.rng\(seed\)"),
        ("return missing", "'missing' is not defined"),
        ("return x[0.5]", "must be an integer"),
        ("return x[0, 0]", "cannot take 2 indices"),
        ("return x", "an array of shape .5,.*0 axes"),
        ("return x[:2] + x[:3]", "do not broadcast"),
        ("return 1 if x else 0", r"use .any\(\)"),
        ("return x[0] if x[1] else None", "a number on one path and None on another"),
        ("return np.zeros(int(x[0])).sum()", "must be known before the task runs"),
        ("found = []; found.append(x[0])", "fill an array"),
        ("TABLE[0] = 1", "cannot be changed"),
        ("return np.uint8(x[0]) + 300", "OverflowError"),
        ("if x[0]: return 1", "gives nothing"),
        ("y = x if x[0] else x[::-1]; y[0] = 1; return 0", r"assign a .copy\(\)"),
        ("import os", "top of the file"),
    ],
)
def test_a_refusal_has_the_line_and_what_to_write(tmp_path, body, advice):
    (path := tmp_path / "mine.py").write_text(
        f"import numpy as np\nTABLE = np.ones(3)\ndef f(x):\n    {body}\n"
    )
    spec = importlib.util.spec_from_file_location("mine", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with pytest.raises(pxl.BuildError, match=rf"mine.py:4: .*{advice}") as caught:
        pxl.task("(n)->()")(module.f).infer(np.ones((2, 5)))
    assert str(caught.value).endswith(f"\n    {body}")


def test_a_function_that_would_be_huge_is_refused_quickly():
    def twice(f):
        return lambda x: f(f(x))

    f = lambda x: x * x  # noqa: E731
    for _ in range(20):
        f = twice(f)
    with pytest.raises(pxl.BuildError, match="over 50,000 operations"):
        pxl.task(f).infer(np.ones(3))


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("(n)->(n", "no signature such as"),
        ("(n),(n),(n)->()", "does not fit"),
        (None, "called 'out'"),
    ],
)
def test_a_signature_must_fit(signature, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pxl.task(signature)(lambda x, out: None)

"""Compares expressions on rows with what numpy gives for them."""

import contextlib
import hashlib
import linecache
import warnings
from unittest import mock

import numpy as np

import pxl
from pxl.functions import python_task

_MAX_RESULTS = 8


def function_of(parameters, body):
    """A function whose source can be found, as that of a notebook's can."""
    text = f"def work({parameters}):\n" + "".join(f"    {line}\n" for line in body)
    name = f"<rows {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    scope = {"np": np, "__name__": __name__}
    exec(compile(text, name, "exec"), scope)
    return scope["work"]


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def some(text, part):
    """All the lines for part 0, and else a third: the dtypes after the first share them out."""
    return "\n".join(lines(text)[part % 3 :: 3]) if part else text


def sample(dtype, *shape, is_odd=False, seed=0):
    """Small numbers with repeats. If it `is_odd`, some rows have NaN or infinities."""
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "biu":
        low, high = {"b": (0, 2), "i": (-99, 100), "u": (0, 200)}[dtype.kind]
        return random.integers(low, high, shape).astype(dtype)
    values = random.integers(-24, 25, shape) / 8
    if dtype.kind == "c":
        values = values + 1j * random.integers(-24, 25, shape) / 8
    if is_odd:
        for row, special in enumerate((np.nan, np.inf, -np.inf, np.nan)):
            part = values[row + 1 :: 6]
            part[random.random(part.shape) < 0.25] = special
        values[-1] = np.nan
    return values.astype(dtype)


@contextlib.contextmanager
def quiet():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def check(rt, expressions, *, at_run_time=False, options=None, **arrays):
    """Works out each line for all rows. The first axis of each array is the tasks'.

    A line can have statements before its expression, with semicolons. `options` are the map's.
    """
    expressions = lines(expressions)
    # A driver takes far longer over one task with many results than over a few with some each.
    for start in range(0, len(expressions), _MAX_RESULTS):
        _check(rt, expressions[start : start + _MAX_RESULTS], arrays, at_run_time, options or {})


def _check(rt, expressions, arrays, at_run_time, options):
    body = []
    for k, line in enumerate(expressions):
        *statements, last = line.split("; ")
        body += [*statements, f"r{k} = {last}"]
    body.append("return " + ", ".join(f"r{k}" for k in range(len(expressions))))
    work = function_of(", ".join(arrays), body)
    with quiet():
        rows = [work(*(a.copy() for a in row)) for row in zip(*arrays.values(), strict=True)]
    rows = rows if len(expressions) > 1 else [(row,) for row in rows]
    expected = [np.array(column) for column in zip(*rows, strict=True)]
    axes, given = {}, [_rows_of(a) for a in arrays.values()]
    inputs = [
        [axes.setdefault(n, f"n{len(axes)}") for n in np.shape(a[0])] for a in arrays.values()
    ]
    outputs = [[axes.get(n, str(n)) for n in e.shape[1:]] for e in expected]
    task = pxl.task(f"{_spelled(inputs)}->{_spelled(outputs)}")(work)
    with mock.patch.object(python_task, "MAX_LENGTHS", 0 if at_run_time else 1):
        found = rt.map(task, **options)(*given)
    found = found if len(expressions) > 1 else (found,)
    problems = [_difference(*each) for each in zip(expressions, found, expected, strict=True)]
    assert not any(problems), "\n".join(filter(None, problems))


def _rows_of(a):
    if isinstance(a, np.ndarray):
        return a.copy()
    return pxl.ragged(np.concatenate(a), np.cumsum([0, *map(len, a)]))


def _spelled(shapes):
    return ",".join(f"({','.join(shape)})" for shape in shapes)


def _difference(line, found, expected):
    if found.dtype != expected.dtype:
        return f"{line}: {found.dtype}, not {expected.dtype}"
    if expected.dtype.kind in "fc":
        tolerance = {16: 2e-2, 32: 2e-4, 64: 1e-10}[np.finfo(expected.dtype).bits]
        with quiet():
            is_right = np.isclose(found, expected, tolerance, tolerance, equal_nan=True)
    else:
        is_right = (found == expected) | ((found != found) & (expected != expected))
    if is_right.all():
        return ""
    row = np.argwhere(~is_right)[0][0]
    return f"{line}: row {row} is {found[row]}, not {expected[row]}"


def run(rt, signature, body, *arrays):
    """The task with these lines as its body, whose parameters are x, y and z."""
    work = function_of(", ".join("xyz"[: len(arrays)]), lines(body))
    return rt.map(pxl.task(signature)(work))(*arrays)

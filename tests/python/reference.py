"""Compares many small functions of numbers, all in one task, with what numpy makes of them."""

import functools
import inspect
import itertools
import warnings

import numpy as np
import pytest

import pxl

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
REALS = [np.dtype(f"f{size}") for size in (2, 4, 8)]
COMPLEXES = [np.dtype("c8"), np.dtype("c16")]
NUMBERS = [np.dtype(bool), *INTEGERS, *REALS, *COMPLEXES]

_FIRST = {}


def samples(dtype):
    """Ordinary values and awkward ones. None is subnormal, since a device may flush those."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, 2, 3, 7, 8, 12, 15, 31, 32, 63, 64, 100, -1, -2, -7, -12, -100]
        values += [least, least + 1, most - 1, most]
        return np.array(sorted({v for v in values if least <= v <= most}), dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 0.25, -0.75, 1, -1, 2, -3.5]
        return complexes(parts, dtype)
    info = np.finfo(dtype)
    sizes = [0, 0.001, 0.1, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 7, 20.25, info.tiny, info.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def complexes(parts, dtype):
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def crossed(*columns):
    """Each value of each, with each of the others."""
    return [grid.ravel() for grid in np.meshgrid(*columns, indexing="ij")]


def computed(rt, functions, dtypes, arguments):
    """The results of each function. They share two outputs, since each one slows the build."""
    cases = tuple(
        zip(range(len(functions)), functions, dtypes, map(name_of, functions), strict=True)
    )

    def body(given, wholes, reals):
        for k, function, dtype, name in cases:
            value = function(*given)
            own = np.asarray(value).dtype
            assert own == dtype, f"{name} gives {own}, not {dtype}"
            if dtype.kind in "fc":
                reals[k] = value
            else:
                wholes[k] = np.asarray(value).astype(np.int64)

    bodies = [
        lambda a, wholes, reals: body((a,), wholes, reals),
        lambda a, b, wholes, reals: body((a, b), wholes, reals),
    ]
    signature = f"{','.join(['()'] * len(arguments))}->({len(cases)}),({len(cases)})"
    otypes = [np.int64, complex if any(dtype.kind == "c" for dtype in dtypes) else float]
    wholes, reals = rt.map(pxl.task(signature, otypes=otypes)(bodies[len(arguments) - 1]))(
        *arguments
    )
    with np.errstate(all="ignore"):
        columns = {"f": reals.real, "c": reals}
        return [columns.get(d.kind, wholes)[:, k].astype(d) for k, d in enumerate(dtypes)]


def name_of(function):
    name = getattr(function, "__name__", str(function))
    if name != "<lambda>":
        return name
    return (
        name_of(function.__defaults__[0])
        if function.__defaults__
        else inspect.getsource(function).strip()
    )


def expected(function, arguments):
    """Its results, and where it gave one: `math` raises where a task gives NaN or infinity."""
    count = max(np.size(argument) for argument in arguments)
    results = {}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for k in range(count):
            try:
                results[k] = function(*(a[k] if np.ndim(a) else a for a in arguments))
            except (ValueError, OverflowError, ZeroDivisionError):
                continue
    return np.array(list(results.values())), list(results)


def accepts(function, *arguments):
    try:
        return bool(expected(function, [a[:1] if np.ndim(a) else a for a in arguments]))
    except TypeError:
        return False


def differences(got, wanted, ulps):
    """Where they differ by more than rounding, or in the sign of a zero."""
    if wanted.dtype.kind in "mM":
        return got.view("i8") != wanted.view("i8")
    if wanted.dtype.kind not in "fc":
        return got != wanted
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        got, wanted = (side.astype("c16") for side in (got, wanted.astype(got.dtype)))
        size = np.maximum(*(np.nan_to_num(abs(p), posinf=0) for p in (wanted.real, wanted.imag)))
        room = min(ulps * float(info.eps), 0.002) * size + (float(info.tiny) if ulps else 0)
        is_wrong = np.zeros(len(got), bool)
        for x, y in ((got.real, wanted.real), (got.imag, wanted.imag)):
            is_wrong |= ~((x == y) | (abs(x - y) <= room) | np.isnan(x) & np.isnan(y))
            if not ulps:
                is_wrong |= (y == 0) & (np.signbit(x) != np.signbit(y))
    return is_wrong


def check(rt, functions, *arguments, ulps=16, dtype=None):
    """With no `ulps`, zeros must have their signs. A real result has numpy's dtype, or `dtype`."""
    answers = [expected(function, arguments) for function in functions]
    dtypes = [wanted.dtype for wanted, _ in answers]
    if dtype:
        precise = {"f": np.finfo(dtype).dtype, "c": np.result_type(dtype, 1j)}
        dtypes = [precise.get(own.kind, own) for own in dtypes]
    results, problems = computed(rt, functions, dtypes, arguments), []
    for function, got, (wanted, rows) in zip(functions, results, answers, strict=True):
        wrong = np.flatnonzero(differences(got[rows], wanted, ulps))
        for k in wrong[:: len(wrong) // 3 + 1]:
            given = ", ".join(str(a[rows[k]] if np.ndim(a) else a) for a in arguments)
            problems.append(f"{name_of(function)} of {given} gives {got[rows[k]]}, not {wanted[k]}")
    assert not problems, "\n".join(problems)


def on_one_cpu(*shared):
    """Marks a test that later CPU drivers skip, except for the `shared` cases: builds are slow."""

    def mark(test):
        @functools.wraps(test)
        def marked(rt, **given):
            is_later = rt.clusters[0].kind == "cpu" and _FIRST.setdefault(test, rt) is not rt
            if is_later and not any(str(case) in shared for case in given.values()):
                pytest.skip("another CPU driver has run this")
            test(rt, **given)

        return marked

    return mark

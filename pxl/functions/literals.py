"""Python's own numbers and lists, as arrays of a parameter's type, and copies of constants."""

from __future__ import annotations

import itertools
import numbers
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pxl.compiler.elements import c_name
from pxl.compiler.signature import Parameter, Role

NUMBERS = (bool, int, float, complex)
SEQUENCES = (list, tuple, range)


def from_python(parameter: Parameter, value: Any) -> NDArray[Any]:
    """Python's numbers have no width of their own, so they take the parameter's."""
    name, target, leaves = parameter.name, parameter.element.dtype, _leaf_types(value)
    if any(issubclass(leaf, np.ma.MaskedArray) for leaf in leaves):
        raise TypeError(f"'{name}' holds a masked array, whose mask would be lost")
    loose = (*NUMBERS, np.number, np.bool_) if target.names else NUMBERS
    if target.kind == "c" and parameter.role is Role.SCALAR and _is_pair(value):
        value = complex(*value)
    try:
        if not all(issubclass(leaf, loose) for leaf in leaves):
            return np.asarray(value)
        given = np.asarray(value, _of_objects(target) if target.names else None)
        if given.dtype.kind == "f" and target.kind in "iu":
            given = np.asarray(value, object)  # among floats, large integers were rounded
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"'{name}' does not make a regular array of {target}: {error}") from None
    if given.dtype.kind == "c" and target.kind != "c":
        return given
    return _convert(name, given, target)


def snapshot(parameter: Parameter, value: Any) -> Any:
    """A copy of an argument that no later change reaches. Each call checks it as usual."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, SEQUENCES):
        return from_python(parameter, value)
    if isinstance(value, (*NUMBERS, np.generic, bytes)) or _is_on_device(value):
        return value
    if any(hasattr(type(value), mark) for mark in ("null_count", "isna", "column_names")):
        return pickle.loads(pickle.dumps(value))  # as an ndarray, its nulls could not be refused
    if isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "__getitem__"):
        value = value[tuple(slice(0, size) for size in value.shape)]
    if hasattr(value, "__dask_graph__"):
        value = value.compute()
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(value)
    array = np.asanyarray(value)
    if array.dtype.hasobject:
        return value
    return array.copy() if np.ma.is_masked(array) else np.array(array)


def _is_on_device(value: Any) -> bool:
    """A DeviceArray has a `buffer`, and pyopencl's array its `base_data`."""
    marks = ("__cuda_array_interface__", "base_data")
    return hasattr(type(value), "buffer") or any(hasattr(value, mark) for mark in marks)


def _is_pair(value: Any) -> bool:
    pair = isinstance(value, tuple | list) and len(value) == 2
    return pair and all(isinstance(part, numbers.Real) for part in value)


def _leaf_types(value: Any) -> set[type]:
    """The types of all that is in nested lists. numpy allows 64 levels."""
    found: set[type] = set()
    level = [value]
    for _ in range(65):
        kinds = set(map(type, level))
        found |= {kind for kind in kinds if not issubclass(kind, SEQUENCES)}
        if kinds <= found:
            break
        lists = {id(item): item for item in level if isinstance(item, list | tuple)}
        level = list(itertools.chain.from_iterable(lists.values()))
    return found


def _of_objects(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A record like `dtype`, whose fields hold Python's numbers as they are."""
    if not dtype.names:
        return np.dtype(object)
    return np.dtype([(n, _of_objects(dtype[n].base), dtype[n].shape) for n in dtype.names])


def _convert(name: str, given: NDArray[Any], target: np.dtype[Any]) -> NDArray[Any]:
    """Python's numbers as `target`. They may round to a float, but not change otherwise."""
    if target.names:
        result = np.zeros(given.shape, target)
        for field in target.names:
            result[field] = _convert(f"{name}.{field}", given[field], target[field].base)
        return result
    problem = f"'{name}' is {c_name(target)}, which cannot hold"
    try:
        if given.dtype.hasobject and target.kind in "fc":
            given = given.astype(complex if target.kind == "c" else float)
        with np.errstate(all="ignore"):
            result = given.astype(target)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{problem} one of these numbers: {error}") from None
    intact = np.isfinite(result) == np.isfinite(given) if target.kind in "fc" else result == given
    if not np.all(intact):
        raise ValueError(f"{problem} {given[~np.asarray(intact)].flat[0]}")
    return result

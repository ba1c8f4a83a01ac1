"""Checks one argument against its parameter. Nothing is silently narrowed or reinterpreted."""

from __future__ import annotations

import math
import numbers
import struct
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from pxl.compiler.elements import is_lossless
from pxl.compiler.signature import READ, SPLIT, WRITTEN, Parameter, Role
from pxl.data.arrays import Resident
from pxl.data.ragged import Ragged
from pxl.data.stores import Store
from pxl.data.wrappers import unwrap
from pxl.functions.literals import NUMBERS, SEQUENCES, from_python

_STRUCT_CODES = {"f4": "<f", "f8": "<d", "i4": "<i", "u4": "<I", "i8": "<q", "u8": "<Q"}


@attrs.frozen
class Local:
    """Local memory for a plain kernel's `local` pointer. Make one with `pxl.local`."""

    nbytes: int


def local(nbytes: int) -> Local:
    """`nbytes` of local memory for each work-group, as an argument to a plain kernel."""
    if not isinstance(nbytes, numbers.Integral) or nbytes < 1:
        raise ValueError(f"local memory needs a positive number of bytes, not {nbytes!r}")
    return Local(int(nbytes))


def as_array(parameter: Parameter, value: Any) -> Any:
    """`value` as an ndarray, unless it is ragged, or a Store that is read in slices."""
    name, written = parameter.name, parameter.role in WRITTEN
    if isinstance(value, Store):
        return value
    if isinstance(value, Ragged):
        if parameter.role not in SPLIT or not parameter.extents:
            raise TypeError(
                f"'{name}' is ragged, which needs a parameter such as 'in float {name}[n]'"
            )
        return value
    if isinstance(value, (*NUMBERS, *SEQUENCES, np.generic)) and not written:
        return from_python(parameter, value)
    array = unwrap(name, value, written)
    return array if isinstance(array, Store) else _unpack_vectors(parameter, array)


def _unpack_vectors(parameter: Parameter, array: NDArray[Any]) -> NDArray[Any]:
    """pyopencl's vector dtypes are records with a field for each lane."""
    element, dtype = parameter.element, array.dtype
    if not dtype.names or dtype.names[0] != "s0" or element.dtype.names:
        return array
    if dtype.itemsize == element.size and dtype[0] == np.empty(0, element.dtype).real.dtype:
        return array.view(np.dtype((element.dtype, element.tail)))
    return array


def check_array(parameter: Parameter, array: Any) -> None:
    """Raises unless the array's type suits the parameter, and it can be written if need be."""
    name, own, needed = parameter.name, array.dtype, parameter.element.dtype
    reads, writes = parameter.role in READ, parameter.role in WRITTEN
    if isinstance(array, Resident):
        fits = own == needed
        if fits and array.offset % parameter.element.lanes:
            raise ValueError(
                f"'{name}' starts {array.offset} items into its buffer, which is no whole number "
                f"of {parameter.element.name}: pass a copy"
            )
    else:
        fits = (not reads or is_lossless(own, needed)) and (not writes or is_lossless(needed, own))
    if not fits:
        values = f"{name}[...]" if isinstance(array, Store) else name
        remedy = (
            f"pass an array of {needed}"
            if writes or own.kind not in "biufc"
            else f"pass {values}.astype(np.{needed})"
        )
        raise TypeError(
            f"'{name}' has dtype {own}, but '{parameter}' needs {needed}: {remedy}, or "
            "declare another type"
        )
    if needed.kind == "c" and own.kind != "c" and (parameter.any_shape or array.shape[-1:] == (2,)):
        pairs = f"{name}.view(np.{needed})" + "[..., 0]" * (array.shape[-1:] == (2,))
        raise TypeError(
            f"'{name}' is real, and could mean pairs or real parts for a {parameter.element.name}: "
            f"pass {pairs} or {name}.astype(np.{needed})"
        )
    memory = array.values if isinstance(array, Ragged) else array
    if writes and isinstance(memory, np.ndarray):
        if not memory.flags.writeable:
            raise ValueError(f"'{name}' is written, but the array is read-only")
        if _overlaps_itself(memory):
            raise ValueError(f"'{name}' is written, but its elements overlap each other in memory")


def _overlaps_itself(array: NDArray[Any]) -> bool:
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return array.size > 0
        reach += stride * (size - 1)
    return False


class Scalar:
    """Turns the values of one scalar parameter into a kernel argument's bytes."""

    def __init__(self, parameter: Parameter) -> None:
        self.parameter = parameter
        code = (
            _STRUCT_CODES.get(parameter.element.dtype.str[1:])
            if parameter.element.lanes == 1 and parameter.role is not Role.LOCAL
            else None
        )
        self._struct = struct.Struct(code) if code else None

    def check(self, array: NDArray[Any] | Resident) -> None:
        """Raises what can be known of an array that is to give the value, without reading it."""
        name, element = self.parameter.name, self.parameter.element
        if array.shape != element.tail and not (array.dtype.names or isinstance(array, Resident)):
            raise TypeError(f"'{name}' is one {element.name}, but was given shape {array.shape}")
        if isinstance(array, Resident) and (array.dtype, array.size) != (
            element.dtype,
            element.lanes,
        ):
            raise TypeError(
                f"'{name}' is one {element.name}, but the DeviceArray has dtype {array.dtype} and "
                f"shape {array.shape}"
            )

    def pack(self, value: Any) -> bytes | Local:
        if self._struct and type(value) in (int, float):
            try:
                return self._struct.pack(value)
            except (struct.error, OverflowError):
                pass  # the careful way says why
        if self.parameter.role is not Role.LOCAL:
            return self._pack_carefully(value)
        if not isinstance(value, Local):
            raise TypeError(f"'{self.parameter.name}' is local memory: pass pxl.local(nbytes)")
        return value

    def _pack_carefully(self, value: Any) -> bytes:
        parameter, element = self.parameter, self.parameter.element
        given = as_array(parameter, value)
        if isinstance(given, Store) and given.shape == element.tail:
            given = given[(slice(None),) * given.ndim]
        given = _unpack_vectors(parameter, given) if isinstance(given, np.ndarray) else given
        if element.padded and np.shape(given) == (3,):
            given = np.append(given, given[:1])
        if not isinstance(given, np.ndarray) or given.shape != element.tail:
            raise TypeError(
                f"'{parameter.name}' is one {element.name}, but was given shape {np.shape(given)}"
            )
        if is_lossless(given.dtype, element.dtype):
            return given.astype(element.dtype).tobytes()
        if given.dtype.kind not in "biuf" or element.dtype.names:
            raise TypeError(f"'{parameter.name}' is {element.name}, but was given {value!r}")
        with np.errstate(all="ignore"):
            result = given.astype(element.dtype)
        pairs = zip(result.ravel().tolist(), given.ravel().tolist(), strict=True)
        if not all(a == b or (a != a and math.isnan(b)) for a, b in pairs):
            raise ValueError(f"'{parameter.name}' is {element.name}, which cannot hold {value!r}")
        return result.tobytes()

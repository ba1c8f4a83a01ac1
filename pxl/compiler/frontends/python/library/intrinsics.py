"""What only the library can call. The compiler knows each of these, and never reads its body."""

from __future__ import annotations

from typing import Any


def task_index() -> int:
    """In a task: its number, however the run is batched. It starts at the call's `first_task=`.

    In plain Python, as under a debugger, it is 0.
    """
    return 0


def pair(real: Any, imag: Any) -> Any:
    """The complex number, as precise as its parts."""


def bits(value: Any, dtype: Any) -> Any:
    """The number of that dtype, of the same size, that has the same bits."""


def opencl(name: str, *values: Any) -> Any:
    """One of OpenCL's functions or C's operators. The result has the first value's dtype."""


def is_python(value: Any) -> Any:
    """Whether it is one of Python's own numbers."""


def is_constant(value: Any) -> Any:
    """Whether it is known while the task is compiled."""


def known(value: Any, what: str) -> Any:
    """`value` as a constant, even if arguments or lengths have to be compiled in for that."""


def checked(index: Any, length: Any) -> Any:
    """The index, counted from 0. The task fails unless it is within `length`."""


def methods(name: str, state: Any, **functions: Any) -> Any:
    """An object with these methods, each of which takes `state` first."""


def each(function: Any, *values: Any) -> Any:
    """`function` on each element of these, broadcast together."""


def generated(shape: Any, function: Any, *given: Any) -> Any:
    """The array whose elements are `function(*given, *indices)`. It reads no other arrays."""


def uncleared(shape: Any, dtype: Any) -> Any:
    """An array in which all that is read must be written first."""


def add_to(array: Any, index: Any, value: Any) -> None:
    """`array[index] += value` on a local array, in a loop that a team can therefore share."""


def finished(array: Any) -> Any:
    """The `uncleared` array, once it is filled. What is worked out from it then needs no copy."""


def dense(value: Any) -> Any:
    """As `np.asarray`, but `x[mask]` is packed, so that it can be indexed."""


def unpacked(value: Any) -> Any:
    """`x` and `mask` if it is `x[mask]` and still to be packed, and else it and None."""


def most(length: Any) -> Any:
    """The greatest value that this integer can have, as a constant."""


def same_length(one: Any, other: Any, problem: str) -> Any:
    """Refuses the task if the two surely differ, and fails it if they turn out to."""


def axis_number(axis: Any, rank: Any) -> Any:
    """The axis as a constant, counted from 0."""


def exchanged(pairs: Any, keys: Any, labels: Any = None) -> Any:
    """The two tuples, after putting each pair of places in order by key and then by label."""


def flat(array: Any) -> Any:
    """A view of it with one axis, even where numpy would copy."""


def is_strided(value: Any) -> Any:
    """Whether it is a view that numpy would copy to flatten."""


def detached(array: Any) -> Any:
    """A copy, which is only made if a store could tell the difference."""

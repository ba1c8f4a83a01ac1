"""Columns and tables of pandas, polars and Arrow, whose conversion to numpy hides two things.

It turns nulls into NaN, and it may give a copy or memory that other columns share.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pxl.data.stores import library_of


def check_no_nulls(name: str, value: Any) -> None:
    """Raises if a column or table has nulls. NaN in a column of numpy's reals is a number."""
    library, where = library_of(type(value)), ""
    if (columns := _columns(library, value)) is None:
        if not _has_nulls(library, value):
            return
    elif labels := [repr(label) for label, column in columns if _has_nulls(library, column)]:
        where = f" in column {', '.join(labels)}"
    else:
        return
    raise ValueError(f"'{name}' has nulls (missing values){where}: fill or drop them first")


def is_immutable(value: Any) -> bool:
    """Whether its library never changes it in place, whatever numpy's view of it allows."""
    library = library_of(type(value))
    if library == "pandas":
        return any(kind.__name__ == "Index" for kind in type(value).__mro__)
    return library == "polars" or (library == "pyarrow" and not getattr(value, "is_mutable", False))


def _columns(library: str, value: Any) -> list[tuple[Any, Any]] | None:
    if library not in ("pandas", "polars", "pyarrow") or not hasattr(type(value), "columns"):
        return None
    if library == "pandas":
        return list(value.items())
    if library == "polars":
        return list(value.to_dict().items()) if hasattr(value, "to_dict") else None
    return list(zip(value.column_names, value.columns, strict=True))


def _has_nulls(library: str, column: Any) -> bool:
    if library == "pandas" and hasattr(column, "isna"):
        is_plain = isinstance(column.dtype, np.dtype) and not column.dtype.hasobject
        return not is_plain and bool(column.isna().any())
    if library == "polars" and hasattr(column, "has_nulls"):
        has_rows = hasattr(column.dtype, "size") and len(column) and column.dtype.size
        return bool(column.has_nulls() or (has_rows and _has_nulls(library, column.explode())))
    return isinstance(count := getattr(column, "null_count", 0), int) and count > 0

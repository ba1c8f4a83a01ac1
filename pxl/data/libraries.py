"""What pxl knows of each library of stores. None is imported: the user's program has done that."""

from __future__ import annotations

import posixpath
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from pxl.data.errands import free_without_blocking, with_h5py_lock
from pxl.data.stores import Store, file_identity, library_of

T = TypeVar("T")

_netcdf_lock = threading.RLock()


def _with_netcdf_lock(work: Callable[[], T]) -> T:
    """netCDF4 has no lock of its own, and may share one HDF5 library with h5py."""

    def locked() -> T:
        with _netcdf_lock:
            return work()

    return with_h5py_lock(locked)


class H5pyStore(Store):
    """A dataset, or a view of one such as `dataset.astype(...)`. Every use takes h5py's lock."""

    is_dtype_exact = True

    def _describe(self) -> None:
        with_h5py_lock(self._describe_dataset)

    def _describe_dataset(self) -> None:
        super()._describe()
        dataset = getattr(self.source, "_dset", self.source)
        free_without_blocking(dataset)
        # h5py gives a new object each time that a dataset is looked up.
        info = sys.modules["h5py"].h5o.get_info(dataset.id)
        self.identity, self._dataset = ("hdf5", info.fileno, info.addr), dataset

    def _is_read_only(self) -> bool:
        return with_h5py_lock(lambda: bool(self._dataset.file.mode == "r"))

    def _packing(self) -> str | None:
        # For integers this is a number of bits. For reals it only rounds, as the user has asked.
        bits = self.dtype.kind in "iu" and with_h5py_lock(lambda: self._dataset.scaleoffset)
        return "scaleoffset" if bits else None

    def _guarded(self, work: Callable[[], T], writes: bool) -> T:
        return with_h5py_lock(work)


class NetcdfStore(Store):
    """A netCDF4 variable. Even asking for its shape enters a library that is not thread safe."""

    is_dtype_exact = True

    def _describe(self) -> None:
        _with_netcdf_lock(self._describe_variable)

    def _describe_variable(self) -> None:
        variable = self.source
        super()._describe()
        if hasattr(type(variable), "group"):  # one that spans the files of an MFDataset has none
            group, chunks = variable.group(), variable.chunking()
            self.chunks = tuple(chunks) if isinstance(chunks, list) else None
            self.identity = _netcdf_identity(group.filepath(), group.path, variable.name)
        scaling = sorted({"scale_factor", "add_offset"}.intersection(variable.ncattrs()))
        self._scaling = " and ".join(scaling) if getattr(variable, "scale", True) else ""
        # Its own dtype is that of the packed values. A lone masked value has no type of its own.
        sample = variable[(slice(0, 0),) * self.ndim]
        self.dtype = variable.dtype if sample is np.ma.masked else sample.dtype

    def _packing(self) -> str | None:
        return self._scaling if self.source.dtype.kind in "iu" else None

    def _guarded(self, work: Callable[[], T], writes: bool) -> T:
        return _with_netcdf_lock(work)


def _netcdf_identity(path: str, group: str | None, name: str) -> Hashable:
    return (file_identity(path), posixpath.join("/", group or "", name))


class ZarrStore(Store):
    is_dtype_exact = True

    def _describe(self) -> None:
        super()._describe()
        self.thread_safe, self.identity = True, _zarr_identity(self.source)

    def _packing(self) -> str | None:
        names = (type(codec).__name__ for codec in self.source.filters or ())
        return next((name for name in names if name in ("FixedScaleOffset", "AsType")), None)


def _zarr_identity(array: Any) -> Hashable:
    store = array.store
    if (root := getattr(store, "root", None)) is not None:
        return file_identity(posixpath.join(root, array.path))
    if (contents := getattr(store, "_store_dict", None)) is not None:
        return ("object", id(contents), array.path)
    return ("name", str(getattr(array, "store_path", id(array))))


class NibabelStore(Store):
    """An image's `dataobj`, whose dtype is that of the values before they are scaled."""

    def _describe(self) -> None:
        super()._describe()
        if (getattr(self.source, "slope", 1), getattr(self.source, "inter", 0)) != (1, 0):
            self.dtype = np.result_type(self.dtype, np.float64)


class DaskStore(Store):
    def _describe(self) -> None:
        super()._describe()
        self.thread_safe = True


class XarrayStore(Store):
    """A variable that xarray has opened and not loaded. It reads through another library."""

    def _describe(self) -> None:
        super()._describe()
        layer = self.source._data
        while hasattr(layer, "array"):
            key = getattr(getattr(layer, "key", None), "tuple", ())
            self.is_view |= not all(isinstance(k, slice) and (k.step or 1) == 1 for k in key)
            layer = layer.array
        self.is_view |= getattr(layer, "shape", None) != self.shape
        if library_of(type(inner := getattr(layer, "_array", None))) == "zarr":
            self.thread_safe, self.identity = True, _zarr_identity(inner)
        elif (path := self.source.encoding.get("source")) and hasattr(layer, "variable_name"):
            group = getattr(layer.datastore, "_group", None)
            self.identity = _netcdf_identity(path, group, layer.variable_name)

    def check_writable(self) -> None:
        raise TypeError(
            f"'{self.name}' is written, but xarray would change only a copy of what is in its "
            f"file: pass {self.name}.load(), or open the variable with netCDF4, h5py or zarr"
        )

    def _guarded(self, work: Callable[[], T], writes: bool) -> T:
        return super()._guarded(work, writes) if self.thread_safe else _with_netcdf_lock(work)


_ADAPTERS: dict[str, type[Store]] = {
    "dask": DaskStore,
    "h5py": H5pyStore,
    "netCDF4": NetcdfStore,
    "nibabel": NibabelStore,
    "zarr": ZarrStore,
}


def is_xarray(value: Any) -> bool:
    module = sys.modules.get("xarray")
    return module is not None and isinstance(value, module.DataArray | module.Variable)


def unwrap_xarray(name: str, value: Any) -> Any:
    """The array that a DataArray or Variable holds, or a Store if that is still in its file."""
    variable = getattr(value, "variable", value)
    if variable._in_memory or library_of(type(variable._data)) != "xarray":
        return variable.data
    return XarrayStore(name, variable)


def open_store(name: str, value: Any) -> Store | None:
    """The Store for anything with a shape, a numpy dtype and slicing, unless it is in memory."""
    if isinstance(value, Store):
        return value
    kind = type(value)
    in_memory = hasattr(kind, "__dlpack__") or library_of(kind) == "pandas" or hasattr(kind, "iloc")
    if in_memory or not hasattr(kind, "__getitem__"):
        return None
    adapter = _ADAPTERS.get(library_of(kind), Store)

    def is_store() -> bool:
        return isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "shape")

    if adapter in (H5pyStore, NetcdfStore):
        return adapter(name, value) if _with_netcdf_lock(is_store) else None
    return adapter(name, value) if is_store() else None

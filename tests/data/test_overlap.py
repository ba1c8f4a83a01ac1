"""Two views of the same data are known as such, however each was reached."""

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import pxl
from pxl.data.overlap import footprint

MODULE = pxl.Module("""
task next(in double x, out double *y) { *y = x + 1; }
task flip(in double x[n], out double y[n]) { for (int i = 0; i < n; i++) y[i] = x[n - 1 - i]; }
task pick(in long i, whole double table[n], out double *y) { *y = table[i]; }
""")
X = np.arange(100.0)


@pytest.fixture(params=["zarr", "zarr in memory", "h5py", "memmap", "xarray on zarr", "xarray"])
def twice(request, tmp_path):
    """The same stored data, opened once for reading and once for writing."""
    path = tmp_path / "data"
    (link := tmp_path / "link").symlink_to(path)
    if request.param == "zarr":
        zarr.create_array(path, data=X, chunks=(10,))
        yield zarr.open_array(link, mode="r"), zarr.open_array(path)
    elif request.param == "zarr in memory":
        group = zarr.create_group({})
        yield group.create_array("x", data=X), group["x"]
    elif request.param == "h5py":
        with h5py.File(path, "w") as file, h5py.File(link, "r+") as again:
            file["y"] = file.create_dataset("x", data=X)
            yield again["y"].astype("f8"), file["x"]
    elif request.param == "memmap":
        X.tofile(path)
        yield np.memmap(link, "f8", "r"), np.memmap(path, "f8", "r+")
    elif request.param == "xarray on zarr":
        xr.Dataset({"x": ("i", X)}).to_zarr(path, consolidated=False)
        yield xr.open_zarr(path, chunks=None, consolidated=False).x, zarr.open_array(path / "x")
    else:
        xr.Dataset({"x": ("i", X)}).to_netcdf(path, engine="netcdf4")
        with netCDF4.Dataset(path, "r+") as file:
            yield xr.open_dataset(xr.backends.NetCDF4DataStore(file)).x, file["x"]


def test_data_that_is_opened_twice_overlaps_itself(rt, twice):
    read, written = twice
    with pytest.raises(ValueError, match="'y' is written, and overlaps 'table'"):
        rt.map(MODULE["pick"])(range(100), read, out=written)
    if isinstance(read, np.ndarray | xr.DataArray):
        with pytest.raises(ValueError, match="'y' is written, and overlaps 'x'"):
            rt.map(MODULE["next"])(read[::-1], out=written)
    rt.map(MODULE["flip"])(read, out=written)
    assert_array_equal(written[:], X[::-1])


def test_two_mappings_overlap_only_where_they_map_the_same_bytes(rt, tmp_path):
    X.tofile(path := tmp_path / "data")
    everything, tail = np.memmap(path, "f8", "r"), np.memmap(path, "f8", "r+", offset=400)
    step = rt.map(MODULE["next"])
    with pytest.raises(ValueError, match="overlaps 'x'"):
        step(everything[1:51], out=tail)
    step(everything[:50], out=tail)
    step(everything[50::2], out=tail[1::2])
    assert_array_equal(tail, np.stack([X[1:51:2], X[2:52:2]], 1).ravel())


@pytest.mark.parametrize("wrap", [xr.DataArray, lambda x: xr.Variable("i", x), memoryview])
def test_overlap_is_seen_through_a_wrapper(rt, wrap):
    step, wrapped = rt.map(MODULE["next"]), wrap(x := X.copy())
    for given in (wrapped[:-1], x[:-1], pd.Series(x[:-1], copy=False)):
        with pytest.raises(ValueError, match="overlaps 'x'"):
            step(given, out=wrapped[1:])
    assert step(wrapped, out=wrapped) is wrapped
    assert_array_equal(x, X + 1)


def test_footprints(tmp_path):
    space, low, high = footprint(X)
    assert (space, high - low) == (None, 800)
    assert footprint(X[50:10:-2]) == (None, low + 96, low + 408)
    X.tofile(path := tmp_path / "data")
    space, *bounds = footprint(np.memmap(path, "f8"))
    assert space is not None
    assert bounds == [0, 800]
    windows = sliding_window_view(np.memmap(path, "f8", offset=80)[5:10], 2)
    assert footprint(windows) == (space, 120, 160)

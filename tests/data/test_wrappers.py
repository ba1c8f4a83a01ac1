"""Arrays inside other libraries' objects get the same checks as numpy's own."""

import array

import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyopencl as cl
import pyopencl.array
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import pxl
import pxl.dask

FLAGGED = np.dtype([("on", "?"), ("value", "i4")])
MODULE = pxl.Module(
    """
    task copy(in double x, out double *y) { *y = x; }
    task bump(inout double *x) { *x += 1; }
    task positive(in double x, out bool *y) { *y = x > 0; }
    task minus(in double a, in double b, out double *y) { *y = a - b; }
    task corner(in double a[N][N], in double b[N][N], out double *y) { *y = a[0][1] - b[0][1]; }
    task dot(in double a[N], in double b[N], out double *y) { *y = a[0] * b[0] + a[1] * b[1]; }
    task pick(in long i, whole double table[n], out double *y) { *y = table[i]; }
    task rows(in double x[n], out double y[n]) { for (int i = 0; i < n; i++) y[i] = x[i]; }
    task truth(in bool x, whole bool w[3], bool s, out int *y) { *y = x + 2 * w[2] + 4 * s; }
    task invert(inout bool *x) { *x = !*x; }
    task flagged(in Flagged x, out int *y) { *y = x.on; }
    task first(in float4 v, out float *y) { *y = v.x; }
    """,
    types={"Flagged": FLAGGED},
)


def kind(value):
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


class Copying:
    def __array__(self, dtype=None, copy=None):
        return np.zeros(2)


@pytest.mark.parametrize(
    "out",
    [
        pa.array([False, False]),
        pa.array([0.0, 0]),
        pa.chunked_array([[0.0], [0.0]]),
        pl.Series([False, False]),
        pl.DataFrame({"a": [0.0], "b": [0.0]}),
        pd.DataFrame({"a": [0.0], "b": [0]}),
        pd.Index([0.0, 0]),
        Copying(),
    ],
    ids=kind,
)
def test_an_output_is_never_a_copy_that_is_thrown_away(rt, out):
    x = np.ones(np.shape(np.asarray(out)))
    with pytest.raises(TypeError, match="'y' must be a writable array"):
        rt.map(MODULE["positive"])(x, out=out)
    with pytest.raises(TypeError, match="'x' must be a writable array"):
        rt.map(MODULE["bump"])(out)
    with pytest.raises(TypeError, match="'out' must be a writable array"):
        rt.to_device(x).get(out)
    assert not rt.map(MODULE["copy"])(out).any()


@pytest.mark.skipif(pd.__version__ < "3", reason="earlier versions do not copy on write")
def test_a_series_that_shares_its_memory_is_not_written(rt):
    frame = pd.DataFrame({"a": [0.0, 0]})
    with pytest.raises(TypeError, match="'x' must be a writable array, not a Series"):
        rt.map(MODULE["bump"])(frame["a"])
    assert not frame["a"].any()


def test_a_data_array_is_written_only_once_it_is_loaded(rt, tmp_path):
    xr.DataArray(np.zeros(3)).to_netcdf(tmp_path / "a.nc")
    with xr.open_dataarray(tmp_path / "a.nc") as lazy:
        with pytest.raises(TypeError, match=r"'x' is written, .* x\.load\(\)"):
            rt.map(MODULE["bump"])(lazy)
        rt.map(MODULE["bump"])(lazy.load())
        rt.map(MODULE["bump"])(chunked := lazy.chunk(2))
        assert (lazy.values.tolist(), chunked.values.tolist()) == ([1] * 3, [2] * 3)


def test_ragged_values_that_are_a_copy_are_not_written(rt, tmp_path):
    x = pxl.ragged(np.ones(2), [0, 2])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for values in (file.create_dataset("y", data=[0.0, 0]), Copying(), [0.0, 0]):
            with pytest.raises(ValueError, match=r"'y' is written, .* read-only"):
                rt.map(MODULE["rows"])(x, out=pxl.ragged(values, [0, 2]))
    rt.map(MODULE["rows"])(x, out=pxl.ragged(values := xr.DataArray(np.zeros(2)), [0, 2]))
    assert values.values.tolist() == [1, 1]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, None], dtype="Int64"),
        pd.array([1, None], dtype="Float64"),
        pd.Series([1, None], dtype="double[pyarrow]"),
        pd.Series([1, None], dtype="category"),
        pd.DataFrame({"full": [1, 2], "gappy": [1, None]}, dtype="Float64"),
        pl.Series([1.0, None]),
        pl.Series([[1.0, None]], dtype=pl.Array(pl.Float64, 2)),
        pl.DataFrame({"full": [1, 2], "gappy": [1, None]}),
        pa.chunked_array([[1], [None]], pa.int32()),
        pa.table({"full": [1, 2], "gappy": [1, None]}),
    ],
    ids=kind,
)
def test_nulls_are_named(rt, column):
    where = " in column 'gappy'" if hasattr(column, "columns") else ""
    for name, use in [
        ("x", rt.map(MODULE["copy"])),
        ("x", pxl.dask.map(MODULE["copy"])),
        ("array", rt.to_device),
        ("values", lambda values: pxl.ragged(values, [0, 1])),
        ("table", lambda table: rt.map(MODULE["pick"].bind(table=table))([0])),
    ]:
        with pytest.raises(ValueError, match=rf"'{name}' has nulls \(missing values\){where}:"):
            use(column)


@pytest.mark.parametrize("make", [pd.Series, pl.Series, pa.array])
def test_nan_is_not_a_null(rt, make):
    x = np.float64([1, np.nan])
    assert_array_equal(rt.map(MODULE["copy"])(make(x)), x)


def test_named_axes_are_not_mixed_up(rt):
    a = xr.DataArray([[0.0, 1], [2, 3]], dims=("lat", "lon"))
    for task, first, second in [
        ("minus", a, a.T),
        ("minus", a, a[:, 0]),
        ("minus", a[0], a[:, 0]),
        ("minus", a.chunk(1), a.T.chunk(1)),
        ("dot", a, a.T),
        ("corner", a, a.T),
    ]:
        for m in (rt.map(MODULE[task]), pxl.dask.map(MODULE[task])):
            with pytest.raises(ValueError, match=r"'a' has the axes \('l.* and 'b' has"):
                m(first, second)
    with pytest.raises(ValueError, match=r"'x' has the axes .* and 'y' has"):
        rt.map(MODULE["copy"])(a, out=a.T.copy())
    with pytest.raises(ValueError, match=r"'a' has the axes .* and 'b' has"):
        rt.map(MODULE["corner"]).submit(a, a.T)


def test_named_axes_that_agree(rt):
    a = xr.DataArray([[0.0, 1], [2, 3]], dims=("lat", "lon"))
    minus = rt.map(MODULE["minus"])
    assert_array_equal(minus(a, a[1], out=xr.DataArray(np.zeros((2, 2)))), a - a[1])
    assert_array_equal(minus(a, a.T.data), a.data - a.data.T)
    assert_array_equal(rt.map(MODULE["dot"])(a, a[1]), a @ a[1])


def test_any_byte_but_zero_is_true(any_rt):
    mask, truth = np.uint8([255, 0, 2]).view(bool), any_rt.map(MODULE["truth"])
    for _ in range(20):  # calls that repeat take a shorter way
        assert truth(mask, mask, mask[2:].reshape(())).tolist() == [7, 6, 7]
    assert truth(np.broadcast_to(mask, (500, 3)), mask, False).tolist() == [[3, 2, 3]] * 500
    assert truth(any_rt.to_device(mask), any_rt.to_device(mask), False).tolist() == [3, 2, 3]
    assert truth.submit(mask[2:].reshape(()), mask, False) == 3
    records = np.zeros(3, np.dtype(FLAGGED.descr, align=True))
    records["on"].view("u1")[:] = [255, 0, 2]
    assert any_rt.map(MODULE["flagged"])(records).tolist() == [1, 0, 1]
    any_rt.map(MODULE["invert"])(mask)
    assert mask.tolist() == [False, True, False]


def test_an_offset_must_be_a_whole_number_of_vectors(rt):
    there = cl.array.to_device(cl.CommandQueue(rt.clusters[0].context), np.arange(20, dtype="f4"))
    first = rt.map(MODULE["first"])
    assert first(there[4:12].reshape(2, 4)).tolist() == [4, 8]
    with pytest.raises(ValueError, match=r"'v' starts 1 items .* no whole number of float4"):
        first(there[1:9].reshape(2, 4))


class Tensor:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


@pytest.mark.parametrize(
    "wrap",
    [
        memoryview,
        Tensor,
        xr.DataArray,
        pa.array,
        pl.Series,
        lambda x: pd.Series(x, copy=False),
        lambda x: da.from_delayed(dask.delayed(lambda: x)(), x.shape, x.dtype),
    ],
)
def test_bind_copies_every_kind_of_array(rt, wrap):
    memory = array.array("d", [1, 2])
    bound = [MODULE["pick"].bind(table=table) for table in (wrap(np.asarray(memory)), memory)]
    memory[0] = 9
    for function in bound:
        assert rt.map(function)([0, 1]).tolist() == [1, 2]


def test_a_bound_store_outlives_its_file(rt, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        bound = MODULE["pick"].bind(table=file.create_dataset("table", data=[1.0, 2]))
    assert rt.map(bound)([1]).tolist() == [2]


def test_a_bound_device_array_stays_on_its_device(rt):
    bound = MODULE["pick"].bind(table=rt.to_device([1.0, 2]))
    assert rt.map(bound)([1]).tolist() == [2]

"""Stores give the values that they slice to, and keep the values that they are given."""

import threading

import dask.array as da
import h5py
import netCDF4
import nibabel
import numpy as np
import pytest
import xarray as xr
import zarr
from faces import PATIENCE
from numpy.testing import assert_array_equal

import pxl
import pxl.dask

MODULE = pxl.Module("""
task copy(in double x, out double *y) { *y = x; }
task single(in float x, out float *y) { *y = x; }
task whole_number(in int x, out int *y) { *y = x; }
task add(in double a, in double b, out double *y) { *y = a + b; }
task bump(inout double x[N]) { for (int i = 0; i < N; i++) x[i] += 1; }
task pick(in long i, whole double table[n], out double *y) { *y = table[i]; }
""")
PRESSURES = [0.25, 280.5, 101320]


class Unknown:
    """A store of a library that pxl has never heard of."""

    def __init__(self, values, dtype=None):
        self.values, self.shape, self.dtype = values, values.shape, np.dtype(dtype or values.dtype)

    def __getitem__(self, box):
        return self.values[box]

    def __setitem__(self, box, part):
        self.values[box] = part


def netcdf_variable(file, name, values, dtype="f8", **options):
    axes = [f"axis{size}" for size in np.shape(values)]
    for axis, size in zip(axes, np.shape(values), strict=True):
        if axis not in file.dimensions:
            file.createDimension(axis, size)
    attributes = options.pop("attributes", {})
    variable = file.createVariable(name, dtype, axes, **options)
    variable.setncatts(attributes)
    variable[...] = values
    return variable


@pytest.fixture
def netcdf(tmp_path):
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        yield file


@pytest.fixture
def hdf5(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        yield file


@pytest.fixture(params=["h5py", "netCDF4", "zarr", "dask", "unknown"])
def store_of(request, tmp_path, netcdf, hdf5):
    return {
        "h5py": lambda name, x: hdf5.create_dataset(name, data=x),
        "netCDF4": lambda name, x: netcdf_variable(netcdf, name, x),
        "zarr": lambda name, x: zarr.create_array(tmp_path / name, data=x),
        "dask": lambda name, x: da.from_array(x.copy(), chunks=20),
        "unknown": lambda name, x: Unknown(x.copy()),
    }[request.param]


def test_a_store_serves_in_any_role(any_rt, store_of):
    x = np.arange(120.0).reshape(40, 3)
    given, out = store_of("x", x), store_of("y", 0 * x)
    assert any_rt.map(MODULE["copy"], batch_size=50)(given, out=out) is out
    any_rt.map(MODULE["bump"], batch_size=15)(out)
    assert_array_equal(out[:], x + 1)
    there = any_rt.to_device(out)
    there.set(given)
    assert there.get(out) is out
    assert_array_equal(out[:], x)
    assert any_rt.map(MODULE["pick"]).submit(2, store_of("table", x[:, 0])) == 6


def ways(rt):
    """Each way in which the values of a store can come to a kernel."""
    copy, pick = rt.map(MODULE["copy"]), MODULE["pick"]

    def streamed(store):
        with copy.imap([store]) as results:
            return next(results)

    return [
        copy,
        streamed,
        lambda store: rt.to_device(store, "f8").get(),
        lambda store: rt.map(pick.bind(table=store))(range(store.shape[0])),
        lambda store: [rt.map(pick).submit(i, store) for i in range(store.shape[0])],
        lambda store: pxl.dask.map(MODULE["copy"])(store).compute(),
        lambda store: pxl.dask.map(pick)(np.arange(store.shape[0]), store).compute(),
    ]


@pytest.mark.parametrize("library", ["unknown", "netCDF4", "nibabel", "xarray"])
def test_a_packed_store_gives_the_values_that_it_slices_to(rt, library, netcdf, tmp_path):
    store = Unknown(np.float64(PRESSURES), "i2")
    if library in ("netCDF4", "xarray"):
        packing = {"scale_factor": 1.75, "add_offset": 50_000.0}
        store = netcdf_variable(netcdf, "p", PRESSURES, "i2", attributes=packing)
    if library == "xarray":
        store = xr.open_dataarray(xr.backends.NetCDF4DataStore(netcdf), cache=False)
    if library == "nibabel":
        nibabel.Nifti1Image(np.float64(PRESSURES), None, dtype="i2").to_filename(tmp_path / "a.nii")
        store = nibabel.load(tmp_path / "a.nii").dataobj
    expected = np.asarray(store[:])
    assert np.allclose(expected, PRESSURES, atol=2)
    for way in ways(rt):
        assert_array_equal(way(store), expected)
    if library != "unknown":
        assert_array_equal(rt.to_device(store).get(), expected)


@pytest.mark.parametrize(
    ("task", "values"), [("single", [0.1]), ("whole_number", [0.5]), ("whole_number", [2**32 - 1])]
)
def test_what_a_store_gives_is_never_narrowed(rt, task, values):
    given = np.array(values, "u4" if type(values[0]) is int else "f8")
    with pytest.raises(TypeError, match=r"'x' declares dtype int16, but gave .* cannot hold"):
        rt.map(MODULE[task])(Unknown(given, "i2"))
    assert rt.map(MODULE[task])(Unknown(np.float64([70_000]), "i2")).tolist() == [70_000]


@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
def test_a_packed_store_is_not_written(rt, netcdf, hdf5):
    codec = zarr.codecs.numcodecs.FixedScaleOffset(offset=0, scale=1, dtype="i4", astype="u1")
    for out in (
        netcdf_variable(netcdf, "p", [1, 2], "i4", attributes={"scale_factor": 10.0}),
        hdf5.create_dataset("p", (2,), "i4", scaleoffset=4),
        zarr.create_array({}, shape=(2,), dtype="i4", filters=[codec]),
    ):
        with pytest.raises(TypeError, match="'y' is written, but is packed by"):
            rt.map(MODULE["whole_number"])([1, 70_001], out=out)
    netcdf["p"].set_auto_scale(False)
    rt.map(MODULE["whole_number"])([1, 70_001], out=netcdf["p"])
    assert netcdf["p"][:].tolist() == [1, 70_001]


def test_a_mask_is_never_lost(rt, netcdf):
    masked = np.ma.masked_array([1, 2e10], [False, True])
    for store in (Unknown(masked), da.from_array(masked), netcdf_variable(netcdf, "m", masked)):
        for way in ways(rt):
            with pytest.raises((TypeError, ValueError), match=r"'(x|table|array)' .* mask"):
                way(store)


def test_a_sharded_store_is_changed_in_place(rt, tmp_path):
    values = np.random.default_rng(0).random((3000, 8))
    store = zarr.create_array(tmp_path, data=values, chunks=(50, 4), shards=(300, 8))
    rt.map(MODULE["bump"], batch_size=70)(store)
    rt.map(MODULE["add"], batch_size=560)(store, 1, out=zarr.open_array(tmp_path))
    assert_array_equal(store[:], values + 1 + 1)


def test_netcdf_is_used_by_one_thread_at_a_time(rt, netcdf, hdf5):
    x = np.random.default_rng(0).random((4000, 256))
    a, b = (netcdf_variable(netcdf, name, x, chunksizes=(100, 256)) for name in "ab")
    rt.map(MODULE["add"], batch_size=25_600)(a, hdf5.create_dataset("c", data=x), out=b)
    assert_array_equal(b[:], 2 * x)


class Meeting(Unknown):
    """Its first use waits a little for another thread to be in the same library."""

    def __init__(self, barrier, patience):
        super().__init__(np.ones(8))
        self._barrier, self._patience, self.met = barrier, patience, False

    def __getitem__(self, box):
        try:
            self._barrier.wait(self._patience)
            self.met = True
        except threading.BrokenBarrierError:
            pass
        return self.values[box]


@pytest.mark.parametrize("thread_safe", [False, True])
def test_only_a_store_that_says_so_is_read_beside_another(rt, thread_safe):
    barrier = threading.Barrier(2)
    stores = [Meeting(barrier, PATIENCE if thread_safe else 0.2) for _ in range(2)]
    for store in stores:
        store.thread_safe, store.chunks = thread_safe, (8,)
    for run in [rt.map(MODULE["copy"], batch_size=8).execute(store) for store in stores]:
        run.wait()
    assert [store.met for store in stores] == [thread_safe] * 2


@pytest.mark.parametrize("through", ["call", "dask", "wrapped dask"])
def test_a_store_may_call_pxl_on_another(through):
    x, copy = np.arange(400.0), pxl.sync.map(MODULE["copy"], batch_size=10)

    class Derived(Unknown):
        def __getitem__(self, box):
            return copy(Unknown(self.values[box]))

    lazy = pxl.dask.map(MODULE["copy"], batch_size=3)(Unknown(x), task_chunks=20)
    store = {"call": Derived(x), "dask": lazy, "wrapped dask": Unknown(lazy)}[through]
    assert_array_equal(copy(store), x)


def test_a_store_may_keep_what_it_is_given(any_rt):
    class Queued(Unknown):
        def __setitem__(self, box, part):
            parts[box[0].start] = part

    parts, x = {}, np.arange(1000.0)
    any_rt.map(MODULE["copy"], batch_size=100)(x, out=Queued(x))
    assert_array_equal(np.concatenate([part for _, part in sorted(parts.items())]), x)


def test_a_store_with_no_axes(rt, netcdf, hdf5):
    for store in (netcdf_variable(netcdf, "s", 2.5), hdf5.create_dataset("s", data=2.5)):
        assert rt.map(MODULE["add"])(store, [1, 2]).tolist() == [3.5, 4.5]
        rt.map(MODULE["copy"])(7, out=store)
        assert store[()] == 7

"""Every kind of argument gives numpy's answer, or is refused by name."""

import array
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import pxl

pytestmark = pytest.mark.short

f32 = np.float32
PACKED = np.dtype([("tag", "u1"), ("mass", "f8"), ("at", "i2", 3)])
MODULE = pxl.Module(
    """
    task flip(in float x[n], out float y[n]) { for (int i = 0; i < n; i++) y[i] = x[n - 1 - i]; }
    task bump(inout float *x) { *x += 1; }
    task echo(float f, int i, uint u, ulong l, float2 z, float3 v, out double y[5], out ulong *w) {
        y[0] = f; y[1] = i; y[2] = u; y[3] = z.x - z.y; y[4] = v.z; *w = l;
    }
    task wide(in ulong x, out ulong *y) { *y = x; }
    task turn(in float3 v, out float3 *w) { *w = v.zxy; }
    task conjugate(in float2 z, out float2 *w) { *w = (float2)(z.x, -z.y); }
    task weigh(in Body b, out Body *c) { *c = b; c->mass = b.tag + b.mass * b.at[2]; }
    task pick(in long i, whole uchar table[n], out uchar *y) { *y = table[i]; }
    task total(in uchar x[n], out long *s) { *s = n; for (int i = 0; i < n; i++) *s += x[i]; }
    task ends(in uchar x[n], out long *s) { *s = n + x[n - 1]; }
    task tell(in float x, out float *y, message float m) { pxl_emit(m, x); *y = x + 1; }
    task far(in uchar x, sum long *s) { if (pxl_task == 0x80000005L) pxl_fail(x); pxl_add(s, x); }
    """,
    types={"Body": PACKED},
)


def numbers(*shape, dtype=f32):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, np.empty(x.nbytes + 1, np.uint8), offset=1)
    moved[...] = x
    return moved


def field(x):
    records = np.zeros(x.shape, [("pad", "u1"), ("x", x.dtype)])
    records["x"] = x
    return records["x"]


LAYOUTS = {
    "transposed": np.asfortranarray,
    "stepped": lambda x: x.repeat(2, 0).repeat(3, -1)[..., ::3][::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "unaligned": unaligned,
    "field": field,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
}


@pytest.fixture
def flip(any_rt):
    return any_rt.map(MODULE["flip"], batch_size=13)


@pytest.fixture(scope="module")
def one_rt():
    """For checks that come before any driver has a say."""
    with pxl.sync.open_runtime() as runtime:
        yield runtime


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_serves_in_any_role(any_rt, flip, layout):
    x = numbers(5, 11, 7)
    given, out = layout(x), layout(np.zeros_like(x))
    assert flip(given, out=out) is out
    assert_array_equal(out, x[..., ::-1])
    assert_array_equal(given, x)
    any_rt.map(MODULE["bump"], batch_size=100)(given)
    assert_array_equal(given, x + 1)
    table = layout(numbers(9, dtype="u1"))
    assert any_rt.map(MODULE["pick"])([8, 1], table).tolist() == [8, 1]


def test_an_output_view_leaves_its_gaps_alone(flip):
    x, both = numbers(40, 7), np.full((40, 14), -1, f32)
    flip(x, out=both[:, ::2])
    assert_array_equal(both[:, 1::2], -1)
    flip(both[:, ::2], out=both[:, 1::2])
    assert_array_equal(both[:, 1::2], x)


@pytest.mark.parametrize("shape", [(1, 7), (40, 1), ()])
def test_broadcast_views(flip, shape):
    x = np.broadcast_to(numbers(*shape) + 1, (40, 7))
    assert_array_equal(flip(x), x[:, ::-1])


def test_an_output_can_be_the_input_itself(any_rt, flip):
    x = numbers(40, 7)
    flip(x, out=x)
    assert_array_equal(x, numbers(40, 7)[:, ::-1])
    there = any_rt.to_device(x)
    flip(there, out=there)
    assert_array_equal(there.get(), numbers(40, 7))


def test_a_batch_that_runs_again_sees_its_input_as_it_was(any_rt):
    x, got = numbers(500), []
    any_rt.map(MODULE["tell"], on_message=got.append, message_capacity=2)(x, out=x)
    assert_array_equal(x, numbers(500) + 1)
    assert_array_equal(np.sort(np.concatenate([m.values for m in got])), numbers(500))


def test_other_overlaps_are_refused(one_rt):
    flip, x = one_rt.map(MODULE["flip"]), numbers(8, 8)
    for given, out in [(x[1:], x[:-1]), (x, x.T), (x, x[::-1]), (x[0], x)]:
        with pytest.raises(ValueError, match="'y' is written, and overlaps 'x'"):
            flip(given, out=out)
    for strides in [(0, 4), (4, 4), (32, 2)]:
        with pytest.raises(ValueError, match=r"'y' .* overlap each other"):
            flip(numbers(8, 8), out=as_strided(x, (8, 8), strides))
    table = numbers(4, dtype="u1")
    with pytest.raises(ValueError, match="overlaps 'table'"):
        one_rt.map(MODULE["pick"])([3, 2, 1, 0], table, out=table)
    assert_array_equal(x, numbers(8, 8))


def test_read_only_arrays(flip):
    x = numbers(40, 7)
    flip(x, out=np.empty_like(x))
    x.flags.writeable = False
    assert_array_equal(flip(x), x[:, ::-1])
    with pytest.raises(ValueError, match=r"'y' .* read-only"):
        flip(x.copy(), out=x)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i2", "f2"])
def test_lossless_widening_just_works(flip, dtype):
    x = numbers(20, 5, dtype=dtype)
    assert_array_equal(flip(x, out=np.empty((20, 5), "f8")), x[:, ::-1])


@pytest.mark.parametrize("dtype", ["f8", "i4", "u8", "c8"])
def test_narrowing_is_refused_with_the_remedy(one_rt, dtype):
    flip = one_rt.map(MODULE["flip"])
    with pytest.raises(TypeError, match=rf"'x' .*{np.dtype(dtype)}.*x\.astype\(np\.float32\)"):
        flip(numbers(2, 2, dtype=dtype))
    with pytest.raises(TypeError, match="'y' has dtype float16"):
        flip(numbers(2, 2), out=numbers(2, 2, dtype="f2"))


SCALARS = {"f": 0, "i": 0, "u": 0, "l": 0, "z": 0, "v": (0, 0, 0), "tasks": ()}


@pytest.mark.parametrize("two", [2, 2.0, np.int32(2), np.float64(2), np.array(2, ">i8")], ids=repr)
def test_scalars_arrive_by_value(rt, two):
    y, w = rt.map(MODULE["echo"])(two, two, two, 2**64 - 1, (5, 3), [0, 1, 2], tasks=())
    assert (y.tolist(), int(w)) == ([2] * 5, 2**64 - 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("i", v) for v in (2.5, 2**31, np.int64(2**31), float("nan"), 10**400, "1", None, [1])],
        *[("u", v) for v in (-1, np.int8(-1), 2**32)],
        *[("l", v) for v in (-1, 2**64, 2.0**64)],
        *[("f", v) for v in (1e39, 10**400, 1j, np.int64(2**24 + 1), np.ma.masked, b"1")],
        ("z", ("a", "b")),
        ("v", (1, 2)),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_scalar_that_does_not_fit_is_refused(one_rt, name, value):
    with pytest.raises((TypeError, ValueError), match=f"'{name}'"):
        one_rt.map(MODULE["echo"])(**SCALARS | {name: value})


class Arrayish:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


class Tensor:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def test_lists_buffers_and_tensors(flip):
    x = numbers(3)
    for given in ([0, 1.0, 2], range(3), array.array("f", x), x.data, b"\0\1\2", list(x)):
        assert flip(given).tolist() == [2, 1, 0]
    for wrap in (Arrayish, Tensor, memoryview):
        out = np.zeros(3, f32)
        flip(wrap(x), out=wrap(out))
        assert out.tolist() == [2, 1, 0]


def test_large_integers_in_a_list_are_exact(one_rt):
    wide = one_rt.map(MODULE["wide"])
    for given in ([2**63 + 1, 1], [2**53 + 1, 1.0]):
        assert wide(given).tolist() == given
    for given in ([1, -1], [1, 0.5], [2**64], [[1], [2, 3]]):
        with pytest.raises(ValueError, match="'x'"):
            wide(given)


MASKED = np.ma.masked_equal(numbers(2), 1)


@pytest.mark.parametrize(
    "given",
    [
        MASKED,
        [[1, 2], MASKED],
        Arrayish(MASKED),
        [[1, 2], np.array([0.1, 0.2])],
        np.array([1, 2], object),
        np.array([1, 2], "m8[s]"),
        ["1", "2"],
        {1, 2},
        None,
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_not_plain_numbers_is_refused(one_rt, given):
    with pytest.raises(TypeError, match="'x'"):
        one_rt.map(MODULE["flip"])(given)


def test_an_output_that_would_be_a_copy_is_refused(one_rt):
    with pytest.raises(TypeError, match="'y' must be a writable array"):
        one_rt.map(MODULE["flip"])([1, 2], out=[0, 0])


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (2, 0, 3), (1, 1), (1009, 3)])
def test_awkward_shapes(any_rt, shape):
    ended, x = [], numbers(*shape)
    guarded = np.full(x.size + 128, -1, f32)
    out = guarded[64:-64].reshape(shape)
    any_rt.map(MODULE["flip"], on_complete=ended.append)(x, out=out)
    assert_array_equal(out, x[..., ::-1])
    assert (len(ended), (guarded == -1).sum()) == (1, 128)


def test_an_empty_block_mid_stream(flip):
    blocks = [numbers(n, 3) for n in (2, 0, 5)]
    with flip.imap(blocks) as results:
        assert [y.tolist() for y in results] == [x[:, ::-1].tolist() for x in blocks]


def test_vectors(any_rt):
    turn = any_rt.map(MODULE["turn"])
    with pytest.raises(ValueError, match=r"'v' has shape \(4, 3\).*16 bytes"):
        turn(numbers(4, 3))
    for v in (numbers(9, 4), numbers(37)[1:].reshape(9, 4)):  # the second is off a 16-byte line
        assert_array_equal(turn(v)[:, :3], v[:, [2, 0, 1]])
    conjugate, z = any_rt.map(MODULE["conjugate"]), numbers(19)[1:].view("c8")
    assert_array_equal(conjugate(z), z.conj())
    with pytest.raises(TypeError, match="pairs or real parts"):
        conjugate(numbers(9, 2))


def test_records_are_repacked(any_rt):
    weigh, rows = any_rt.map(MODULE["weigh"]), [(1, 0.5, (0, 0, 4)), (2, 1.5, (7, 8, 2))]
    for given in (rows, np.array(rows, PACKED), np.array(rows, PACKED.newbyteorder(">"))):
        assert weigh(given)["mass"].tolist() == [3, 5]
    assert weigh(rows, out=np.zeros(2, PACKED))["at"].tolist() == [[0, 0, 4], [7, 8, 2]]
    with pytest.raises(TypeError, match=r"'b' has dtype .*weight.* needs .*mass"):
        weigh(np.zeros(2, [("tag", "u1"), ("weight", "f8"), ("at", "i2", 3)]))
    with pytest.raises(ValueError, match=r"'b\.tag' .* cannot hold 1\.5"):
        weigh([(1.5, 0, (0, 0, 0))])


def test_hdf5(flip, tmp_path):
    h5py, x = pytest.importorskip("h5py"), numbers(9, 11, 7)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        source = file.create_dataset("x", data=x.astype(">u2"), chunks=(2, 3, 4))
        flip(source, out=file.create_dataset("y", x.shape, f32))
    with h5py.File(tmp_path / "data.h5") as file:
        assert_array_equal(file["y"][...], x[..., ::-1])
        with pytest.raises(ValueError, match=r"'y' .* read-only"):
            flip(x, out=file["y"])


def test_one_dataset_under_two_handles_is_an_overlap(one_rt, tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "data.h5", "w") as file:
        file["table"] = numbers(2, dtype="u1")
        with pytest.raises(ValueError, match="overlaps 'table'"):
            one_rt.map(MODULE["pick"])([1, 0], file["table"], out=file["table"])


def test_zarr(flip, tmp_path):
    zarr, x = pytest.importorskip("zarr"), numbers(50, 7)
    store = zarr.open_array(tmp_path / "data", mode="w", shape=x.shape, chunks=(20, 4), dtype=f32)
    flip(x, out=store)
    frozen = zarr.open_array(tmp_path / "data", mode="r")
    assert_array_equal(flip(frozen), x)
    with pytest.raises(ValueError, match=r"'y' .* read-only"):
        flip(x, out=frozen)


def test_a_store_is_read_once_and_never_whole(flip):
    class Store(Arrayish):
        shape, dtype = (10, 10, 3), np.dtype(f32)

        def __getitem__(self, box):
            sizes.append(self.values[box].size)
            return self.values[box]

    sizes, x = [], numbers(10, 10, 3)
    assert_array_equal(flip(Store(x)), x[..., ::-1])
    assert sum(sizes) == x.size
    assert max(sizes) <= 13 * 3


def test_memmaps_stream_within_the_memory_limit(path, tmp_path):
    shape = (8192, 1024)
    np.save(tmp_path / "x.npy", numbers(*shape))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    out = np.memmap(tmp_path / "y", f32, "w+", shape=shape)
    with pxl.sync.open_runtime(**path, memory_limit=4 << 20) as rt:
        flip = rt.map(MODULE["flip"])
        flip(x[:1])
        tracemalloc.start()
        flip(x, out=out)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < x.nbytes / 4
        assert_array_equal(out, x[:, ::-1])
        with pytest.raises(ValueError, match="read-only"):
            flip(out, out=x)
        with pytest.raises(ValueError, match=r"needs .*\d.*memory_limit"):
            flip(x.reshape(-1)[::-1])
        assert flip([1, 2]).tolist() == [2, 1]


def test_offsets_past_4_gib(any_rt, tmp_path):
    sparse = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(5, 2**30 + 8))
    any_rt.map(MODULE["pick"])(numbers(5, 2, dtype="i8"), range(10), out=sparse[:, -2:])
    assert any_rt.map(MODULE["total"])(sparse[:, -2:]).tolist() == [3, 7, 11, 15, 19]
    if any_rt.clusters[0].in_place:  # otherwise the 5 GiB would have to be copied
        assert any_rt.map(MODULE["ends"])(sparse).tolist() == [2**30 + 9 + 2 * i for i in range(5)]


def test_more_than_2_to_the_31_tasks(one_rt):
    count = 2**31 + 11
    m = one_rt.map(MODULE["far"])
    with pytest.raises(pxl.TaskError) as caught:
        m(np.broadcast_to(np.uint8(3), count))
    assert caught.value.kernel_errors.tasks.tolist() == [2**31 + 5]
    assert (caught.value.outputs, m.progress.done) == (3 * (count - 1), count)


def test_arrow_arrays_are_ragged_rows(any_rt):
    pa, total = pytest.importorskip("pyarrow"), any_rt.map(MODULE["total"], batch_size=2)
    rows = [b"skipped", b"ab", b"", "é".encode(), b"xyz"]
    expected = [len(row) + sum(row) for row in rows[1:]]
    for column in (
        pa.array(rows, pa.string()),
        pa.array(rows, pa.large_binary()),
        pa.array(map(list, rows), pa.list_(pa.uint8())),
        pa.chunked_array([rows[:2], rows[2:]]),
    ):
        assert total(pxl.ragged(column[1:])).tolist() == expected
        assert total(pxl.ragged(column[5:])).shape == (0,)
    for column in (pa.array(["a", None]), pa.array([[1, None]])):
        with pytest.raises(ValueError, match="nulls"):
            pxl.ragged(column)
    with pytest.raises(ValueError, match="'x' has nulls"):
        any_rt.map(MODULE["flip"])(pa.array([1, None], pa.float32()))


@pytest.mark.parametrize("offsets", [[0, 3, 2], [0, 5], [-1, 2], [], [0.0, 2.0], [[0, 1]]])
def test_bad_offsets_are_refused(offsets):
    with pytest.raises(ValueError, match="offsets"):
        pxl.ragged(b"abcd", offsets)


def test_the_same_values_in_other_rows_are_an_overlap(one_rt):
    f, values = pxl.Module("task f(in float x[n], out float y[m]) {}")["f"], numbers(6)
    with pytest.raises(ValueError, match="overlaps 'x'"):
        one_rt.map(f)(pxl.ragged(values, [0, 1, 6]), out=pxl.ragged(values, [0, 5, 6]))


def test_ragged_outputs(flip):
    x = pxl.ragged(numbers(12)[::2], [0, 2, 2, 6])
    assert [row.tolist() for row in flip(x)] == [[2, 0], [], [10, 8, 6, 4]]
    with pytest.raises(ValueError, match="rows differ in length"):
        flip(x, out=pxl.ragged(numbers(6), [0, 3, 3, 6]))

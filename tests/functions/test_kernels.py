"""Plain kernels run unchanged."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pxl

pytestmark = pytest.mark.short

MODULE = pxl.Module("""
    typedef float real;
    typedef __global const real *reals;
    #define KERNEL __kernel
    #define HELPER(type) type twice_##type(type x) { return 2 * x; }

    HELPER(float)
    __attribute__((reqd_work_group_size(4, 1, 1)))
    kernel void fixed(global int *sizes) { sizes[get_global_id(0)] = get_local_size(0); }

    KERNEL void axpy(const real a, reals x, __global real *restrict out) {
        out[get_global_id(0)] += twice_float(a) / 2 * x[get_global_id(0)];
    }
    kernel void outer(constant real *x, global real out[]) { axpy(1, (reals)out, out); }

    kernel void group_sums(global const int *x, local int *tile, global int *sums) {
        tile[get_local_id(0)] = x[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 0)
            for (int i = 0; i < get_local_size(0); i++) sums[get_group_id(0)] += tile[i];
    }
    kernel void places(global int4 *ids) {
        const int i = get_global_id(0), j = get_global_id(1), k = get_global_id(2);
        ids[(i * get_global_size(1) + j) * get_global_size(2) + k] = (int4)(i, j, k, 9);
    }
    #define ALL get_global_size(0)
    kernel void stride(global int *y) { y[get_global_id(0)] = ALL; }
    kernel void picture(read_only image2d_t image) {}
    task beside(in float x, out float *y) { *y = twice_float(x); }
""")


@pytest.mark.parametrize("count", [0, 1, 100_003])
def test_const_pointers_are_inputs_and_others_change_in_place(any_rt, count):
    x, y = np.arange(count, dtype=np.float32), np.ones(count, np.float32)
    x.flags.writeable = False
    assert any_rt.map(MODULE["axpy"], batch_size=7)(2, x, out=y, tasks=count) is None
    assert_array_equal(y, 2 * x + 1)


def test_a_prime_launch_is_split_only_where_the_kernel_cannot_tell(rt):
    m = rt.map(
        pxl.Module("""
        kernel void number(global int *y) {
            y[get_global_id(0) * 3 + get_global_id(1)] = get_global_id(0) * 3 + get_global_id(1);
        }""")["number"]
    )
    m(y := np.zeros(3 * 5003, np.int32), tasks=(5003, 3))
    assert_array_equal(y, np.arange(3 * 5003))
    assert m.stats().phases["kernel"].count == 2
    rt.map(MODULE["stride"])(y, tasks=len(y))
    assert_array_equal(y, len(y))


def test_arrays_are_seen_in_c_order_and_the_untouched_part_is_kept(any_rt):
    x, y = np.arange(12, dtype=">u2").reshape(3, 4).T, np.ones((3, 4), np.float32).T
    any_rt.map(MODULE["axpy"])(1, x, y, tasks=9)
    assert_array_equal(y, np.vstack([x[:3] + 1, [1, 1, 1]]))


def test_device_arrays_streams_and_callbacks(any_rt):
    ended, y = [], any_rt.to_device(np.ones(5, np.float32))
    m = any_rt.map(MODULE["axpy"], on_complete=ended.append)
    for _ in range(3):
        m.execute(1, y, y, tasks=5)
    m.synchronize()
    assert (y.get().tolist(), len(ended), m.stats().tasks) == ([8] * 5, 3, 15)


def test_work_groups_and_local_memory(any_rt):
    x, sums = np.arange(96, dtype=np.int32), np.zeros(6, np.int32)
    any_rt.map(MODULE["group_sums"])(x, pxl.local(64), sums, tasks=96, local_size=16)
    assert_array_equal(sums, x.reshape(6, 16).sum(1))


def test_three_dimensions(rt):
    ids = np.zeros((3, 4, 5, 4), np.int32)
    rt.map(MODULE["places"])(ids, tasks=(3, 4, 5))
    assert_array_equal(np.moveaxis(ids, -1, 0)[:3], np.indices((3, 4, 5)))


def test_a_required_group_size_is_used(rt):
    sizes = np.zeros(16, np.int32)
    rt.map(MODULE["fixed"])(sizes, tasks=16)
    assert_array_equal(sizes, 4)


def test_kernels_and_tasks_share_a_module(rt):
    y = np.ones(3, np.float32)
    rt.map(MODULE["outer"])([0], y, tasks=3)
    assert rt.map(MODULE["beside"])(y).tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks": None}, "pass its global size"),
        ({"tasks": (1, 1, 1, 1)}, "one to three dimensions"),
        ({"tasks": -8}, "negative"),
        ({"tasks": 8.0}, "must be an int"),
        ({"local_size": 3}, "must divide"),
        ({"local_size": 0}, "must divide"),
        ({"tasks": 2**20, "local_size": 2**20}, "local_size"),
        ({"tile": 32}, r"pxl\.local"),
        ({"tile": pxl.local(2**30)}, "local memory"),
        ({"x": np.zeros(8)}, "'x' has dtype float64"),
        ({"sums": np.zeros(8, np.int64)}, "'sums' has dtype int64"),
        ({"sums": [0]}, "'sums' must be a writable array"),
    ],
)
def test_wrong_arguments_are_refused(rt, changes, message):
    x, sums = np.zeros((2, 8), np.int32)
    call = {"x": x, "tile": pxl.local(32), "sums": sums, "tasks": 8, "local_size": 8}
    with pytest.raises((TypeError, ValueError), match=message):
        rt.map(MODULE["group_sums"])(**call | changes)


def test_a_kernel_that_pxl_cannot_call_says_why():
    assert "picture" not in MODULE
    with pytest.raises(pxl.BuildError, match="image2d_t"):
        MODULE["picture"]
    with pytest.raises(TypeError, match="plain kernel"):
        pxl.chain(MODULE["beside"], MODULE["axpy"])


@pytest.mark.parametrize("other", ["kernel void other(global int *z)", "task other(out int *z)"])
def test_another_function_may_branch_on_a_macro_of_the_driver(rt, other):
    source = f"""{other} {{
    #ifdef CLK_LOCAL_MEM_FENCE
        #pragma unroll
        for (int i = 0; i < 2; i++) z[0] = i;
        #define ANSWER 7
    #else
        z[0] = 3;
    #endif
    }}
    kernel void f(global int *y) {{ y[get_global_id(0)] = ANSWER; }}"""
    rt.map(pxl.Module(source)["f"])(y := np.zeros(4, np.int32), tasks=4)
    assert y.tolist() == [7] * 4

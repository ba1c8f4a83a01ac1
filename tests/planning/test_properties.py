"""Random signatures, shapes, dtypes, strides, batches, teams and clusters, against numpy."""

import math

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import pxl
from pxl.functions.windows import boxes

# Each holds the small whole numbers used here exactly, so results are compared exactly.
TYPES = {"short": "i2", "int": "i4", "long": "i8", "float": "f4", "double": "f8"}
MIX = pxl.Module("""
    task mix(in int a[n][2], in int b, out int y[n], sum long *total) {
        for (int i = 0; i < n; i++) pxl_add(total, y[i] = a[i][0] - 2 * a[i][1] + b * (i + 1));
    }""")["mix"]


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # shrinking would build hundreds of kernels
        suppress_health_check=list(HealthCheck),
    )


@pytest.fixture(scope="module")
def sliced(path):
    """A runtime with two clusters, where the device can be partitioned."""
    with pxl.sync.open_runtime(**path) as whole:
        splits = whole.clusters[0].target.cpu and whole.clusters[0].compute_units > 1
    with pxl.sync.open_runtime(**path, partition=2 if splits else None) as runtime:
        yield runtime


def seeded():
    """Hypothesis starts with the simplest cases, and there is only time to build a few kernels."""
    return st.integers(0, 2**32).map(np.random.default_rng)


def view(rng, shape, dtype, overlapping):
    """Small random numbers, with the axes in any order, direction and spacing in memory."""
    dtype = np.dtype(dtype).newbyteorder(rng.choice(["=", "=", ">"]))
    steps, reach = [0] * len(shape), 1
    for axis in rng.permutation(len(shape)) if rng.random() < 0.5 else range(len(shape))[::-1]:
        steps[axis] = int(rng.integers(3) if overlapping else reach * rng.choice([1, 1, 1, 2]))
        reach += steps[axis] * max(shape[axis] - 1, 0)
    offset = int(rng.choice([0, 0, 1, dtype.itemsize]))
    memory = np.ndarray(reach, dtype, np.empty(reach * dtype.itemsize + 8, np.uint8), offset)
    memory[:] = rng.integers(0, 9, reach)
    result = as_strided(memory, shape, [step * dtype.itemsize for step in steps])
    return result[(*(slice(None, None, rng.choice([1, 1, -1])) for _ in shape), ...)]


def an_input(rng, shape, dtype):
    return view(rng, shape, rng.choice([dtype, dtype, "u1"]), rng.random() < 0.4)


def a_map(rt, rng, function, **options):
    batch = rng.choice([None, 1, 3, 7, 64])
    clusters = int(rng.integers(1, 2 ** len(rt.clusters)))
    return rt.map(function, batch_size=batch, clusters=clusters, **options)


@examples(15)
@given(rng=seeded(), leading=shapes.mutually_broadcastable_shapes(num_shapes=2, max_side=5))
def test_any_strides_and_broadcasting(sliced, rng, leading):
    n = int(rng.integers(0, 6))
    a = an_input(rng, (*leading.input_shapes[0], n, 2), "i4")
    b = an_input(rng, leading.input_shapes[1], "i4")
    out = view(rng, (*leading.result_shape, n), rng.choice(["i4", "i8"]), overlapping=False)
    expected = a.astype(int) @ [1, -2] + b.astype(int)[..., None] * np.arange(1, n + 1)
    _, total = a_map(sliced, rng, MIX)(a, b, out=(out, None))
    assert_array_equal(out, expected)
    assert total == expected.sum()


@examples(5)
@given(rng=seeded())
def test_any_signature(sliced, rng):
    """Each output element mixes a weighted total of every input with its own position."""
    sizes = {"n": int(rng.integers(1, 40)), "W": int(rng.integers(1, 70)), "3": 3}
    tasks = tuple(rng.integers(1, 8, rng.integers(1, 3)))
    team = rng.choice([0, 1, 2, 16, 64]).item()
    each = "pxl_each(i, {})" if team else "for (int i = 0; i < {}; i++)"
    header, body, args, mixed = [], [], [], np.arange(math.prod(tasks)).reshape(tasks)
    for number in range(rng.integers(1, 4)):
        role, kind = rng.choice(["in", "in", "whole"]), rng.choice(list(TYPES))
        axes = [rng.choice(["n", "W", "3"]), rng.choice(["W", "3"])][: rng.integers(1, 3)]
        row = tuple(sizes[axis] for axis in axes)
        lead = [size if rng.random() < 0.7 else 1 for size in tasks] if role == "in" else []
        args.append(an_input(rng, (*lead, *row), TYPES[kind]))
        header.append(f"{role} {kind} x{number}{''.join(f'[{axis}]' for axis in axes)}")
        inner = f"for (int j = 0; j < {axes[1]}; j++)" if axes[1:] else ""
        term = f"x{number}[i][j] * (j + 1)" if inner else f"x{number}[i]"
        body.append(f"{each.format(axes[0])} {inner} part += (long)({term}) * (i + 1);")
        weights = np.prod(np.indices(row) + 1, axis=0)
        mixed = mixed + np.tensordot(args[-1].astype(int), weights, len(row))
    role, axis = rng.choice(["out", "inout"]), rng.choice(["n", "W"])
    source = f"""
        {"team" if team else ""} task f({", ".join(header)},
                {role} double y[{axis}], sum long s[3]) {{
            long part = 0;
            {" ".join(body)}
            const long all = pxl_task + {"pxl_sum" if team else ""}(part);
            {each.format(axis)} {{
                y[i] {"+=" if role == "inout" else "="} all - i;
                pxl_add(&s[i % 3], all);
            }}
        }}"""
    y = view(rng, (*tasks, sizes[axis]), "f8", overlapping=False)
    expected = mixed[..., None] - np.arange(sizes[axis]) + y * (role == "inout")
    m = a_map(sliced, rng, pxl.Module(source)["f"], team_size=team or None)
    sums = m(*args, y) if role == "inout" else m(*args, out=(y, None))[1]
    assert_array_equal(y, expected, source)
    assert_array_equal(sums, mixed.sum() * np.bincount(np.arange(sizes[axis]) % 3, minlength=3))


@examples(200)
@given(shapes.array_shapes(min_dims=0, max_dims=4), st.data())
def test_boxes_cover_a_range_in_order(shape, data):
    items = np.arange(math.prod(shape)).reshape(shape)
    start, stop = sorted(data.draw(st.tuples(*[st.integers(0, items.size)] * 2)))
    covered = [item for box in boxes(shape, start, stop) for item in np.ravel(items[box])]
    assert covered == list(range(start, stop))

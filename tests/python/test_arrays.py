"""Views, subscripts, and the functions that make and rearrange arrays."""

import numpy as np
import pytest
from rows import check, run, sample, some

import pxl

SLICES = """
    x[2:]
    x[:-3]
    x[::-1]
    x[7:1:-2]
    x[-100:100:3]
    x[1:][::2][::-1]
    x[5:2].sum()
    x[None, :, None]
    x[..., -1]
    x[:k].sum()
    x[k:].sum()
    x[k::-1].sum()
    x[k : k + 3].sum()
    x[:: 2 * k + 1].sum()
    len(x[k : -k : 2 * k + 1])
    x[:: np.int64(-(2**63)) + (k < 0) * (k + 9)].sum()
    x[[0, -1, 3]]
    x[np.arange(3) * 2]
    x[:, None] * x[:3]
"""
STORES = """
    y = x.copy(); y[1:] = y[:-1]; y
    y = x.copy(); y[:-1] += y[1:]; y
    y = x.copy(); y[:] = y[::-1]; y
    y = x.copy(); y[::2] = y[1]; y
    y = x.copy(); y[:k] = 1; y
    y = x.copy(); v = y[2:]; v[0] = 1; y
    y = x.copy(); v = y + y; y[0] = 1; v
    y = x.copy(); y[[1, 1, 2]] += y[0]; y
    y = x.copy(); y[y != y[0]] = 1; y
    y = x.copy(); c = y != y[0]; y[c] = y[c] * y[c]; y
    y = x.copy(); c = y != y[0]; y[c] = y[c][::-1]; y
    y = x.copy(); c = y != y[0]; v = y[c]; c[:] = False; y[:] = 0; v.sum()
    y = x.copy(); v = y[[0, 1]]; v[0] = 1; y
    y = x.copy(); y.fill(1); y
    y = m.copy(); y[:, 0] = y[:, 1]; y[1] = y[0, 0]; y
    y = m[:, :3].copy(); y[...] = y.T; y
    y = m.copy(); y.reshape(-1)[5] = 1; v = y.flatten(); v[2] = 1; y
    y = m.copy(); v = y[:2, :2].ravel(); v[:] = 1; v = y[1:].ravel(); v[1] = 0; y
    y = m.copy(); v = y.T.reshape(-1); y[0] = 1; v
    y = m.copy(); y.T[y.T != 0] = np.sort(y[y != 0].real); y.T.flat[1] = 7; y
    v = x[x != 99]; v[0] = 1; v[v == 1] = 2; v.sum() + x[0]
"""
SHAPES = """
    m.T
    m.reshape(2, -1)
    m.T.ravel()
    m.flatten()[::5]
    m[1:, ::-2]
    m[[0, 2], [1, -1]]
    m[:, [1, 0]]
    m[m[:, 0] != 0].sum(axis=0)
    m[None].squeeze()
    np.squeeze(m[:, :1], 1)
    np.expand_dims(m, (0, -1))
    m.swapaxes(0, 1)
    np.moveaxis(m[None], 0, -1)
    m[None].transpose(1, 2, 0)
    np.flip(m)
    np.flip(m, 1)
    np.roll(x, k)
    np.roll(m, 5)
    np.roll(m, (1, -1), (0, 1))
    x.take([1, -1])
    np.take(m, [[0, 3]], axis=1)
    np.take(x, k)
    np.take_along_axis(m, np.array([[0], [-1], [2]]), 1)
    x.repeat(2)
    np.repeat(m, 2, axis=1)
    np.tile(x[:2], (2, 3))
    np.diag(m, 1)
    np.diag(x[:2], -1)
    m.diagonal(-1)
    m.trace()
    np.shape(m)[1] + np.size(m) + np.ndim(x) + np.size(m, 0) + m.itemsize
    np.concatenate((x, m[0], [1]))
    np.concatenate([m, m[:, :1]], axis=1)
    np.concatenate([x[:k], x[k:]])
    np.stack((x, x[::-1]), axis=-1)
    np.append(m, x)
    np.hstack((x[0], x))
    np.vstack((m, x[:4]))
    np.column_stack((x[:3], m))
    np.flatnonzero(x).sum()
    np.where(m != m[0, 0])[1].sum()
    x[x.nonzero()].sum()
    np.count_nonzero(m, axis=0)
    np.where(m != 0, m, x[:4])
"""
MAKERS = """
    np.zeros(3)
    np.ones((2, 3), x.dtype)
    np.full(2, x[0])
    np.full((2, 3), x[:3])
    np.zeros_like(m)
    np.ones_like(x, dtype=np.int16)
    np.full_like(x, 2.5)
    np.empty_like(m).shape[1]
    np.ones(min(k + 9, 20)).sum()
    np.arange(len(x))
    np.arange(k, 9, 2).sum()
    np.arange(0, 1, 0.25)
    np.linspace(0, 1, len(x))
    np.linspace(x[0], x[1], 5)
    np.linspace(0, k, 4, endpoint=False)
    np.linspace(x[0], 2, 1)
    np.eye(3) * x[0]
    np.eye(2, len(x), k, dtype=x.dtype)
    np.array([x[0], 1, 2.5])
    np.array([[x[0], x[1]], [x[2], x[3]]], dtype=np.complex64)
    np.array([x, x])
    x.astype(np.complex128)
    x.real + x.imag
    x[:1].item()
"""


def arguments(dtype):
    return {
        "x": sample(dtype, 19, 11),
        "m": sample(dtype, 19, 3, 4),
        "k": np.arange(-9, 10),
    }


@pytest.mark.parametrize(("part", "dtype"), list(enumerate(["f4", "i2"])))
@pytest.mark.parametrize(
    "lines", [SLICES, STORES, SHAPES, MAKERS], ids=["slices", "stores", "shapes", "makers"]
)
def test_rows_are_rearranged_as_numpy_does(one_rt, lines, part, dtype):
    check(one_rt, some(lines, part), at_run_time=bool(part), **arguments(dtype))


def test_fields_of_records(one_rt):
    x = np.zeros((5, 9), [("mass", "f4"), ("place", "f8", 3), ("kind", "u1")])
    for name in x.dtype.names:
        x[name] = sample(x.dtype[name].base, *x[name].shape)
    lines = """
        x["mass"] @ x["place"]
        x[2]["place"][::-1]
        x[::2]["kind"]
        x["mass"][x["kind"] > 99].sum()
        x[x["kind"] > 99]["mass"].sum()
        x[x["mass"].argmax()]["kind"]
        x[[1, -1]]["place"]
    """
    check(one_rt, lines, x=x)


@pytest.mark.parametrize(
    "body",
    [
        "return x[y[1]]",
        "return np.mean(x[y])",
        "return np.median(x[y] + 1)",
        "return x.take(y).sum()",
        "v = x.copy(); v[y] = 0; return v[0]",
    ],
)
def test_an_index_out_of_range_fails_its_task_with_the_line(rt, body):
    indices = np.array([[0, 4], [0, 5], [-5, -1], [1, -6], [2, 2**40]])
    with pytest.raises(pxl.TaskError, match=r"IndexError: index 5 is out of bounds.*:2") as caught:
        run(rt, "(n),(k)->()", body, sample("f4", 5, 5), indices)
    assert caught.value.kernel_errors.tasks.tolist() == [1, 3, 4]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("x + x[1:]", "do not broadcast"),
        ("x.reshape(2, 2)", "cannot take the shape"),
        ("x.reshape(-1, -1)", "only one length"),
        ("x.sum(axis=1)", "has no axis 1"),
        ("x[0, 0]", "cannot take 2 indices"),
        ("x[x[0]]", "must be an integer"),
        ("x @ x[1:]", "inner lengths"),
        ("np.broadcast_to(x, 1)", "cannot be broadcast"),
        ("np.array([x, x[None]])", "different shapes"),
        ("np.bincount(x.astype(int))", "pass a minlength="),
        ("np.linalg.inv(x[None])", "must be square"),
        ("np.sort(x * 1j)", "no order"),
    ],
)
def test_what_cannot_work_is_refused_at_the_users_line(one_rt, body, problem):
    with pytest.raises(pxl.BuildError, match=rf":2: .*{problem}"):
        run(one_rt, "(n)->()", f"return np.sum({body})", sample("f4", 2, 5))

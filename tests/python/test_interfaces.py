"""A Python task is a Function like any other."""

import doctest
import functools
import pickle

import numpy as np
import pytest
from faces import MODULE, Gate, each_face, ints
from numpy.testing import assert_allclose, assert_array_equal

import pxl

X = np.linspace(-2, 3, 48, dtype=np.float32).reshape(6, 8)
W = np.arange(8, dtype=np.float32)
C = pxl.Module("task negate(in float v, out float *y) { *y = -v; }")["negate"]


@pxl.task
def scale(x, factor=2):
    return x * factor


@pxl.task
def square(v):
    return v * v


@pxl.task("(n),(n)->()")
def weigh(x, w):
    return (x * w).sum()


@pxl.task("(n)->(n)")
def centre(x):
    return x - x.mean()


@pxl.task("(n)->(),()")
def ends(x):
    return x[0], x[-1]


@pxl.task("(n)->(n)")
def running(x, total):
    level = x[0] * 0
    for i in range(len(x)):
        total[i] = level = level + x[i]


@pxl.task
def checked(x):
    if x < 0:
        raise ValueError("negative")
    return x + 1


@pxl.task(counts=pxl.Sum(np.int64, 2), top=pxl.Max(np.float32))
def tally(x, counts, top):
    counts[int(x > 0)] += 1
    top[0] = max(top[0], x)


def same(got, expected):
    assert got.dtype == expected.dtype
    assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


CENTRED = X - X.mean(1, keepdims=True)
SUM = pxl.define("def total(float(B,N) a) -> (s) { s(b) +=! a(b,n) }")["total"]
CHAINS = {
    "tasks": (lambda: pxl.chain(scale, centre, square), (2 * CENTRED) ** 2),
    "twice": (lambda: pxl.chain(square, square), X**4),
    "nested": (lambda: pxl.chain(pxl.chain(square, C), pxl.chain(C, scale)), 2 * X**2),
    "bound": (lambda: pxl.chain(square, weigh).bind(w=W), X**2 @ W),
    "from C": (lambda: pxl.chain(C, centre), -CENTRED),
    "comprehension": (lambda: pxl.chain(square, SUM, scale), 2 * (X**2).sum(1)),
    "fft": (
        lambda: pxl.chain(centre, pxl.fft.rfft(8), pxl.task(lambda z: z.real**2 + z.imag**2)),
        np.abs(np.fft.rfft(CENTRED)) ** 2,
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_chains(rt, name):
    make, expected = CHAINS[name]
    function = make()
    same(rt.map(function)(X), expected)
    same(function(X), expected)
    assert list(function.infer(X).values()) == [(expected.shape, expected.dtype)]
    assert pickle.loads(pickle.dumps(function)).source(X) == function.source(X)


def test_a_chain_takes_its_types_from_each_call(rt):
    m = rt.map(pxl.chain(square, scale))
    same(m(ints(4), 3), 3 * ints(4) ** 2)
    same(m(ints(4), factor=0.5), 0.5 * ints(4) ** 2)
    same(m(X, W), X**2 * W)
    assert m(3) == 18
    with pytest.raises(TypeError, match="negate"):
        rt.map(pxl.chain(square, C))(X.astype("f8"))


def test_element_wise_neighbours_are_one_kernel():
    typed, _ = pxl.chain(square, C, scale).for_call((X,), {})
    assert len(typed.recipe.kernels) == 1


def test_a_chain_sees_a_changed_closure_and_passes_on_failure(rt):
    step = 1
    m = rt.map(pxl.chain(pxl.task(lambda a: a + step), checked))
    assert m(ints(2)).tolist() == [2, 3]
    step = -1
    with pytest.raises(pxl.TaskError, match=r"task 0 .*negative"):
        m(ints(2))


def test_bind(rt):
    bound = weigh.bind(w=(w := W.copy()))
    w[:] = 0
    same(rt.map(bound)(X), X @ W)
    same(rt.map(scale.bind(factor=0.5))(X), X / 2)
    same(rt.map(weigh.bind(w=rt.to_device(W)))(X), X @ W)
    with pytest.raises(TypeError, match="'y' is not an input"):
        weigh.bind(y=1)
    with pytest.raises(TypeError, match="leading axes"):
        rt.map(weigh.bind(w=X))(X)


def test_what_is_made_from_a_task_can_be_called_as_it_can():
    same(scale.bind(factor=3)(X), 3 * X)
    same(pxl.chain(square, scale)(X, factor=3), 3 * X**2)


def test_infer_and_source_need_no_data():
    spec = pxl.ArraySpec((5, 7), np.dtype("i2"))
    assert list(ends.infer(spec).values()) == [((5,), np.int16)] * 2
    assert list(scale.infer(spec, 0.5).values()) == [((5, 7), np.float64)]
    assert "short" in ends.source(spec) and ends.arguments(X)


@each_face
async def test_compile_execute_presets_and_out(face, rt):
    m = rt.map(weigh)
    await m.compile(X, W)
    builds = m.stats().builds
    same(await (await m.execute(X, W)).wait(), X @ W)
    assert m.stats().builds == builds
    m.set_input(w=W)
    m.set_output(out := np.zeros(6, "f4"))
    assert await m(X) is out
    same(out, X @ W)
    other = np.zeros(6, "f4")
    assert await m(X, out=other) is other
    same(other, out)


def test_out_gives_an_output_parameter_its_type(rt):
    same(rt.map(running)(X), X.cumsum(1))
    same(rt.map(running)(X, out=np.zeros(X.shape)), X.cumsum(1).astype("f8"))
    first, last = rt.map(ends)(X, out=(None, mine := np.zeros(6, "f4")))
    assert last is mine
    same(first, X[:, 0])


@each_face
async def test_imap_takes_blocks_of_any_type(face, rt):
    blocks = [X, X[:2].astype("f8"), [[1] * 8], X[:0]]
    async with rt.map(weigh).imap(blocks, W) as results:
        found = [result async for result in results]
    for block, result in zip(blocks, found, strict=True):
        same(result, np.asarray(block) @ W)


@each_face
async def test_requests_of_mixed_types_share_batches(face, rt):
    m, begun = rt.map(checked), []
    m.stream = rt.stream()
    await rt.map(MODULE["add"], stream=m.stream).execute(0, gate := Gate(ints(1)))
    requests = [kind(n) for n in range(-1, 19) for kind in (np.int32, np.float32, float)]

    async def request(x):
        begun.append(x)
        return await m.submit(x)

    async def release():
        await face.until(lambda: len(begun) == len(requests))
        gate.open()

    *outcomes, _ = await face.outcomes(*(functools.partial(request, x) for x in requests), release)
    for x, outcome in zip(requests, outcomes, strict=True):
        if x < 0:
            assert isinstance(outcome, pxl.TaskError)
        else:
            same(outcome, np.asarray(x + 1))
    assert m.stats().runs < 20


@each_face
async def test_requests_keep_their_own_arguments(face, rt):
    m, s = rt.map(weigh), rt.map(scale)
    calls = [functools.partial(m.submit, row, W + k) for k, row in enumerate(X)]
    calls += [functools.partial(s.submit, X[0, 0], k) for k in (1, 2, 0.5)]
    expected = [row @ (W + k) for k, row in enumerate(X)] + [X[0, 0] * k for k in (1, 2, 0.5)]
    same(np.array(await face.gather(*calls)), np.array(expected))
    with pytest.raises(ValueError, match="one row"):
        await m.submit(X, W)


def test_a_request_is_typed_as_a_direct_call_is(rt):
    m = rt.map(scale)
    for args in [(3, np.float32(2)), (np.int8(3), 2), (2.5, W[1]), (np.float32(3), np.array(2.0))]:
        same(m.submit(*args), m(*args))
    window = pxl.task("(n),()->()")(lambda x, k: np.zeros(k).size + x[0])
    assert rt.map(window).submit(W, np.int64(3)) == rt.map(window)(W, np.int64(3)) == 3


def test_tune(rt):
    m, x = rt.map(scale), np.ones(4096, "f4")
    assert m.tune(x, budget=0.2)
    same(m(x), 2 * x)


@each_face
async def test_device_arrays_as_rows_and_scalars(face, rt):
    x, w = await rt.to_device(X), await rt.to_device(W)
    await rt.map(weigh)(x, w, out=(y := await rt.to_device(np.zeros(6, "f4"))))
    same(await y.get(), X @ W)
    factor = await rt.to_device(np.array(3, "f4"))
    same(await rt.map(pxl.chain(square, scale))(y, factor), 3 * (X @ W) ** 2)


class Store:
    shape, dtype = X.shape, X.dtype

    def __getitem__(self, box):
        return X[box]


class Wrapper:
    def __array__(self, dtype=None, copy=None):
        return X


INPUTS = {
    "store": Store(),
    "wrapper": Wrapper(),
    "buffer": memoryview(X),
    "list": X.tolist(),
    "big-endian": X.astype(">f4"),
    "strided": np.repeat(X, 2, 1)[:, ::2],
    "columns": np.asfortranarray(X),
}


@pytest.mark.parametrize("name", INPUTS)
def test_any_kind_of_array(any_rt, name):
    dtype = np.dtype("f8" if name == "list" else "f4")
    for function, expected in [(centre, CENTRED), (pxl.chain(square, scale), 2 * X**2)]:
        same(any_rt.map(function)(INPUTS[name]), expected.astype(dtype))
        assert list(function.infer(INPUTS[name]).values()) == [(X.shape, dtype)]


@pytest.fixture(scope="module")
def da():
    return pytest.importorskip("dask.array")


def test_dask(da):
    x = da.from_array(X, (2, 4))
    same(pxl.dask.map(weigh)(x, W).compute(), X @ W)
    same(pxl.dask.map(scale)(x, x.max()).compute(), X * X.max())
    same(pxl.dask.map(pxl.chain(centre, scale.bind(factor=3)))(x).compute(), 3 * CENTRED)
    same(x.map_blocks(square).compute(), X**2)
    counts, top = da.compute(*pxl.dask.map(tally)(x))
    assert (counts.tolist(), top) == ([(X <= 0).sum(), (X > 0).sum()], 3)


STEP = 1


@pxl.task
def stepped(x):
    return x + STEP


def test_dask_tokens_follow_code_and_values(da, monkeypatch):
    from dask.tokenize import tokenize

    def tokens(table):
        task = pxl.task("(n)->(n)")(lambda x: x + table)
        things = [task, pxl.chain(task, C), pxl.sync.map(task), task.for_call((X,), {})[0]]
        lazy = pxl.dask.map(task)(da.from_array(X))
        return [lazy.name, *(tokenize(thing, ensure_deterministic=True) for thing in things)]

    assert tokens(W) == tokens(W.copy())
    assert not {*tokens(W)} & {*tokens(W + 1)}
    before = tokenize(stepped)
    monkeypatch.setitem(globals(), "STEP", 2)
    assert tokenize(stepped) != before


def test_dask_workers_in_other_processes(da):
    distributed = pytest.importorskip("distributed")
    table = W + 1
    task = pxl.task("(n)->(n)")(lambda x: scale(x * table) + pxl.task_index() * 0)
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        distributed.Client(cluster),
    ):
        x = da.from_array(X, (2, 8))
        assert_allclose(pxl.dask.map(task)(x).compute(), 2 * X * table)
        assert_allclose(x.map_blocks(task, dtype="f4").compute(), 2 * X * table)


def test_xarray(da):
    xr = pytest.importorskip("xarray")
    x, core = xr.DataArray(X.T, dims=("time", "site")), {"input_core_dims": [["time"]]}
    same(xr.apply_ufunc(square, x).values, X.T**2)
    same(square(x), X.T**2)
    first, last = xr.apply_ufunc(ends, x, output_core_dims=[[], []], **core)
    assert_array_equal([first, last], X.T[[0, -1]])
    lazy, core = x.chunk(site=2), core | {"output_core_dims": [["time"]]}
    same(xr.apply_ufunc(centre, lazy, dask="parallelized", **core).values, CENTRED)
    same(xr.apply_ufunc(pxl.dask.map(centre), lazy, dask="allowed", **core).values, CENTRED)


def test_a_doctest_and_a_task_that_outlives_it():
    text = """
    >>> def helper(x):
    ...     return x + 1
    >>> @pxl.task
    ... def twice(x):
    ...     return 2 * helper(x)
    >>> twice([1, 2])
    array([4, 6])
    """
    example = doctest.DocTestParser().get_doctest(text, {"pxl": pxl}, "sample", None, 0)
    assert doctest.DocTestRunner(verbose=False).run(example, clear_globs=False) == (0, 3)
    assert pickle.loads(pickle.dumps(example.globs["twice"]))([0.5]).tolist() == [3]

"""pxl on Dask: its local scheduler for what is computed, and worker processes for the rest."""

import concurrent.futures
import os
import signal

import numpy as np
import pytest

import pxl

pytestmark = pytest.mark.short

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

MODULE = pxl.Module("""
task project(in float x[N], whole float w[K][N], float scale, out float y[K]) {
    for (int k = 0; k < K; k++) {
        float total = 0;
        for (int i = 0; i < N; i++) total += x[i] * w[k][i];
        y[k] = scale * total;
    }
}
task add(in float a, in float b, out float *c) { *c = a + b; }
task number(in float x, out long *index) { *index = pxl_task; }
task count(out long *index) { *index = pxl_task; }
task tally(in int x, out int *twice, sum uint counts[B], sum float *total) {
    *twice = 2 * x; pxl_add(&counts[x % B], 1); pxl_add(total, x);
}
task total(in uint x, sum uint *all) { pxl_add(all, x); }
task root(in float x, out float *y) { if (x < 0) pxl_fail(7); *y = sqrt(x); }
task bump(inout float *x, out float *old) { *old = *x; *x += 1; }
task spot(in float x, message float hit, sum int *n) {
    if (x < 0) { pxl_emit(hit, x); pxl_add(n, 1); }
}
task swap(in float4 v, out float4 *w) { *w = v.wzyx; }
kernel void plain(global float *x) { x[get_global_id(0)] = 0; }
""")


def lazy(name, **settings):
    return pxl.dask.map(MODULE[name], **settings)


def random(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def test_rows_are_made_whole_and_chunks_keep_their_size():
    x, w = random(60, 8), random(3, 8)
    y = lazy("project")(da.from_array(x, chunks=(20, 2)), w, scale=2.0)
    assert (y.shape, y.dtype, y.chunksize) == ((60, 3), np.float32, (5, 3))
    np.testing.assert_allclose(y.compute(), 2 * x @ w.T, rtol=1e-5)


def test_whole_and_scalar_arguments_can_be_lazy():
    x, w = random(60, 8), random(3, 8)
    rows = da.from_array(x, chunks=(25, 8))
    y = lazy("project")(rows, da.from_array(w, chunks=2) + 1, rows.max())
    np.testing.assert_allclose(y.compute(), x.max() * x @ (w + 1).T, rtol=1e-5)


def test_calls_that_differ_only_in_a_value_keep_apart():
    x, w = da.from_array(random(10, 8), chunks=5), random(3, 8)
    bound = [pxl.dask.map(MODULE["project"].bind(w=v, scale=1.0))(x) for v in (w, 2 * w)]
    project = lazy("project")
    a, b, c, d = dask.compute(*bound, project(x, w, 3.0), project(x, 4 * w, 1.0))
    np.testing.assert_allclose([b, c, d], [2 * a, 3 * a, 4 * a], rtol=1e-5)
    assert project(x, w, 3.0).name == lazy("project")(x, w, 3.0).name


@pytest.mark.parametrize(
    ("first", "second"),
    [((6, 1), (7,)), ((6, 7), (6, 7)), ((6, 7), ()), ((), ()), ((0, 7), (1, 7)), ((1,), (0,))],
)
def test_inputs_broadcast_however_they_are_chunked(first, second):
    a, b = random(*first), random(*second)
    for other in (da.from_array(b, chunks=3), b):
        c = lazy("add")(da.from_array(a, chunks=4), other)
        assert c.shape == (a + b).shape
        np.testing.assert_array_equal(c.compute(), a + b, strict=True)


@pytest.mark.parametrize("chunks", [(2, 5, 7), (2, 2, 3), (1, 1, 3), (4, 5, 1), (1, 2, 7)])
def test_task_numbers_are_global(chunks):
    index = lazy("number")(da.zeros((4, 5, 7), dtype=np.float32, chunks=chunks), first_task=2**40)
    assert np.prod(index.chunksize) <= np.prod(chunks)
    np.testing.assert_array_equal(index.compute(), 2**40 + np.arange(140).reshape(4, 5, 7))


def test_tasks_without_an_input():
    index = lazy("count")(tasks=(6, 5), task_chunks=(2, 5))
    assert index.numblocks == (3, 1)
    np.testing.assert_array_equal(index.compute(), np.arange(30).reshape(6, 5))
    huge = lazy("count")(tasks=10**10)
    assert huge.npartitions > 1 and huge[-1].compute() == 10**10 - 1


def test_sums_are_reduced_beside_other_outputs():
    x = np.arange(600, dtype=np.int32).reshape(20, 30)
    results = lazy("tally", extents={"B": 7})(da.from_array(x, chunks=(6, 11)))
    assert [(r.shape, r.dtype) for r in results] == [((20, 30), "i4"), ((7,), "u4"), ((), "f4")]
    twice, counts, total = dask.compute(*results)
    np.testing.assert_array_equal(twice, 2 * x)
    np.testing.assert_array_equal(counts, np.bincount(x.ravel() % 7).astype("u4"), strict=True)
    assert total == x.sum()


def test_a_sum_that_overflows_only_across_chunks_raises():
    x = da.full(4, 2**30, dtype=np.uint32, chunks=1)
    assert lazy("total")(x[:3]).compute() == 3 * 2**30
    with pytest.raises(OverflowError, match="ulong"):
        lazy("total")(x).compute()


def test_inout_gives_a_new_array():
    x = da.from_array(random(9), chunks=4).persist()
    new, old = dask.compute(*lazy("bump")(x))
    np.testing.assert_array_equal([new, old, x.compute()], [random(9) + 1, random(9), random(9)])


def test_vectors_are_not_cut():
    v = random(10, 4)
    np.testing.assert_array_equal(lazy("swap")(da.from_array(v, chunks=3)).compute(), v[:, ::-1])


def test_messages_carry_global_numbers():
    x, seen = random(6, 8), []
    x[1, 7] = x[4, 2] = -1
    n = lazy("spot", on_message=lambda m: seen.extend(m.tasks))(da.from_array(x, chunks=3))
    assert (n.compute(), sorted(seen)) == (2, [15, 34])


@pytest.mark.parametrize(
    ("count", "statement", "expected", "chunks"),
    [
        ("B", "y(b) +=! x(b,n) * w(n)", lambda x, w: x @ w, 3),
        ("B", "y(b,n) = x(b,n) * w(n) + b", lambda x, w: x * w + np.arange(12)[:, None], 1),
        ("B", "y(b,n) = x(b,n) * w(n)", lambda x, w: x * w, 3),
        ("B", "y(n) +=! x(b,n) * w(n)", lambda x, w: x.sum(0) * w, 1),
        ("B", "y(b,n) = x(b,n) * w(n) / B", lambda x, w: x * w / 12, 1),
        ("12", "y(b) +=! x(b,n) * w(n)", lambda x, w: x @ w, 1),
    ],
)
def test_comprehensions_are_cut_only_where_that_is_right(count, statement, expected, chunks):
    module = pxl.define(f"def f(float({count},N) x, float(N) w) -> (y) {{ {statement} }}")
    x, w = random(12, 8), random(8)
    y = pxl.dask.map(module["f"])(da.from_array(x, chunks=(5, 8)), w)
    assert y.npartitions == chunks
    np.testing.assert_allclose(y.compute(), expected(x, w), rtol=1e-5)


def test_a_chain_with_a_transform():
    x = random(12, 16)
    y = pxl.dask.map(pxl.chain(MODULE["root"], pxl.fft.rfft(16)))(da.from_array(x, chunks=(6, 16)))
    assert y.npartitions == 2
    np.testing.assert_allclose(y.compute(), np.fft.rfft(np.sqrt(x)), atol=1e-4)


def test_mistakes_raise_before_anything_is_computed():
    x, w = da.ones((6, 8), dtype=np.float32, chunks=3), random(3, 8)
    for call, kind, words in [
        (lambda: lazy("project")(x.astype("f8"), w, 1.0), TypeError, "'x' has dtype float64"),
        (lambda: lazy("project")(x, w[:, :5], 1.0), ValueError, "'w' has length 5"),
        (lambda: lazy("project")(x, w), TypeError, "'scale' is missing"),
        (lambda: lazy("project")(x, w, "two"), TypeError, "'scale'"),
        (lambda: lazy("root")(x[x > 0]), ValueError, "compute_chunk_sizes"),
        (lambda: lazy("root")(x, out=x), TypeError, "no out="),
        (lambda: lazy("root")(x, first_task=-1), ValueError, "first_task"),
        (lambda: lazy("root", on_progress=print), TypeError, "no setting 'on_progress'"),
        (lambda: lazy("root", batch_size=0), ValueError, "batch_size"),
        (lambda: lazy("spot"), ValueError, "on_message"),
        (lambda: lazy("plain"), TypeError, "plain kernel"),
    ]:
        with pytest.raises(kind, match=words):
            call()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Two worker processes. Every driver is offered to them, to stand for a host's several GPUs."""
    usable = dict.fromkeys(d.driver.split()[0] + ":0" for d in pxl.devices() if not d.problem)
    env = {"PXL_DEVICE": ",".join(usable), "PXL_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            env=env,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.amm.stop()  # it drops copies that a worker is not using at that moment
        yield client


def on_each_worker(client, array):
    """Computes the array once on each worker, and returns what each one's runtime did."""

    def stats():
        return pxl.sync.default_runtime().stats().to_dict()

    before = client.run(stats)
    for number, worker in enumerate(before):
        client.compute(array(number), workers=[worker], optimize_graph=False).result()
    after = client.run(stats)
    return [(before[worker], after[worker]) for worker in before]


def devices_used(client):
    def job(number):
        return lazy("root")(da.random.default_rng().random(60, np.float32, chunks=10))

    return [
        [b["tasks"] - a["tasks"] for a, b in zip(old["clusters"], new["clusters"], strict=True)]
        for old, new in on_each_worker(client, job)
    ]


def test_workers_compile_once_and_fetch_whole_arrays_once(client):
    x, w = random(400, 64), random(2048, 64)
    y = lazy("project")(da.from_array(x, chunks=(10, 64)), w, 1.0)

    def builds():
        return pxl.sync.default_runtime().stats().builds

    def received(dask_worker):
        return [size for t in dask_worker.transfer_incoming_log for size in t["keys"].values()]

    before = client.run(builds)
    held = client.persist(y)
    distributed.wait(held)
    # One worker got it from the scheduler, and the other from that worker.
    sizes = [size for found in client.run(received).values() for size in found]
    assert [size for size in sizes if size >= w.nbytes] == [w.nbytes]
    assert [count - before[worker] for worker, count in client.run(builds).items()] == [1, 1]
    np.testing.assert_allclose(client.compute(held).result(), x @ w.T, rtol=1e-4)


def test_failures_reach_the_client_with_global_numbers(client):
    x = random(6, 8)
    x[4, 5] = x[5, 3] = -1
    with pytest.raises(pxl.TaskError, match=r"first task 137: pxl_fail\(7\)") as caught:
        client.compute(lazy("root")(da.from_array(x, chunks=3), first_task=100)).result()
    assert caught.value.kernel_errors.tasks.tolist() == [137, 143]
    assert caught.value.kernel_errors.codes.tolist() == [7, 7]
    assert caught.value.outputs is None


def test_a_killed_worker_loses_and_repeats_nothing(client, tmp_path):
    def die_once(block, block_id=None):
        if block_id == (20,) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    x = da.arange(4000, dtype=np.int32, chunks=100).map_blocks(die_once, meta=np.empty(0, "i4"))
    before = set(client.run(os.getpid).values())
    twice, counts, total = client.compute(lazy("tally", extents={"B": 8})(x), sync=True)
    np.testing.assert_array_equal(twice, 2 * np.arange(4000))
    assert (counts.tolist(), total) == ([500] * 8, 3999 * 2000)
    client.wait_for_workers(2)
    assert len(before - set(client.run(os.getpid).values())) == 1


def test_workers_on_one_host_take_different_devices(client):
    """After the test above, one of them is a replacement, which must take the free device."""
    first, second = devices_used(client)
    if len(first) < 2:
        pytest.skip("there is only one device")
    assert sorted([first, second], reverse=True) == [
        [60 * (k == bit) for k in range(len(first))] for bit in (0, 1)
    ]


def test_many_runs_at_once_may_each_read_a_lazy_array_on_their_own_runtime():
    x = random(400)
    doubled = lazy("add")(rows := da.from_array(x, chunks=50), rows)
    m = pxl.sync.map(MODULE["add"], batch_size=50)
    with dask.config.set(scheduler="threads"), concurrent.futures.ThreadPoolExecutor(8) as pool:
        for k, y in enumerate(pool.map(lambda k: m(doubled, np.float32(k)), range(8))):
            np.testing.assert_array_equal(y, 2 * x + k)

"""h5py holds its one lock all through a loop over a file, and pxl can be used in that loop."""

import contextlib

import dask.array as da
import h5py
import numpy as np
import pytest
from faces import MODULE, Gate, each_face, ints
from numpy.testing import assert_array_equal

from pxl.data import holds_store_lock

X = ints(5000) + 1


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for name in "abc":
            file[name] = X
        yield file


class Wrapper:
    def __init__(self, dataset):
        self.dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype

    def __getitem__(self, box):
        return self.dataset[box]


@each_face
async def test_every_wait_works_in_a_loop_over_a_file(rt, file):
    add = rt.map(MODULE["add"], batch_size=2000)
    for name, dataset in file.items():
        assert holds_store_lock()
        await add(1, dataset, out=file[name])
        assert_array_equal(await (await add.execute(1, file[name])).wait(), X + 2)
        there = await rt.to_device(dataset)
        await there.set(X)
        await there.get(dataset)
        await add.execute(5, dataset, out=dataset)
        await add.synchronize()
        for wrapped in (Wrapper(dataset), da.from_array(dataset, chunks=2500)):
            assert_array_equal(await add(0, wrapped), X + 5)
        table = file.create_dataset(None, data=[7])
        assert await rt.map(MODULE["lookup"]).submit(1, table) == 8
        assert await rt.map(MODULE["total"])(X, out=file.create_dataset(None, (), "i8"))
    assert not holds_store_lock()


@each_face
async def test_a_run_from_before_the_loop_ends_in_it(face, options, file):
    async with contextlib.AsyncExitStack() as stack:
        rt = await stack.enter_async_context(face.open(**options))
        gate = Gate(X)
        await rt.map(MODULE["add"]).execute(1, gate, out=file["a"])
        await face.until(gate.reached)
        for _ in file.values():
            gate.open()
            await stack.aclose()
            assert_array_equal(file["a"], X + 1)


@each_face
async def test_a_file_is_the_source_of_an_imap(rt, file):
    picky = rt.map(MODULE["picky"])
    for source in (file.values(), (d for _, d in file.items()), (d[:] for d in file.values())):
        async with picky.imap(source, read_ahead=1) as results:
            # h5py can be used between the results, though the source is in its loop.
            assert [(y == 2 * file["a"][:]).all() async for y in results] == [True] * 3
    async with picky.imap(file.values(), read_ahead=1) as results:
        await anext(results)
    assert_array_equal(await picky(file["a"]), 2 * X)
    assert not holds_store_lock()


@each_face
async def test_an_imap_in_a_loop_over_a_file(rt, file):
    for dataset in file.values():
        for source in ([dataset], (dataset[i : i + 2500] for i in (0, 2500)), file.values()):
            async with rt.map(MODULE["picky"]).imap(source) as results:
                assert_array_equal(np.concatenate([y async for y in results])[:5000], 2 * X)
    assert not holds_store_lock()


@each_face
async def test_an_errand_that_fails_fails_its_run(rt, file):
    for dataset in file.values():
        wrapped = Wrapper(dataset)
        wrapped.dataset = file["/"]
        with pytest.raises(TypeError, match="Accessing a group"):
            await rt.map(MODULE["picky"])(wrapped)


def test_code_that_blocks_on_the_lock_in_a_thread_of_pxls(rt, file):
    """The garbage collector can do this in any thread, by freeing one of h5py's objects."""
    seen = []
    add = rt.map(MODULE["add"], on_complete=lambda _: seen.append(file["b"][0]))
    run = add.execute(1, gate := Gate(file["a"]))
    for _ in file.items():
        gate.open()
        assert_array_equal(run.wait(), X + 1)
    assert seen == [1]


def test_a_call_while_visiting_a_file(rt, file):
    total, totals = rt.map(MODULE["total"]), {}
    file.visititems(lambda name, dataset: totals.update({name: total(dataset)}))
    assert totals == dict.fromkeys("abc", X.sum())

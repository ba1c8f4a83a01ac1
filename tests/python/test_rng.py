"""Each task has its own stream of random numbers."""

import math

import numpy as np
import pytest
from reference import on_one_cpu

import pxl

COUNT = 100_000
MASK = 2**32 - 1


def rotated(word, count):
    return (word << count | word >> 32 - count) & MASK


def words(seed, index):
    """The stream in Python's integers, which no device has a say in."""
    seed %= 2**64
    a, b = seed & MASK ^ 0x243F6A88, seed >> 32 ^ 0x13198A2E
    c, d = index & MASK ^ 0x03707344, index >> 32 ^ 0x85A308D3
    for one, other in [(16, 12), (8, 7)] * 6:
        a = a + b & MASK
        d = rotated(d ^ a, one)
        c = c + d & MASK
        b = rotated(b ^ c, other)
    while True:
        yield rotated(a + d & MASK, 7) + a & MASK
        a, b, c, d = a ^ d ^ b, b ^ c ^ a, c ^ a ^ b << 9 & MASK, rotated(d ^ b, 11)


def is_distributed(values, cdf):
    """Kolmogorov's test, which a true sample fails about once in 100,000 times."""
    values = np.sort(values.ravel().astype(float))
    return abs(cdf(values) - np.arange(len(values)) / len(values)).max() < 2.5 / len(values) ** 0.5


def normal_cdf(x):
    return (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pxl.task("()->(),(5)")
def raw(seed):
    rng = pxl.rng(seed)
    return rng.integers(2**32, dtype=np.uint32), rng.integers(2**32, size=5, dtype=np.uint32)


@pytest.mark.parametrize(("seed", "first"), [(0, 0), (-5, 2**32 - 20), (2**63 - 1, 7)])
def test_a_stream_follows_from_the_seed_and_the_index(rt, seed, first):
    one, more = rt.map(raw)(np.full(41, seed), first_task=first)
    streams = [words(seed, first + k) for k in range(41)]
    assert np.column_stack([one, more]).tolist() == [[next(s) for _ in range(6)] for s in streams]


@pytest.mark.parametrize("options", [{"batch_size": 7}, {"batch_size": 64}, {"team_size": 8}])
def test_batches_and_teams_change_nothing(any_rt, options):
    @pxl.task("(n)->(n),()")
    def noisy(x):
        rng = pxl.rng(3)
        noise = rng.random(len(x), np.float32)
        tries = 1
        while rng.random() < 0.7:
            tries += 1
        return x + noise - x.max(), tries + rng.integers(10) * 1000

    x = np.zeros((100, 70), "f4")
    noise, tries = any_rt.map(noisy, **options)(x)
    for k in (0, 33, 99):
        stream = words(3, k)
        assert noise[k].tolist() == [(next(stream) >> 8) / 2**24 for _ in range(70)]
        count = 1
        while (next(stream) >> 5) / 2**27 + (next(stream) >> 6) / 2**53 < 0.7:
            count += 1
        assert tries[k] == count + (next(stream) * 10 >> 32) * 1000


@on_one_cpu()
def test_distributions_of_reals(rt):
    @pxl.task("()->(),(),(),(),(),(),()")
    def draws(seed):
        rng = pxl.rng(seed)
        return (
            rng.random(),
            rng.random(dtype=np.float32),
            rng.standard_normal(),
            rng.standard_normal(dtype=np.float32),
            rng.normal(3, 2),
            rng.uniform(-1, high=4),
            rng.exponential(5),
        )

    results = rt.map(draws)(np.ones(COUNT, int))
    assert "".join(result.dtype.char for result in results) == "dfdfddd"
    cdfs = [lambda x: x] * 2 + [normal_cdf] * 2
    cdfs += [lambda x: normal_cdf((x - 3) / 2), lambda x: (x + 1) / 5, lambda x: 1 - np.exp(-x / 5)]
    assert all(map(is_distributed, results, cdfs))
    # A task's draws, neighbouring tasks and neighbouring seeds are all unrelated.
    others = [np.roll(results[0], 1), rt.map(draws)(np.full(COUNT, 2))[0]]
    assert abs(np.corrcoef([*results, *others]) - np.eye(9)).max() < 5 / COUNT**0.5


@on_one_cpu()
def test_integers_are_unbiased(rt):
    @pxl.task("()->(),(),(),(),(),()")
    def draws(high):
        rng = pxl.rng(1)
        return (
            rng.integers(high),
            rng.integers(3 * 2**62, dtype=np.uint64),
            rng.integers(-3, 3, endpoint=True, dtype=np.int8),
            rng.integers(-(2**63), 2**63),
            rng.integers(0, 2**64, dtype=np.uint64),
            rng.integers(2, dtype=bool),
        )

    narrow, wide, small, signed, unsigned, flags = rt.map(draws)(np.full(COUNT, 3 * 2**30))
    assert (narrow.dtype, wide.dtype, small.dtype, flags.dtype) == ("i8", "u8", "i1", "?")
    # With no redraws, half of these would be multiples of 3.
    for counts in map(np.bincount, (narrow % 3, (wide % 3).astype(int), small + 3, flags)):
        assert abs(counts / counts.mean() - 1).max() < 0.04
    assert (small.min(), small.max()) == (-3, 3)
    assert is_distributed(narrow, lambda x: x / (3 * 2**30))
    assert is_distributed(wide, lambda x: x / (3 * 2**62))
    assert is_distributed(signed, lambda x: x / 2**64 + 0.5)
    assert is_distributed(unsigned, lambda x: x / 2**64)


@on_one_cpu()
def test_shapes_and_arrays_of_parameters(rt):
    @pxl.task("(n)->(n),(2,n),(n),(n)")
    def draws(means):
        rng = pxl.rng(0)
        room = np.zeros(len(means), np.float32)
        rng.random(dtype=np.float32, out=room)
        return (
            rng.normal(means, 0.01),
            rng.uniform(means, means + 1, (2, len(means))),
            rng.integers(means, means + 1),
            room,
        )

    means = np.arange(60).reshape(20, 3)
    normal, uniform, integers, room = rt.map(draws)(means)
    assert 0 < abs(normal - means).max() < 0.1
    assert (np.floor(uniform) == means[:, None]).all()
    assert (integers == means).all()
    assert len(np.unique(room)) == room.size
    assert [part.shape for part in draws.py_func(means[0])] == [(3,), (2, 3), (3,), (3,)]


def test_singles_need_no_doubles_and_run_as_vectors(rt):
    @pxl.task
    def walk(x):
        rng = pxl.rng(5)
        for _ in range(10):
            x += rng.standard_normal(dtype=np.float32) * rng.random(dtype=np.float32)
        return x

    cluster = rt.clusters[0]
    code = walk.source(np.zeros(4, "f4"), target=cluster.target).split("<pxl task")[1]
    assert "double" not in code
    assert cluster.kind != "cpu" or "pxl_live" in code


@on_one_cpu()
def test_an_empty_range_fails_its_task(rt):
    with pytest.raises(pxl.Error, match="low >= high"):
        rt.map(pxl.task(lambda n: pxl.rng(0).integers(n)))(np.array([3, 0]))


def test_a_seed_is_an_integer(rt):
    with pytest.raises(pxl.BuildError, match="one integer"):
        rt.map(pxl.task(lambda x: pxl.rng(x).random()))(np.ones(2))

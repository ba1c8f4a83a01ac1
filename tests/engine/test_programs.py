"""Seeded programs of every kind of operation on overlapping arrays, against numpy.

A program waits for as little as it can, and notes what each operation did. Afterwards numpy does
the same, one operation at a time. Set `PXL_TEST_SEEDS=1000:3000` to try other programs.
"""

import functools
import os
import random
import time

import numpy as np
import pytest
from faces import FACES, unwrapped
from numpy.testing import assert_array_equal

import pxl

MODULE = pxl.Module("""
task mix(in uint x, inout uint *y) { *y = *y * 3 + x; }
task mix_and_fail(in uint x, inout uint *y) { *y = *y * 3 + x; pxl_fail(1); }
task put(in uint x, out uint *y) { *y = x + 1; }
task step(uint x, inout uint *y) { *y = *y * 3 + x; }
task total(in uint x, sum uint *y) { pxl_add(y, x & 255); }
""")
SEEDS = range(*map(int, os.environ.get("PXL_TEST_SEEDS", "0:6").split(":")))
HOST, DEVICE = (0, 1), (2, 3)


def apply(name, x, y, done=(range(2**31),)):
    """What the tasks that are `done` do to `y`."""
    if name == "total":
        y[...] = (x & 255).sum() if done else y
        return
    x, y = np.broadcast_to(x, y.shape or 1), y if y.shape else y[None]
    for part in (slice(tasks.start, tasks.stop) for tasks in done):
        y[part] = {"put": x[part] + 1, "copy": x[part]}.get(name, y[part] * 3 + x[part])


class Late:
    """Zeros that are slow to read, so that runs pile up behind the one that reads them."""

    thread_safe, dtype = True, np.dtype(np.uint32)

    def __init__(self, count):
        self.shape = (count,)

    def __getitem__(self, box):
        time.sleep(0.001)
        return np.zeros(self.shape, self.dtype)[box]


class Place:
    """One view: of the real array, of numpy's model of it, and of the marks of what is in doubt."""

    def __init__(self, program, number, index):
        self.number = number
        self.real = program.real[number][(index, ...) if number in HOST else index]
        self.model = program.model[number][index, ...]
        self.doubt = program.doubt[number][index, ...]


class Program:
    def __init__(self, rt, maps, seed):
        self.rt, self.maps, self.random = rt, maps, random.Random(seed)
        self.size = self.random.choice([16, 16, 24_000])
        self.model = np.random.default_rng(seed).integers(0, 99, (4, self.size), np.uint32)
        self.doubt = np.zeros((4, self.size), bool)
        """The items that a run which may have failed or been cancelled was to write."""
        self.is_smooth = self.random.random() < 0.3
        self.steps, self.runs = [], []

    async def play(self):
        self.real = [self.model[k].copy() for k in HOST]
        self.real += [await self.rt.to_device(self.model[k]) for k in DEVICE]
        kinds = {self.execute: 12, self.call: 2, self.late: 1, self.settle: 0.5}
        kinds |= dict.fromkeys([self.submit, self.imap, self.get, self.set, self.fill], 1)
        kinds |= dict.fromkeys([self.copy, self.set_on_device], 1)
        for kind in self.random.choices(list(kinds), kinds.values(), k=50):
            await kind()
        await self.settle()
        for step in self.steps:
            step()
        final = [*self.real[:2], *[await self.real[k].get() for k in DEVICE]]
        assert_array_equal(final, self.model)

    def place(self, count, among):
        """A view of `count` items, or of one with no axes if that is None."""
        number, choice = self.random.choice(among), self.random.choice
        if count is None:
            return Place(self, number, choice([0, 1, self.size // 2, -1]))
        start = choice([0, 0, min(1, self.size - count), self.size - count])
        index = slice(start, start + count)
        if number in HOST and 2 * count <= self.size and choice([False, True]):
            index = choice([slice(1, 2 * count, 2), slice(count - 1, None, -1)])
        return Place(self, number, index)

    def count(self):
        return self.random.choice([self.size, self.size // 2, self.size // 4])

    def operands(self, names):
        name, count = self.random.choice(names), self.count()
        among = self.random.choice([DEVICE, HOST + DEVICE])
        x = self.place(None if name == "step" else count, among)
        y = self.place(None if name == "total" else count, [k for k in among if k != x.number])
        args, out = (
            ((x.real,), {"out": y.real}) if name in ("put", "total") else ((x.real, y.real), {})
        )
        return name, x, y, args, out

    def names(self):
        return ["mix", "put", "step", "total"] * 4 + ([] if self.is_smooth else ["mix_and_fail"])

    def note(self, name, x, y):
        self.steps.append(lambda: apply(name, x.model, y.model))

    async def attempt(self, operation, *read):
        """Whether it ran. It may only be refused if it reads something that is in doubt."""
        try:
            await operation
        except pxl.TaskError:
            pass
        except pxl.Error as error:
            assert "was not read" in str(error) and any(place.doubt.any() for place in read)
            return False
        return True

    async def execute(self):
        name, x, y, args, out = self.operands(self.names())
        run = await self.random.choice(self.maps[name]).execute(*args, **out)
        is_in_doubt = x.doubt.any() or y.doubt.any() or name == "mix_and_fail"
        if name != "total" and not self.is_smooth and self.random.random() < 0.08:
            run.cancel()
            is_in_doubt = True
        y.doubt |= is_in_doubt
        self.runs.append((run, is_in_doubt))
        self.steps.append(lambda: apply(name, x.model, y.model, run.done_ranges))

    async def late(self):
        y = self.place(count := self.count(), HOST + DEVICE)
        self.runs.append((await self.maps["put"][0].execute(Late(count), out=y.real), False))
        self.steps.append(lambda: y.model.fill(1))

    async def call(self):
        name, x, y, args, out = self.operands(self.names())
        if await self.attempt(self.random.choice(self.maps[name])(*args, **out), x, y):
            self.note(name, x, y)

    async def submit(self):
        x, y = (self.place(None, [k]) for k in self.random.sample(HOST, 2))
        if await self.attempt(self.maps["mix"][0].submit(x.real, y.real), x, y):
            self.note("mix", x, y)

    async def imap(self):
        y = self.place(count := self.count(), HOST + DEVICE)
        sources = [self.place(count, list({*HOST, *DEVICE} - {y.number})) for _ in range(3)]
        if not any(place.doubt.any() for place in (y, *sources)):
            blocks = self.random.choice([list, iter])([unwrapped(x.real) for x in sources])
            async with self.random.choice(self.maps["mix"]).imap(blocks, y.real) as results:
                assert [result async for result in results] == [None] * 3
            for x in sources:
                self.note("mix", x, y)

    async def get(self):
        x, y = self.place(count := self.count(), DEVICE), self.place(count, HOST)
        if await self.attempt(x.real.get(y.real), x):
            self.note("copy", x, y)

    async def set(self):
        x, y = self.place(count := self.count(), HOST), self.place(count, DEVICE)
        if await self.attempt(y.real.set(x.real), x):
            self.note("copy", x, y)

    async def set_on_device(self):
        x, y = self.place(count := self.count(), DEVICE), self.place(count, DEVICE)
        if not x.doubt.any():  # there is no Run to say whether it happened
            await y.real.set(x.real)
            self.steps.append(lambda: np.copyto(y.model, x.model.copy()))

    async def fill(self):
        y, value = self.place(self.count(), DEVICE), self.random.randrange(99)
        y.real.fill(value)
        self.steps.append(lambda: y.model.fill(value))

    async def copy(self):
        if not (x := self.place(self.count(), DEVICE)).doubt.any():
            copy = x.real.copy()
            await self.execute()
            seen = await copy.get()
            self.steps.insert(-1, lambda: assert_array_equal(seen, x.model))

    async def settle(self):
        for run, is_in_doubt in self.runs:
            try:
                await run.wait()
            except (pxl.Error, pxl.Cancelled):
                assert is_in_doubt
        self.runs, self.doubt[...] = [], False


@pytest.mark.parametrize("face", FACES, ids=lambda face: face.name)
def test_a_program_gives_what_its_operations_give_one_by_one(face, path):
    async def main():
        async with face.open(**path) as rt:
            ways = [{}, {}, {"stream": rt.stream(capacity=3)}, {"batch_size": 7000}]
            names = ["mix", "mix_and_fail", "put", "step", "total"]
            maps = {name: [rt.map(MODULE[name], **way) for way in ways] for name in names}

            async def player(seeds):
                for seed in seeds:
                    try:
                        await Program(rt, maps, seed).play()
                    except Exception as error:
                        error.add_note(f"The seed was {seed}.")
                        raise

            await player(SEEDS[::2])  # only a program that is alone makes calls that need no Run
            await face.gather(*(functools.partial(player, SEEDS[k::6]) for k in (1, 3, 5)))
            stats = rt.stats()
        assert min(stats.completed, stats.failed) > 0

    face.run(main)

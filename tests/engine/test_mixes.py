"""Seeded mixes of execute, cancel, resume, failing tasks and raising callbacks, side by side."""

import collections
import functools
import random

import numpy as np
import pytest
from faces import FACES, MODULE, Oops, covered
from numpy.testing import assert_array_equal

import pxl
from pxl import Status


class Story:
    """One piece of work, disturbed at random and resumed until every task is done."""

    def __init__(self, face, rt, streams, seed):
        self.face, self.random = face, random.Random(seed)
        choice, count = self.random.choice, self.random.choice([0, 1, 13, 97, 400])
        self.x = np.random.default_rng(seed).integers(choice([0, -20]), 999, count, np.int32)
        self.hits = np.zeros(2 * count, np.int32)[:: choice([1, 2, -1])][:count]
        self.said, self.endings = [], collections.defaultdict(list)
        self.map = rt.map(
            MODULE["everything"],
            batch_size=choice([None, 7, 32]),
            clusters=self.random.randrange(1, 1 << len(rt.clusters)),
            locality=choice(list(pxl.Locality)),
            stream=choice([None, *streams]),
            fail_fast=choice([False, True]),
            on_message=self.on_message,
            on_progress=choice([None, self.disturb]),
            on_complete=lambda run: self.endings[run.id].append(Status.COMPLETED),
            on_error=lambda run, error: self.endings[run.id].append(Status.FAILED),
        )

    def on_message(self, messages):
        assert_array_equal(messages.values, self.x[messages.tasks])
        self.said.extend(messages.tasks.tolist())
        self.disturb()

    def disturb(self, progress=None):
        if (roll := self.random.random()) < 0.05:
            raise Oops
        if roll < 0.1:
            self.map.cancel()

    async def play(self):
        run = await self.map.execute(self.x, self.hits)
        while not await self.finishes(run):
            run = await run.resume()
        assert sorted(self.said) == list(range(len(self.x)))

    async def finishes(self, run):
        if self.random.random() < 0.3:
            await self.face.sleep(self.random.choice([0, 0.001]))
            run.cancel()
        error = None
        try:
            await run.wait()
        except (Oops, pxl.Cancelled, pxl.TaskError) as raised:
            error = type(raised)
        status = {None: Status.COMPLETED, pxl.Cancelled: Status.CANCELLED}.get(error, Status.FAILED)
        assert run.status is status
        assert self.endings[run.id] == [status] * (status is not Status.CANCELLED)
        done = covered(run.done_ranges, len(self.x))
        assert run.progress == pxl.Progress(len(self.x), done.sum(), done.sum())
        assert_array_equal(self.hits, done)
        assert run.outputs == self.x[done].sum()
        assert_array_equal(run.kernel_errors.tasks, np.flatnonzero(done & (self.x < 0)))
        if error is not Oops:  # which leaves the messages after it to the resumed run
            assert sorted(self.said) == np.flatnonzero(done).tolist()
        return done.all() and error is not Oops


@pytest.mark.parametrize("face", FACES, ids=lambda face: face.name)
def test_every_task_is_applied_exactly_once(face, path):
    with pxl.sync.open_runtime(**path) as whole:
        can_split = whole.clusters[0].kind == "cpu" and whole.clusters[0].compute_units > 1

    async def main():
        async with face.open(**path, partition=2 if can_split else None) as rt:
            streams = [rt.stream(capacity=2), rt.stream()]

            async def player(number):
                for seed in range(number, 48, 6):
                    await Story(face, rt, streams, seed).play()

            await face.gather(*(functools.partial(player, number) for number in range(6)))
            stats = rt.stats()
        assert min(stats.completed, stats.failed, stats.cancelled) > 0

    face.run(main)

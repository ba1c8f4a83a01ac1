"""The order of runs, against a model that compares every pair item by item. It needs no device."""

import attrs
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from pxl.engine.order import Order
from pxl.engine.run import Run
from pxl.engine.settings import PLAIN
from pxl.planning.ledger import COMPLETED, FAILED, RUNNING, Ledger

MEMORY = np.arange(8)  # each item holds its own place
SLICES = [slice(None), slice(4), slice(4, 8), slice(2, 6), slice(0, 8, 2), slice(1, 8, 2), slice(0)]
# Mostly one view, so that long lines form on it.
VIEWS = st.sampled_from([slice(4)] * 5 + SLICES)
MODES = st.sampled_from([(True, False), (False, True), (True, True)])
USES = st.lists(st.tuples(VIEWS, MODES), min_size=1, max_size=2)
PICK = st.integers(0, 20)


@attrs.define(eq=False)
class Model:
    run: Run
    uses: list[tuple[frozenset[int], bool, bool]]
    is_done: bool = False
    is_untold: bool = False

    def items(self, reads=False, writes=False):
        return {i for items, r, w in self.uses if (reads and r) or (writes and w) for i in items}

    def conflicts_with(self, other):
        return any(
            a.items(writes=True) & b.items(reads=True, writes=True)
            for a, b in [(self, other), (other, self)]
        )


class Machine(RuleBasedStateMachine):
    """It plays the scheduler: a run that is stopped ends at once, and any that is free may end."""

    def __init__(self):
        super().__init__()
        self.order, self.all = Order(), []

    @property
    def live(self):
        return [model for model in self.all if not model.is_done]

    def sources(self, reader):
        """The earlier runs whose writes `reader` surely reads, and those whose writes it may.

        It may, unless a run in between that counts has written exactly the same items.
        """
        earlier, wanted = self.all[: self.all.index(reader)], reader.items(reads=True)
        surely, maybe = set(), set()
        for place, writer in enumerate(earlier):
            later = earlier[place + 1 :]
            for items in (items for items, _, writes in writer.uses if writes):
                if items & wanted - {i for model in later for i in model.items(writes=True)}:
                    surely.add(writer)
                if items & wanted and not any(
                    (own, writes) == (items, True)
                    for model in later
                    if model.run.ledger.status is COMPLETED
                    for own, _, writes in model.uses
                ):
                    maybe.add(writer)
        return surely, maybe

    @initialize(runs=st.lists(st.tuples(USES, st.booleans()), min_size=3, max_size=5))
    def begin_with_a_backlog(self, runs):
        for uses, is_resumed in runs:
            self.add(uses, is_resumed)

    @rule(uses=USES, is_resumed=st.booleans())
    def add(self, uses, is_resumed):
        run = Run(ledger := Ledger(2), [], PLAIN, None)
        if is_resumed:
            ledger.commit(ledger.claim(1))
        model = Model(run, [(frozenset(MEMORY[view].tolist()), *mode) for view, mode in uses])
        touches = [("x", MEMORY[view], *mode) for view, mode in uses]
        if any(model.conflicts_with(other) for other in self.live):
            assert not self.order.is_free(touches)
        elif not self.order.spoiled:
            assert self.order.is_free(touches)
        self.all.append(model)
        self.order.add(run, touches)
        surely, maybe = self.sources(model)
        if any(source.is_untold for source in surely):
            assert ledger.stopping
        if ledger.stopping:
            assert any(source.is_untold for source in maybe)
            self.end(model)

    @precondition(lambda self: self.live)
    @rule(pick=PICK, fails=st.booleans())
    def finish(self, pick, fails):
        free = [model for model in self.live if not model.run.blockers]
        ledger = (model := free[pick % len(free)]).run.ledger
        ledger.status = RUNNING
        if fails:
            ledger.stop(OSError())
        else:
            ledger.commit(ledger.claim(2))
        self.end(model)

    @precondition(lambda self: self.live)
    @rule(pick=PICK)
    def cancel(self, pick):
        (model := self.live[pick % len(self.live)]).run.ledger.stop()
        self.end(model)

    @precondition(lambda self: any(model.is_untold for model in self.all))
    @rule(pick=PICK)
    def receive(self, pick):
        untold = [model.run for model in self.all if model.is_untold]
        run = untold[pick % len(untold)]
        self.order.forgive(cause := run.cause or run)
        for model in self.all:
            model.is_untold &= (model.run.cause or model.run) is not cause

    def end(self, model):
        run = model.run
        run.end()
        model.is_done, model.is_untold = True, run.ledger.status is FAILED
        going = [other for other in self.live if not other.run.ledger.stopping]
        woken = self.order.leave(run)
        run.followers = None
        for other in going:
            surely, maybe = self.sources(other)
            if other.run.ledger.stopping:
                assert run.ledger.status is not COMPLETED and model in maybe and other.run in woken
                assert other.run.ledger.error.__cause__ is (run.cause or run).error
            else:
                assert run.ledger.status is COMPLETED or model not in surely
        for other in going:
            if other.run.ledger.stopping and not other.is_done:
                self.end(other)

    @invariant()
    def a_run_waits_for_every_earlier_one_that_conflicts(self):
        waits = {}
        for place, model in enumerate(live := self.live):
            direct = set(model.run.blockers or ())
            waits[model.run] = direct.union(*(waits[blocker] for blocker in direct))
            assert {e.run for e in live[:place] if e.conflicts_with(model)} <= waits[model.run]

    @invariant()
    def one_that_has_never_had_a_conflict_waits_for_nothing(self):
        for model in self.live:
            earlier = self.all[: self.all.index(model)]
            assert any(map(model.conflicts_with, earlier)) or not model.run.blockers

    def teardown(self):
        while self.live:
            self.finish(0, fails=False)
        while any(model.is_untold for model in self.all):
            self.receive(0)
        assert not (self.order.writes or self.order._reads or self.order.spoiled)


TestOrder = Machine.TestCase
TestOrder.settings = settings(max_examples=200, stateful_step_count=12, deadline=None)


def test_each_of_a_long_line_of_runs_on_one_array_waits_for_just_one():
    order, runs = Order(), [Run(Ledger(1), [], PLAIN, None) for _ in range(100)]
    for run in runs:
        order.add(run, [("x", MEMORY[:4], True, True)])
    assert [list(run.blockers) for run in runs[1:]] == [[run] for run in runs[:-1]]

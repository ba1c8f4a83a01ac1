"""A run's state, against a model that tracks each task. No device is needed."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from pxl import KernelErrors, Messages, Progress, Status
from pxl.planning.ledger import MAX_UNREAD, Ledger, Outcome


class Runs(RuleBasedStateMachine):
    """A run, and then each run that resumes the last."""

    @initialize(total=st.integers(0, 24), first=st.sampled_from([0, 2**40]), fast=st.booleans())
    def begin(self, total, first, fast):
        self.ledger, self.total, self.first = Ledger(total, first, fast), total, first
        self.done, self.failed, self.emitted, self.delivered = [], [], [], []
        self.earlier = []
        self._reset(fast)

    def _reset(self, fail_fast):
        self.flying, self.error, self.ending, self.fail_fast = [], None, None, fail_fast
        self.started = self.cancelled = self.tripped = False

    @property
    def stopped(self):
        return self.cancelled or self.tripped or self.error is not None

    @property
    def waiting(self):
        return sorted(set(range(self.total)).difference(self.done, *self.flying))

    @precondition(lambda self: not (self.started or self.stopped))
    @rule()
    def start(self):
        self.ledger.status, self.started = Status.RUNNING, True

    @precondition(lambda self: self.started)
    @rule(size=st.integers(1, 8), count=st.integers(1, 3))
    def claim(self, size, count):
        for _ in range(count):
            paused = len(self.emitted) - len(self.delivered) >= MAX_UNREAD
            if self.stopped or paused or not self.waiting:
                with pytest.raises(RuntimeError):
                    self.ledger.claim(size)
                return
            batch = self.ledger.claim(size)
            assert 0 < len(batch) <= size
            assert list(batch) == self.waiting[: len(batch)]
            self.flying.append(batch)

    @precondition(lambda self: self.flying)
    @rule(which=st.integers(0, 9), emits=st.booleans(), fails=st.booleans())
    def commit(self, which, emits, fails):
        batch = self.flying.pop(which % len(self.flying))
        tasks = np.array(batch) + self.first
        messages = [Messages("said", tasks, tasks)] * emits
        failures = KernelErrors(tasks[-1:], np.int32([batch[-1]])) if fails else None
        self.ledger.commit(batch, Outcome({"all": np.array([sum(batch)])}, messages, failures))
        self.done += batch
        self.emitted += messages
        self.failed += [batch[-1]] * fails
        self.tripped |= fails and self.fail_fast

    @precondition(lambda self: self.flying)
    @rule(which=st.integers(0, 9))
    def give_back(self, which):
        self.ledger.give_back(self.flying.pop(which % len(self.flying)))

    @precondition(lambda self: self.ledger.unread)
    @rule()
    def deliver(self):
        self.delivered.append(self.ledger.take_messages())

    @rule(how=st.sampled_from(["cancel", "cancel", "fail"]))
    def stop(self, how):
        error = OSError() if how == "fail" else None
        self.ledger.stop(error)
        if not self.ending:
            self.cancelled, self.error = self.cancelled or not error, self.error or error

    @precondition(lambda self: self.started or self.stopped)
    @rule()
    def end(self):
        if self.ending or self.flying or (self.waiting and not self.stopped):
            with pytest.raises(RuntimeError):
                self.ledger.end()
            return
        if self.error or self.tripped:
            self.ending = Status.FAILED
        elif self.waiting or not self.started:
            self.ending = Status.CANCELLED
        else:
            self.ending = Status.FAILED if self.failed else Status.COMPLETED
        assert self.ledger.end() is self.ending

    @rule(fail_fast=st.booleans())
    def resume(self, fail_fast):
        if not self.ending:
            with pytest.raises(RuntimeError):
                self.ledger.continued(fail_fast)
            return
        self.earlier.append((self.ledger, _summary(self.ledger)))
        self.ledger = self.ledger.continued(fail_fast)
        self._reset(fail_fast)

    @invariant()
    def each_task_is_in_one_place(self):
        ledger, issued = self.ledger, self.total - len(self.waiting)
        assert [task for tasks in ledger.waiting for task in tasks] == self.waiting
        assert [t - self.first for tasks in ledger.done_ranges for t in tasks] == sorted(self.done)
        assert len(ledger.done_ranges) == sum(task + 1 not in self.done for task in self.done)
        assert ledger.progress() == Progress(self.total, issued, len(self.done))

    @invariant()
    def batches_count_whole_and_once(self):
        errors = self.ledger.kernel_errors
        assert self.ledger.sums.get("all", [0])[0] == sum(self.done)
        assert [*self.delivered, *self.ledger.unread] == self.emitted
        assert (errors.tasks - self.first).tolist() == errors.codes.tolist() == sorted(self.failed)

    @invariant()
    def an_ending_is_final(self):
        going = Status.RUNNING if self.started else Status.QUEUED
        assert (self.ledger.status, self.ledger.error) == (self.ending or going, self.error)
        assert all(_summary(ledger) == summary for ledger, summary in self.earlier)


def _summary(ledger):
    total = int(ledger.sums.get("all", [0])[0])
    return ledger.status, ledger.done_ranges, len(ledger.kernel_errors), total


TestRuns = Runs.TestCase
TestRuns.settings = settings(
    max_examples=100, stateful_step_count=60, deadline=None, derandomize=True, database=None
)


def test_cancelling_a_resumed_fail_fast_run_is_a_cancellation():
    first = Ledger(3, fail_fast=True)
    first.status = Status.RUNNING
    first.commit(first.claim(1), Outcome(failures=KernelErrors(np.int64([0]), np.int32([1]))))
    assert first.end() is Status.FAILED
    second = first.continued(fail_fast=True)
    second.status = Status.RUNNING
    second.stop()
    assert second.end() is Status.CANCELLED

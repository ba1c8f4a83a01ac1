"""Runs: anything that takes its turn, is done in batches by lanes, and ends once.

A run has three parts to its life. It waits for its `blockers`. Then lanes claim its batches. Then
it stores what no batch could, delivers its last reports, and ends. `scheduler.py` moves it along,
under the scheduler's lock, from whichever thread has news.
"""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Sequence
from time import perf_counter
from typing import Any, TypeAlias

import trio

from pxl.engine.settings import Settings
from pxl.engine.signals import Watchers
from pxl.engine.stream import Stream
from pxl.errors import Cancelled
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import DriverError, device_error
from pxl.opencl.lanes import Lane
from pxl.planning.ledger import CANCELLED, RUNNING, Ledger, Outcome
from pxl.profiling.recorder import Account

Touch: TypeAlias = tuple[str, Any, bool, bool]
"""A parameter's name, its array, whether that is read, and whether it is written."""

next_id = itertools.count(1).__next__


class Interrupted(Exception):
    """Ctrl-C came while a caller was queueing a batch."""


class Run:
    """Subclasses say what memory it touches, and what a batch does.

    It is made on every call, so it has slots, and starts with shared empty values.
    """

    __slots__ = (
        "__weakref__",
        "accesses",
        "account",
        "awaited",
        "began",
        "blockers",
        "cause",
        "clusters",
        "context",
        "device_queue",
        "displaced",
        "error",
        "followers",
        "handle",
        "has_ended",
        "has_made_way",
        "has_receiver",
        "id",
        "is_detached",
        "is_muted",
        "is_part",
        "is_prepared",
        "is_stored",
        "ledger",
        "parent_id",
        "report",
        "reported",
        "reporter",
        "reports_to_caller",
        "settings",
        "stream",
        "task",
        "watchers",
        "with_caller",
    )
    passes_failure_on = True

    def __init__(
        self,
        ledger: Ledger,
        clusters: Sequence[Cluster],
        settings: Settings,
        account: Account,
        stream: Stream | None = None,
    ) -> None:
        self.id, self.began = next_id(), perf_counter()
        self.ledger, self.clusters, self.settings = ledger, clusters, settings
        self.account, self.stream = account, stream
        self.is_detached = False
        """Whether the caller goes on without waiting for it, as after `execute`."""
        self.is_part = False
        """Whether it does a part of another run's work, and so is cancelled only through that."""
        self.parent_id = 0
        """That of the earliest run whose callbacks led to this one, if any did."""

        # Its place in the order.
        self.blockers: dict[Run, str | None] | None = None
        """The runs that it waits for, each with the parameter that reads what that one writes."""
        self.followers: list[Run] | None = None
        self.accesses: list[Any] | None = None
        """Its entries in the `Order`. None while it has been alone, and needed none."""
        self.displaced: Sequence[Any] = ()
        """Earlier runs' entries that its own have made needless."""
        self.has_made_way = False

        # Who has it in hand. While one of these is set, it is for that one to move it along.
        self.with_caller = True
        self.task: trio.CancelScope | None = None
        self.device_queue: Any = None
        self.is_prepared, self.is_stored = False, True

        # Its callbacks.
        self.context: contextvars.Context | None = None
        self.handle: Any = None
        """The user's Run. It is dropped at the end, so that no cycle keeps the outputs alive."""
        self.reporter: object = None
        """Whoever is calling them: a task's cancel scope, or `CALLER`."""
        self.reported: object = None
        """What they were last told: how many tasks are done, or the final status."""
        self.report: Any = None
        """The call that is being made."""
        self.reports_to_caller = False
        """Whether it has some, which its caller must wait for, and so may as well call."""
        self.is_muted = False
        """Whether one has raised, after which only `on_error` is called."""
        self.awaited: tuple[Run, ...] = ()
        """The runs that its callback is waiting for."""

        # Its end.
        self.watchers: Watchers = ()
        self.has_ended = False
        """Whether it has left the registry, with its status final and its callbacks done."""
        self.error: BaseException | None = None
        self.cause: Run | None = None
        """The run whose failure has flowed on to this one, perhaps through others."""
        self.has_receiver = True
        """Whether somebody has been told of its error, or is waiting to be."""

    @property
    def root_id(self) -> int:
        return self.parent_id or self.id

    @property
    def has_stores(self) -> bool:
        """Whether its batches call another library's code, which may wait for anything."""
        return False

    @property
    def is_spared(self) -> bool:
        """Whether cancelling a whole Map or runtime passes it over."""
        return self.is_part

    def touches(self) -> Sequence[Touch]:
        """The memory by which it is ordered among other runs."""
        return ()

    def take_turn(self) -> None:
        """Once nothing blocks it, and before it reads anything."""
        self.ledger.status = RUNNING

    def lone_batch(self, blocks: bool) -> Cluster | None:
        """Where it can run as one batch that is brief enough for its caller to start.

        A caller that `blocks` can wait and copy for longer than an event loop can.
        """
        return None

    def queued_batch(self) -> tuple[Cluster, float] | None:
        """Where it can run as one batch that needs nothing of the host, and for how long."""
        return None

    def prepare_now(self) -> bool:
        """Readies it for the workers, if that takes no time. Otherwise `prepare` is called."""
        return True

    async def prepare(self) -> None:
        """Does what `prepare_now` could not, as a task of the scheduler's."""

    def batch_size(self, cluster: Cluster) -> int:
        raise NotImplementedError

    def depth(self, cluster: Cluster) -> int:
        """How many of its batches `cluster` should have in flight."""
        return cluster.depth

    def fit(self, cluster: Cluster, tasks: range) -> tuple[int, int]:
        """How many of `tasks` to take as one batch, and the memory that they need."""
        return len(tasks), 0

    def start_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> None:
        """Queues a batch's commands. This and `finish_batch` are called without the lock."""
        raise NotImplementedError

    def is_left_to_run(self, lane: Lane) -> bool:
        """Whether a caller that could wait for the batch on `lane` has better things to do."""
        return False

    def finish_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> Outcome | None:
        """Waits for the batch. If Ctrl-C cuts this short, it can be called again."""
        raise NotImplementedError

    def finish_queued(self, now: float) -> Outcome | None:
        """What its `queued_batch` gives, once that has ended."""
        raise NotImplementedError

    def fail_batch(
        self, cluster: Cluster, tasks: range, error: BaseException, is_dirty: bool
    ) -> None:
        """Gives the batch back. It `is_dirty` if its kernels may have run."""
        self.ledger.give_back(tasks)
        if isinstance(error, DriverError):
            self.ledger.stop(device_error("running a batch", error))
        elif not isinstance(error, Interrupted):
            self.ledger.stop(error)

    def store_now(self) -> bool:
        """Stores what no batch could, if that takes no time. Otherwise `store` is called."""
        return True

    async def store(self) -> None:
        """Does what `store_now` could not, as a task of the scheduler's."""

    def end(self) -> None:
        """Gives it its final status, and the error that waiting for it should raise."""
        cancelled = self.ledger.end() is CANCELLED
        self.error = Cancelled("this operation was cancelled") if cancelled else self.ledger.error

    @property
    def outputs(self) -> Any:
        return None

    def has_let_go(self) -> bool:
        """Whether it will never touch the caller's memory again."""
        return self.ledger.is_final or (self.ledger.is_quiet and self.is_stored and not self.task)

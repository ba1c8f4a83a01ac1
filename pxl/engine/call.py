"""Calls: the runs that apply a function to a job's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from pxl.data.arrays import Resident
from pxl.engine import placing
from pxl.engine.core import Engine
from pxl.engine.run import Run, Touch
from pxl.engine.settings import Locality, Settings
from pxl.engine.sizing import QUEUED_FROM_SECONDS, Sizer, mailbox_capacity, suits_caller
from pxl.errors import Cancelled, PartialOutputs
from pxl.functions.failures import task_error
from pxl.opencl.clusters import Cluster
from pxl.opencl.drivers import OUT_OF_MEMORY, device_error
from pxl.opencl.lanes import Lane
from pxl.opencl.routes import Route
from pxl.opencl.staged import DIRECT_FROM
from pxl.opencl.tapes import load_tape
from pxl.planning.job import Job
from pxl.planning.ledger import CANCELLED, COMPLETED, RUNNING, Ledger, Outcome
from pxl.planning.pace import BATCH_SECONDS, overdue_after
from pxl.profiling.events import Kind
from pxl.profiling.recorder import Account, Untimed

# Beside a batch that takes this long or copies this much, the cost of timing it does not show.
_TIMED_SECONDS, _TIMED_BYTES = 0.001, 4 << 20
_BATCHES_TO_A_SAMPLE = 7


class Call(Run):
    """Its `routes` are found in one of three ways: `lone_batch`, `queued_batch` or `prepare`."""

    __slots__ = (
        "_capacity",
        "_ended",
        "_partial",
        "engine",
        "is_resumed",
        "is_spoiled",
        "job",
        "placed",
        "routes",
        "sizers",
        "untimed",
    )
    is_block = False
    """Whether it is one block of an `imap`, and so overlaps with its neighbours."""
    routes: dict[Cluster, Route]

    def __init__(
        self,
        engine: Engine,
        job: Job,
        ledger: Ledger,
        clusters: Sequence[Cluster],
        settings: Settings,
        account: Account,
    ) -> None:
        Run.__init__(self, ledger, clusters, settings, account, settings.stream)
        self.engine, self.job = engine, job
        self.sizers: dict[Cluster, Sizer] | None = None
        """Only a run that the workers have in hand has them."""
        self.placed: dict[object, list[Any]] | None = None
        """For each device that was sent arrays before the first batch, the job's arrays there."""
        self.is_spoiled = False
        """Whether a batch that did not count may have changed rows in place."""
        self.is_resumed = False
        self.untimed: tuple[Untimed, float] | None = None
        """What its one batch did, and a guess at the kernel's time, if that was not timed."""
        self._capacity = 0
        self._partial: PartialOutputs | None = None

    @property
    def outputs(self) -> Any:
        return self._partial.get() if self._partial else self.job.outputs

    @property
    def has_stores(self) -> bool:
        return not self.job.plan.in_memory

    @property
    def can_retry(self) -> bool:
        """Whether a batch that found no memory may be tried again, in smaller parts."""
        return not (self.job.plan.launch or self.is_spoiled)

    def touches(self) -> Sequence[Touch]:
        job, touches = self.job, []
        for operand in () if self.is_part else job.plan.arrays:
            # Until a caller that waits has got them, nobody else can name the outputs made for it.
            if self.is_detached or not operand.is_allocated:
                array = job.given[operand.position]
                touches.append((operand.name, array, operand.reads, operand.writes))
        for _, scalar, array in job.late_scalars:
            touches.append((scalar.parameter.name, array, True, False))
        return touches

    def take_turn(self) -> None:
        job = self.job
        if job.late_scalars:
            job.read_scalars()
        if job.plan.resident:
            job.disown_copies()
        self.is_stored = not job.plan.sums
        self.ledger.status = RUNNING

    # Where its batches go.

    def lone_batch(self, blocks: bool) -> Cluster | None:
        job, cluster = self.job, self.clusters[0]
        streams = self.is_block and len(self.clusters) == 1
        route = self._ready_route(cluster)
        if route is None or not suits_caller(job, route, self.settings.batch_size, blocks, streams):
            return None
        if not cluster.in_place and placing.due_pins(job, cluster):
            return None
        self.routes = {cluster: route}
        self.engine.programs.hits += len(route.steps)
        return cluster

    def queued_batch(self) -> tuple[Cluster, float] | None:
        job, cluster, settings = self.job, self.clusters[0], self.settings
        plan = job.plan
        if not plan.on_device or plan.recipe.can_fail or plan.recipe.channels:
            return None
        route = self._ready_route(cluster)
        if route is None or len(route.adders) < len(plan.sums) or self._wants_timing(route):
            return None
        pace, count = route.pace, plan.count
        if count > min(pace.ceiling, settings.batch_size or count) and not plan.launch:
            return None
        seconds = pace.per_task * count
        if seconds < QUEUED_FROM_SECONDS and self.with_caller and not self.blockers:
            return None
        if not 0 < seconds <= BATCH_SECONDS or route.scratch_bytes * count > cluster.budget // 8:
            return None
        if route.has_loops and job.scalars != pace.scalars and count > route.fill:
            return None  # it could take any time, and nothing in the queue can be cancelled
        self.routes = {cluster: route}
        return cluster, seconds

    def _ready_route(self, cluster: Cluster) -> Route | None:
        """Its programs, if they are built and all its tasks could start there at once."""
        job = self.job
        for operand in job.plan.residents:
            array: Resident = job.arrays[operand.position]
            if array.settle or array.device is not cluster.device:
                return None
        if job.late_scalars or self.ledger.done:
            return None
        return self.engine.router.known(job.plan, cluster, self.settings.team_size)

    def _wants_timing(self, route: Route) -> bool:
        return route.pace.untimed_left <= 0 or self.engine.is_profiling(self.account)

    def prepare_now(self) -> bool:
        engine, job = self.engine, self.job
        if self.sizers is None:
            now, self.sizers, self.routes = perf_counter(), {}, {}
            self.account.record([(Kind.QUEUED, self.id, -1, -1, self.began, now, 0, 0)])
            self.began = now
            if self.settings.locality is Locality.COMPACT or job.plan.launch:
                self.clusters = [min(self.clusters, key=engine.load.__getitem__)]
            for cluster in self.clusters:
                engine.load[cluster] += 1
        known = [engine.router.known(job.plan, c, self.settings.team_size) for c in self.clusters]
        if job.late_scalars or any(
            route is None or placing.is_needed(job, route.cluster) for route in known
        ):
            return False
        self.routes = {route.cluster: route for route in known if route}
        engine.programs.hits += sum(len(route.steps) for route in self.routes.values())
        self._make_sizers()
        return True

    async def prepare(self) -> None:
        engine, job = self.engine, self.job
        for cluster in self.clusters:
            if cluster not in self.routes:
                self.routes[cluster] = await engine.router.route(self, job.plan, cluster)
        self.placed = await placing.place(engine, self, job)
        self.is_stored &= not (self.placed and job.plan.launch)  # only those write whole arrays
        self._make_sizers()

    def _make_sizers(self) -> None:
        wanted, shares = self.settings.batch_size, len(self.clusters)
        for cluster in self.clusters:
            placing.note_trips(self.engine, self.job, cluster)
        self.sizers = {
            cluster: Sizer(
                self.job,
                route,
                self.arrays_on(cluster),
                wanted,
                shares,
                self.is_block,
                self.can_retry,
            )
            for cluster, route in self.routes.items()
        }

    def arrays_on(self, cluster: Cluster) -> list[Any]:
        return self.placed.get(cluster.device, self.job.arrays) if self.placed else self.job.arrays

    def tape_key(self, cluster: Cluster) -> object:
        """An array that was placed on the device has other operations than one that was not."""
        if not self.placed:
            return self.job.plan.token
        return self.job.plan.token, *(type(a) is Resident for a in self.arrays_on(cluster))

    def batch_size(self, cluster: Cluster) -> int:
        return self.sizers[cluster].batch_size  # type: ignore[index]

    def depth(self, cluster: Cluster) -> int:
        return self.sizers[cluster].depth  # type: ignore[index]

    def fit(self, cluster: Cluster, tasks: range) -> tuple[int, int]:
        return self.sizers[cluster].fit(tasks)  # type: ignore[index]

    # A batch.

    def start_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> None:
        job, route, count = self.job, self.routes[cluster], len(tasks)
        plan, pace, arrays, key = job.plan, route.pace, job.arrays, job.plan.token
        if self.placed:
            arrays, key = self.arrays_on(cluster), self.tape_key(cluster)
        seconds = pace.per_task * count
        is_inline = False
        if self.device_queue:
            is_timed = False
        elif (
            self.sizers
            or seconds > _TIMED_SECONDS
            or (lane.is_staged and plan.host_bytes > _TIMED_BYTES)
        ):
            is_timed = not self._is_like_last(lane, count, seconds)
        else:
            is_timed, is_inline = self._wants_timing(route), count <= route.inline_tasks
        is_familiar = not route.has_loops or job.scalars == pace.scalars
        lane.begin(self.id, seconds if is_familiar else 0.0, is_timed, is_inline)
        tape = load_tape(lane, plan, route, key)
        if route.mailboxes:
            least = self.settings.message_capacity or mailbox_capacity(
                cluster, count, self.can_retry
            )
            tape.capacity = max(least, self._capacity)
        tape.start(job, arrays, tasks)
        if lane.is_staged and plan.host_bytes >= DIRECT_FROM and not self.sizers:
            placing.note_trips(self.engine, job, cluster)  # only now, while the bus is at work

    def _is_like_last(self, lane: Lane, count: int, seconds: float) -> bool:
        """Whether the lane's last timed batch can stand for this one, which mostly moves data.

        Many lanes share the GIL, and timing each batch would keep them from the bus's speed.
        """
        kind, uses_left = lane.sample
        is_alike = lane.is_staged and kind == (self.job.plan.token, count) and uses_left > 0
        if is_alike and seconds < _TIMED_SECONDS and not self.engine.is_profiling(self.account):
            lane.sample = (kind, uses_left - 1)
            return True
        return False

    def finish_batch(self, lane: Lane, cluster: Cluster, tasks: range) -> Outcome | None:
        job, tape, count = self.job, lane.tape, len(tasks)
        arrays = self.arrays_on(cluster) if self.placed else job.arrays
        outcome: Outcome | None = tape.finish(job, arrays)
        route, recording = tape.route, tape.recording
        pace = route.pace
        if outcome and route.mailboxes:
            pace.messages = sum(map(len, outcome.messages)) / count
            self._capacity = tape.capacity
        if lane.is_timed:
            moved = recording.uploaded + recording.downloaded + recording.copied
            pace.observe(count, lane.kernel_seconds, moved, job.scalars)
            lane.note_time(Kind.BATCH, lane.began, count, moved)
            self.account.record(lane.rows)
            if self.sizers:
                self.sizers[cluster].update()
            if self.sizers or job.plan.host_bytes > _TIMED_BYTES:
                lane.sample = ((job.plan.token, count), 0 if job.offsets else _BATCHES_TO_A_SAMPLE)
            return outcome
        if self.sizers or (lane.is_staged and job.plan.host_bytes > _TIMED_BYTES):
            self.account.record(lane.rows_again())
            return outcome
        self._ended, seconds = perf_counter(), pace.per_task * count
        pace.scalars = job.scalars
        pace.untimed_left -= 1
        if (taken := self._ended - self.began) > overdue_after(seconds):
            if (
                route.has_loops and self.accesses is None
            ):  # the time went on this kernel, most likely
                pace.observe(count, seconds := taken, 0, job.scalars)
            pace.untimed_left = 0
        self.untimed = (cluster.index, count, recording.uploaded, recording.downloaded), seconds
        return outcome

    def finish_queued(self, now: float) -> Outcome | None:
        ((cluster, route),), plan = self.routes.items(), self.job.plan
        route.pace.untimed_left -= 1
        self.engine.programs.hits += len(route.steps)
        self._ended = now
        self.untimed = (cluster.index, plan.count, 0, 0), route.pace.per_task * plan.count
        return Outcome({operand.name: None for operand in plan.sums}) if plan.sums else None

    def fail_batch(
        self, cluster: Cluster, tasks: range, error: BaseException, is_dirty: bool
    ) -> None:
        if is_dirty and (self.job.overwritten or self.job.plan.changes_rows):
            self.is_spoiled = True
        if not isinstance(error, OUT_OF_MEMORY):
            super().fail_batch(cluster, tasks, error, is_dirty)
        elif len(tasks) > 1 and self.can_retry and not self.device_queue:  # whose next has begun
            route = self.routes[cluster]
            route.pace.ceiling = min(route.pace.ceiling, len(tasks) // 2 * route.widest_fan)
            self.ledger.give_back(tasks)
            if self.sizers:
                self.sizers[cluster].update()
        else:
            super().fail_batch(cluster, tasks, device_error("allocating memory", error), is_dirty)

    # Its end.

    def store_now(self) -> bool:
        return not self.placed and placing.store_now(self.job, self.ledger.sums)

    async def store(self) -> None:
        await placing.store(self.engine, self, self.job, self.placed or {})

    def end(self) -> None:
        ledger = self.ledger
        status = ledger.end()
        if status is not COMPLETED:
            self._partial = PartialOutputs(self.job.outputs, self.job.unwritten(ledger.waiting))
            self.error = ledger.error or self._explain()
        if self.untimed and not self.sizers:
            kind, seconds = self.untimed
            self.account.untimed(kind, status._value_).add(self.began, self._ended, seconds)
            return
        if self.sizers is not None:
            for each in self.clusters:
                self.engine.load[each] -= 1
        self.placed = self.sizers = None
        row = (Kind.RUN, self.id, -1, -1, self.began, perf_counter(), ledger.done, 0)
        self.account.record([row], status.value)

    def _explain(self) -> Exception:
        ledger, recipe = self.ledger, self.job.plan.recipe
        if ledger.status is not CANCELLED:
            return task_error(recipe, ledger.kernel_errors, self._partial)
        message = (
            f"the run of '{recipe.signature.name}' was cancelled with "
            f"{ledger.done:,} of {ledger.total:,} tasks done"
        )
        return Cancelled(message, ledger.done_ranges, self._partial)

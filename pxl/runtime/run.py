"""Runs: one execution of a Map, as the user holds it."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any

from pxl.errors import KernelErrors
from pxl.planning.ledger import Progress, Status
from pxl.runtime.lifecycle import Lifecycle


class RunBase:
    """What a Run has in every face."""

    def __init__(
        self, life: Lifecycle, resume: Callable[[Lifecycle], Coroutine[Any, Any, Any]]
    ) -> None:
        self._life, self._resume = life, resume

    @property
    def id(self) -> int:
        """Unique in this process. Profiles name runs by it."""
        return self._life.execution.id

    @property
    def status(self) -> Status:
        """Where the run stands."""
        return self._life.ledger.status

    @property
    def progress(self) -> Progress:
        """How many tasks there are, how many were sent to a device, and how many are done."""
        return self._life.progress()

    @property
    def done_ranges(self) -> list[range]:
        """The tasks whose rows, sums and messages count, numbered as `pxl_task` numbers them."""
        with self._life.scheduler.dispatcher.lock:
            return self._life.ledger.done_ranges

    @property
    def kernel_errors(self) -> KernelErrors:
        """The tasks that have failed so far."""
        return self._life.ledger.kernel_errors

    @property
    def outputs(self) -> Any:
        """The output, a tuple of them, or None. Sums are filled in when the run ends."""
        return self._life.execution.job.outputs

    def cancel(self) -> None:
        """Starts no more batches; those in flight finish. Safe from any thread, at any time."""
        self._life.cancel()

    async def _wait(self) -> Any:
        life = self._life
        if life.ended.is_set():  # the runtime may have closed since
            await life.scheduler.face.checkpoint()
        else:
            await life.scheduler.face.run(life.wait)
        return life.result()

    def __repr__(self) -> str:
        name, progress = self._life.execution.job.plan.recipe.signature.name, self.progress
        failures = f", {failed:,} failed" if (failed := len(self.kernel_errors)) else ""
        done = f"{progress.done:,} of {progress.total:,} tasks done"
        return f"<pxl.Run {self.id} of {name}: {self.status}, {done}{failures}>"


class Run(RunBase):
    """One execution of a Map. It borrows its arguments until its status is final."""

    async def wait(self) -> Any:
        """The outputs, once the run and its callbacks have ended.

        If the wait is cancelled, the run goes on.

        Raises:
            TaskError: Some tasks failed.
            Cancelled: The run was cancelled.
        """
        return await self._wait()

    async def resume(self) -> Run:
        """Queues a new run of the tasks not yet done, on the same outputs and sums.

        Its progress, `done_ranges` and `kernel_errors` include this run's. It works once.
        """
        run: Run = await self._resume(self._life)
        return run

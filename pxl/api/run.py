"""Runs: one execution of a Map, as the user holds it."""

from __future__ import annotations

from typing import Any

from pxl.engine import waiting
from pxl.engine.binding import Binding
from pxl.engine.call import Call
from pxl.errors import KernelErrors
from pxl.planning.ledger import Progress, Status


class RunBase:
    """What a Run has in every face."""

    def __init__(self, run: Call, binding: Binding) -> None:
        self._run, self._binding = run, binding

    @property
    def id(self) -> int:
        """Unique in this process. Profiles name runs by it."""
        return self._run.id

    @property
    def status(self) -> Status:
        """Where the run stands."""
        return self._run.ledger.status

    @property
    def progress(self) -> Progress:
        """How many tasks there are, how many were sent to a device, and how many are done."""
        return self._run.ledger.progress(self._run.id)

    @property
    def done_ranges(self) -> list[range]:
        """The tasks whose rows, sums and messages count, numbered as `pxl_task` numbers them."""
        return self._run.ledger.done_ranges

    @property
    def kernel_errors(self) -> KernelErrors:
        """The tasks that have failed so far."""
        return self._run.ledger.kernel_errors

    @property
    def outputs(self) -> Any:
        """The output, a tuple of them, or None. They can be passed to later runs at once."""
        return self._run.outputs

    def cancel(self) -> None:
        """Starts no more batches; those in flight finish. Safe from any thread, at any time."""
        self._binding.scheduler.cancel([self._run])

    async def _wait(self) -> Any:
        scheduler, run = self._binding.scheduler, self._run
        await scheduler.face.checkpoint()
        if not run.has_ended:
            await waiting.wait(scheduler, run)
        return waiting.result(scheduler, run)

    def __repr__(self) -> str:
        name, progress = self._binding.signature.name, self.progress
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
            Error: It was to read what an earlier run left unwritten. That error is the cause.
        """
        return await self._wait()

    async def resume(self) -> Run:
        """Queues a new run of the tasks not yet done, on the same outputs and sums.

        Its progress, `done_ranges` and `kernel_errors` include this run's. It works once.
        """
        run: Run = await self._binding.resume(self._run)
        return run

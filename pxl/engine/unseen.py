"""Errors that nobody has received. Closing the runtime raises them, so that none is dropped."""

from __future__ import annotations

from pxl.engine.order import Order
from pxl.engine.run import Run
from pxl.profiling.recorder import Account

_MAX_KEPT = 100


class Unseen:
    """Used under the lock. A failure that has flowed on is kept once for each Map it reached."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self.kept: dict[tuple[object, Account | None], Run | BaseException] = {}
        self._excess = 0

    def keep(self, source: Run | BaseException) -> None:
        """`source` is a failed run, or the error of a final callback."""
        key = _key(source) if isinstance(source, Run) else (id(source), None)
        if len(self.kept) < _MAX_KEPT:
            self.kept.setdefault(key, source)
        elif key not in self.kept:  # each holds its run's arrays, so the rest are only counted
            self._excess += 1

    def receive(self, run: Run) -> None:
        """Somebody has received the error of `run`, which also tells them of its cause."""
        cause, account = _key(run)
        keys = [key for key in self.kept if key[0] is cause and (run.cause or key[1] is account)]
        for key in keys:
            del self.kept[key]
        if self._excess and not (keys or run.has_receiver):
            self._excess -= 1
        run.has_receiver = True
        self._order.forgive(cause)

    def dismiss(self, run: Run) -> None:
        """Nobody wants the result of `run` any more. That tells them nothing of its cause."""
        if not any(cause is run.cause for cause, _ in self.kept):
            self.receive(run)

    def take_first(self, belongs: object) -> Run | None:
        """The oldest failed run of this account or stream, or of any if that is None.

        It speaks for those among them that its failure flowed on to.
        """
        own = {
            key: run
            for key, run in self.kept.items()
            if isinstance(run, Run) and belongs in (None, run.account, run.stream)
        }
        if not own:
            return None
        first, *others = own
        for key in others:
            if key[0] is first[0]:
                self.kept.pop(key)
                own[key].has_receiver = True
        return own[first]

    def take_all(self) -> BaseException | None:
        """The first error, with notes of the others."""
        errors = [
            error
            for source in self.kept.values()
            if (error := source.error if isinstance(source, Run) else source)
        ]
        excess, self.kept, self._excess = self._excess, {}, 0
        if not (errors or excess):
            return None
        first, *others = errors or [RuntimeError("some pxl runs failed")]
        first.add_note("Raised as the pxl runtime closed, because nothing else had received it.")
        for error in others:
            first.add_note(f"So was {error!r}")
        if excess:
            first.add_note(f"So were {excess:,} more errors.")
        return first


def _key(run: Run) -> tuple[Run, Account]:
    return run.cause or run, run.account

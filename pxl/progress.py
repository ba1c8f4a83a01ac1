"""A ready-made `on_progress`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from pxl.planning.ledger import Progress

_MAX_BARS = 8


def progress_bar(**options: Any) -> Callable[[Progress], None]:
    """An `on_progress` that shows a bar for each run. The options go to `tqdm`."""
    from tqdm.auto import tqdm  # here, because importing it probes for a notebook

    bars: dict[int, Any] = {}
    lock = threading.Lock()  # under pxl.sync, each run calls back from a thread of its own

    def update(progress: Progress) -> None:
        if progress.run_id not in bars:
            if len(bars) >= _MAX_BARS:  # a run that was cancelled never fills its bar
                bars.pop(next(iter(bars))).close()
            bars[progress.run_id] = tqdm(
                **{"total": progress.total, "unit": " tasks", "unit_scale": True, **options}
            )
        bar = bars[progress.run_id]
        bar.update(progress.done - bar.n)
        if progress.done == progress.total:
            bars.pop(progress.run_id).close()

    def show(progress: Progress) -> None:
        with lock:
            update(progress)

    return show

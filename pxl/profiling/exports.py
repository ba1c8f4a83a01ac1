"""Writes a profile as a table, a trace or a picture."""

from __future__ import annotations

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from pxl.files import replacing
from pxl.profiling.events import Event, Kind

TRACE_VERSION = 1
SUFFIXES = (".csv", ".json", ".png", ".svg")

_COLOURS = {
    "compile": "#999999",
    "stage": "#e69f00",
    "upload": "#0072b2",
    "kernel": "#009e73",
    "download": "#cc79a7",
}


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(
            f"cannot write a profile to {path.name!r}: end the name in {', '.join(SUFFIXES)}"
        )


def export(path: Path, events: Sequence[Event], cluster_names: Sequence[str], dropped: int) -> None:
    check_suffix(path)
    with replacing(path) as partial:
        if path.suffix.lower() == ".csv":
            _write_table(partial, events)
        elif path.suffix.lower() == ".json":
            partial.write_text(json.dumps(_trace(events, cluster_names, dropped)), encoding="utf-8")
        else:
            _draw(partial, events, cluster_names, dropped)


def _write_table(path: Path, events: Sequence[Event]) -> None:
    # The only text is kinds and C identifiers, so no cell can be taken for a formula.
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(attrs.fields_dict(Event))
        writer.writerows(map(attrs.astuple, events))


def _trace(events: Sequence[Event], cluster_names: Sequence[str], dropped: int) -> dict[str, Any]:
    """Chrome's trace format: a process for each cluster, with a track for each lane and kind."""
    processes = ["host", *(f"cluster {bit}: {name}" for bit, name in enumerate(cluster_names))]
    entries: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for pid, name in enumerate(processes, 1)
    ]
    tracks: dict[tuple[int, str], list[list[Any]]] = {}  # each one's id, and when it is next free
    made = 0
    for event in events:
        pid = 1 if event.cluster is None else event.cluster + 2
        label = event.kind if event.lane is None else f"lane {event.lane:02} {event.kind}"
        # Slices on one track must not overlap, so concurrent runs get a track each.
        track = next((t for t in tracks.setdefault((pid, label), []) if t[1] <= event.start), None)
        if track is None:
            made += 1
            tracks[pid, label].append(track := [len(processes) + made, 0.0])
            entries.append(
                {
                    "ph": "M",
                    "name": "thread_name",
                    "pid": pid,
                    "tid": track[0],
                    "args": {"name": label},
                }
            )
        track[1] = event.end
        entries.append(
            {
                "ph": "X",
                "name": f"{event.kind} {event.function}",
                "cat": event.kind,
                "pid": pid,
                "tid": track[0],
                "ts": event.start * 1e6,
                "dur": event.duration * 1e6,
                "args": {
                    n: getattr(event, n)
                    for n in ("function", "run", "cluster", "lane", "tasks", "nbytes")
                },
            }
        )
    about = {"pxl_trace": TRACE_VERSION, "clusters": list(cluster_names), "dropped": dropped}
    return {"traceEvents": entries, "displayTimeUnit": "ms", "otherData": about}


def _draw(path: Path, events: Sequence[Event], cluster_names: Sequence[str], dropped: int) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError(
            "a timeline picture needs matplotlib: install pxl's 'plot' extra"
        ) from None
    shown = [event for event in events if event.kind in _COLOURS]
    origin = min((event.start for event in shown), default=0.0)
    rows: dict[tuple[int, int, int], list[tuple[float, float]]] = {}
    for event in shown:  # a device's engines get one row each, and each lane's thread its own
        lane = event.lane or 0 if event.kind == "stage" else 0
        key = (-1 if event.cluster is None else event.cluster, Kind[event.kind.upper()], lane)
        rows.setdefault(key, []).append(((event.start - origin) * 1e3, event.duration * 1e3))
    figure = Figure(figsize=(11, 1.5 + 0.25 * len(rows)), layout="constrained")
    axes, labels = figure.subplots(), []
    for height, ((cluster, kind, lane), bars) in enumerate(sorted(rows.items())):
        name = Kind(kind).name.lower()
        axes.broken_barh(bars, (height - 0.4, 0.8), color=_COLOURS[name], linewidth=0)
        labels.append(
            f"cluster {cluster}: " * (cluster >= 0) + name + f", lane {lane}" * (name == "stage")
        )
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.invert_yaxis()
    axes.set_xlabel("milliseconds" + f" ({dropped:,} earlier events were dropped)" * bool(dropped))
    axes.set_title(
        "\n".join(f"cluster {bit}: {n}" for bit, n in enumerate(cluster_names)),
        fontsize=9,
        parse_math=False,
    )
    figure.savefig(path, dpi=110)

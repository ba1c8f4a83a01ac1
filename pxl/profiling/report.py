"""Reads a trace that a profile exported, and says where the time went."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from pxl.profiling.events import RECORD, Kind, Records, Row, covered
from pxl.profiling.exports import TRACE_VERSION
from pxl.profiling.stats import Stats, Tally

_ADVICE = {
    "compile": "a longer job hides it, and later processes find the build in the cache",
    "stage": "contiguous inputs of the declared type, or arrays from rt.empty, need less copying",
    "upload": "keep inputs on the device, or join steps with pxl.chain",
    "download": "keep outputs on the device, or join steps with pxl.chain",
    "kernel": "only faster code, m.tune or a faster device will help",
}


@attrs.frozen(eq=False)
class Trace:
    """The events in a trace file, by function."""

    cluster_names: list[str]
    records: Mapping[str, Records]
    dropped: int


def read_trace(path: Path) -> Trace:
    """Raises `ValueError` if the file is no pxl trace, is damaged, or comes from a newer pxl."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a .json trace, or is damaged: {error}") from None
    about = document.get("otherData") if isinstance(document, dict) else None
    if not isinstance(about, dict) or not isinstance(version := about.get("pxl_trace"), int):
        raise ValueError(f"{path} is JSON, but not a trace that pxl wrote")
    if version > TRACE_VERSION:
        raise ValueError(
            f"{path} is a trace of version {version}, and this pxl reads up to "
            f"{TRACE_VERSION}: upgrade pxl"
        )
    try:
        names = [str(name) for name in about["clusters"]]
        rows: dict[str, list[Row]] = {}
        for entry in document["traceEvents"]:
            if entry["ph"] == "X":
                rows.setdefault(str(entry["args"]["function"]), []).append(_row(entry, len(names)))
        records = {function: np.array(found, RECORD) for function, found in rows.items()}
        return Trace(names, records, int(about["dropped"]))
    except KeyError as error:
        raise ValueError(f"{path} is damaged: {error} is missing or unknown") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _row(entry: Any, clusters: int) -> Row:
    facts, start, length = entry["args"], entry["ts"] / 1e6, entry["dur"] / 1e6
    cluster, lane = (-1 if facts[name] is None else facts[name] for name in ("cluster", "lane"))
    tasks, nbytes = facts["tasks"], facts["nbytes"]
    if not (np.isfinite(start + length) and min(length, tasks, nbytes) >= 0):
        raise ValueError("an event has an impossible time or size")
    if not -1 <= cluster < clusters:
        raise ValueError(f"an event is on cluster {cluster}, and there are {clusters}")
    kind = Kind[str(entry["cat"]).upper()]
    return (kind, facts["run"], cluster, lane, start, start + length, tasks, nbytes)


def summarise(trace: Trace) -> dict[str, Any]:
    """The figures for the whole trace, and under `functions` for each function, as plain values."""
    every = np.concatenate([np.empty(0, RECORD), *trace.records.values()])
    functions = {name: _figures(trace, records) for name, records in trace.records.items()}
    return _figures(trace, every) | {"dropped": trace.dropped, "functions": functions}


def _figures(trace: Trace, records: Records) -> dict[str, Any]:
    tally = Tally(trace.cluster_names)
    tally.add(records)
    stats: Stats = tally.snapshot()
    # A trace has no endings or build counts, and one of the device alone has no runs to time.
    kept = ("tasks", "batches", "bytes_uploaded", "bytes_downloaded", "limit", "clusters", "phases")
    figures = {name: value for name, value in stats.to_dict().items() if name in kept}
    for name, phase in figures["phases"].items():
        phase["busy"] = covered(records[records["kind"] == Kind[name.upper()]])
    seconds = covered(records)
    for bit, cluster in enumerate(figures["clusters"]):
        kernels = records[(records["kind"] == Kind.KERNEL) & (records["cluster"] == bit)]
        cluster["utilisation"] = covered(kernels) / (seconds or 1)
    runs = len(np.unique(records["run"][records["run"] > 0]))
    return {"events": len(records), "runs": runs, "seconds": seconds} | figures


def describe(summary: Mapping[str, Any]) -> str:
    """What `summarise` found, as text."""
    if not summary["events"]:
        return "The trace has no events: enable profiling before the runs."
    seconds = summary["seconds"]
    lines = [
        f"{summary['runs']:,} runs, {summary['tasks']:,} tasks and {summary['batches']:,} batches "
        f"in {seconds:.3f} s; {summary['bytes_uploaded'] / 1e6:,.1f} MB up, "
        f"{summary['bytes_downloaded'] / 1e6:,.1f} MB down",
        "",
        f"{'phase':<9}{'count':>9}{'busy s':>10}{'of time':>9}{'mean ms':>11}{'max ms':>11}",
    ]
    lines += [
        f"{name:<9}{p['count']:9,}{p['busy']:10.3f}{p['busy'] / (seconds or 1):9.0%}"
        f"{p['mean'] * 1e3:11.3f}{p['maximum'] * 1e3:11.3f}"
        for name, p in summary["phases"].items()
        if p["count"]
    ]
    width = max(map(len, ["function", *summary["functions"]]))
    lines += ["", f"{'function':<{width}}{'runs':>8}{'tasks':>16}{'seconds':>10}  limited by"]
    lines += [
        f"{name:<{width}}{f['runs']:8,}{f['tasks']:16,}{f['seconds']:10.3f}  {f['limit'] or '-'}"
        for name, f in sorted(summary["functions"].items(), key=lambda pair: -pair[1]["seconds"])
    ]
    lines.append("")
    lines += [
        f"cluster {bit}: {c['share']:4.0%} of tasks, {c['utilisation']:4.0%} busy  {c['name']}"
        for bit, c in enumerate(summary["clusters"])
    ]
    if limit := summary["limit"]:
        lines.append(f"Limited by {limit}: {_ADVICE[limit]}.")
    if summary["dropped"]:
        lines.append(f"{summary['dropped']:,} earlier events were dropped, and are not counted.")
    return "\n".join(lines)

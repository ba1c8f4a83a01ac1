"""Rewrites the tables and the chart of docs/performance.md from the files that `--json` wrote.

python -m benchmarks.report H100=h100.json "CPU, Intel=intel.json"

Files under one name are joined.
"""

import json
import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import Row

DOCS = Path(__file__).parent.parent / "docs"
MARK = "<!-- benchmarks.report writes everything below. -->"
COLUMNS = ["blocking", "trio", "asyncio", "Dask", "command", "tuned", "limit"]
CHARTED = re.compile(
    r"softmax 1024, .*out= / CuPy|resident softmax 1024|^[a-z_ 0-9]+ / Numba$|^4 KiB|rfft 1024 / "
    r"|^submit.*trio|^imap.*generator|^scale, 4 KiB: blocking|^perceptron / numpy|^three-stage"
)


def table(rows):
    lines = ["| case / peer | figure | target | pxl against the peer |", "|---|--:|--:|---|"]
    for row in rows:
        target = f"{'≤' if row.at_most else '≥'} {row.needed:g}" if row.needed else ""
        figure = _figure(row, f"{row.value:.2f} {row.unit}")
        detail = row.detail.partition(", Tuning(")[0]
        lines.append(f"| {row.name} | {figure} | {target} | {detail} |")
    return "\n".join(lines)


def matrix(rows):
    """The sweep's rows, as a line for each case: the worst against its usual peers first."""
    lines = {}
    for row in rows:
        case, _, column = row.name.partition(": ")
        column, _, peer = column.partition(" / ")
        lines.setdefault(case, {})[column] = (row, peer)
    text = [
        f"| case | pxl | peer | {' | '.join(COLUMNS)} |",
        "|---|--:|---|" + "--:|" * len(COLUMNS),
    ]
    for case, cells in sorted(lines.items(), key=lambda line: line[1]["blocking"][0].value):
        first, peer = cells["blocking"]
        figures = [
            _figure(cells[c][0], f"{cells[c][0].value:.2g}") if c in cells else "" for c in COLUMNS
        ]
        text.append(
            f"| {case} | {first.detail.partition(' against')[0]} | {peer} | {' | '.join(figures)} |"
        )
    return "\n".join(text)


def _figure(row, text):
    return f"**{text}**" if row.needed and row.margin < 1 else text


def chart(machines):
    shown = {
        name: [r for r in rows if r.unit == "x" and CHARTED.search(r.name) and "mean" not in r.name]
        for name, rows in list(machines.items())[:2]
    }
    heights = [len(rows) for rows in shown.values()]
    figure = Figure(figsize=(9, 1.2 + 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(shown), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (name, rows) in zip(panels, shown.items(), strict=True):
        rows.sort(key=lambda row: row.value)
        ratios = [row.value for row in rows]
        colours = ["#0072b2" if ratio >= 1 else "#d55e00" for ratio in ratios]
        bars = axes.barh([row.name for row in rows], [r - 1 for r in ratios], left=1, color=colours)
        axes.bar_label(bars, [f"{ratio:.2g}" for ratio in ratios], padding=2, fontsize=8)
        axes.set(title=name, xscale="log", xlim=(0.06, 30), ymargin=0.02)
        axes.tick_params(labelsize=8)
    panels[-1].set_xticks([0.1, 0.3, 1, 3, 10], ["0.1", "0.3", "1", "3", "10"])
    panels[-1].set_xlabel("times as fast as the peer")
    figure.savefig(DOCS / "performance.png", dpi=100)


def main():
    machines = {}
    for name, _, path in (argument.partition("=") for argument in sys.argv[1:]):
        rows = json.loads(Path(path).read_text())["rows"]
        machines.setdefault(name, []).extend(Row(**row) for row in rows)
    parts = []
    for name, rows in machines.items():
        parts.append(f"## {name}")
        for suite in sorted({row.suite for row in rows}, key=lambda s: (s != "throughput", s)):
            layout = matrix if suite == "sweep" else table
            parts += [f"### {name}: {suite}", layout(row for row in rows if row.suite == suite)]
    page = DOCS / "performance.md"
    prose = page.read_text(encoding="utf-8").partition(MARK)[0]
    page.write_text("\n\n".join([prose + MARK, *parts]) + "\n", encoding="utf-8")
    chart(machines)


if __name__ == "__main__":
    main()

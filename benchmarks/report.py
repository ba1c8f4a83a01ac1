"""Updates the tables and the chart of docs/performance.md from the files that `--json` wrote.

python -m benchmarks.report H100=h100.json "CPU, Intel=intel.json"

The page is the only record. A row replaces the one of the same name, and the others stay. A suite
that ran to its end without `--only` replaces its whole table.
"""

import json
import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import Row
from benchmarks.workloads import UNLIKE

DOCS = Path(__file__).parent.parent / "docs"
MARK = "<!-- benchmarks.report writes everything below. -->"
COLUMNS = ["blocking", "trio", "asyncio", "Dask", "command", "tuned", "limit"]
HEADING = "| case / peer | figure | target | pxl against the peer |\n|---|--:|--:|---|"
SWEEP_HEADING = (
    f"| case | pxl | peer | {' | '.join(COLUMNS)} |\n|---|--:|---|{'--:|' * len(COLUMNS)}"
)
CHARTED = re.compile(
    r"softmax 1024, .*out=$|resident softmax 1024|^4 KiB|^rfft 1024$|^submit.*trio|^perceptron"
    r"|^scale, 4 KiB$|^three-stage"
    r"|^imap.*(a generator(, first use)?$|async generator, trio)"
)
NOT_PEERS = ["launch by hand", "plain copy", "the best peer"]


def read(text):
    """The cells of each table, by machine, by suite, and by the first cell of the line."""
    machines = {}
    for machine, suite, table in re.findall(r"^### (.+): (\w+)\n\n((?:\|.*\n)+)", text, re.M):
        lines = [line[2:-2].split(" | ") for line in table.splitlines()[2:]]
        machines.setdefault(machine, {})[suite] = {name: cells for name, *cells in lines}
    return machines


def update(tables, report):
    for suite in report["whole suites"]:
        tables.pop(suite, None)
    for row in (Row(**fields) for fields in report["rows"]):
        (_put_in_sweep if row.suite == "sweep" else _put)(tables.setdefault(row.suite, {}), row)


def _put(table, row):
    target = f"{'≤' if row.at_most else '≥'} {row.needed:g}" if row.needed else ""
    figure = _marked(row, f"{row.value:.2f} {row.unit}")
    table[row.name] = [figure, target, row.detail.partition(", Tuning(")[0]]


def _put_in_sweep(table, row):
    """The sweep has a line for each case. Its first figure, the blocking face's, starts it anew."""
    case, _, column = row.name.partition(": ")
    column, _, peer = column.partition(" / ")
    if column == "blocking":
        ours = row.detail.partition(" against")[0]
        table[case] = [ours, peer.partition(", ")[0], *("" for _ in COLUMNS)]
    table[case][2 + COLUMNS.index(column)] = _marked(row, f"{row.value:.2g}")


def _marked(row, text):
    return f"**{text}**" if row.needed and row.margin < 1 else text


def _value(cell):
    return float(cell.strip("*").split()[0])


def written(machines):
    parts = []
    for machine, tables in machines.items():
        parts.append(f"## {machine}")
        for suite in sorted(tables, key=lambda suite: (suite != "throughput", suite)):
            heading, lines = HEADING, list(tables[suite].items())
            if suite == "sweep":  # the worst against its peers comes first
                heading, lines = SWEEP_HEADING, sorted(lines, key=lambda line: _value(line[1][2]))
            texts = [f"| {' | '.join([name, *cells])} |" for name, cells in lines]
            parts += [f"### {machine}: {suite}", "\n".join([heading, *texts])]
    return "\n\n".join(parts) + "\n"


def against_the_best(tables):
    """For each case in the chart, its ratio to the fastest of its peers, and a label."""
    ratios = {}
    for suite, table in tables.items():
        for name, cells in table.items():
            case, _, peer = name.partition(" / ")
            if suite == "sweep":
                ratios.setdefault(case, []).append((_value(cells[2]), f"{case} / {cells[1]}"))
            elif suite == "python":  # its jobs share their names with the C tasks
                if case == "geometric mean" and peer == "the best peer":
                    ratios[suite] = [(_value(cells[0]), f"tasks in Python, {name}")]
            elif cells[0].strip("*").endswith(" x") and peer not in NOT_PEERS:
                ratios.setdefault(case, []).append((_value(cells[0]), name))
    kernels = ["python", *(workload.name for workload in UNLIKE)]
    return sorted(min(ratios[case]) for case in ratios if case in kernels or CHARTED.search(case))


def chart(machines):
    shown = {name: against_the_best(tables) for name, tables in list(machines.items())[:2]}
    heights = [len(bars) for bars in shown.values()]
    figure = Figure(figsize=(9, 1.2 + 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(shown), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (name, cases) in zip(panels, shown.items(), strict=True):
        ratios, labels = zip(*cases, strict=True)
        colours = ["#0072b2" if ratio >= 1 else "#d55e00" for ratio in ratios]
        bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
        axes.bar_label(bars, [f"{ratio:.2g}" for ratio in ratios], padding=2, fontsize=8)
        axes.set(title=name, xscale="log", xlim=(0.03, 30), ymargin=0.02)
        axes.tick_params(labelsize=8)
    panels[-1].set_xticks([0.1, 0.3, 1, 3, 10], ["0.1", "0.3", "1", "3", "10"])
    panels[-1].set_xlabel("times as fast as the best peer")
    figure.savefig(DOCS / "performance.png", dpi=100)


def main():
    page = DOCS / "performance.md"
    prose, _, tables = page.read_text(encoding="utf-8").partition(MARK)
    machines = read(tables)
    for name, _, path in (argument.partition("=") for argument in sys.argv[1:]):
        report = json.loads(Path(path).read_text())
        if report["quick"]:
            sys.exit(f"{path} comes from --quick, which gives checks and not figures")
        update(machines.setdefault(name, {}), report)
    page.write_text(f"{prose}{MARK}\n\n{written(machines)}", encoding="utf-8")
    chart(machines)


if __name__ == "__main__":
    main()

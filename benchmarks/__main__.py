"""Runs the suites, and prints every figure, the furthest from its target first."""

import argparse
import contextlib
import importlib
import json
import os
import pkgutil
import sys
import tempfile
import traceback
from pathlib import Path

import attrs

import pxl
from benchmarks import suites
from benchmarks.harness import Bench


@contextlib.contextmanager
def processes_like_ours(device):
    """Gives other runtimes this device, and other processes this pxl.

    They start from compiled bytecode, as installed packages do, whatever the environment says.
    """
    search = [str(Path(pxl.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    with tempfile.TemporaryDirectory() as bytecode:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=bytecode)
        os.environ.update({"PXL_DEVICE": device} if device else {})
        yield


def main():
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"default: all of {', '.join(names)}")
    parser.add_argument("--device", help="as for pxl.open_runtime")
    parser.add_argument("--only", action="append", help="only cases whose names have this")
    parser.add_argument("--quick", action="store_true", help="small sizes: checks, not figures")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()

    options, finished, broken = {"device": args.device}, [], []
    with processes_like_ours(args.device), pxl.sync.open_runtime(**options) as rt:
        print(rt)
        bench = Bench(rt, options, args.quick, args.only)
        for bench.suite in args.suites or names:
            print(f"\n== {bench.suite}", flush=True)
            try:
                importlib.import_module(f"benchmarks.suites.{bench.suite}").run(bench)
                finished.append(bench.suite)
            except Exception:
                traceback.print_exc()
                broken.append(bench.suite)
            except KeyboardInterrupt:  # the figures so far are still worth having
                broken.append(bench.suite)
                break
    print("\n== worst first", *sorted(bench.rows, key=lambda row: row.margin), sep="\n")
    if args.json:
        report = {
            "device": rt.clusters[0].name,
            "quick": args.quick,
            "whole suites": [] if args.only else finished,
            "rows": [attrs.asdict(row) for row in bench.rows],
        }
        args.json.write_text(json.dumps(report, indent=1))
    if broken:
        sys.exit(f"these suites did not finish: {', '.join(broken)}")


if __name__ == "__main__":
    main()

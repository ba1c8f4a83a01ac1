"""`pxl report`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from pxl.cli.options import Json
from pxl.profiling.report import describe, read_trace, summarise


def report(
    trace: Annotated[Path, typer.Argument(metavar="TRACE", help="A profile, exported as .json.")],
    as_json: Json = False,
) -> None:
    """Say where the time in a trace went."""
    summary = summarise(read_trace(trace))
    print(json.dumps(summary, indent=2) if as_json else describe(summary))

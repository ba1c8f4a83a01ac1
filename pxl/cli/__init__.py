"""The `pxl` command."""

from __future__ import annotations

import os
import re
import signal
import sys
from collections.abc import Sequence

import typer

from pxl.cli import check, devices, report, run
from pxl.errors import Error

app = typer.Typer(
    help="Runs a compiled function once per row of your arrays, on any OpenCL device.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (devices.devices, check.check, run.run, report.report):
    app.command()(command)


def main(args: Sequence[str] | None = None) -> int:
    """Runs the command line, and returns its exit status."""
    words = list(sys.argv[1:] if args is None else args) or ["--help"]
    # Leaving by an exception lets batches finish, and removes partial files.
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        status: int = app(words, prog_name="pxl", standalone_mode=False) or 0
    except SystemExit as stop:
        status = int(stop.code or 0)
    except typer.TyperException as error:
        return _fail(f"{error.format_message()} See --help.", 2)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}")
    except (Error, TypeError, ValueError, OverflowError, MemoryError, ImportError) as error:
        return _fail(_with_options(str(error)) or type(error).__name__)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    if status > 128:
        return _fail("interrupted", status)
    return status


def _with_options(message: str) -> str:
    """The library's advice names Python's keywords, which here are options."""
    message = re.sub(
        r"pass (?:out=, or )?extents=\{'(\w+)': \.\.\.\}", r"pass --extent \1=SIZE", message
    )
    return re.sub(r"\b(pass|as) tasks=$", r"\1 --tasks", message)


def _fail(message: str, status: int = 1) -> int:
    print(f"pxl: {message}", file=sys.stderr)
    return status

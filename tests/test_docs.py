"""Runs the code in the README and the manual, as a reader would type it.

A page's `python` blocks run in order in one namespace, in an empty folder, with top-level `await`
under trio. `<!-- not run -->` on the line before a block leaves it out.
"""

import ast
import inspect
import linecache
import os
import re
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest
import trio

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?P<skip> *<!-- not run -->\n)? *```python\n(?P<code>.*?)^ *```", re.M | re.S)


def blocks(page):
    """The page's code, compiled so that tracebacks point at the page's own lines."""
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        source = "\n" * text.count("\n", 0, match.start("code")) + textwrap.dedent(match["code"])
        code = compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if not match["skip"]:
            yield code


def run_page(page):
    script = sys.modules["__main__"] = types.ModuleType("__main__")

    # Tasks in Python are compiled from their source, which is the page less its prose.
    text = page.read_text(encoding="utf-8")
    lines = ["\n"] * (text.count("\n") + 1)
    for match in BLOCK.finditer(text):
        start, code = text.count("\n", 0, match.start("code")), textwrap.dedent(match["code"])
        lines[start : start + code.count("\n")] = code.splitlines(keepends=True)
    linecache.cache[str(page)] = (len(text), None, lines, str(page))

    async def run_all():
        for code in blocks(page):
            if inspect.iscoroutine(awaited := eval(code, vars(script))):
                await awaited

    trio.run(run_all)


def run_apart(page, folder):
    """In a process of its own, since samples leave runtimes open and set variables."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, __file__, page],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("page", [p for p in PAGES if any(blocks(p))], ids=lambda page: page.stem)
def test_samples_run(page, tmp_path):
    done = run_apart(page, tmp_path)
    missing = re.search(r"No module named '(dask|distributed|xarray|zarr)'", done.stderr)
    if missing:
        pytest.importorskip(missing[1])
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr


def test_a_broken_sample_is_reported_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport trio\nx = 1\n```\n"
        "<!-- not run -->\n```python\nx = 2\n```\n"
        "```python\nawait trio.sleep(0)\nassert x == 2\n```\n"
    )
    done = run_apart(page, tmp_path)
    assert done.returncode
    assert 'page.md", line 11' in done.stderr


def test_the_site_builds_without_warnings(tmp_path):
    pytest.importorskip("mkdocstrings")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))

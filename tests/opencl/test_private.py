"""Only one module uses pyopencl's private names."""

import ast
import subprocess
import sys
from pathlib import Path

import pyopencl as cl
import pytest

import pxl
from pxl.opencl import private

pytestmark = pytest.mark.short

SOURCE = Path(pxl.__file__).parent
OWNERS = [cl, cl._cl, *(value for value in vars(cl._cl).values() if isinstance(value, type))]
PRIVATE = {"invoker"} | {
    name for owner in OWNERS for name in dir(owner) if name[0] == "_" and name[1] != "_"
}


def private_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            yield from {node.attr} & PRIVATE
        elif isinstance(node, ast.Import | ast.ImportFrom) and "pyopencl" in ast.unparse(node):
            yield from set(ast.unparse(node).replace(".", " ").replace(",", " ").split()) & PRIVATE


def test_no_other_module_uses_a_private_name():
    users = {path for path in SOURCE.rglob("*.py") if any(private_names(path))}
    assert users == {Path(private.__file__)}


def test_a_name_that_is_gone_fails_the_import():
    code = "import pyopencl; del pyopencl._cl._enqueue_copy_buffer; import pxl.opencl.private"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    last = result.stderr.splitlines()[-1]
    assert last.startswith("ImportError") and "_enqueue_copy_buffer" in last
    assert cl.VERSION_TEXT in last

"""`pxl check` and `pxl run` on `.py` files."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pxl.cli import main

SOURCE = """
import numpy as np
import pxl
from beside import halve, imported

@pxl.task("(n),()->(n)")
def scale(x, factor, mode="plain"):
    return halve(x * factor) if mode == "half" else x * factor

@pxl.task("(n),()->()")
def pick(x, at):
    return x[at]

@pxl.task("(n)->(k)")
def head(x, first):
    for i in range(len(first)):
        first[i] = x[i]

@pxl.task("(n)->", big=pxl.Channel(np.float32))
def bump(x, big):
    if x[0] > 7:
        big.emit(x[0])
    x += 1

both = pxl.chain(scale.bind(factor=2), imported)

if __name__ == "__main__":
    raise RuntimeError("the main part ran")
"""
BESIDE = "import pxl\ndef halve(x):\n    return x / 2\nimported = pxl.task(lambda v: v + 1)\n"
X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("code").mkdir()
    Path("code/tasks.py").write_text(SOURCE)
    Path("code/beside.py").write_text(BESIDE)
    np.save("x.npy", X)
    yield
    sys.modules.pop("beside", None)


@pytest.fixture
def cli(capsys):
    def call(line, status=0):
        got = main(line.split())
        out, err = capsys.readouterr()
        assert got == status and "Traceback" not in err, err
        return err if status else out

    return call


def test_check_compiles_each_task_and_shows_the_types_that_it_chose(cli):
    scale, pick, head, bump, both = cli("check code/tasks.py").splitlines()
    assert "task scale(in float x[16], float factor, out float " in scale
    assert "long at" in pick and "first[16]" in head and "inout float x" in bump
    assert both.startswith("chain both(")


def test_check_takes_types_and_extents(cli):
    Path("one.py").write_text("import pxl\ntotal = pxl.task('(n)->()')(lambda x: x.sum())\n")
    assert "in double x[5]" in cli("check one.py --type x=float64 --extent n=5")
    assert "--type names 'y'" in cli("check one.py --type y=float64", 1)
    assert "--extent names 'm'" in cli("check one.py --extent m=5", 1)
    assert "is Python" in cli("check one.py -D N=1", 1)


def test_check_shows_the_mistake_that_no_types_would_mend(cli):
    body = "def bad(x, at):\n    y = x[at]\n    return {y}\n"
    Path("bad.py").write_text(f"import pxl\n@pxl.task('(n),()->()')\n{body}")
    shown = cli("check bad.py", 1)
    assert "bad.py:5: " in shown and "return {y}" in shown and "did not compile: bad" in shown


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("x = 1\ny = (\n", "bad.py:2: SyntaxError"),
        ("x = 1\ny = {}['k']\n", "bad.py:2: KeyError: 'k'\n    y = {}['k']"),
        ("import not_there\n", "bad.py:1: ModuleNotFoundError"),
        ("import sys\nsys.exit(0)\n", "bad.py:2: the file exits"),
        ("import pxl\n@pxl.task('(n')\ndef f(x): return x\n", "bad.py:2: ValueError"),
    ],
)
def test_an_error_in_the_file_shows_its_line(cli, text, shown):
    Path("bad.py").write_text(text)
    assert shown in cli("check bad.py", 1)
    assert shown in cli("run bad.py:f x.npy -o y.npy", 1)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("scale x.npy 2.5", X * 2.5),
        ("scale x.npy mode=half factor=-1", X / -2),
        ("scale x.npy 3 --type factor=float64", X.astype("f8") * 3),
        ("pick x.npy [0,1,3]", np.float32([0, 5, 11])),
        ("head x.npy --extent k=2", X[:, :2]),
        ("both x.npy", X * 2 + 1),
    ],
)
def test_run(cli, words, expected):
    cli(f"run code/tasks.py:{words} -o y.npy")
    assert_array_equal(np.load("y.npy"), expected, strict=True)


def test_run_copies_what_a_task_changes_and_prints_messages(cli):
    assert cli("run code/tasks.py:bump x.npy -o y.npy") == "big\t2\t8.0\n"
    assert_array_equal(np.load("y.npy"), X + 1)
    assert_array_equal(np.load("x.npy"), X)


def test_run_explains_mistakes_and_leaves_no_file(cli):
    assert "tasks.py:12" in cli("run code/tasks.py:pick x.npy 9 -o y.npy", 1)
    assert "return x[at]" in cli("run code/tasks.py:pick x.npy 0.5 -o y.npy", 1)
    assert "it has: scale, pick" in cli("run code/tasks.py:other x.npy -o y.npy", 1)
    assert "no input is given for 'at'" in cli("run code/tasks.py:pick x.npy -o y.npy", 1)
    assert "--extent k=SIZE" in cli("run code/tasks.py:head x.npy -o y.npy", 1)
    assert "its file is float32" in cli("run code/tasks.py:pick x.npy 0 --type x=i4 -o y.npy", 1)
    assert sorted(os.listdir()) == ["code", "x.npy"]

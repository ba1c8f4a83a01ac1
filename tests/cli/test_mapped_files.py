"""Windows cannot rename, replace or delete a mapped file, so `pxl run` must never try to."""

import os
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from pxl.cli import main

pytestmark = pytest.mark.short

SOURCE = """
task halve(in float x, out float *y) { if (x < 0) pxl_fail(3); *y = x / 2; }
task bump(inout float *x) { *x += 1; }
"""
X = np.arange(300_000, dtype=np.float32)


@pytest.fixture(autouse=True)
def like_windows(tmp_path, monkeypatch, path):
    def refusing(real):
        def call(*files, **options):
            mapped = {region.path for region in psutil.Process().memory_maps()}
            if busy := mapped & set(map(os.path.realpath, files)):
                raise PermissionError(13, "the file is mapped", busy.pop())
            return real(*files, **options)

        return call

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PXL_DEVICE", path["device"])
    monkeypatch.setenv("PXL_STAGED", str(int(path.get("staged", False))))
    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    Path("k.cl").write_text(SOURCE)
    np.save("x.npy", X)


@pytest.mark.parametrize("output", ["y.npy", "x.npy"])
@pytest.mark.parametrize(("function", "expected"), [("halve", X / 2), ("bump", X + 1)])
def test_an_output_is_renamed_once_nothing_is_mapped(function, expected, output):
    assert main(["run", f"k.cl:{function}", "x.npy", "-o", output, "--profile", "p.csv"]) == 0
    assert_array_equal(np.load(output), expected)
    assert set(os.listdir()) == {"k.cl", "x.npy", "p.csv", output}


def test_a_failed_run_leaves_no_partial_file(capsys):
    np.save("x.npy", -X)
    assert main(["run", "k.cl:halve", "x.npy", "-o", "x.npy"]) == 1
    assert "pxl_fail(3)" in capsys.readouterr().err
    assert_array_equal(np.load("x.npy"), -X)
    assert set(os.listdir()) == {"k.cl", "x.npy"}

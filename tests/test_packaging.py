"""The package works once installed, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROGRAM = """
import numpy as np, pxl, pathlib, sys
assert pathlib.Path(pxl.__file__).is_relative_to(sys.argv[1])
assert (pathlib.Path(pxl.__file__).parent / "py.typed").exists()
double = pxl.define("def double_it(float(B,N) x) -> (y) { y(b,n) = 2 * x(b,n) }")["double_it"]
x = np.arange(32, dtype=np.float32).reshape(2, 16)
y = pxl.sync.map(pxl.chain(double, pxl.fft.rfft(16)))(x)
np.testing.assert_allclose(y, np.fft.rfft(2 * x), rtol=1e-5)
"""


def test_a_wheel_built_from_a_git_url_runs_elsewhere(tmp_path):
    pytest.importorskip("hatchling")
    clone, site = tmp_path / "clone", tmp_path / "site"
    shutil.copytree(ROOT / "pxl", clone / "pxl")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *command], check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, f"git+{clone.as_uri()}"], check=True)
    environment = {**os.environ, "PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", PROGRAM, site], cwd=tmp_path, env=environment, check=True)

"""Every example runs as a user would run it. Each checks its own result."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Packages that a machine may lack, by the example that needs them.
NEEDS = {
    "dask_zarr": ["distributed", "xarray", "zarr"],
    "nearest_service": ["httpx", "starlette", "uvicorn"],
}


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, tmp_path):
    for name in NEEDS.get(example.stem, []):
        pytest.importorskip(name)
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, example, "--small"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.strip()
    assert "Traceback" not in done.stderr, done.stderr

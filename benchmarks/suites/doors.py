"""What it costs to reach pxl through Dask, or through its command."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import pxl
from benchmarks.harness import close_to, optional
from benchmarks.workloads import KERNELS, KERNELS_FILE

SCRIPT = """
import sys
import numpy as np
y = np.load(sys.argv[1])
y -= y.max(-1, keepdims=True)
np.exp(y, out=y)
y /= y.sum(-1, keepdims=True)
np.save(sys.argv[2], y)
"""
ROW = 1024


def softmax(x):
    y = x - x.max(-1, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(-1, keepdims=True)
    return y


def rows(mib):
    return np.random.default_rng(0).random((mib * 2**20 // (4 * ROW), ROW), np.float32)


def on_dask(bench, da):
    function = KERNELS["softmax"]
    ours, by_hand = pxl.dask.map(function), pxl.sync.map(function)
    for total, chunk in [(8, 2)] if bench.quick else [(64, 1), (256, 16), (512, 128)]:
        if not bench.wants(name := f"dask, {total} MiB in chunks of {chunk}"):
            continue
        data = rows(total)
        x = da.from_array(data, chunks=(chunk * len(data) // total, ROW), name=False).persist()
        check = close_to(softmax(data), atol=1e-8)
        # Results stay as chunks: joining them is one thread's copy, and would hide the rest.
        bench.compare(
            name,
            lambda x=x: ours(x).persist(),
            {
                "map_blocks by hand": lambda x=x: x.map_blocks(by_hand, meta=x._meta).persist(),
                "Dask with numpy": lambda x=x: x.map_blocks(softmax, meta=x._meta).persist(),
            },
            check,
            nbytes=data.nbytes,
            needed={"map_blocks by hand": 0.9},
        )


def as_a_command(bench, folder):
    """Whole processes, from start to exit, with the files in the page cache."""
    (folder / "script.py").write_text(SCRIPT)

    # Both start from compiled bytecode, as installed packages do, whatever this environment says.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "pyc")}

    def process(*words):
        (folder / "y.npy").unlink(missing_ok=True)
        subprocess.run([sys.executable, *words], cwd=folder, env=env, check=True)
        return np.load(folder / "y.npy", mmap_mode="r")

    for mib in [1] if bench.quick else [1, 128, 1024]:
        if not bench.wants(name := f"pxl run, {mib} MiB"):
            continue
        np.save(folder / "x.npy", data := rows(mib))
        bench.compare(
            name,
            lambda: process("-m", "pxl", "run", f"{KERNELS_FILE}:softmax", "x.npy", "-o", "y.npy"),
            {"numpy script": lambda: process("script.py", "x.npy", "y.npy")},
            close_to(softmax(data), atol=1e-8),
            nbytes=data.nbytes,
        )


def run(bench):
    # Both ways in open a runtime of their own. The command runs elsewhere, and needs this pxl.
    search = [str(Path(pxl.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    env = {"PYTHONPATH": os.pathsep.join(filter(None, search))}
    env |= {"PXL_DEVICE": bench.options["device"]} if bench.options.get("device") else {}
    with mock.patch.dict(os.environ, env), tempfile.TemporaryDirectory() as folder:
        if da := optional("dask.array"):
            on_dask(bench, da)
        if optional("typer"):
            as_a_command(bench, Path(folder))

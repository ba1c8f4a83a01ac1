"""What `pxl.dask` costs, beside calling a blocking Map from `map_blocks`."""

import numpy as np

import pxl
from benchmarks.harness import close_to, optional
from benchmarks.workloads import KERNELS

ROW = 1024


def softmax(x):
    y = x - x.max(-1, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(-1, keepdims=True)
    return y


def rows(mib):
    return np.random.default_rng(0).random((mib * 2**20 // (4 * ROW), ROW), np.float32)


def run(bench):
    if not (da := optional("dask.array")):
        return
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

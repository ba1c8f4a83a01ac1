"""What `pxl.dask` costs, beside calling a blocking Map from `map_blocks`."""

import numpy as np

import pxl
from benchmarks.harness import close_to, optional
from benchmarks.other_forms import softmax_in_place as softmax
from benchmarks.workloads import KERNELS

ROW = 1024


def rows(mib):
    return np.random.default_rng(0).random((mib * 2**20 // (4 * ROW), ROW), np.float32)


def run(bench):
    sizes = [(8, 2)] if bench.quick else [(64, 1), (256, 16), (512, 128)]
    cases = {f"dask, {total} MiB in chunks of {chunk}": (total, chunk) for total, chunk in sizes}
    cases = {name: size for name, size in cases.items() if bench.wants(name)}
    if not cases or not (da := optional("dask.array")):
        return
    function = KERNELS["softmax"]
    ours, by_hand = pxl.dask.map(function), pxl.sync.map(function)
    for name, (total, chunk) in cases.items():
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

"""A row softmax over 256 MB, checked against numpy. Runs unchanged on a CPU or a GPU."""

import argparse
import time

import numpy as np
import trio

import pxl


@pxl.task("(n)->(n)")
def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def with_numpy(x):
    y = np.exp(x - x.max(-1, keepdims=True))
    y /= y.sum(-1, keepdims=True)
    return y


async def main(small):
    x = np.random.default_rng(0).standard_normal((500 if small else 62_500, 1024), np.float32)

    async with pxl.open_runtime() as rt:
        for cluster in rt.clusters:
            print(f"device: {cluster.name} ({cluster.driver})")
        m = rt.map(softmax)
        y = await m(x)  # the first call compiles
        times = []
        for _ in range(5):
            began = time.perf_counter()
            await m(x, out=y)
            times.append(time.perf_counter() - began)

    for start in range(0, len(x), 4096):
        rows = slice(start, start + 4096)
        np.testing.assert_allclose(y[rows], with_numpy(x[rows]), rtol=1e-4)
    seconds = np.median(times)
    print(f"softmax of {len(x):,} rows ({x.nbytes / 1e6:.0f} MB) matches numpy")
    print(f"{seconds * 1e3:.1f} ms a call, {x.nbytes / seconds / 1e9:.1f} GB/s of input")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run on little data")
    trio.run(main, parser.parse_args().small)

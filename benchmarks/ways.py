"""The ways of handing pxl its data, in the faces that have each.

A call returns its result if it is told to `keep` it. Otherwise it may drop it as it goes, as a
stream's consumer would.
"""

import functools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import pxl
from benchmarks import peers
from benchmarks.formulas import histogram, hits, plain_scale
from benchmarks.harness import optional
from benchmarks.torch_forms import TORCH
from benchmarks.workloads import KERNELS_FILE

_SCRIPT = """
import importlib, sys
import numpy as np
from benchmarks import formulas
xp, formula = importlib.import_module(sys.argv[1]), getattr(formulas, sys.argv[2])
x = xp.asarray(np.load("x.npy"))
xp.save("y.npy", formula(xp, x.astype(np.float32) if x.dtype == np.uint16 else x))
"""


class Call:
    """One call, into an output that exists."""

    name, resident = "", False

    def __init__(self, workload, inputs, out):
        self.workload, self.inputs, self.out, self._found = workload, inputs, out, []
        self.args, self.kwargs = workload.arguments(inputs), {"out": out}
        if workload.formula is plain_scale:
            self.args, self.kwargs = [*inputs, out], {"tasks": len(out)}
        elif workload.formula is hits:
            self.kwargs = {}

    def _map(self, rt):
        m = self.workload.map(rt)
        if self.workload.formula is hits:
            m.on_message = lambda messages: self._found.append(messages.tasks)
        return m

    def _result(self, result):
        if self.workload.formula is hits:
            found, self._found = self._found, []
            return np.sort(np.concatenate([np.empty(0, np.int64), *found]))
        return self.out if result is None else result

    def blocking(self, rt):
        m = self._map(rt)
        return lambda keep=False: self._result(m(*self.args, **self.kwargs))

    async def awaited(self, rt, together):
        m = self._map(rt)

        async def call(keep=False):
            return self._result(await m(*self.args, **self.kwargs))

        return call

    def usual_peers(self, gpu):
        workload, inputs = self.workload, self.inputs
        if gpu:
            each = peers.on_gpu(workload)
        else:
            each = peers.on_cpu(workload, self._one_call(inputs), self.out)
            inputs = inputs if workload.layout == "memmap" else peers.aligned(inputs)
        return {n: functools.partial(self._with_peer, peer, inputs) for n, peer in each.items()}

    def _one_call(self, inputs):
        """The inputs that a peer is given at a time."""
        return inputs

    def _with_peer(self, peer, inputs, keep=False):
        return peer(inputs, self.out)

    def on_dask(self, gpu):
        """pxl's call and its peers', each on the same chunks, or None if this way has none."""
        workload, (x, *_), da = self.workload, self.inputs, optional("dask.array")
        suits = workload.formula is histogram or workload.by_rows
        if not da or not suits or type(self) is not Call or workload.formula is plain_scale:
            return None
        import dask

        rows = max(max(x.nbytes // 16, 1 << 20) // x[:1].nbytes, 1)
        chunked = da.from_array(x, (rows, *x.shape[1:]), name=False).persist()
        ours = pxl.dask.map(workload.function())
        if gpu:
            each = peers.on_gpu(workload)
        else:  # Dask has the threads
            each = peers.on_cpu(workload, [x[:rows]], self.out, threads=False)

        # Results stay as chunks: joining them is one thread's copy, and would hide the rest.
        def with_pxl(keep=False):
            y = ours(chunked).persist()
            return y.compute() if keep else None

        def with_peer(peer, keep=False):
            if workload.formula is histogram:
                parts = [dask.delayed(peer)([chunk], None) for chunk in chunked.to_delayed().flat]
                return dask.delayed(sum)(parts).compute()
            shape, dropped = self.out.shape[1:], range(self.out.ndim, x.ndim)
            y = chunked.map_blocks(
                lambda chunk: peer([chunk], None),
                chunks=(chunked.chunks[0], *shape),
                drop_axis=list(dropped),
                meta=self.out[:0],
                name=f"peer-{id(peer)}",
            ).persist()
            return y.compute() if keep else None

        return with_pxl, {name: functools.partial(with_peer, peer) for name, peer in each.items()}


class Allocating(Call):
    name = "allocated"

    def __init__(self, workload, inputs, out):
        super().__init__(workload, inputs, out)
        self.kwargs = {}

    def _with_peer(self, peer, inputs, keep=False):
        return peer(inputs, None)


class Resident(Call):
    name, resident = "DeviceArray", True

    def blocking(self, rt):
        m, x, y = self._map(rt), rt.to_device(self.inputs[0]), rt.device_empty(self.out.shape)
        return lambda keep=False: m(x, out=y).get() if keep else m(x, out=y)

    async def awaited(self, rt, together):
        m, x, y = self._map(rt), await rt.to_device(self.inputs[0]), rt.device_empty(self.out.shape)

        async def call(keep=False):
            await m(x, out=y)
            return await y.get() if keep else y

        return call

    def usual_peers(self, gpu):
        if not gpu or not (torch := optional("torch")):
            return super().usual_peers(gpu)
        x = torch.from_numpy(self.inputs[0]).cuda()

        def call(keep=False):
            y = TORCH[self.workload.formula](torch, x)
            torch.cuda.synchronize()
            return y.cpu().numpy() if keep else y

        return {"PyTorch": call}


class Streaming(Call):
    """Blocks of a quarter of the data, or of 16 MiB if that is less. Peers loop over the same."""

    name = "imap"

    def _one_call(self, inputs):
        return [next(self._blocks(inputs))]

    def _blocks(self, inputs):
        (x,) = inputs
        rows = max(min(x.nbytes // 4, 16 << 20) // x[:1].nbytes, 1)
        return (x[at : at + rows] for at in range(0, len(x), rows))

    def blocking(self, rt):
        m = self._map(rt)

        def call(keep=False):
            with m.imap(self._blocks(self.inputs)) as results:
                return _joined([y for y in results if keep])

        return call

    async def awaited(self, rt, together):
        m = self._map(rt)

        async def call(keep=False):
            async with m.imap(self._blocks(self.inputs)) as results:
                return _joined([y async for y in results if keep])

        return call

    def _with_peer(self, peer, inputs, keep=False):
        results = (peer([block], None) for block in self._blocks(inputs))
        return _joined([y for y in results if keep])


class Submitting(Call):
    """Each row is a request. Peers serve them one by one."""

    name, callers = "submit", 256

    def _shares(self, callers):
        count = len(self.out)
        return [range(first, count, callers) for first in range(min(callers, count))]

    def blocking(self, rt):
        m, (x,), pool = self._map(rt), self.inputs, ThreadPoolExecutor(16)

        def caller(rows):
            for row in rows:
                self.out[row] = m.submit(x[row])

        def call(keep=False):
            shares = self._shares(16)
            list((pool.map if len(shares) > 1 else map)(caller, shares))
            return self.out

        return call

    async def awaited(self, rt, together):
        m, (x,) = self._map(rt), self.inputs

        async def caller(rows):
            for row in rows:
                self.out[row] = await m.submit(x[row])

        async def call(keep=False):
            shares = [functools.partial(caller, rows) for rows in self._shares(self.callers)]
            await (together(shares) if len(shares) > 1 else shares[0]())
            return self.out

        return call

    def _one_call(self, inputs):
        return [inputs[0][:1]]

    def _with_peer(self, peer, inputs, keep=False):
        for row in range(len(self.out)):
            self.out[row] = peer([inputs[0][row : row + 1]], None)[0]
        return self.out


class Command:
    """Whole processes, from start to exit, with the files in the page cache."""

    def __init__(self, workload, x, gpu):
        self._folder = tempfile.TemporaryDirectory()
        self._path, name = Path(self._folder.name), workload.formula.__name__
        np.save(self._path / "x.npy", x)
        words = ["-m", "pxl", "run", f"{KERNELS_FILE}:{name}", "x.npy", "-o", "y.npy"]
        self.ours = functools.partial(self._run, words)
        # Below that size, CuPy spends longer on starting than numpy does on the work.
        module = "cupy" if gpu and x.nbytes > 1 << 29 and optional("cupy") else "numpy"
        self.peers = {
            f"{module} script": functools.partial(self._run, ["-c", _SCRIPT, module, name])
        }

    def _run(self, words, keep=False):
        (self._path / "y.npy").unlink(missing_ok=True)
        subprocess.run([sys.executable, *words], cwd=self._path, check=True)
        return np.load(self._path / "y.npy", mmap_mode="r")

    def close(self):
        self._folder.cleanup()


def _joined(blocks):
    return np.concatenate(blocks) if blocks else None

"""Times pxl and its peers in turn, checks every result, and keeps the figures."""

import gc
import importlib
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np

_SLICE = 1 << 19
_LONG_SECONDS = 0.75  # one timing of so long a call is enough


def optional(name):
    """The module, or None where it is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def close_to(expected, rtol=1e-4, atol=1e-5):
    """A check that compares a result with `expected`, a slice at a time to spare memory."""
    wanted = np.asarray(expected).reshape(-1)

    def check(result):
        got = np.asarray(result).reshape(-1)
        assert got.shape == wanted.shape, (got.shape, wanted.shape)

        def compare(start):
            a, b = got[start : start + _SLICE], wanted[start : start + _SLICE]
            if not (np.abs(a - b) <= atol + rtol * np.abs(b)).all():
                np.testing.assert_allclose(a, b, rtol=rtol, atol=atol)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(compare, range(0, len(got), _SLICE)))

    return check


def spoil(result):
    """Changes a result all over, so that the next contender cannot pass on this one's work."""
    if isinstance(result, np.ndarray) and result.flags.writeable:
        result.flat[::61] = 77


def settle_heap():
    """The peers' libraries leave millions of objects, and a full collection takes 0.1 s or more."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()


def wait_until_idle():
    """BLAS and OpenMP threads spin long after a call, and would slow whoever comes next."""
    for _ in range(80):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


async def settled(result):
    """The result of a call under any face: awaited, if it has to be."""
    return await result if hasattr(result, "__await__") else result


def without_loop(coroutine):
    """Runs a coroutine that makes only blocking calls."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("a blocking benchmark awaited something that needs an event loop")


def shown(seconds, nbytes=None):
    if nbytes and nbytes >= 1 << 20:
        return f"{float(f'{nbytes / seconds / 1e9:.3g}'):g} GB/s"
    return f"{seconds * 1e3:.4g} ms" if seconds > 1e-3 else f"{seconds * 1e6:.0f} us"


def by_peer(times):
    """A peer that is written in several ways, named "peer, way", counts with its fastest."""
    best = {}
    for way, seconds in times.items():
        peer = way.partition(", ")[0]
        best[peer] = min(seconds, best.get(peer, seconds))
    return best


@attrs.frozen
class Row:
    """One figure. Higher is better for a ratio; `at_most` marks the others."""

    suite: str
    name: str
    value: float
    unit: str
    detail: str = ""
    needed: float | None = None
    at_most: bool = False

    @property
    def margin(self):
        """How far past its target the figure is: under 1 is a miss. A ratio must at least be 1."""
        if self.at_most:
            return self.needed / max(self.value, 1e-9)
        return self.value / (self.needed or (1 if self.unit == "x" else self.value or 1))

    def __str__(self):
        target = f"{'<=' if self.at_most else '>='} {self.needed:g}" if self.needed else ""
        mark = "MISS" if self.needed and self.margin < 1 else ""
        return f"{self.value:8.2f} {self.unit:<5} {target:<8}{mark:<5}{self.name}  [{self.detail}]"


class Bench:
    """What a suite's `run(bench)` gets. `rt` is a blocking runtime, opened with `options`."""

    def __init__(self, rt, options, quick, only):
        self.rt, self.options, self.quick, self._only = rt, options, quick, only
        self.gpu = rt.clusters[0].kind == "gpu"
        self.intel = rt.clusters[0].driver.startswith("Intel")
        self.suite = ""
        self.rows = []

    def wants(self, name):
        return not self._only or any(word in name for word in self._only)

    def time(self, calls, check=None, seconds=0.4):
        """Checks each call's result, and then gives their `medians`."""
        for call in calls.values():
            result = call()  # the first compiles
            if check:
                check(result)
                spoil(result)
            del result
        return self.medians(calls, seconds)

    def medians(self, calls, seconds):
        return without_loop(self.in_turns(calls, seconds))

    async def in_turns(self, calls, seconds, turns=3):
        """The median time of each call. They take turns, so that noise hits them alike.

        Each gets about `seconds` in all. What a call returns is awaited, if it can be.
        """
        samples, repeats = {name: [] for name in calls}, dict.fromkeys(calls, 1)
        for turn in range(2 if self.quick else 1 + turns):
            for name, call in calls.items():
                if turn == 1 and samples[name][0] < _LONG_SECONDS:  # that only gave the pace
                    repeats[name] = min(max(int(seconds / samples[name].pop() / turns), 1), 2000)
                elif turn and min(samples[name]) >= _LONG_SECONDS:
                    continue
                wait_until_idle()
                for _ in range(repeats[name]):
                    began = time.perf_counter()
                    if hasattr(result := call(), "__await__"):
                        await result
                    del result  # freeing it is part of the cost
                    samples[name].append(time.perf_counter() - began)
        return {name: statistics.median(times) for name, times in samples.items()}

    def compare(self, name, ours, peers, check, *, nbytes=None, needed=None):
        """Times `ours` beside each of `peers`, and returns how many times faster it is than each.

        Every call returns its result, for `check`. `needed` has the targets, by peer.
        """
        if not self.wants(name):
            return {}
        times = self.time({"pxl": ours, **peers}, check)
        return self.ratios(name, times.pop("pxl"), by_peer(times), nbytes=nbytes, needed=needed)

    def ratios(self, name, ours, peers, *, nbytes=None, needed=None):
        """Records times that were taken in some other way."""
        for peer, seconds in peers.items():
            detail = f"{shown(ours, nbytes)} against {shown(seconds, nbytes)}"
            self.figure(f"{name} / {peer}", seconds / ours, "x", detail, (needed or {}).get(peer))
        return {peer: seconds / ours for peer, seconds in peers.items()}

    def figure(self, name, value, unit, detail="", needed=None, at_most=False):
        self.rows.append(Row(self.suite, name, float(value), unit, detail, needed, at_most))
        print(self.rows[-1], flush=True)

    def geometric_mean(self, name, ratios, needed=None):
        if ratios:
            detail = f"{len(ratios)} cases, from {min(ratios):.2f} to {max(ratios):.2f}"
            self.figure(name, statistics.geometric_mean(ratios), "x", detail, needed)

"""Tries builds in a child process, which can be killed if the driver's compiler never returns.

A thread that is stuck in a compiler cannot be stopped, and may block other builds and the exit.
The child leaves what it builds in pxl's cache or the driver's, so building it again here is quick.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import IO, Any

import attrs

from pxl.compiler.codegen.kernels import Kernel
from pxl.errors import BuildError, Error
from pxl.functions.lowering import lower
from pxl.opencl.builds import build, kernel_names
from pxl.opencl.drivers import Device, all_devices
from pxl.planning.plan import Plan
from pxl.planning.tuning import Tuning

# A build that starts just before the end of a search may take this much longer, since the first
# one also has to wait for the child to load its driver.
_GRACE_SECONDS = 3.0
_READY, _BUILT = b"r", b"b"


class Trials:
    """The builds of one search. The child starts when it is first needed, and lasts until `close`.

    What the `default` tuning builds is known to be safe, and is not tried again.
    """

    def __init__(self, plan: Plan, device: Device, default: Tuning) -> None:
        self._plan, self._device, self._default = plan, device, default
        self._tried: set[str] = set()
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._unavailable = not sys.executable or hasattr(sys, "frozen")

    def __enter__(self) -> Trials:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def builds_within(self, tuning: Tuning, seconds: float) -> bool:
        """Blocks until the builds for `tuning` have ended. One thread may call it at a time.

        Returns False if time ran out or `close` was called, and from then on. Raises `BuildError`
        if the compiler crashed. Any other error is left for the caller's own build to report.
        """
        timer = threading.Timer(max(seconds, 0) + _GRACE_SECONDS, self.close)
        timer.daemon = True
        timer.start()
        try:
            self._tried = self._tried or {kernel.source for kernel in self._kernels(self._default)}
            for kernel in self._kernels(tuning):
                if kernel.source not in self._tried:
                    self._try(kernel)
                    self._tried.add(kernel.source)
        finally:
            timer.cancel()
        return not self._closed

    def close(self) -> None:
        """Kills the child. Any thread may call this, and it makes `builds_within` return."""
        with self._lock:
            self._closed = True
        self._end_child()

    def _kernels(self, tuning: Tuning) -> Iterator[Kernel]:
        team_size = self._default.team_size or tuning.team_size
        ask = functools.partial(kernel_names, self._device)
        for stage, (variant, _) in zip(self._plan.recipe.kernels, self._plan.stages, strict=True):
            variant = attrs.evolve(variant, team=team_size, group=tuning.group_size)
            yield lower(stage.definition, variant, self._device.target, ask)

    def _try(self, kernel: Kernel) -> None:
        if not self._child and not self._unavailable:
            # A device that admits only one process, say, must still be tuned, if without a guard.
            self._unavailable = not (self._start() and self._ask(self._device.identity) == _READY)
        if self._unavailable:
            self._end_child()
        elif self._ask((kernel.source, kernel.options)) != _BUILT and not self._closed:
            self._end_child()
            raise BuildError(f"the compiler of {self._device} crashed on '{kernel.name}'")

    def _start(self) -> bool:
        with self._lock, contextlib.suppress(OSError):
            if not self._closed:
                self._child = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                )
        return self._child is not None

    def _ask(self, request: object) -> bytes:
        """The child's answer, which is empty if it has died."""
        if (child := self._child) and child.stdin and child.stdout:
            with contextlib.suppress(OSError, ValueError):  # the pipes are broken or closed
                pickle.dump(request, child.stdin)
                child.stdin.flush()
                return child.stdout.read(1)
        return b""

    def _end_child(self) -> None:
        with self._lock:  # held to the end, so that the child is gone when any `close` returns
            child, self._child = self._child, None
            if child:
                with contextlib.suppress(OSError), child:  # leaving closes the pipes, and waits
                    child.kill()


def serve() -> None:
    """The child: it is told a device, and then builds each source that it is sent."""
    answers = os.dup(1)
    os.dup2(2, 1)  # drivers print things
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, requests), daemon=True).start()
    identity = requests.get()
    device = next(device for device in all_devices() if device.identity == identity)
    _ = device.context
    os.write(answers, _READY)
    while True:
        source, options = requests.get()
        with contextlib.suppress(Error):
            build(device, source, options, {})
        os.write(answers, _BUILT)


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue[Any]) -> None:
    """Ends the child as soon as its parent has gone, even if the compiler is stuck."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)

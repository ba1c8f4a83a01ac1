"""A runtime's cache of built programs."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import threading
from collections.abc import Callable, Hashable

import attrs
import pyopencl as cl

from pxl.compiler.codegen.kernels import Kernel
from pxl.compiler.targets import Variant
from pxl.functions.definition import Definition
from pxl.functions.lowering import lower
from pxl.opencl.builds import build, give_warnings, kernel_names
from pxl.opencl.drivers import Device, reporting
from pxl.opencl.launch_order import enqueue_in_order
from pxl.opencl.private import BareProgram


@attrs.define(eq=False)
class Program:
    """A built kernel."""

    kernel: Kernel
    built: BareProgram
    spare: list[cl.Kernel]
    """Kernel objects hold their arguments, so each launch takes one for itself and puts it back."""
    required_group: tuple[int, ...]
    max_group: int
    """The most work-items in a group, which may be fewer than the device allows other kernels."""
    enqueue: Callable[..., cl.Event]
    """Every launch must go through this. It takes a queue, a kernel object and a `Launch`'s parts.

    It is pyopencl's own function, except on drivers that need some launches kept apart.
    """

    def take(self) -> cl.Kernel:
        try:
            return self.spare.pop()
        except IndexError:
            return cl.Kernel(self.built, self.kernel.name)


class ProgramCache:
    """The programs that a runtime has used most lately. Safe to share among threads."""

    def __init__(self, capacity: int = 256) -> None:
        self.capacity = capacity
        self.hits = self.builds = 0
        self.generation = 0
        """Changes when programs are dropped, to tell those who hold some to let go too."""
        self._lock = threading.Lock()
        self._programs: collections.OrderedDict[Hashable, concurrent.futures.Future[Program]] = (
            collections.OrderedDict()
        )

    def __len__(self) -> int:
        return len(self._programs)

    def clear(self) -> None:
        """Forgets every program. Runs that are going keep theirs."""
        with self._lock:
            self._programs.clear()
            self.generation += 1

    def get(self, definition: Definition, variant: Variant, device: Device) -> Program:
        """Blocks while the program is built, by this thread or by the one that asked first."""
        key = (definition.code.digest, definition.name, definition.extent_names, variant, device)
        with self._lock:
            if future := self._programs.get(key):
                self._programs.move_to_end(key)
                self.hits += 1
            else:
                mine = self._programs[key] = concurrent.futures.Future()
                while len(self._programs) > self.capacity:
                    self._programs.popitem(last=False)
                    self.generation += 1
        if future:
            return future.result()
        try:
            mine.set_result(self._build(definition, variant, device))
        except BaseException as error:
            with self._lock:
                self._programs.pop(key, None)
            mine.set_exception(error)
        return mine.result()

    def _build(self, definition: Definition, variant: Variant, device: Device) -> Program:
        """A kernel whose work-group is compiled in is built again if that proves too large."""
        target, ask = device.target, functools.partial(kernel_names, device)
        if definition.code.is_checked:
            plain = lower(definition, variant, target, ask, as_written=True)
            give_warnings(device, plain.source, plain.options)
        while True:
            program = self._load(definition, lower(definition, variant, target, ask), device)
            geometry, limit = program.kernel.geometry, program.max_group
            if geometry is None or geometry.flexible or geometry.team * geometry.teams <= limit:
                return program
            target = attrs.evolve(target, max_group=limit, max_team=min(target.max_team, limit))

    def _load(self, definition: Definition, kernel: Kernel, device: Device) -> Program:
        code = definition.code
        built, stored = build(device, kernel.source, kernel.options, code.binaries)
        with self._lock:
            self.hits += stored
            self.builds += not stored
        with reporting(f"loading '{definition.name}'"):
            first = cl.Kernel(built, kernel.name)
            required = first.get_work_group_info(
                cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, device.slices[0]
            )
            limit = device.group_limit(first)
        enqueue: Callable[..., cl.Event] = cl.enqueue_nd_range_kernel
        if device.orders_launches:
            identity = (device, kernel.name, kernel.source, kernel.options)
            enqueue = functools.partial(enqueue_in_order, identity, kernel.geometry is None)
        return Program(kernel, built, [first], tuple(required), limit, enqueue)

"""pxl runs a compiled function once per row of your arrays, on any OpenCL device."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from pxl.compiler.signature import Parameter, Role, Signature
from pxl.data.arguments import local
from pxl.data.ragged import Ragged, ragged
from pxl.errors import BuildError, Cancelled, DeviceError, Error, KernelErrors, TaskError
from pxl.functions.chain import chain
from pxl.functions.function import ArraySpec, Function
from pxl.functions.library import Library
from pxl.functions.module import Module
from pxl.planning.ledger import Messages, Progress, Status
from pxl.planning.tuning import Tuning
from pxl.progress import progress_bar

if TYPE_CHECKING:
    from pxl import aio as aio
    from pxl import dask as dask
    from pxl import fft as fft
    from pxl import sync as sync
    from pxl.api.device_array import DeviceArray
    from pxl.api.map import Map, Results
    from pxl.api.run import Run
    from pxl.api.runtime import Runtime, open_runtime
    from pxl.api.stream import Stream
    from pxl.compiler.frontends.python.declarations import Channel, Max, Min, Sum
    from pxl.compiler.frontends.python.library.intrinsics import task_index
    from pxl.compiler.frontends.python.library.random import rng
    from pxl.engine.settings import Locality
    from pxl.engine.tuning import TuneResult
    from pxl.functions.comprehension import define
    from pxl.functions.python_task import PythonTask, task
    from pxl.opencl.choice import DeviceInfo, devices
    from pxl.opencl.clusters import Cluster
    from pxl.profiling.events import Event
    from pxl.profiling.profile import Profile
    from pxl.profiling.stats import Stats
else:

    def __getattr__(name: str) -> Any:
        """Loads pyopencl, trio and the extras only for programs that use them."""
        if name in _SUBMODULES:
            return importlib.import_module(f"pxl.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'pxl' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"pxl.{_LAZY[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*__all__, *_SUBMODULES})


_SUBMODULES = ("aio", "dask", "fft", "sync")
_LAZY = {
    **dict.fromkeys(("Channel", "Max", "Min", "Sum"), "compiler.frontends.python.declarations"),
    **dict.fromkeys(("PythonTask", "task"), "functions.python_task"),
    "rng": "compiler.frontends.python.library.random",
    "task_index": "compiler.frontends.python.library.intrinsics",
    "Cluster": "opencl.clusters",
    "DeviceArray": "api.device_array",
    "DeviceInfo": "opencl.choice",
    "Event": "profiling.events",
    "Locality": "engine.settings",
    "Map": "api.map",
    "Profile": "profiling.profile",
    "Results": "api.map",
    "Run": "api.run",
    "Runtime": "api.runtime",
    "Stats": "profiling.stats",
    "Stream": "api.stream",
    "TuneResult": "engine.tuning",
    "define": "functions.comprehension",
    "devices": "opencl.choice",
    "open_runtime": "api.runtime",
}

__all__ = [
    "ArraySpec",
    "BuildError",
    "Cancelled",
    "Channel",
    "Cluster",
    "DeviceArray",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "Event",
    "Function",
    "KernelErrors",
    "Library",
    "Locality",
    "Map",
    "Max",
    "Messages",
    "Min",
    "Module",
    "Parameter",
    "Profile",
    "Progress",
    "PythonTask",
    "Ragged",
    "Results",
    "Role",
    "Run",
    "Runtime",
    "Signature",
    "Stats",
    "Status",
    "Stream",
    "Sum",
    "TaskError",
    "TuneResult",
    "Tuning",
    "chain",
    "define",
    "devices",
    "local",
    "open_runtime",
    "progress_bar",
    "ragged",
    "rng",
    "task",
    "task_index",
]

"""Makes one call of the real driver fail."""

import contextlib
import itertools
import sys

import pyopencl as cl

FUNCTIONS = """Buffer CommandQueue Kernel SVM enqueue_copy enqueue_fill_buffer
    enqueue_map_buffer enqueue_nd_range_kernel wait_for_events""".split()
METHODS = {
    cl.CommandQueue: ["flush", "finish"],
    cl.Event: ["get_info", "get_profiling_info"],
    cl.Kernel: ["set_arg", "get_work_group_info"],
    cl._Program: ["get_info"],
}
ALIASES = """build_program copy_buffer fill_buffer new_program read_buffer set_bytes
    write_buffer""".split()


def driver_error(kind, code):
    return lambda name: kind(cl._cl._ErrorRecord(routine=name, code=code, msg="injected"))


ERRORS = {
    "failure": driver_error(cl.RuntimeError, cl.status_code.OUT_OF_RESOURCES),
    "no memory": driver_error(cl.MemoryError, cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE),
}


class Driver:
    """Stands between pxl and the real pyopencl, and makes one call fail."""

    def __init__(self, monkeypatch):
        self._calls, self._error, self._polled, self.failed = itertools.count(1), None, None, None
        self.launches = []
        for name in FUNCTIONS:
            setattr(self, name, self._wrap(name, getattr(cl, name)))
        for name, module in list(sys.modules.items()):
            if name.startswith("pxl.opencl.") and hasattr(module, "cl"):
                monkeypatch.setattr(module, "cl", self)
            if name.startswith("pxl.opencl."):
                for alias in vars(module).keys() & ALIASES:
                    monkeypatch.setattr(module, alias, self._wrap(alias, getattr(module, alias)))
        for owner, names in METHODS.items():
            for name in names:
                monkeypatch.setattr(owner, name, self._wrap(name, getattr(owner, name)))

    def __getattr__(self, name):
        return getattr(cl, name)

    def _wrap(self, name, real):
        def call(*args, **kwargs):
            caller = sys._getframe(1)
            # A finalizer has nobody to tell, and polling counts once, however long it goes on.
            counts = caller.f_globals["__name__"].startswith("pxl.") and name != self._polled
            if self._error and counts and caller.f_code.co_name != "__del__":
                self._polled = name if name == "get_info" else None
                if not next(self._calls):
                    self.failed = name
                    raise self._error(name)
            result = real(*args, **kwargs)
            if name == "enqueue_nd_range_kernel":
                self.launches.append(result)
            return result

        return call

    @contextlib.contextmanager
    def failing(self, number, error):
        self._calls, self._error, self.failed = itertools.count(-number), error, None
        try:
            yield
        finally:
            self._error = self._polled = None

    def check_quiet(self):
        """Nothing can be written late if every kernel has ended."""
        assert all(event.command_execution_status <= 0 for event in self.launches)
        self.launches.clear()

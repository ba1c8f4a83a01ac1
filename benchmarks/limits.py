"""The hardware's limits: a bare launch, with as many bytes over the bus or through memory."""

import numpy as np
import pyopencl as cl

from benchmarks.by_hand import ByHand

_SPARE_BYTES = 1 << 16  # since launches are rounded up


class Limits:
    """For up to `most` bytes each way."""

    def __init__(self, rt, most):
        self._hand, self._gpu = ByHand(rt), rt.clusters[0].kind == "gpu"
        context, most = self._hand.context, most + _SPARE_BYTES
        self._group = 256 if self._gpu else 1024
        self._queues = [cl.CommandQueue(context) for _ in range(2)]
        self._buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, most) for _ in range(2)]
        for buffer in self._buffers:
            cl.enqueue_fill_buffer(self._queues[0], buffer, np.ones(1, np.float32), 0, most).wait()
        self._hosts = [rt.empty(most, np.uint8) for _ in range(2)] if self._gpu else []

    def call(self, read, written, resident=False):
        """The name of the limit for work that reads and writes so many bytes, and a call at it."""
        name, make = ("bus", self._bus) if self._gpu and not resident else ("memory", self._memory)
        return "launch" if read < 1 << 16 else name, make(read, written)

    def _memory(self, read, written):
        copied, queue, launches = min(read, written), self._queues[0], []
        rest = ("only_read", 4096, 4) if read > written else ("only_write", 4, self._group)
        parts = [(0, copied, "scale", 4, self._group), (copied, abs(read - written), *rest)]
        for start, nbytes, name, each, group in parts:
            if nbytes >= max(read, written) // 16:
                (kernel := self._hand.kernel(name)).set_args(*self._buffers)
                size = -(-nbytes // (each * group)) * group
                launches.append((kernel, (size,), (group,), (start // (each * group) * group,)))

        def call():
            for launch in launches:
                event = cl.enqueue_nd_range_kernel(queue, *launch)
            event.wait()

        return call

    def _bus(self, read, written):
        (up, down), (x, y), (source, target) = self._queues, self._buffers, self._hosts
        (kernel := self._hand.kernel("scale")).set_args(x, y)

        def in_turn():
            first = cl.enqueue_copy(up, x, source[:read], is_blocking=False)
            cl.enqueue_nd_range_kernel(up, kernel, (256,), (256,))
            cl.wait_for_events([first, cl.enqueue_copy(up, target[:written], y, is_blocking=False)])

        def both_ways_at_once():
            events = [
                cl.enqueue_copy(up, x, source[:read], is_blocking=False),
                cl.enqueue_copy(down, target[:written], y, is_blocking=False),
            ]
            up.flush(), down.flush()
            cl.wait_for_events(events)

        return in_turn if read < 1 << 16 else both_ways_at_once

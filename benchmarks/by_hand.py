"""pyopencl used directly: the usual code, and the limits that pxl is measured against."""

import warnings

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void scale(global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] = 2 * x[i] + 1;
}
// Each work-item reads 4 KiB.
__attribute__((vec_type_hint(float16)))
kernel void only_read(global const float16 *x, global float16 *y) {
    float16 total = 0;
    for (int i = 0; i < 64; i++) total += x[get_global_id(0) * 64 + i];
    if (any(total < 0)) y[0] = total;
}
kernel void only_write(global const float *x, global float *y) { y[get_global_id(0)] = 1; }
kernel void gelu(global const float *xs, global float *y, long n) {
    size_t i = get_global_id(0);
    if (i >= n) return;
    float x = xs[i];
    y[i] = 0.5f * x * (1 + tanh(0.7978846f * (x + 0.044715f * x * x * x)));
}
kernel void softmax(global const float *xs, global float *ys, long n) {
    size_t row = get_global_id(0);
    if (row >= n) return;
    global const float *x = xs + row * 1024;
    global float *y = ys + row * 1024;
    float top = -INFINITY, total = 0;
    for (int i = 0; i < 1024; i++) top = fmax(top, x[i]);
    for (int i = 0; i < 1024; i++) total += y[i] = exp(x[i] - top);
    const float share = 1 / total;
    for (int i = 0; i < 1024; i++) y[i] *= share;
}
kernel void spin(global float *y, int steps) {
    float value = get_global_id(0) % 1000;
    for (int i = 0; i < steps; i++) value = value * 0.999f + 1;
    y[get_global_id(0)] = value;
}
"""


class ByHand:
    def __init__(self, rt):
        self.context = rt.clusters[0].context
        self.queue = cl.CommandQueue(self.context)
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            self.program = cl.Program(self.context, SOURCE).build("-w")

    def kernel(self, name, *scalars):
        kernel = cl.Kernel(self.program, name)
        kernel.set_scalar_arg_dtypes([None] * (kernel.num_args - len(scalars)) + list(scalars))
        return kernel

    def round_trip(self):
        """A function of `x` as pyopencl's own examples write it. It is for one thread at a time."""
        kernel, queue, flags = self.kernel("scale"), cl.CommandQueue(self.context), cl.mem_flags

        def call(x):
            source = cl.Buffer(self.context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=x)
            target = cl.Buffer(self.context, flags.WRITE_ONLY, x.nbytes)
            kernel(queue, (x.size,), None, source, target)
            y = np.empty_like(x)
            cl.enqueue_copy(queue, y, target)
            return y

        return call

    def in_place(self, name, x, y, group):
        """One launch on the arrays' own memory, with this work-group size."""
        kernel = self.kernel(name, np.int64)
        buffers = [cl.Buffer(self.context, cl.mem_flags.USE_HOST_PTR, hostbuf=a) for a in (x, y)]

        def call():
            kernel(self.queue, (-(-len(x) // group) * group,), (group,), *buffers, len(x)).wait()
            return y

        return call

"""Solves Poisson's equation on a grid by conjugate gradients, with everything on the device.

Steps are only queued, and pxl orders them by the arrays that they share. Dot products are sums
into device arrays, which later steps take as scalars, so the host looks only now and then.
"""

import argparse

import numpy as np
import scipy.fft

import pxl

TOLERANCE, CHECK_EVERY = 1e-9, 25
module = pxl.Module("""
/* q = A p, where A is the five-point stencil with zeros beyond the edges. */
task stencil(whole double p[H][W], out double *q, sum double *pq) {
    const int i = pxl_task / W, j = pxl_task % W;
    *q = 4 * p[i][j] - (i > 0 ? p[i - 1][j] : 0) - (i < H - 1 ? p[i + 1][j] : 0)
                     - (j > 0 ? p[i][j - 1] : 0) - (j < W - 1 ? p[i][j + 1] : 0);
    pxl_add(pq, p[i][j] * *q);
}

/* The solver may reach the exact answer between two checks, and must not divide 0 by 0 then. */
double ratio(double a, double b) { return b == 0 ? 0 : a / b; }

task descend(inout double *x, inout double *r, in double p, in double q, double rr, double pq,
             sum double *new_rr) {
    *x += ratio(rr, pq) * p;
    *r -= ratio(rr, pq) * q;
    pxl_add(new_rr, *r * *r);
}

task turn(inout double *p, in double r, double new_rr, double rr) {
    *p = r + ratio(new_rr, rr) * *p;
}
""")


def solve(rt, b):
    """The solution of A x = b, and how many iterations it took."""
    stencil, descend, turn = (rt.map(module[name]) for name in ("stencil", "descend", "turn"))
    r = rt.to_device(b)
    x, p, q = rt.device_zeros(b.shape, b.dtype), r.copy(), rt.device_empty(b.shape, b.dtype)
    rr, new_rr, pq = (rt.device_empty((), b.dtype) for _ in range(3))
    rr.fill(bb := np.vdot(b, b))

    for iteration in range(1, b.size + 1):
        stencil.execute(p, tasks=b.shape, out=(q, pq))
        descend.execute(x, r, p, q, rr, pq, out=new_rr)
        turn.execute(p, r, new_rr, rr)
        rr, new_rr = new_rr, rr
        if iteration % CHECK_EVERY == 0 and rr.item() <= TOLERANCE**2 * bb:
            return x.get(), iteration
    raise RuntimeError("the solver did not converge")


def with_scipy(b):
    """A direct solution: the sine transform makes A diagonal."""
    rows, columns = (2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) for n in b.shape)
    return scipy.fft.idstn(scipy.fft.dstn(b, 1) / np.add.outer(rows, columns), 1)


def main(small):
    b = np.random.default_rng(0).standard_normal((48, 64) if small else (384, 512))

    with pxl.sync.open_runtime() as rt:
        x, iterations = solve(rt, b)
        print(rt.stats())

    np.testing.assert_allclose(x, with_scipy(b), rtol=0, atol=1e-6 * abs(x).max())
    print(f"{x.size:,} unknowns match scipy after {iterations:,} iterations")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a quick run on a small grid")
    main(parser.parse_args().small)

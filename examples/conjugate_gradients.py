"""Solves Poisson's equation on a grid by conjugate gradients, with everything on the device.

Steps are only queued, and pxl orders them by the arrays that they share. Dot products are sums
into device arrays, which later steps take as scalars, so the host looks only now and then.
"""

import argparse

import numpy as np
import scipy.fft

import pxl

TOLERANCE, CHECK_EVERY = 1e-9, 25


@pxl.task("(h,w)->(w)", pq=pxl.Sum(np.float64))
def stencil(p, pq):
    """One row of q = A p, where A is the five-point stencil with zeros beyond the edges."""
    # `%`, `max` and `min` change nothing, but prove that each index is in range. A task that cannot
    # fail is cheaper to queue.
    i = pxl.task_index() % len(p)
    q = 4 * p[i]
    q[1:] -= p[i, :-1]
    q[:-1] -= p[i, 1:]
    if i > 0:
        q -= p[max(i - 1, 0)]
    if i < len(p) - 1:
        q -= p[min(i + 1, len(p) - 1)]
    pq += p[i] @ q
    return q


def ratio(a, b):
    """The solver may reach the exact answer between two checks, and must not divide 0 by 0 then."""
    return a / b if b else 0


@pxl.task("(w),(w),(w),(w),(),()->", new_rr=pxl.Sum(np.float64))
def descend(x, r, p, q, rr, pq, new_rr):
    x += ratio(rr, pq) * p
    r -= ratio(rr, pq) * q
    new_rr += r @ r


@pxl.task("(w),(w),(),()->")
def turn(p, r, new_rr, rr):
    p[:] = r + ratio(new_rr, rr) * p


def solve(rt, b):
    """The solution of A x = b, and how many iterations it took."""
    stencils, descents, turns = map(rt.map, (stencil, descend, turn))
    r = rt.to_device(b)
    x, p, q = rt.device_zeros(b.shape, b.dtype), r.copy(), rt.device_empty(b.shape, b.dtype)
    rr, new_rr, pq = (rt.device_empty((), b.dtype) for _ in range(3))
    rr.fill(bb := np.vdot(b, b))

    for iteration in range(1, b.size + 1):
        stencils.execute(p, tasks=len(b), out=(q, pq))
        descents.execute(x, r, p, q, rr, pq, out=new_rr)
        turns.execute(p, r, new_rr, rr)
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

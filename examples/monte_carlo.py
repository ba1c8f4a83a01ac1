"""Prices an Asian option by Monte Carlo until a deadline, and uses the paths that were finished.

A path's random numbers follow from its task's index alone, so batches and devices change nothing.
The option is on the geometric mean, which has an exact price to check against.
"""

import argparse

import numpy as np
import scipy.stats
import trio

import pxl

SPOT, STRIKE, RATE, VOLATILITY, STEPS = 100.0, 100.0, 0.03, 0.2, 64  # over one year
DRIFT, SPREAD = (RATE - VOLATILITY**2 / 2) / STEPS, VOLATILITY / STEPS**0.5

module = pxl.Module(
    """
#include <pyopencl-random123/philox.cl>

/* Box and Muller's two normal numbers from two uniform ones. */
float2 normals(uint a, uint b) {
    const float radius = sqrt(-2 * log((a + 0.5f) * 0x1p-32f)), turn = b * 0x1p-31f;
    return radius * (float2)(cospi(turn), sinpi(turn));
}

task asian_call(float spot, float strike, float drift, float spread, uint seed,
                sum double *payoffs, sum double *squares) {
    float level = 0, total = 0;  /* of the logarithm of the price */
    for (uint step = 0; step < STEPS; step += 4) {
        const philox4x32_ctr_t counter = {{pxl_task, pxl_task >> 32, step, 0}};
        const philox4x32_ctr_t bits = philox4x32(counter, ((philox4x32_key_t){{seed, 0}}));
        const float2 a = normals(bits.v[0], bits.v[1]), b = normals(bits.v[2], bits.v[3]);
        total += level += drift + spread * a.x;
        total += level += drift + spread * a.y;
        total += level += drift + spread * b.x;
        total += level += drift + spread * b.y;
    }
    const float payoff = fmax(spot * exp(total / STEPS) - strike, 0);
    pxl_add(payoffs, payoff);
    pxl_add(squares, payoff * payoff);
}
""",
    defines={"STEPS": STEPS},
)
asian_call = module["asian_call"].bind(spot=SPOT, strike=STRIKE, drift=DRIFT, spread=SPREAD)


def exact_price():
    mean = np.log(SPOT) + DRIFT * (STEPS + 1) / 2
    deviation = SPREAD * np.sqrt((STEPS + 1) * (2 * STEPS + 1) / (6 * STEPS))
    average = scipy.stats.lognorm(deviation, scale=np.exp(mean))
    return np.exp(-RATE) * average.expect(lambda price: price - STRIKE, lb=STRIKE)


def checked_estimate(payoffs, squares, paths):
    """The price and its standard error, once the exact price is seen to lie within five of it."""
    mean = payoffs / paths
    price, error = np.exp(-RATE) * np.array([mean, np.sqrt((squares / paths - mean**2) / paths)])
    np.testing.assert_allclose(price, exact_price(), rtol=0, atol=5 * error)
    return price, error


async def main(small):
    seconds = 0.5 if small else 2
    async with pxl.open_runtime() as rt:
        m = rt.map(asian_call)
        await m.compile(seed=1, tasks=10**15)
        run = await m.execute(seed=1, tasks=10**15)  # more paths than there is time for
        await trio.sleep(seconds)
        run.cancel()
        try:
            payoffs, squares = await run.wait()
        except pxl.Cancelled as stopped:
            payoffs, squares = stopped.outputs  # the sums of exactly the tasks that are done

    price, error = checked_estimate(payoffs, squares, run.progress.done)
    print(f"{run.progress.done:,} paths in {seconds} s: {price:.4f} +/- {error:.4f}")
    print(f"this matches the exact price, {exact_price():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a shorter deadline")
    trio.run(main, parser.parse_args().small)

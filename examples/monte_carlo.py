"""Prices an Asian option by Monte Carlo until a deadline, and uses the paths that were finished.

A path's random numbers follow from the seed and its index, so batches and devices change nothing.
The option is on the geometric mean, which has an exact price to check against.
"""

import argparse

import numpy as np
import scipy.stats
import trio

import pxl

SPOT, STRIKE, RATE, VOLATILITY, STEPS = 100.0, 100.0, 0.03, 0.2, 64  # over one year
DRIFT, SPREAD = (RATE - VOLATILITY**2 / 2) / STEPS, VOLATILITY / STEPS**0.5


@pxl.task(payoffs=pxl.Sum(np.float64), squares=pxl.Sum(np.float64))
def asian_call(seed, payoffs, squares):
    steps = DRIFT + SPREAD * pxl.rng(seed).standard_normal(STEPS, np.float32)
    payoff = max(SPOT * np.exp(steps.cumsum().mean()) - STRIKE, 0)
    payoffs += payoff
    squares += payoff**2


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

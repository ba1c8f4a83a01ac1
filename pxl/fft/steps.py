"""The steps that make up a transform, and the twiddle factors that they read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import attrs
import numpy as np
from numpy.typing import NDArray

from pxl.fft.lengths import radices


@attrs.frozen(eq=False)
class Step:
    """One trip over a row, in `blocks * width` slots. Neighbours in a block share vectors."""

    kind: Literal["pass", "fold"]
    twiddles: NDArray[np.complex128]
    width: int
    blocks: int = 1
    radix: int = 1
    done: int = 1
    """The length of the transforms that earlier passes have made."""


def complex_steps(n: int, sign: int) -> Iterator[Step]:
    """The passes for `n` complex values. `sign` is that of the exponent."""
    done = 1
    for radix in radices(n):
        # The twiddles vary along a block. The first pass needs none, so it is all one block.
        width = done if done > 1 else n // radix
        powers = np.outer(np.arange(1, radix), np.arange(done)).ravel()
        twiddles = _roots(sign * powers, done * radix)
        yield Step("pass", twiddles, width, n // radix // width, radix, done)
        done *= radix


def real_steps(n: int, sign: int) -> list[Step]:
    """The steps for an even number of real samples, taken as half as many complex values.

    Going forward, they give twice the spectrum.
    """
    width = max(n // 4, 1)
    fold = Step("fold", sign * 1j * _roots(sign * (np.arange(width) + 1), n), width)
    passes = complex_steps(n // 2, sign)
    return [*passes, fold] if sign < 0 else [fold, *passes]


def _roots(powers: NDArray[np.int_], order: int) -> NDArray[np.complex128]:
    return np.asarray(np.exp(2j * np.pi / order * powers), np.complex128)

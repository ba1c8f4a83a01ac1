"""The steps between a transform's load and its store, and the twiddle factors that they read."""

from __future__ import annotations

import functools
import string
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from pxl.fft.butterflies import butterfly
from pxl.fft.lengths import radices

_VECTOR = 16  # numbers in the widest vector of a CPU


@functools.cache
def template(name: str) -> string.Template:
    return string.Template((resources.files("pxl.fft") / f"{name}.cl").read_text("utf-8"))


def padded(count: int) -> int:
    return count + -count % _VECTOR


class Steps:
    """Collects code and twiddles. `source` names the scratch array that has the data by now."""

    def __init__(self, n: int, sign: int, real: str) -> None:
        self._n, self._sign, self._real = n, sign, real
        self._twiddles = np.empty(0, np.complex128)
        self.source, self._target = "fft_a", "fft_b"
        self.code = ""
        self.butterflies: dict[int, str] = {}

    def twiddles(self) -> NDArray[np.float64]:
        """A row of real parts and a row of imaginary parts."""
        return np.stack([self._twiddles.real, self._twiddles.imag])

    def transform(self, size: int, *, from_pairs: bool = False, to_pairs: bool = False) -> None:
        """A complex transform. In pairs, each real part has its imaginary part next to it."""
        done = 1
        for radix in radices(size):
            self.butterflies[radix] = butterfly(radix, self._sign, self._real)
            reads_pairs, writes_pairs = from_pairs and done == 1, to_pairs and done * radix == size
            # The first pass has no twiddles, so all its butterflies make one block.
            width = done if done > 1 else size // radix
            turns = np.outer(np.arange(1, radix), np.arange(done)).ravel()
            self._move(
                "pass",
                self._roots(turns, done * radix),
                radix=radix,
                done=done,
                apart=size // radix,
                blocks=size // radix // width,
                width=width,
                padded=padded(width),
                source_step=2 if reads_pairs else 1,
                source_im=1 if reads_pairs else "FFT_IM",
                target_step=2 if writes_pairs else 1,
                target_im=1 if writes_pairs else "FFT_IM",
            )
            done *= radix

    def fold(self, count: int) -> None:
        self._move("fold", self._sign * 1j * self._roots(np.arange(count), self._n), count=count)

    def in_place(self, name: str) -> None:
        self.code += template(name).substitute(source=self.source)

    def _move(self, name: str, twiddles: NDArray[np.complex128], **fields: object) -> None:
        self.code += template(name).substitute(
            fields,
            real=self._real,
            source=self.source,
            target=self._target,
            table=len(self._twiddles),
        )
        gap = np.zeros(padded(len(twiddles) or 1) - len(twiddles))
        self._twiddles = np.concatenate([self._twiddles, twiddles, gap])
        self.source, self._target = self._target, self.source

    def _roots(self, powers: NDArray[np.int_], order: int) -> NDArray[np.complex128]:
        roots: NDArray[np.complex128] = np.exp(self._sign * 2j * np.pi / order * powers)
        return roots

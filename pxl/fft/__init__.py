"""Batched one-dimensional Fourier transforms, with numpy's conventions, as ordinary Functions."""

from pxl.fft.plans import PlanOptions, fft, ifft, irfft, rfft

__all__ = ["PlanOptions", "fft", "ifft", "irfft", "rfft"]

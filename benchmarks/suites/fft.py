"""Batched real FFTs and a fused spectrogram, from numpy arrays to numpy arrays.

Every contender makes a new output, since scipy can do no other. pxl and CuPy are also timed
writing to an array that exists.
"""

import numpy as np
import scipy.fft
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view

import pxl
from benchmarks.harness import close_to, optional

FRAME, HOP = 1024, 256


def run(bench):
    lengths = (1024,) if bench.quick else (256, 1000, 1024, 4096)
    lengths = [n for n in lengths if bench.wants(f"rfft {n}")]
    if not lengths and not bench.wants("spectrogram"):
        return
    size = 1 << (18 if bench.quick else 26 if bench.gpu else 24)
    samples = np.random.default_rng(0).standard_normal(size, np.float32)
    cupy = optional("cupy") if bench.gpu else None
    for n in lengths:
        transform(bench, samples[: size // n * n].reshape(-1, n), cupy)
    if bench.wants("spectrogram"):
        spectrogram(bench, samples[: size // 4], cupy)


def transform(bench, x, cupy):
    n = x.shape[1]
    m = bench.rt.map(pxl.fft.rfft(n))
    y = scipy.fft.rfft(x, workers=-1)
    check = close_to(y.copy(), atol=1e-5 * n**0.5)
    peers = {"scipy": lambda: scipy.fft.rfft(x, workers=-1)}
    if cupy:
        peers["cupy"] = lambda: cupy.fft.rfft(cupy.asarray(x)).get()
    if not bench.gpu and (torch := optional("torch")):
        peers["PyTorch"] = lambda: torch.fft.rfft(torch.from_numpy(x)).numpy()
    needed = {"cupy": 3} if bench.gpu else {"scipy": 1}
    bench.compare(f"rfft {n}", lambda: m(x), peers, check, nbytes=x.nbytes, needed=needed)
    if cupy and n == FRAME:
        peers = {"cupy": lambda: cupy.fft.rfft(cupy.asarray(x)).get(out=y)}
        name = f"rfft {n}, existing output"
        bench.compare(name, lambda: m(x, out=y), peers, check, nbytes=x.nbytes)


def spectrogram(bench, samples, cupy):
    window = scipy.signal.get_window("hann", FRAME).astype(np.float32)
    window /= window.sum()
    frames = sliding_window_view(samples, FRAME)[::HOP]
    plan = pxl.fft.rfft(
        FRAME,
        parameters="whole float window[N]",
        before="x * window[i]",
        after="x.x * x.x + x.y * x.y",
        out_dtype=np.float32,
    )
    m = bench.rt.map(plan.bind(window=window))

    def with_scipy_fft():
        power = np.abs(scipy.fft.rfft(frames * window, overwrite_x=True, workers=-1))
        return np.square(power, out=power)

    def with_scipy_signal():
        with scipy.fft.set_workers(-1):
            *_, magnitude = scipy.signal.spectrogram(
                samples,
                window=window,
                noverlap=FRAME - HOP,
                detrend=False,
                scaling="spectrum",
                mode="magnitude",
            )
        return np.square(magnitude, out=magnitude).T

    def with_cupy():
        view = cupy.lib.stride_tricks.as_strided(
            cupy.asarray(samples), frames.shape, frames.strides
        )
        return (cupy.abs(cupy.fft.rfft(view * cupy.asarray(window))) ** 2).get()

    peers = {"scipy.signal": with_scipy_signal, "scipy.fft": with_scipy_fft}
    if cupy:
        peers["cupy"] = with_cupy
    bench.compare(
        "spectrogram",
        lambda: m(frames),
        peers,
        close_to(with_scipy_fft(), atol=1e-8),
        nbytes=samples.nbytes,
        needed={"scipy.signal": 2, "scipy.fft": 2},
    )

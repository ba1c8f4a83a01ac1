"""A live spectrogram: window, FFT and power in one kernel, over a stream that never ends."""

import argparse
import collections
import itertools

import numpy as np
import scipy.signal
import trio
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

import pxl

RATE, FRAME, HOP, BLOCK = 16_000, 512, 128, 4096
SHOWN_BLOCKS = 24
WINDOW = scipy.signal.get_window("hann", FRAME).astype(np.float32)

POWER = pxl.fft.rfft(
    FRAME,
    parameters="whole float window[N]",
    before="x * window[i]",
    after="x.x * x.x + x.y * x.y",
    out_dtype=np.float32,
).bind(window=WINDOW / WINDOW.sum())


def microphone():
    """Stands in for a sound card: blocks of a siren, its overtone, beeps and hiss, for ever."""
    rng = np.random.default_rng(0)
    for start in itertools.count(step=BLOCK):
        t = (start + np.arange(BLOCK)) / RATE
        phase = 2 * np.pi * 1800 * t + 2400 * np.sin(2 * np.pi * 0.4 * t)
        beeps = np.sin(2 * np.pi * 7000 * t) * np.maximum(np.sin(2 * np.pi * 2 * t), 0) ** 2
        sound = np.sin(phase) + 0.1 * np.sin(2 * phase) + 0.3 * beeps
        yield (sound + rng.normal(0, 0.01, BLOCK)).astype(np.float32)


def framed(blocks):
    """Each block's overlapping frames, as a view. Samples that later frames need are held over."""
    held = np.empty(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        if len(held) >= FRAME:
            frames = sliding_window_view(held, FRAME)[::HOP]
            yield frames
            held = held[len(frames) * HOP :]


async def listen(seconds):
    """The latest frames' power once `seconds` of sound have gone by, and the first one's index."""
    screen, seen = collections.deque(maxlen=SHOWN_BLOCKS), 0
    async with pxl.open_runtime() as rt, rt.map(POWER).imap(framed(microphone())) as spectra:
        async for power in spectra:
            screen.append(power)
            seen += len(power)
            loudest = power[-1].argmax() * RATE / FRAME
            print(f"\r{seen * HOP / RATE:6.1f} s, loudest at {loudest:4.0f} Hz", end="", flush=True)
            if seen * HOP >= seconds * RATE:
                break
    print()
    power = np.concatenate(screen)
    return power, seen - len(power)


def check(power, first):
    """Hears the same stretch again, and has scipy analyse it in double precision."""
    samples = itertools.chain.from_iterable(microphone())
    stop = (first + len(power) - 1) * HOP + FRAME
    sound = np.fromiter(itertools.islice(samples, first * HOP, stop), np.float64)
    *_, spectrum = scipy.signal.stft(
        sound, window="hann", nperseg=FRAME, noverlap=FRAME - HOP, boundary=None
    )
    expected = np.abs(spectrum.T) ** 2
    error = np.linalg.norm(power - expected) / np.linalg.norm(expected)
    assert error < 1e-6, error
    print(f"{len(power)} frames agree with scipy: relative error {error:.1e}")


def draw(power, first, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    extent = (first * HOP / RATE, (first + len(power)) * HOP / RATE, 0, RATE / 2000)
    decibels = 10 * np.log10(power.T + 1e-12)
    image = axes.imshow(
        decibels, origin="lower", aspect="auto", extent=extent, cmap="magma", vmin=-80, vmax=0
    )
    axes.set(xlabel="time (s)", ylabel="frequency (kHz)", title="The latest seconds of the stream")
    figure.colorbar(image, label="power (dB)")
    figure.savefig(path)
    print(f"wrote {path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="stop after 2 s of sound, not 60")
    parser.add_argument("--output", default="spectrogram.png", help="the picture to write")
    arguments = parser.parse_args()
    power, first = trio.run(listen, 2 if arguments.small else 60)
    check(power, first)
    draw(power, first, arguments.output)


if __name__ == "__main__":
    main()

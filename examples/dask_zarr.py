"""Spectral features of many recordings, from one zarr store to another, on a Dask cluster.

The same function then runs on labelled data through `xarray.apply_ufunc`.
Give `distributed.Client` a scheduler's address, and the rest of the code spans many machines.
"""

import argparse
import tempfile
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster

import pxl

BANDS = 8


@pxl.task("(f),(f)->()", bands=pxl.Sum(np.uint32, BANDS))
def spectral_centroid(power, hertz, bands):
    centre = np.average(hertz, weights=power)
    bands[min(int(centre / 1000), BANDS - 1)] += 1
    return centre


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a small store, for a quick check")
    frames = 400 if parser.parse_args().small else 50_000

    hertz = np.linspace(0, 8000, 256, dtype=np.float32)
    centroid = pxl.dask.map(spectral_centroid)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster),
    ):
        spectra, centres = Path(folder, "spectra.zarr"), Path(folder, "centres.zarr")
        # These chunks cut each spectrum in two. pxl joins the halves.
        shape, chunks = (4, frames, len(hertz)), (1, frames // 2, len(hertz) // 2)
        da.random.default_rng(0).random(shape, np.float32, chunks=chunks).to_zarr(spectra)

        power = da.from_zarr(spectra)
        centre, bands = centroid(power, hertz)
        # One compute for both results, so that each chunk is read and run once.
        _, counts = dask.compute(centre.to_zarr(centres, compute=False), bands)

        written = da.from_zarr(centres).compute()
        expected = ((power * hertz).sum(-1) / power.sum(-1)).compute()
        np.testing.assert_allclose(written, expected, rtol=1e-4)
        in_band = np.bincount((written.ravel() / 1000).astype(int), minlength=BANDS)
        # A device's division may round the other way for a centre on the edge of a band.
        assert counts.sum() == written.size and np.allclose(counts, in_band, rtol=0, atol=2)
        print(f"zarr to zarr: {written.size:,} spectra; by kHz of their centre: {counts}")

        labelled = xr.DataArray(power, dims=("microphone", "frame", "hertz"))
        found = xr.apply_ufunc(
            lambda rows: centroid(rows, hertz)[0],
            labelled,
            input_core_dims=[["hertz"]],
            dask="allowed",
        )
        means = found.mean("frame").compute()
        np.testing.assert_allclose(means, expected.mean(1), rtol=1e-4)
        print(f"xarray: the mean centre by {means.dims[0]} is {means.values.round()} Hz")


if __name__ == "__main__":
    main()

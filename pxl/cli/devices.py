"""`pxl devices`."""

from __future__ import annotations

import json
from typing import Annotated

import attrs
import typer

import pxl
from pxl.cli.options import Device, Json


def devices(
    device: Device = None,
    partition: Annotated[
        int | None, typer.Option(help="Cut the CPU into this many clusters.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List a runtime's clusters, and every device that a driver offers."""
    clusters: tuple[pxl.Cluster, ...] = ()
    listed, error = pxl.devices(), None
    try:
        with pxl.sync.open_runtime(device=device, partition=partition) as runtime:
            clusters = runtime.clusters
    except pxl.DeviceError as failure:
        error = str(failure).partition("\n")[0].removesuffix(" There are:")  # they are listed here
    if as_json:
        facts = ("index", "bit", "name", "driver", "kind", "compute_units", "in_place")
        found = {
            "clusters": [{name: getattr(c, name) for name in facts} for c in clusters],
            "devices": [attrs.asdict(info) for info in listed],
            "error": error,
        }
        print(json.dumps(found, indent=2))
    else:
        print("Clusters:" + " none" * (not clusters))
        for c in clusters:
            data = "works in place" if c.in_place else "copies data"
            bits = f"{c.bit:#0{len(clusters) + 2}b}"
            print(
                f"  {c.index}  bit {bits}  {c.name} ({c.driver}), {c.compute_units} units, {data}"
            )
        print("Devices:" + " none" * (not listed))
        for d in listed:
            size = f"{d.compute_units} units, {d.memory / 2**30:.1f} GiB"
            print(f"  {d.kind}  {d.name} ({d.driver}), {size}")
            if d.problem:
                print(f"       unusable: {d.problem}\n       fix: {d.fix}")
    if error:
        raise pxl.DeviceError(error)

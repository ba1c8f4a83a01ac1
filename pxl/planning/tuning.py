"""Tuned settings, and where they are remembered from one process to the next."""

from __future__ import annotations

import contextlib
import hashlib
import json

import attrs

from pxl.compiler.extents import is_compiled
from pxl.files import cache_folder, replacing
from pxl.planning.plan import Plan

VERSION = 1

_SIZE = attrs.validators.optional([attrs.validators.instance_of(int), attrs.validators.gt(0)])


@attrs.frozen
class Tuning:
    """Choices that change the speed and not the answer. None leaves one to pxl."""

    team_size: int | None = attrs.field(default=None, validator=_SIZE)
    group_size: int | None = attrs.field(default=None, validator=_SIZE)
    """Work-items in a work-group."""
    batch_size: int | None = attrs.field(default=None, validator=_SIZE)
    lanes: int | None = attrs.field(default=None, validator=_SIZE)
    """How many batches of one run a cluster has in flight."""


def tuning_key(plan: Plan, device: str) -> str:
    """Names a function, with its compiled extents, on a device."""
    facts = (
        plan.recipe.digest,
        [
            tuple(p for p in sorted(sizes.items()) if is_compiled(p[0]))
            for sizes in plan.shapes.extents
        ],
        bool(plan.resident),
        device,
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def recall(key: str) -> Tuning:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads((cache_folder("tuning") / f"{key}.json").read_bytes())
        if stored["version"] == VERSION:
            return Tuning(**stored["tuning"])
    return Tuning()


def remember(key: str, tuning: Tuning) -> None:
    with contextlib.suppress(OSError), replacing(cache_folder("tuning") / f"{key}.json") as partial:
        partial.write_text(json.dumps({"version": VERSION, "tuning": attrs.asdict(tuning)}))

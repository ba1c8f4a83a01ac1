"""What decides the generated code besides the task: the device, and the kind of call."""

from __future__ import annotations

import enum
from typing import Literal

import attrs

from pxl.compiler.extents import Sizes


@attrs.frozen
class Target:
    """What lowering needs to know about a device. The defaults describe a plain GPU."""

    cpu: bool = False
    compute_units: int = 64
    max_group: int = 256
    max_team: int = 256
    local_bytes: int = 32 << 10
    fp64: bool = True
    simd: int = 32
    """How many work-items run in step."""
    subgroups: Literal["intel", "nvidia"] | None = None
    """Whose instructions let those work-items exchange values without a work-group barrier."""
    atomics64: bool = True
    """Whether it has 64-bit atomics, without which work-items cannot share a `double` total."""


class Form(enum.Enum):
    """How a kernel finds a task's part of an array."""

    ROWS = enum.auto()
    TEMPORARY = enum.auto()  # rows again, but counted from the launch's first task
    WINDOW = enum.auto()
    RAGGED = enum.auto()
    WHOLE = enum.auto()


@attrs.frozen
class Layout:
    """How one array reaches the kernel. A stride of `None` is passed at run time."""

    form: Form
    offset: bool = False
    task_strides: tuple[int | None, ...] = ()
    row_strides: tuple[int | None, ...] | None = None
    """None where rows are contiguous."""
    stored_as: str | None = None
    """A narrower type that the kernel widens as it reads."""


@attrs.frozen(cache_hash=True)
class Variant:
    """With a definition and a target, this decides the generated code."""

    extents: Sizes
    layouts: tuple[tuple[str, Layout], ...]
    wide: bool = False
    """Whether an index within one array may need more than 32 bits."""
    long_lines: bool = False
    """Whether windows have several task axes, and a long last one."""
    chained: bool = False
    lifted: bool = False
    skips_failed: bool = False
    """Whether an earlier stage can fail. Its rows are then unfinished, and must not be used."""
    marks_failed: bool = False
    """Whether this stage can fail, and must tell a later one."""
    few_tasks: bool = False
    """Whether there are too few tasks to fill vectors, though each has long rows."""
    counts_from_zero: bool = False
    """Whether the body indexes arrays by `pxl_task`, which must then ignore `first_task`."""
    team: int | None = None
    group: int | None = None

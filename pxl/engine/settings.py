"""A Map's settings."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypedDict

import attrs
import numpy as np

from pxl.engine.stream import Stream
from pxl.functions.function import Function
from pxl.planning.ledger import Messages, Progress


class Locality(enum.Enum):
    """How a run uses the clusters that its Map has chosen."""

    SPREAD = "spread"
    """All of them: each takes batches as it becomes free."""
    COMPACT = "compact"
    """One: the first that is free, or else the least busy."""


class MapOptions(TypedDict, total=False):
    """The keyword arguments of `Runtime.map`. Each is also an attribute of the Map."""

    batch_size: int | None
    clusters: int | None
    locality: Locality
    stream: Stream | None
    on_complete: Callable[[Any], object] | None
    on_error: Callable[[Any, BaseException], object] | None
    on_message: Callable[[Messages], object] | None
    on_progress: Callable[[Progress], object] | None
    fail_fast: bool
    extents: Mapping[str, int]
    team_size: int | None
    message_capacity: int | None


def _count(settings: Settings, field: attrs.Attribute[Any], value: Any) -> None:
    if value is not None and type(value) is not int:
        raise TypeError(f"{field.name} must be an int or None, not {value!r}")
    if value is not None and value < 1:
        needed = "select a cluster" if field.name == "clusters" else "be positive"
        raise ValueError(f"{field.name} must {needed}, but is {value}")


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, np.integer) else value


def _callback(settings: Settings, field: attrs.Attribute[Any], value: Any) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{field.name} must be a function or None, not {value!r}")


def as_extents(given: Mapping[str, int] | None) -> Mapping[str, int]:
    for name, size in (given or {}).items():
        if not isinstance(size, numbers.Integral) or size < 0:
            raise ValueError(f"extents must be whole numbers from 0 up, but {name} is {size!r}")
    return MappingProxyType({name: int(size) for name, size in (given or {}).items()})


@attrs.frozen(kw_only=True)
class Settings:
    """Frozen, so that a run keeps those it started with."""

    batch_size: int | None = attrs.field(default=None, converter=_plain, validator=_count)
    clusters: int | None = attrs.field(default=None, converter=_plain, validator=_count)
    locality: Locality = attrs.field(default=Locality.SPREAD, converter=Locality)
    stream: Stream | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.instance_of(Stream))
    )
    on_complete: Callable[[Any], object] | None = attrs.field(default=None, validator=_callback)
    on_error: Callable[[Any, BaseException], object] | None = attrs.field(
        default=None, validator=_callback
    )
    on_message: Callable[[Messages], object] | None = attrs.field(default=None, validator=_callback)
    on_progress: Callable[[Progress], object] | None = attrs.field(
        default=None, validator=_callback
    )
    fail_fast: bool = attrs.field(default=False, converter=bool)
    extents: Mapping[str, int] = attrs.field(factory=dict, converter=as_extents)
    team_size: int | None = attrs.field(default=None, converter=_plain, validator=_count)
    message_capacity: int | None = attrs.field(default=None, converter=_plain, validator=_count)

    sizes: tuple[tuple[str, int], ...] = attrs.field(init=False)
    """The `extents`, in a form that can be hashed."""
    has_callbacks: bool = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        if self.team_size and self.team_size & (self.team_size - 1):
            raise ValueError(f"team_size must be a power of two, not {self.team_size}")
        callbacks = (self.on_complete, self.on_error, self.on_message, self.on_progress)
        object.__setattr__(self, "has_callbacks", any(each is not None for each in callbacks))
        object.__setattr__(self, "sizes", tuple(sorted(self.extents.items())))


PLAIN = Settings()


def make_settings(function: Function, options: Mapping[str, Any]) -> Settings:
    if not isinstance(function, Function):
        raise TypeError(
            f"a Map needs a Function, such as module['name'], not a {type(function).__name__}"
        )
    if unknown := sorted(options.keys() - MapOptions.__optional_keys__):
        raise TypeError(
            f"there is no setting '{unknown[0]}'; there are {', '.join(MapOptions.__annotations__)}"
        )
    return Settings(**options)

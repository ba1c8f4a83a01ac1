"""One task or kernel, and what has been learnt about it."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import attrs

from pxl.compiler import ir, trees
from pxl.compiler.codegen.kernels import Surround, with_checks
from pxl.compiler.extents import Extent, Sizes, is_compiled
from pxl.compiler.passes.effects import Effects, values_used
from pxl.compiler.passes.lengths import passable_extents
from pxl.compiler.passes.writes import partly_written
from pxl.compiler.signature import Role, Signature

Ask: TypeAlias = Callable[[str, Sequence[str]], Collection[str]]
"""Has a driver build a source with these options, and gives the names of its kernels."""

_MAX_BUILDS = 16  # for sets of extents, before any is passed at run time


@attrs.frozen(eq=False)
class Code(abc.ABC):
    """Where some tasks come from, and all that decides how they build."""

    kind: ClassVar[str]
    """What a saved module calls this class, if it can be saved. `archive.py` lists those."""

    binaries: dict[str, bytes | Callable[[], bytes]] = attrs.field(factory=dict, kw_only=True)
    """Programs built so far, or ways to get them, by a key that covers source and driver."""

    @property
    @abc.abstractmethod
    def digest(self) -> str:
        """Equal for the same code, in any process."""

    @abc.abstractmethod
    def task(self, name: str) -> ir.Task | None:
        """None for a plain kernel, whose body pxl leaves alone."""

    def signature(self, name: str) -> Signature:
        task = self.task(name)
        assert task
        return task.signature

    def surround(self, name: str) -> Surround:
        return Surround()

    @property
    def is_checked(self) -> bool:
        return False

    @property
    def counts_one_task(self) -> bool:
        """Whether a call with nothing to count tasks by has one, as a gufunc's does."""
        return False

    @property
    def build_options(self) -> tuple[str, ...]:
        return ()

    @property
    def defined_names(self) -> set[str]:
        """Those in its `surround` that could clash with another's in one program, and some more."""
        return set()

    @property
    def depends_on_device(self) -> bool:
        """Whether it can change when it is `settled`."""
        return False

    @property
    def asks_for_settings(self) -> bool:
        return False

    def is_generated(self, name: str) -> bool:
        """Whether pxl made the task, and made sure that it writes each output whole."""
        return False

    def doubtful_words(self, name: str) -> Collection[str] | None:
        """If drivers may read the task in different ways: all that any of them could find in it."""
        return None

    def settled(self, settings: Mapping[str, int], ask: Ask | None) -> Code:
        """As a driver reads it, once pxl has defined these macros."""
        return self

    def describe(self) -> dict[str, Any]:
        """What a saved module keeps of it, for JSON."""
        raise NotImplementedError

    @classmethod
    def restore(cls, facts: Mapping[str, Any]) -> Self:
        """The code that was described. The facts come from a file, so this must check them."""
        raise NotImplementedError


@attrs.frozen
class Definition:
    """What one launch runs. Generators can add facts that a header has no syntax for."""

    code: Code
    name: str
    task_shape: tuple[Extent, ...] | None = None
    """The tasks' shape as extents. Split inputs must then have just that many rows."""
    requirements: tuple[tuple[Extent, str], ...] = ()
    """Conditions on the extents, each with the message for a call that breaks it."""

    @property
    def signature(self) -> Signature:
        return self.code.signature(self.name)

    @property
    def task(self) -> ir.Task | None:
        return self.code.task(self.name)

    @functools.cached_property
    def effects(self) -> Effects | None:
        """None for a plain kernel, and for a task that drivers may read in different ways."""
        if (task := self.task) is None or self.code.doubtful_words(self.name) is not None:
            return None
        with trees.deep():
            return Effects(with_checks(task))

    def _may_have(self, *words: str) -> bool:
        return not {"##", *words}.isdisjoint(self.code.doubtful_words(self.name) or ())

    @functools.cached_property
    def partly_written(self) -> frozenset[str]:
        """The outputs of which a task may leave a part as it was, or read one before writing it."""
        if self.task is None or self.task_shape is not None or self.code.is_generated(self.name):
            return frozenset()
        if self.effects is None:
            return frozenset(p.name for p in self.signature.having(Role.OUT))
        with trees.deep():
            return partly_written(self.task)

    @functools.cached_property
    def can_fail(self) -> bool:
        if self.effects is None and self._may_have("pxl_fail", "pxl_add"):
            return True
        return bool(self.task) and (
            self.code.is_checked or bool(self.effects and self.effects.can_fail)
        )

    @property
    def has_loops(self) -> bool:
        """Whether the time that a task takes can depend on its data and scalars."""
        return self.effects is None or self.effects.has_loops

    @property
    def sees_its_number(self) -> bool:
        return ir.TASK in self.effects.used if self.effects else self._may_have(ir.TASK.name)

    def only_subscripts(self, name: str) -> bool:
        """Whether it takes no pointer into this array, and so cannot tell how that is stored."""
        return self.effects is not None and name not in self.effects.escaped

    def sees_other_tasks(self, extents: Collection[str]) -> bool:
        """Whether it uses how many tasks there are, or which it is, as well as its own rows."""
        if not (self.task_shape and (task := self.task)):
            return False
        declared = {name for p in task.arrays for extent in p.extents for name in extent.names}
        used = {*extents, *declared, *(variable.name for variable in values_used(task))}
        counts = [count.name for count in self.task_shape]
        return None in counts or not used.isdisjoint([*counts, ir.TASK.name])

    @functools.cached_property
    def extent_names(self) -> tuple[str, ...]:
        """Every named size that a call must settle."""
        arrays = task.arrays if (task := self.task) else self.signature.parameters
        extents = [e for p in arrays for e in p.extents] + [e for e, _ in self.requirements]
        return tuple(sorted({n for e in (*extents, *(self.task_shape or ())) for n in e.names}))

    def compiled_extents(self, sizes: Mapping[str, int], is_large: bool) -> Sizes:
        """Those to compile in. Once it has met many, only a large call is worth another build."""
        named = tuple(pair for pair in sorted(sizes.items()) if is_compiled(pair[0]))
        if len(self._met) < _MAX_BUILDS:
            self._met.add(named)
        if is_large or named in self._met:
            return named
        return tuple(pair for pair in named if pair[0] not in self._passable)

    @functools.cached_property
    def _met(self) -> set[Sizes]:
        return set()

    @functools.cached_property
    def _passable(self) -> frozenset[str]:
        if (
            self.task
            and self.effects
            and not (self.task_shape or self.code.is_generated(self.name))
        ):
            return passable_extents(self.task)
        return frozenset()

    def has(self, role: Role) -> bool:
        return bool(self.signature.having(role))

"""The code of a Python task, once a call has given it types."""

from __future__ import annotations

import functools
import hashlib
import io
import pickle
from typing import Any

import attrs

from pxl.compiler import ir, trees
from pxl.compiler.codegen.kernels import Surround
from pxl.compiler.codegen.printer import show
from pxl.functions.definition import Code

_SHARED = (ir.TASK, ir.MEMBER, trees.ZERO, trees.ONE)
"""Passes know these by identity, so a pickle must refer to them and not copy them."""
_NUMBERS = {id(thing): number for number, thing in enumerate(_SHARED)}


@attrs.frozen(eq=False)
class PythonCode(Code):
    _task: ir.Task
    _text: str

    @functools.cached_property
    def digest(self) -> str:
        task = self._task
        combinations = [p.combination for p in task.arrays]
        with trees.deep():
            body = show(task.body)
        facts = (str(task.signature), combinations, list(map(str, task.scratch)), self._text, body)
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def task(self, name: str) -> ir.Task:
        return self._task

    def surround(self, name: str) -> Surround:
        return Surround(self._text)

    @property
    def counts_one_task(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        with trees.deep():
            _Pickler(file := io.BytesIO()).dump(self._task)
        return _unpickle, (file.getvalue(), self._text)


class _Pickler(pickle.Pickler):
    def persistent_id(self, thing: Any) -> int | None:
        return _NUMBERS.get(id(thing))


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, number: int) -> Any:
        return _SHARED[number]


def _unpickle(data: bytes, text: str) -> PythonCode:
    return PythonCode(_Unpickler(io.BytesIO(data)).load(), text)

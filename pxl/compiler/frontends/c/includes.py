"""Puts headers into the text that includes them.

The driver then sees all the code, so no cache can be stale, and a module needs no files to travel.
"""

from __future__ import annotations

import hashlib
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

from pxl.compiler.tokens import Token, directive_words, line_marker, scan
from pxl.errors import BuildError

MAX_SOURCE_SIZE = 4 << 20
MAX_INCLUDE_DEPTH = 32

_INCLUDE = re.compile(r'#\s*include\s*(?:"([^"\n]+)"|<([^>\n]+)>)')


def read_source(path: Path) -> str:
    # Outside comments and strings OpenCL C is ASCII, so a stray byte can safely be replaced.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_SOURCE_SIZE + 1)


def check_size(size: int, file: str) -> None:
    if size > MAX_SOURCE_SIZE:
        raise BuildError(
            f"{file}:1: the source, with its headers, is over {MAX_SOURCE_SIZE >> 20} MiB"
        )


def flatten(text: str, file: str, folder: Path | None, include_dirs: Sequence[Path]) -> str:
    """`text` with each `#include` replaced by the header, and `#line`s to keep the places."""
    # pyopencl ships headers (Random123, complex numbers). Finding them does not import it.
    spec = importlib.util.find_spec("pyopencl")
    shipped = [Path(spec.origin).parent / "cl"] if spec and spec.origin else []
    return _Flattener([*include_dirs, *shipped]).flatten(text, file, folder)


class _Flattener:
    def __init__(self, include_dirs: list[Path]) -> None:
        self._include_dirs = include_dirs
        self._open: list[Path] = []
        self._done: dict[Path, str] = {}

    def flatten(self, text: str, file: str, folder: Path | None) -> str:
        check_size(len(text), file)
        if "\0" in text:
            raise BuildError(f"{file}:1: this holds NUL bytes, as UTF-16 does; save it as UTF-8")
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        parts, copied, size, once = [line_marker(file, 1)], 0, len(text), False
        for token in scan(text, file):
            words = (
                [w.text for w in directive_words(token)[:2]] if token.kind == "directive" else []
            )
            if words[:1] == ["include"]:
                header = self._header(token, folder)
            elif words == ["pragma", "once"]:
                header, once = "", True
            elif copied and words[:1] in (["else"], ["elif"], ["endif"]):
                header = token.text  # the driver counts a skipped header's lines, but not its #line
            else:
                continue
            size += len(header)
            check_size(size, file)
            next_line = token.line + token.text.count("\n")
            parts += [text[copied : token.offset], header, line_marker(file, next_line)]
            copied = token.end
        flat = "".join([*parts, text[copied:], "\n"])
        if once:
            guard = f"PXL_ONCE_{hashlib.sha256(flat.encode(errors='replace')).hexdigest()[:16]}"
            return f"\n#ifndef {guard}\n#define {guard}{flat}\n#endif\n"
        return flat

    def _header(self, token: Token, folder: Path | None) -> str:
        # A header that is missing matters only if its branch of an `#if` is taken.
        if not (match := _INCLUDE.match(token.text)):
            return "#error an include needs a file name in quotes or angle brackets"
        name = match[1] or match[2]
        folders = [folder, *self._include_dirs] if folder else self._include_dirs
        try:
            path = next((f / name for f in folders if (f / name).is_file()), None)
            if path is None:
                return f"#error cannot find the header {name!a}; add its folder to include_dirs"
            real = path.resolve()
            if real in self._open:
                cycle = [*self._open[self._open.index(real) :], real]
                raise token.error("include cycle: " + " -> ".join(step.name for step in cycle))
            if len(self._open) >= MAX_INCLUDE_DEPTH:
                raise token.error(f"includes nest more than {MAX_INCLUDE_DEPTH} deep")
            if real not in self._done:
                self._open.append(real)
                self._done[real] = self.flatten(read_source(path), str(path), path.parent)
                self._open.pop()
        except OSError as error:
            raise token.error(f"cannot read the header {name!r}: {error.strerror}") from None
        return self._done[real]

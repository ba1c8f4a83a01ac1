"""Follows the preprocessor far enough to tell which code is live and what macros stand for.

The driver's preprocessor still has the last word: it gets the text with every directive in place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import attrs

from pxl.errors import BuildError
from pxl.functions.extents import MAX_TOKENS, Extent
from pxl.functions.tokens import Token, directive_words, match_brackets, scan

# What nearly every device defines. Where one does not, checks in the generated code catch it.
_ASSUMED = {"cl_khr_fp64": "1", "__OPENCL_VERSION__": "120", "__OPENCL_C_VERSION__": "120"}


@attrs.frozen
class Macro:
    parameters: frozenset[str] | None
    body: tuple[Token, ...]


class Source:
    """The live tokens of a flattened text, and its macros."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[Token] = []
        self.macros = {name: Macro(None, tuple(scan(value))) for name, value in _ASSUMED.items()}
        # Every name that a macro has ever stood for, since a body may use an earlier definition.
        self._mentions: defaultdict[str, set[str]] = defaultdict(set)
        # For each open `#if`: whether this branch is live, and whether a later one may be.
        self._branches: list[tuple[bool, bool]] = []
        file, shift = "<source>", 0
        for raw in scan(text):
            token = Token(raw.kind, raw.text, raw.offset, file, raw.line + shift)
            if token.kind != "directive":
                if self._live():
                    self.tokens.append(token)
                continue
            words = directive_words(token)
            kinds = [word.kind for word in words]
            if kinds == ["name", "number", "string"] and words[0].text == "line":
                if words[1].text.isdecimal() and len(words[1].text) < 10:
                    file, shift = words[2].text[1:-1], int(words[1].text) - raw.line - 1
            elif words:
                self._follow(token, words[0].text, words[1:])
        self.closing = match_brackets(self.tokens)

    def text_at(self, index: int) -> str:
        return self.tokens[index].text if 0 <= index < len(self.tokens) else ""

    def expand(self, tokens: Sequence[Token]) -> list[Token]:
        """`tokens` with object-like macros replaced by what they stand for."""
        done: list[Token] = []
        pending = [(token, frozenset[str]()) for token in reversed(tokens)]
        for _ in range(4 * MAX_TOKENS):
            if not pending:
                return done
            token, within = pending.pop()
            macro = self.macros.get(token.text)
            if macro is None or macro.parameters is not None or token.text in within:
                done.append(token)
            else:
                within |= {token.text}
                body = reversed(macro.body[: 4 * MAX_TOKENS])
                pending += [(t._replace(file=token.file, line=token.line), within) for t in body]
        raise tokens[0].error("this is too long once its macros are expanded")

    def names_behind(self, names: Iterable[str]) -> set[str]:
        """Every name that macros among `names` can bring into the code."""
        found: set[str] = set()
        pending = list(names)
        while pending:
            new = self._mentions.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    def _live(self) -> bool:
        return not self._branches or self._branches[-1][0]

    def _follow(self, token: Token, directive: str, words: list[Token]) -> None:
        if directive in ("if", "ifdef", "ifndef"):
            self._branches.append((False, self._live()))
        if directive in ("if", "ifdef", "ifndef", "elif", "else", "endif"):
            if not self._branches:
                raise token.error(f"#{directive} without #if")
            _, undecided = self._branches.pop()
            if directive != "endif":
                live = undecided and self._holds(directive, words)
                self._branches.append((live, undecided and not live))
        elif directive == "define" and words:
            self._define(words[0], words[1:])
        elif directive == "undef" and words and self._live():
            self.macros.pop(words[0].text, None)
        elif directive == "error" and self._live() and "include" in token.text:
            raise token.error(token.text.partition("error")[2].strip())

    def _define(self, name: Token, rest: list[Token]) -> None:
        parameters = None
        if rest and rest[0].text == "(" and rest[0].offset == name.end:
            end = next((i for i, word in enumerate(rest) if word.text == ")"), len(rest))
            parameters, rest = frozenset(word.text for word in rest[:end]), rest[end + 1 :]
        self._mentions[name.text] |= {w.text for w in rest if w.kind == "name"} - (
            parameters or set()
        )
        if self._live():
            self.macros[name.text] = Macro(parameters, tuple(rest))

    def _holds(self, directive: str, words: list[Token]) -> bool:
        if directive == "else":
            return True
        if directive in ("ifdef", "ifndef"):
            return (bool(words) and words[0].text in self.macros) == (directive == "ifdef")
        resolved, asked = [], False
        for word in words:
            if word.text == "defined":
                asked = True
            elif asked and word.kind == "name":
                resolved.append(word._replace(text=str(int(word.text in self.macros))))
                asked = False
            else:
                resolved.append(word)
        try:
            expanded = self.expand(resolved)
            return bool(expanded) and bool(Extent.parse(expanded).value(defaultdict(int)))
        except (BuildError, ValueError):
            return False  # it calls a macro, say: only the driver can tell

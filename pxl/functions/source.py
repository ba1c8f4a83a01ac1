"""Follows the preprocessor far enough to tell which code is live and what macros stand for.

The driver's preprocessor still has the last word: it gets the text with every directive in place.
"""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import attrs

from pxl.errors import BuildError
from pxl.functions.extents import MAX_TOKENS, Extent
from pxl.functions.tokens import ASSIGNMENTS, Token, directive_words, match_brackets, scan

BREAKABLE = frozenset({"for", "while", "do", "switch"})

# What nearly every device defines. Where one does not, checks in the generated code catch it.
_ASSUMED = {"cl_khr_fp64": "1", "__OPENCL_VERSION__": "120", "__OPENCL_C_VERSION__": "120"}


@attrs.frozen
class Macro:
    parameters: tuple[str, ...] | None
    body: tuple[Token, ...]

    @functools.cached_property
    def words(self) -> frozenset[str]:
        return frozenset(token.text for token in self.body)

    @functools.cached_property
    def assigned(self) -> frozenset[str]:
        """The names in the body that it assigns to, or to a part of."""
        found, subjects, previous = set(), [""], ""
        for token in self.body:
            if token.text == "[":
                subjects.append("")
            elif token.text == "]":
                subjects[1:] = subjects[1:-1]
            elif token.text in ASSIGNMENTS:
                found.add(subjects[-1])
            elif token.text not in (")", ".", "->") and previous not in (".", "->"):
                subjects[-1] = token.text
            previous = token.text
        return frozenset(found)


class Source:
    """The live tokens of a flattened text, and its macros."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[Token] = []
        self.macros: dict[str, list[tuple[int, Macro | None]]] = {
            name: [(-1, Macro(None, tuple(scan(value))))] for name, value in _ASSUMED.items()
        }
        """What each name has stood for, and from which offset in the text."""
        # Every name that a macro has ever stood for, since a body may use an earlier definition.
        self._mentions: defaultdict[str, set[str]] = defaultdict(set)
        # For each open `#if`: its place, whether this branch is live, and whether a later may be.
        self._branches: list[tuple[Token, bool, bool]] = []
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
        if self._branches:
            raise self._branches[-1][0].error("this #if has no #endif")
        self.closing = match_brackets(self.tokens)

    def text_at(self, index: int) -> str:
        return self.tokens[index].text if 0 <= index < len(self.tokens) else ""

    def macro(self, name: str, offset: int) -> Macro | None:
        """What `name` stands for at this place in the text."""
        history = self.macros.get(name, [])
        count = bisect.bisect_left(history, offset, key=lambda change: change[0])
        return history[count - 1][1] if count else None

    def macro_at(self, index: int) -> Macro | None:
        return self.macro(self.tokens[index].text, self.tokens[index].offset)

    def expand(self, tokens: Sequence[Token]) -> list[Token]:
        """`tokens` with object-like macros replaced by what they stand for at that place."""
        done: list[Token] = []
        pending = [(token, frozenset[str]()) for token in reversed(tokens)]
        for _ in range(4 * MAX_TOKENS):
            if not pending:
                return done
            token, within = pending.pop()
            macro = self.macro(token.text, token.offset)
            if macro is None or macro.parameters is not None or token.text in within:
                done.append(token)
            elif len(pending) + len(macro.body) <= 4 * MAX_TOKENS:
                within |= {token.text}
                body = reversed(macro.body)
                pending += [(token._replace(kind=t.kind, text=t.text), within) for t in body]
            else:
                break
        raise tokens[0].error("this is too long once its macros are expanded")

    def names_behind(self, names: Iterable[str]) -> set[str]:
        """Every name that macros among `names` can bring into the code."""
        return _reachable(self._mentions, names)

    @functools.cached_property
    def jumps(self) -> dict[str, str]:
        """The words that can leave a block, macros included, and the keyword behind each."""
        users: defaultdict[str, set[str]] = defaultdict(set)
        for name, words in self._mentions.items():
            for word in words - ({"break"} if words & BREAKABLE else set()):
                users[word].add(name)
        keywords = ("break", "goto", "return")
        return {name: word for word in keywords for name in {word} | _reachable(users, [word])}

    def _live(self) -> bool:
        return not self._branches or self._branches[-1][1]

    def _follow(self, token: Token, directive: str, words: list[Token]) -> None:
        if directive in ("if", "ifdef", "ifndef"):
            self._branches.append((token, False, self._live()))
        if directive in ("if", "ifdef", "ifndef", "elif", "else", "endif"):
            if not self._branches:
                raise token.error(f"#{directive} without #if")
            opening, _, undecided = self._branches.pop()
            if directive != "endif":
                live = undecided and self._holds(directive, words, token.offset)
                self._branches.append((opening, live, undecided and not live))
        elif directive == "define" and words:
            self._define(words[0], words[1:], token.offset)
        elif directive == "undef" and words and self._live():
            self.macros.setdefault(words[0].text, []).append((token.offset, None))
        elif directive == "error" and self._live() and "include" in token.text:
            raise token.error(token.text.partition("error")[2].strip())

    def _define(self, name: Token, rest: list[Token], offset: int) -> None:
        parameters = None
        if rest and rest[0].text == "(" and rest[0].offset == name.end:
            end = next((i for i, word in enumerate(rest) if word.text == ")"), len(rest))
            parameters, rest = tuple(word.text for word in rest[1:end:2]), rest[end + 1 :]
        names = {word.text for word in rest if word.kind == "name"}
        self._mentions[name.text] |= names.difference(parameters or ())
        if self._live():
            self.macros.setdefault(name.text, []).append((offset, Macro(parameters, tuple(rest))))

    def _holds(self, directive: str, words: list[Token], offset: int) -> bool:
        if directive == "else":
            return True
        if directive in ("ifdef", "ifndef"):
            return bool(words and self.macro(words[0].text, offset)) == (directive == "ifdef")
        resolved, asked = [], False
        for word in words:
            if word.text == "defined":
                asked = True
            elif asked and word.kind == "name":
                resolved.append(word._replace(text="1" if self.macro(word.text, offset) else "0"))
                asked = False
            else:
                resolved.append(word._replace(offset=offset))
        try:
            expanded = self.expand(resolved)
            return bool(expanded) and bool(Extent.parse(expanded).value(defaultdict(int, true=1)))
        except (BuildError, ValueError):
            return False  # it calls a macro, say: only the driver can tell


def _reachable(edges: Mapping[str, set[str]], starts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    pending = list(starts)
    while pending:
        new = edges.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found

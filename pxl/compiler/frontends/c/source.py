"""Follows a text's directives, to tell which code is live and what each macro stands for.

An `#if` may ask about the device. It is then guessed at, until a driver has said which branches it
takes: see `Source.question`.
"""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from pxl.compiler.extents import MAX_TOKENS, Extent
from pxl.compiler.frontends.c.macros import Expansion, Macro
from pxl.compiler.tokens import Token, directive_words, match_brackets, scan
from pxl.errors import BuildError

MAX_EXPANDED = 500_000
"""How many tokens macros may add to a module's tasks."""

# What nearly every device defines.
_ASSUMED = {"cl_khr_fp64": 1, "__OPENCL_VERSION__": 120, "__OPENCL_C_VERSION__": 120}
_DRIVERS_OWN = re.compile(r"_|cl_|CL_|cles_|FP_|PXL_|POCL|NV|M_|(FLT|DBL|HALF|U?INT|U?LONG)_")
_OPENING, _FURTHER = ("if", "ifdef", "ifndef"), ("elif", "else")


class Source:
    """The live tokens of a flattened text, and its macros.

    `settings` are macros that pxl defines. `taken` is a driver's answer to the `question`.
    """

    def __init__(
        self, text: str, settings: Mapping[str, int] | None = None, taken: Collection[str] = ()
    ) -> None:
        self.text = text
        self.tokens: list[Token] = []
        self.macros: dict[str, list[tuple[int, Macro | None]]] = {}
        """What each name has stood for, and from which offset in the text."""
        self.asked: set[str] = set()
        """The names from outside that decide on some code or macro."""
        self._given = {
            name: Macro(None, tuple(scan(str(value))))
            for name, value in (_ASSUMED | dict(settings or {})).items()
        }
        self._taken = taken
        self._directives: list[tuple[Token, str]] = []
        # Every name that a macro has ever stood for, in any branch.
        self._mentions: defaultdict[str, set[str]] = defaultdict(set)
        # For each open `#if`: its place, whether this branch is live, and whether a later may be.
        self._branches: list[tuple[Token, bool, bool]] = []
        self._asking: list[set[str]] = []  # for each open `#if`: the outside names that it has
        self._unsure: set[str] = set()  # names that are defined or undefined under such a one
        self._guesses: list[int] = []  # the offsets of the directives that belong to those
        self._pragmas: list[Token] = []
        self._expansion = Expansion(self._meaning, MAX_EXPANDED)
        file, shift = "<source>", 0
        for raw in scan(text):
            token = Token(raw.kind, raw.text, raw.offset, file, raw.line + shift)
            if token.kind != "directive":
                if self._asking:
                    self.asked |= self._asking[-1]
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

    def macro_at(self, index: int) -> Macro | None:
        return self._meaning(self.tokens[index])

    def _meaning(self, token: Token) -> Macro | None:
        history = self.macros.get(token.text, [])
        count = bisect.bisect_left(history, token.offset, key=lambda change: change[0])
        return history[count - 1][1] if count else None

    def expand(self, tokens: Sequence[Token]) -> list[Token]:
        """A few tokens, such as a type or an extent, with their macros expanded."""
        return Expansion(self._meaning, 16 * MAX_TOKENS)(tokens)

    def preprocessed(self, span: range) -> list[Token]:
        """A function's tokens with their macros expanded, and each `#pragma` as a `_Pragma`."""
        tokens = self.tokens[span.start : span.stop]
        for pragma in _between(self._pragmas, tokens):
            words = [t._replace(offset=pragma.offset) for t in directive_words(pragma)[1:]]
            words = self.expand(words) if words and words[0].text == "unroll" else words
            spelled = scan(f'_Pragma("{" ".join(w.text for w in words if w.kind != "string")}")')
            tokens += (pragma._replace(kind=t.kind, text=t.text) for t in spelled)
        tokens.sort(key=lambda token: token.offset)
        low, high = (bisect.bisect(self._directives, t.offset, key=_offset) for t in _ends(tokens))
        is_fixed = all(word not in ("define", "undef") for _, word in self._directives[low:high])
        return self._expansion(tokens, is_fixed)

    def is_sure(self, span: range) -> bool:
        """Whether these tokens are the same to every driver."""
        tokens = self.tokens[span.start : span.stop]
        low, high = (bisect.bisect(self._guesses, t.offset) for t in _ends(tokens))
        if low != high or not self._unsure:
            return low == high
        words = {token.text for token in tokens}
        words |= self.names_behind(words)
        return self._unsure.isdisjoint(words) and "##" not in words

    def words_within(self, span: range) -> set[str]:
        """All that a driver might find between these tokens, whichever branches it takes."""
        text = self.text[self.tokens[span[0]].offset : self.tokens[span[-1]].end]
        words = set(re.findall(r"\w+", text))
        return words | self.names_behind(words)

    def names_behind(self, names: Iterable[str]) -> set[str]:
        """Every name that macros among `names` can bring into the code, and `##` for others."""
        found: set[str] = set()
        pending = list(names)
        while pending:
            new = self._mentions.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    def question(self) -> str:
        """A program with just the directives. The names of its kernels are the branches taken."""
        lines = ["kernel void pxl_branches() {}"]
        for token, word in self._directives:
            lines.append(token.text)
            if word in (*_OPENING, *_FURTHER):
                lines.append(f"kernel void pxl_branch{token.offset}() {{}}")
        return "\n".join([*lines, ""])

    def _live(self) -> bool:
        return not self._branches or self._branches[-1][1]

    def _follow(self, token: Token, directive: str, words: list[Token]) -> None:
        if directive in (*_OPENING, *_FURTHER, "endif"):
            self._directives.append((token, directive))
            self._branch(token, directive, [word._replace(offset=token.offset) for word in words])
        elif directive in ("define", "undef") and words:
            self._directives.append((token, directive))
            name, macro = words[0].text, None
            if self._asking and self._asking[-1]:
                self._unsure.add(name)
                self.asked |= self._asking[-1]
            if directive == "define":
                macro = Macro.defined_by(words[0], words[1:])
                names = {
                    word.text for word in macro.body if word.kind == "name" or word.text == "##"
                }
                self._mentions[name] |= names.difference(macro.parameters or ())
            history = self.macros.setdefault(name, [])
            if self._live():
                history.append((token.offset, macro))
        elif directive == "pragma" and self._live():
            self._pragmas.append(token)
        elif directive == "error" and self._live() and "include" in token.text:
            raise token.error(token.text.partition("error")[2].strip())

    def _branch(self, token: Token, directive: str, words: list[Token]) -> None:
        if directive in _OPENING:
            self._branches.append((token, False, self._live()))
            self._asking.append(set(self._asking[-1] if self._asking else ()))
        if not self._branches:
            raise token.error(f"#{directive} without #if")
        opening, _, undecided = self._branches.pop()
        names = {word.text for word in words if word.kind == "name"}
        for name in names | self.names_behind(names):
            if name in self._unsure:
                self._asking[-1] |= self.asked
            elif _DRIVERS_OWN.match(name) and not _is_guard(name):
                self._asking[-1].add(name)
        if self._asking[-1]:
            self._guesses.append(token.offset)
        if directive == "endif":
            self._asking.pop()
            return
        if self._taken:
            live = f"pxl_branch{token.offset}" in self._taken
        else:
            live = undecided and self._holds(directive, words)
        self._branches.append((opening, live, undecided and not live))

    def _holds(self, directive: str, words: list[Token]) -> bool:
        def meaning(token: Token) -> Macro | None:
            return self._meaning(token) or self._given.get(token.text)

        if directive == "else":
            return True
        if directive in ("ifdef", "ifndef"):
            return bool(words and meaning(words[0])) == (directive == "ifdef")
        resolved, asked = [], False
        for word in words:
            if asked and word.kind == "name":
                word, asked = (
                    word._replace(kind="number", text="1" if meaning(word) else "0"),
                    False,
                )
            if word.text == "defined":
                asked = True
            else:
                resolved.append(word)
        try:
            expanded = Expansion(meaning, 16 * MAX_TOKENS)(resolved)
            return bool(expanded) and bool(Extent.parse(expanded).value(defaultdict(int, true=1)))
        except (BuildError, ValueError):
            self._asking[-1].add(directive)  # only the driver can tell
            return False


def _is_guard(name: str) -> bool:
    """Whether it is plainly a header's own, though it starts as a driver's would."""
    return name.startswith("PXL_ONCE_") or name.rstrip("_").endswith("_H")


def _offset(directive: tuple[Token, str]) -> int:
    return directive[0].offset


def _ends(tokens: Sequence[Token]) -> tuple[Token, Token]:
    return tokens[0], tokens[-1]


def _between(found: list[Token], tokens: Sequence[Token]) -> list[Token]:
    low, high = (bisect.bisect(found, t.offset, key=lambda f: f.offset) for t in _ends(tokens))
    return found[low:high]

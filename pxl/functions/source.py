"""Follows the preprocessor far enough to tell which code is live and what macros stand for.

The driver's preprocessor still has the last word: it gets the text with every directive in place.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import attrs

from pxl.errors import BuildError
from pxl.functions.extents import MAX_TOKENS, Extent
from pxl.functions.tokens import ASSIGNMENTS, Token, directive_words, match_brackets, scan

BREAKABLE = frozenset({"for", "while", "do", "switch"})
PASTE, ADDRESS = "##", "&"

# What nearly every device defines. Where one does not, checks in the generated code catch it.
_ASSUMED = {"cl_khr_fp64": "1", "__OPENCL_VERSION__": "120", "__OPENCL_C_VERSION__": "120"}
_DRIVERS_OWN = re.compile(r"_|cl_|CL_|cles_|FP_|PXL_|POCL|NV|M_|(FLT|DBL|HALF|U?INT|U?LONG)_")
_MAX_PREPROCESSED = 30_000  # tokens

_Pending: TypeAlias = tuple[Token, frozenset[str]]
"""A token, and the macros that it has come out of."""


@attrs.frozen
class Macro:
    parameters: tuple[str, ...] | None
    body: tuple[Token, ...]
    is_plain: bool = True
    """False if it pastes, quotes or takes any number of arguments, or is the driver's own."""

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
            name: [(-1, Macro(None, tuple(scan(value)), False))] for name, value in _ASSUMED.items()
        }
        """What each name has stood for, and from which offset in the text."""
        # Every name that a macro has ever stood for, since a body may use an earlier definition.
        self._mentions: defaultdict[str, set[str]] = defaultdict(set)
        # For each open `#if`: its place, whether this branch is live, and whether a later may be.
        self._branches: list[tuple[Token, bool, bool]] = []
        self._guessed: list[bool] = []  # for each open `#if`: whether only the driver can tell
        self._unsure: set[str] = set()  # names that are defined or undefined under such a one
        self._guesses: list[int] = []  # the offsets of the directives that belong to those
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
        self._allowance = _MAX_PREPROCESSED + 8 * len(self.tokens)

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

    def preprocessed(self, span: range) -> list[Token] | None:
        """These tokens with all macros expanded, unless the driver might get something else."""
        tokens = self.tokens[span.start : span.stop]
        first = bisect.bisect(self._guesses, tokens[0].offset)
        if first < len(self._guesses) and self._guesses[first] < tokens[-1].offset:
            return None
        done: list[Token] = []
        pending = [(token, frozenset[str]()) for token in reversed(tokens)]
        # All bodies share one allowance, so that the time stays in step with the source's length.
        budget = allowed = min(_MAX_PREPROCESSED - len(pending), self._allowance)
        while pending and budget >= 0:
            token, within = pending.pop()
            macro = None if token.text in within else self.macro(token.text, token.offset)
            if token.text in self._unsure or (macro and not macro.is_plain):
                break
            is_called = bool(pending) and pending[-1][0].text == "("
            if macro is None or not (macro.parameters is None or is_called):
                done.append(token)
                continue
            arguments = [] if macro.parameters is None else _take_arguments(pending)
            budget -= sum(map(len, arguments))
            if len(arguments) != len(macro.parameters or ()) and any(arguments):
                budget = -1
            given = dict(zip(macro.parameters or (), arguments, strict=False))
            within |= {token.text}
            for word in reversed(macro.body):
                own = [(token._replace(kind=word.kind, text=word.text), within)]
                pending += reversed(words := given.get(word.text, own))
                if (budget := budget - len(words) - 1) < 0:
                    break
        self._allowance = max(self._allowance - allowed + budget, 0)
        return done if budget >= 0 and not pending else None

    def names_behind(self, names: Iterable[str]) -> set[str]:
        """Every name that macros among `names` can bring into the code.

        It also has `PASTE` if they can make up other names, and `ADDRESS` if they can take one.
        """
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
            self._guessed.append(False)
        if directive in ("if", "ifdef", "ifndef", "elif", "else", "endif"):
            if not self._branches:
                raise token.error(f"#{directive} without #if")
            opening, _, undecided = self._branches.pop()
            self._guessed[-1] |= self._is_for_the_driver(words, token.offset)
            if self._guessed[-1]:
                self._guesses.append(token.offset)
            if directive == "endif":
                self._guessed.pop()
            if directive != "endif":
                live = undecided and self._holds(directive, words, token.offset)
                self._branches.append((opening, live, undecided and not live))
            return
        if directive in ("define", "undef") and words and any(self._guessed):
            self._unsure.add(words[0].text)
        if directive == "define" and words:
            self._define(words[0], words[1:], token)
        elif directive == "undef" and words and self._live():
            self.macros.setdefault(words[0].text, []).append((token.offset, None))
        elif directive == "error" and self._live() and "include" in token.text:
            raise token.error(token.text.partition("error")[2].strip())

    def _is_for_the_driver(self, condition: list[Token], offset: int) -> bool:
        """Whether it names something that a driver may define, or calls a macro."""
        names = {word.text for word in condition if word.kind == "name"}
        return any(
            name in self._unsure
            or _DRIVERS_OWN.match(name)
            or ((macro := self.macro(name, offset)) and macro.parameters is not None)
            for name in names | self.names_behind(names)
        )

    def _define(self, name: Token, rest: list[Token], directive: Token) -> None:
        parameters, is_plain = None, "#" not in directive.text[1:]
        if rest and rest[0].text == "(" and rest[0].offset == name.end:
            end = next((i for i, word in enumerate(rest) if word.text == ")"), len(rest))
            is_plain &= all(word.text != "." for word in rest[:end])
            parameters, rest = tuple(word.text for word in rest[1:end:2]), rest[end + 1 :]
        names = {word.text for word in rest if word.kind == "name"}
        self._mentions[name.text] |= names.difference(parameters or ())
        if PASTE in directive.text:
            self._mentions[name.text].add(PASTE)
        if any(a.text == "&" and b.kind != "number" for a, b in itertools.pairwise([*rest, name])):
            self._mentions[name.text].add(ADDRESS)
        if self._live():
            self.macros.setdefault(name.text, []).append(
                (directive.offset, Macro(parameters, tuple(rest), is_plain))
            )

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


def _take_arguments(pending: list[_Pending]) -> list[list[_Pending]]:
    """Takes a macro's brackets off the end of `pending`, and gives what is between the commas."""
    arguments: list[list[_Pending]] = [[]]
    depth = 0
    while pending:
        text = (item := pending.pop())[0].text
        depth += (text == "(") - (text == ")")
        if not depth:
            break
        if (text, depth) == (",", 1):
            arguments.append([])
        elif (text, depth) != ("(", 1):
            arguments[-1].append(item)
    return arguments


def _reachable(edges: Mapping[str, set[str]], starts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    pending = list(starts)
    while pending:
        new = edges.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found

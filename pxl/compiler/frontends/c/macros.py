"""Expands macros as C's preprocessor does, within a budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from pxl.compiler.tokens import MAX_NESTING, Token, scan

_MAX_CHAIN = 2000  # macros that come out of one another

_Pending: TypeAlias = tuple[Token, frozenset[str]]
"""A token, and the macros that it has come out of."""


@attrs.frozen
class Macro:
    parameters: tuple[str, ...] | None
    body: tuple[Token, ...]
    is_variadic: bool = False

    @classmethod
    def defined_by(cls, name: Token, rest: list[Token]) -> Macro:
        if not (rest and rest[0].text == "(" and rest[0].offset == name.end):
            return cls(None, tuple(rest))
        end = next((i for i, word in enumerate(rest) if word.text == ")"), len(rest))
        listed = [word.text for word in rest[1:end]]
        names = tuple(word.replace("...", "__VA_ARGS__") for word in listed[::2])
        return cls(names, tuple(rest[end + 1 :]), "..." in listed)


class Expansion:
    """`meaning` says what a token stands for at its place. New tokens take the place of the old."""

    def __init__(self, meaning: Callable[[Token], Macro | None], budget: int) -> None:
        self._meaning, self.budget = meaning, budget
        self.used: set[str] = set()
        """The macros that have been expanded."""
        self._known: dict[str, list[_Pending]] = {}

    def __call__(self, tokens: Sequence[Token], are_macros_fixed: bool = False) -> list[Token]:
        """Raises `BuildError` if the budget runs out."""
        self._known, self._remembers = {}, are_macros_fixed
        self.budget += len(tokens)
        return [token for token, _ in self._expand([(token, frozenset()) for token in tokens], 0)]

    def _expand(self, given: list[_Pending], depth: int) -> list[_Pending]:
        done: list[_Pending] = []
        pending = given[::-1]
        while pending:
            token, within = item = pending.pop()
            self.budget -= 1
            if self.budget < 0 or depth > MAX_NESTING or len(within) > _MAX_CHAIN:
                raise token.error("this is too long once its macros are expanded")
            is_name = token.kind == "name" and token.text not in within
            macro = self._meaning(token) if is_name else None
            is_called = bool(pending) and pending[-1][0].text == "("
            if macro is None or not (macro.parameters is None or is_called):
                done.append(item)
                continue
            self.used.add(token.text)
            arguments = {} if macro.parameters is None else _take_arguments(token, macro, pending)
            if self._remembers and not (within or depth) and macro.parameters is None:
                pending += self._remembered(token, macro)[::-1]
            else:
                pending += self._replace(token, macro, arguments, within, depth)[::-1]
        return done

    def _remembered(self, token: Token, macro: Macro) -> list[_Pending]:
        """So that a long chain of macros is followed once, however often it is used."""
        if token.text not in self._known:
            words = self._replace(token, macro, {}, frozenset(), 0)
            is_whole = sum((t.text == "(") - (t.text == ")") for t, _ in words) == 0
            self._known[token.text] = self._expand(words, 1) if is_whole else words
        return [(_moved(word, token), within) for word, within in self._known[token.text]]

    def _replace(
        self,
        token: Token,
        macro: Macro,
        arguments: dict[str, list[_Pending]],
        within: frozenset[str],
        depth: int,
    ) -> list[_Pending]:
        within |= {token.text}
        texts = ["", *(word.text for word in macro.body), ""]
        result: list[_Pending] = []
        expanded: dict[str, list[_Pending]] = {}
        has_left = False  # whether `##` has anything to its left
        for before, word, after in zip(texts, macro.body, texts[2:], strict=False):
            if word.text == "##" or (word.text == "#" and after in arguments):
                continue
            if (words := arguments.get(word.text)) is None:
                words = [(_moved(word, token), within)]
            elif before == "#":
                words = [(token._replace(kind="string", text=_quoted(words)), within)]
            elif "##" not in (before, after):
                if word.text not in expanded:
                    found = self._expand(words, depth + 1)
                    expanded[word.text] = [(t, own | within) for t, own in found]
                words = expanded[word.text]
            if before == "##" and has_left and result[-1][0].text == ",":
                del result[len(result) - (not words) :]  # `, ## __VA_ARGS__` with none
            elif before == "##" and has_left and words:
                pasted = result.pop()[0].text + words[0][0].text
                self.budget -= len(pasted)
                words = [*((_moved(t, token), within) for t in scan(pasted)), *words[1:]]
            has_left = bool(words) or (before == "##" and has_left)
            result += words
            if len(result) > self.budget:
                raise token.error("this is too long once its macros are expanded")
        return result


def _moved(word: Token, place: Token) -> Token:
    return Token(word.kind, word.text, place.offset, place.file, place.line)


def _quoted(words: list[_Pending]) -> str:
    text, end = "", None
    for word, _ in words:
        text, end = text + ("" if end in (None, word.offset) else " ") + word.text, word.end
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"')[:4096].rstrip("\\") + '"'


def _take_arguments(
    token: Token, macro: Macro, pending: list[_Pending]
) -> dict[str, list[_Pending]]:
    """Takes a macro's brackets off the end of `pending`, and gives what is between the commas."""
    names, depth = macro.parameters or (), 0
    arguments: list[list[_Pending]] = [[]]
    while pending:
        text = (item := pending.pop())[0].text
        depth += (text == "(") - (text == ")")
        if not depth:
            break
        if (text, depth) == (",", 1) and not (macro.is_variadic and len(arguments) == len(names)):
            arguments.append([])
        elif (text, depth) != ("(", 1):
            arguments[-1].append(item)
    if macro.is_variadic and len(arguments) < len(names):
        arguments.append([])
    if depth or (len(arguments) != len(names) and arguments != [[]]):
        raise token.error(f"the macro {token.text} takes {len(names)} arguments in brackets")
    return dict(zip(names, arguments, strict=False))

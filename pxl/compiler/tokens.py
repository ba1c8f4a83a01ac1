"""OpenCL C as a list of tokens that remember where they came from."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pxl.errors import BuildError

MAX_NESTING = 100

# Comments and strings may run to the end unclosed, so that no text makes the scan quadratic.
_COMMENT = r"//(?:\\\n|[^\n])*+|/\*.*?(?:\*/|\Z)"
_STRING = r""""(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?"""
_TOKEN = re.compile(
    rf"""(?P<comment>{_COMMENT}|\\\n)
      | (?P<directive>\#(?:\\\n|{_COMMENT}|{_STRING}|[^\n])*+)
      | (?P<name>[A-Za-z_]\w*)
      | (?P<number>\.?\d(?:[eEpP][+-]|[\w.])*+)
      | (?P<string>{_STRING})
      | (?P<mark><<=|>>=|\+\+|--|->|<<|>>|&&|\|\||[-+*/%&|^<>=!]=|\S)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_IN_DIRECTIVE = re.compile(
    _TOKEN.pattern.replace(r"(?P<directive>\#", r"(?P<directive>(?!)").replace(
        "<<=|", r"\#\#|\.{3}|<<=|"
    ),
    _TOKEN.flags,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    kind: str
    text: str
    offset: int
    file: str
    line: int

    @property
    def end(self) -> int:
        return self.offset + len(self.text)

    def error(self, message: str) -> BuildError:
        return BuildError(f"{self.file}:{self.line}: {message}")


def scan(
    text: str, file: str = "", line: int = 1, pattern: re.Pattern[str] = _TOKEN
) -> Iterator[Token]:
    """The tokens of `text`, without comments. A preprocessor line is one token."""
    counted = 0
    for match in pattern.finditer(text):
        if match.lastgroup != "comment":
            line += text.count("\n", counted, match.start())
            counted = match.start()
            yield Token(match.lastgroup or "", match.group(), counted, file, line)


def directive_words(directive: Token) -> list[Token]:
    """The tokens of a preprocessor line, after its `#`. Any further one is an operator."""
    return list(scan(directive.text[1:], directive.file, directive.line, _IN_DIRECTIVE))


def line_marker(file: str, line: int) -> str:
    """A line that makes the compiler report what follows as `file`, from `line` on."""
    plain = "".join(c if c.isprintable() and c not in '"?' else "_" for c in file)
    return f'\n#line {line} "{plain.replace(chr(92), "/")}"\n'


def match_brackets(tokens: Sequence[Token]) -> dict[int, int]:
    """For the index of each opening bracket, the index of the one that closes it."""
    closing: dict[int, int] = {}
    opened: list[int] = []
    for index, token in enumerate(tokens):
        if token.text in _CLOSERS:
            opened.append(index)
            if len(opened) > MAX_NESTING:
                raise token.error(f"brackets nest more than {MAX_NESTING} deep")
        elif token.text in (")", "]", "}"):
            if not opened or _CLOSERS[tokens[opened[-1]].text] != token.text:
                since = (
                    f" (the last open bracket is on line {tokens[opened[-1]].line})"
                    if opened
                    else ""
                )
                raise token.error(f"unexpected '{token.text}'{since}")
            closing[opened.pop()] = index
    if opened:
        raise tokens[opened[-1]].error(f"this '{tokens[opened[-1]].text}' is never closed")
    return closing


def split_commas(tokens: Sequence[Token], closing: dict[int, int], opening: int) -> list[range]:
    """The token indices of each item between the bracket at `opening` and its partner."""
    items = []
    start = index = opening + 1
    while index < closing[opening]:
        if tokens[index].text == ",":
            items.append(range(start, index))
            start = index + 1
        index = closing.get(index, index) + 1
    return [*items, range(start, index)] if index > opening + 1 else []

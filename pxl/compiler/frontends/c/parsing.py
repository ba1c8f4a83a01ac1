"""Has pycparser parse some `Words`, and keeps as text what it cannot."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pxl.compiler import ir, trees
from pxl.compiler.frontends.c.words import Words
from pxl.compiler.tokens import MAX_NESTING, Token

TOO_DEEP = f"statements nest more than {MAX_NESTING} deep, or an expression {trees.MAX_DEPTH}"


class Unreadable(Exception):
    """The code has something that the tree has not. It may be good code, as a driver would say."""

    def __init__(self, at: ir.Position, message: str) -> None:
        super().__init__(message)
        self.at = at


def parse(words: Words, head: str) -> Any:
    """pycparser's tree of the one declaration that `head` and the words make."""
    import pycparser  # only now, since a program with no tasks in C never needs it

    lines = [0]

    class Lexer(pycparser.c_lexer.CLexer):  # type: ignore[misc]
        """Some of the parser's errors do not say how far it had come."""

        def token(self) -> Any:
            if token := super().token():
                lines[0] = token.lineno
            return token

    try:
        return pycparser.CParser(lexer=Lexer).parse(words.text(head)).ext[-1]
    except RecursionError:
        raise Unreadable(position(words.token(0)), TOO_DEEP) from None
    except (pycparser.c_parser.ParseError, AssertionError, AttributeError, IndexError) as error:
        given = re.match(r":(\d+)", str(error))
        token = words.token(int(given[1]) if given else lines[0])
        raise Unreadable(position(token), f"there is a syntax error near '{token.text}'") from None


def position(token: Token) -> ir.Position:
    return ir.Position(token.file, token.line)


def verbatim(tokens: Sequence[Token], names: Mapping[str, ir.Variable]) -> list[str | ir.Node]:
    """The tokens as text, but for those that name variables."""
    parts: list[str | ir.Node] = []
    is_record, before = tokens[0].text in ("struct", "union"), tokens[0]
    for token in tokens:
        if token is not tokens[0]:
            is_on_line = (token.file, token.line) == (before.file, before.line)
            parts.append(" " if is_on_line else ir.Opaque((), at=position(token)))
        variable = None if before.text in (".", "->") else names.get(token.text)
        is_variable = variable and not (is_record and variable.storage is not ir.Storage.SIZE)
        parts.append(ir.Name(variable) if variable and is_variable else token.text)
        before = token
    return parts

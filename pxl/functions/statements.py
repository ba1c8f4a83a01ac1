"""The little of C's grammar that pxl needs: where statements end, and what they assign."""

from __future__ import annotations

from pxl.functions.source import BREAKABLE, Source
from pxl.functions.tokens import ASSIGNMENTS, MAX_NESTING

_HEADS = {"for", "while", "switch", "pxl_each", "_Pragma", "__attribute__"}
_BEFORE_EXPRESSIONS = {"else", "do", "return", "sizeof", "pxl_once"}


def statement_end(source: Source, index: int, limit: int, depth: int = 0) -> int:
    """The index of the token after the statement that starts at `index` and ends by `limit`."""
    first = source.tokens[min(index, limit)]
    if depth > MAX_NESTING:
        raise first.error(f"statements nest more than {MAX_NESTING} deep")
    while index < limit:
        text = source.text_at(index)
        after = source.closing[index + 1] + 1 if source.text_at(index + 1) == "(" else None
        if text == "{":
            return source.closing[index] + 1
        if text == "if" and after:
            index = statement_end(source, after, limit, depth + 1)
            if source.text_at(index) != "else":
                return index
            index += 1
        elif text == "do":
            index = statement_end(source, index + 1, limit, depth + 1)
            break
        elif text == "pxl_once":
            index += 1
        elif after and (text in _HEADS or _is_loop_macro(source, index)):
            index = after
        else:
            break
    while index < limit and source.text_at(index) != "}":
        if source.text_at(index) == ";":
            return index + 1
        index = source.closing.get(index, index) + 1
    raise first.error("expected a statement that ends with ';' or is in braces")


def first_exit(source: Source, statement: range) -> int | None:
    """The index of the first `return`, `goto` or `break` that would leave `statement`."""
    loop_end = 0
    for index in statement:
        text = source.text_at(index)
        if index >= loop_end and (text in BREAKABLE or _is_loop_macro(source, index)):
            loop_end = statement_end(source, index, statement.stop)
        elif text in source.jumps and (source.jumps[text] != "break" or index >= loop_end):
            return index
    return None


def is_assigned(source: Source, span: range) -> bool:
    """Whether the expression in `span`, or a part of it, is assigned to, raised or lowered."""
    start, end = span.start, span.stop
    if source.text_at(start - 1) in (".", "->"):
        return False
    while True:
        if source.text_at(end) in (".", "->"):
            end += 2
        elif source.text_at(end) == "[":
            end = source.closing[end] + 1
        elif source.closing.get(start - 1) == end and source.text_at(end) == ")":
            if follows_name(source, start - 1):
                return False
            start, end = start - 1, end + 1
        else:
            return source.text_at(end) in ASSIGNMENTS or source.text_at(start - 1) in ("++", "--")


def follows_name(source: Source, bracket: int) -> bool:
    """Whether this bracket is that of a call or a condition, rather than one that groups."""
    before = source.tokens[bracket - 1]
    return before.kind == "name" and before.text not in ("else", "do", "pxl_once")


def is_addressed(source: Source, start: int) -> bool:
    """Whether a `&` takes the address of the expression at `start`. In doubt, it does."""
    while source.text_at(start - 1) == "(":
        start -= 1
    if source.text_at(start - 1) != "&":
        return False
    operand = source.tokens[start - 2]
    return operand.kind not in ("name", "number") and operand.text != "]"


def may_be_declared(source: Source, index: int, enclosing: int) -> bool:
    """Whether the name at `index`, inside the bracket at `enclosing`, may be a new variable's."""
    start = index - 1
    while source.text_at(start) == "*":
        start -= 1
    if source.text_at(start) == ",":
        return source.text_at(enclosing - 1) == "for" or (
            source.text_at(enclosing) == "{" and source.text_at(enclosing - 1) != "="
        )
    if not _is_word(source, start):
        return False
    # A product that starts a statement would do nothing, so that is a pointer's declaration.
    starts = source.text_at(start - 1) in (";", "{", "}") or _is_word(source, start - 1)
    return start == index - 1 or starts


def _is_word(source: Source, index: int) -> bool:
    """Whether it is a name after which no expression starts."""
    return source.tokens[index].kind == "name" and source.text_at(index) not in _BEFORE_EXPRESSIONS


def _is_loop_macro(source: Source, index: int) -> bool:
    if source.text_at(index + 1) != "(" or not source.macro_at(index):
        return False
    return source.text_at(source.closing[index + 1] + 1) == "{"

"""Finds where a C statement ends."""

from __future__ import annotations

from pxl.functions.source import Source
from pxl.functions.tokens import MAX_NESTING

_HEADS = {"for", "while", "switch", "pxl_each", "_Pragma", "__attribute__"}


def statement_end(source: Source, index: int, limit: int, depth: int = 0) -> int:
    """The index of the token after the statement that starts at `index` and ends by `limit`."""
    first = source.tokens[index]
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
        elif after and (text in _HEADS or _is_loop_macro(source, text, after)):
            index = after
        else:
            break
    while index < limit and source.text_at(index) != "}":
        if source.text_at(index) == ";":
            return index + 1
        index = source.closing.get(index, index) + 1
    raise first.error("expected a statement that ends with ';' or is in braces")


def _is_loop_macro(source: Source, name: str, after: int) -> bool:
    return name in source.macros and source.text_at(after) == "{"

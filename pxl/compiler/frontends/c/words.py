"""Respells OpenCL C, once its macros are expanded, as the C99 that pycparser knows.

What it does not know gives way to a made-up name, under which the reader finds the tokens again:
the words of a type, with their address spaces and attributes, and things such as `asm`. The two
forms that govern a statement become loops. Each word goes on a line of its own, so that the
parser's line numbers lead back to the tokens.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from pxl.compiler.tokens import Token, match_brackets, split_commas

TYPE, TEXT = "pxl_type", "pxl_text"
SAME = "pxl_same"
"""Stands for what `a ?: b` leaves out."""
QUALIFIER = re.compile(
    r"(__)?(global|local|private|constant|generic|const|volatile|restrict|inline|static|extern"
    r"|register|typedef|read_only|write_only|read_write)(__)?|PXL_INLINE|PXL_OVERLOAD"
)
INERT = frozenset(
    "sizeof vec_step _Alignof __alignof__ __alignof _Static_assert __builtin_offsetof "
    "__builtin_types_compatible_p".split()
)
"""These look only at the types of their arguments."""
TYPE_OF = ("__typeof__", "__typeof", "typeof")
TAGGED = ("struct", "union", "enum")
ARITIES = {
    **dict.fromkeys(("pxl_sum", "pxl_min", "pxl_max", "pxl_fail"), 1),
    **dict.fromkeys(("pxl_argmin", "pxl_argmax", "pxl_each", "pxl_add", "pxl_emit"), 2),
}
FORMS = frozenset({*ARITIES, "pxl_once", "pxl_scratch", "pxl_task"})

_C_TYPES = frozenset("char short int long float double void signed unsigned".split())
_BEFORE_NAMES = frozenset(
    "case do else goto return sizeof vec_step __extension__ pxl_once asm __asm __asm__".split()
)
"""Other than these, only a type can come straight before a name."""
_ASSEMBLY = ("asm", "__asm", "__asm__")
_UNPARSED = {*INERT, *_ASSEMBLY, "_Generic", "__builtin_astype", "__builtin_convertvector"}


class Words:
    def __init__(self, tokens: Sequence[Token], is_type: Callable[[str], bool]) -> None:
        self._tokens, self._is_known_type = tokens, is_type
        self._closing = match_brackets(tokens)
        self._types: dict[str, bool] = {}  # names that the code itself has given a meaning
        self._ends: dict[int, str] = {}  # what to add after these tokens
        self.words: list[tuple[str, Token]] = []
        self.hidden: dict[str, Sequence[Token]] = {}
        """The tokens behind each made-up name."""
        self.scratch: list[list[Sequence[Token]]] = []
        """The arguments of each `pxl_scratch`."""
        self._has_block, self._declared = False, -1  # the second is where a type's name is reused
        index = 0
        while index < len(tokens):
            index = self._respell(index)
            if end := self._ends.pop(index - 1, ""):
                self.words.append((end, tokens[index - 1]))

    def text(self, head: str) -> str:
        types = "".join(f"typedef int {name}; " for name in self.hidden if name.startswith(TYPE))
        return "\n".join([types + head, *(text for text, _ in self.words)])

    def token(self, line: int) -> Token:
        """The one behind this line of the `text`."""
        return self.words[min(max(line - 2, 0), len(self.words) - 1)][1]

    def _at(self, index: int) -> str:
        return self._tokens[index].text if 0 <= index < len(self._tokens) else ""

    def _after_brackets(self, index: int) -> int:
        return self._closing[index] + 1 if self._at(index) == "(" else index

    def _respell(self, index: int) -> int:
        """Adds the words for what starts at `index`, and returns where that ends."""
        token, end = self._tokens[index], index + 1
        text = token.text
        if token.kind == "string":
            while end < len(self._tokens) and self._tokens[end].kind == "string":
                end += 1
            token = token._replace(text=" ".join(map(self._at, range(index, end))))
            text = '""' if self._at(index - 2) == "_Pragma" else "0"
        elif token.kind == "number":
            text = "0"
        elif text == "(":
            text = self._bracket(index)
        elif text == "?" and self._at(end) == ":":
            text = f"? {SAME}"
        elif text == "switch" and (end := self._after_odd_switch(index) or end) > index + 1:
            text = f"{self._hide(TEXT, index, end)};"
        elif text == "__extension__":
            return end
        elif token.kind != "name" or self._at(index - 1) in (".", "->") or index == self._declared:
            pass
        elif text in FORMS and text != "pxl_task":
            return self._form(index)
        elif text in _UNPARSED and "(" in (self._at(end), self._at(end + (text in _ASSEMBLY))):
            end = self._after_brackets(end + (self._at(end) != "("))
            text = self._hide(TEXT, index, end)
        elif (found := self._type_words(index))[0] > index:
            return self._type(index, *found)
        self.words.append((text, token))
        return end

    def _bracket(self, index: int) -> str:
        """`({ ... })` and `(float2)(a, b)` need one more pair, or they would bind too loosely."""
        last = self._closing[index]
        if self._at(index + 1) != "{":
            is_type = self._type_words(index + 1) == (last, True)
            if not (is_type and self._at(last + 1) == "(" and self._at(last - 1)[-1].isdigit()):
                return "("
            if self._at(self._closing[last + 1] + 1) != ".":
                return "("
            last = self._closing[last + 1]
        self._ends[last] = ")" + self._ends.get(last, "")
        return "(("

    def _after_odd_switch(self, index: int) -> int | None:
        """Where it ends, if the tree cannot hold its cases and the driver needs no help with it."""
        start = self._after_brackets(index + 1)
        if self._at(start) != "{":
            return None
        end, at, depth = self._closing[start] + 1, start + 1, 0
        is_odd = self._at(at) not in ("case", "default")
        while at < end and not is_odd:
            text = self._at(at)
            depth += (text == "{") - (text == "}")
            is_odd = depth > 0 and text in ("case", "default")
            at = self._closing.get(self._after_brackets(at + 1), at) if text == "switch" else at
            at += 1
        if not is_odd or any(
            token.text in FORMS - {"pxl_task"} for token in self._tokens[index:end]
        ):
            return None
        return end

    def _hide(self, kind: str, start: int, stop: int) -> str:
        name = f"{kind}{len(self.hidden)}"
        self.hidden[name] = self._tokens[start:stop]
        return name

    def _is_type(self, name: str) -> bool:
        return self._types[name] if name in self._types else self._is_known_type(name)

    def _starts_declaration(self, index: int) -> bool:
        """Whether a name is used as only a type can be. A macro or the driver may have made it."""
        name, at = self._at(index), index + 1
        if not name.isidentifier() or name in _BEFORE_NAMES:
            return False
        while self._at(at) == "*":
            at += 1
        if at == index + 1 and (self._at(index - 1), self._at(at)) == ("(", ")"):  # a cast?
            before, after = self._at(index - 2), self._at(at + 1)
            is_own_bracket = before in ("return", "else", "do") or not before.isidentifier()
            return is_own_bracket and (after == "{" or after[:1].isalnum() or after[:1] == "_")
        if at == index + 1:
            return self._at(at).isidentifier() and self._at(at) != "__attribute__"
        is_first = self._at(index - 1) in (";", "{", "}") or QUALIFIER.fullmatch(
            self._at(index - 1)
        )
        return self._at(at) == ")" or bool(is_first and self._at(at + 1) == "=")

    def _type_words(self, index: int) -> tuple[int, bool]:
        """Where the words of a type end, and whether they are more than qualifiers."""
        has_base = False
        while text := self._at(index):
            if text == "__attribute__" or text in TYPE_OF:
                index, has_base = self._after_brackets(index + 1), has_base or text in TYPE_OF
            elif text in TAGGED:
                index += 1 + (self._at(index + 1) != "{")
                index = self._closing[index] + 1 if self._at(index) == "{" else index
                has_base = True
            elif QUALIFIER.fullmatch(text):
                index += 1
            elif text in _C_TYPES or (not has_base and self._is_type(text)):
                index, has_base = index + 1, True
            elif not has_base and self._starts_declaration(index):
                self._types[text], index, has_base = True, index + 1, True
            else:
                break
        return index, has_base

    def _type(self, index: int, end: int, has_base: bool) -> int:
        token, words = self._tokens[index], self._tokens[index:end]
        if not has_base:  # they qualify a pointer, a variable or a loop
            if self._at(end) in ("=", ";", ",") and self.hidden and token.text == "__attribute__":
                latest = next(reversed(self.hidden))
                self.hidden[latest] = [*self.hidden[latest], *words]
            return end
        name = end
        while self._at(name) in ("*", "(") or QUALIFIER.fullmatch(self._at(name)):
            name += 1
        is_typedef = any(word.text == "typedef" for word in words)
        if self._at(name).isidentifier() and (is_typedef or self._is_type(self._at(name))):
            self._types[self._at(name)], self._declared = is_typedef, name
        self.words.append((self._hide(TEXT if self._at(end) == ";" else TYPE, index, end), token))
        return end

    def _form(self, index: int) -> int:
        token, end = self._tokens[index], self._after_brackets(index + 1)
        name = text = token.text
        if name == "pxl_once":
            end, text = index + 1, "for (pxl_once;;)"
        else:
            items = split_commas(self._tokens, self._closing, index + 1) if end > index + 1 else []
            needed = ARITIES.get(name, max(len(items), 3))
            if len(items) != needed or not all(items):
                raise token.error(f"{name} takes {needed} argument{'s' * (needed > 1)}")
            if name == "pxl_each":
                if len(items[0]) > 1 or self._tokens[items[0].start].kind != "name":
                    raise token.error("pxl_each declares its index: write pxl_each(i, n)")
                text, self._ends[end - 1] = "for (pxl_each", ";;)"
        if name == "pxl_scratch":
            depth = sum((word == "{") - (word == "}") for word, _ in self.words)
            if depth > 1 or self._has_block:
                raise token.error("pxl_scratch belongs at the top of the body")
            self.scratch.append([self._tokens[item.start : item.stop] for item in items])
            self._types[self._at(items[1].start)] = False
            return end
        if name in ("pxl_each", "pxl_once") and self._at(end) == "}":
            raise token.error("expected a statement that ends with ';' or is in braces")
        self._has_block |= name == "pxl_each"
        self.words.append((text, token))
        return index + 1

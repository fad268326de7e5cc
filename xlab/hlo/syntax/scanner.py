"""A cursor over HLO text, and errors that show where it stood."""

import re
from typing import NoReturn

from xlab.errors import InvalidInputError
from xlab.hlo.syntax.advice import advised

NAME = r"[A-Za-z_][A-Za-z0-9_.\-]*+"
STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'

_SPACE = re.compile(r"\s*")
_COMMENT = re.compile(rf"{STRING}|/\*[\s\S]*?(?:\*/|\Z)|//[^\n]*")
_BRACKET = re.compile(rf'{STRING}|["{{}}()\[\]]')
_CLOSERS = {"{": "}", "(": ")", "[": "]"}
_FOUND = re.compile(r"[\w%.\-]{1,40}|\S")
_ATTRIBUTE = re.compile(rf"\s*,\s*({NAME})\s*=\s*")
_SIMPLE_VALUE = re.compile(rf'(?:\{{(?:[^{{}}"]++|{STRING})*+\}}|[\w%.\-]++)(?=,|\n|\Z)')
_BARE = re.compile(r'[^\s,"{}()\[\]]*')
_NEXT_GROUP = re.compile(r'["{(\[]|[ \t]+\{')


class ParseError(InvalidInputError):
    """Text that is not valid HLO. `line` and `column` count from 1."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line, self.column = line, column


class Expected(Exception):
    """Raised by the reader of a piece of text. Whoever knows where the piece stood makes it a ParseError."""


class Scanner:
    def __init__(self, source: str) -> None:
        self.source = source
        #: The source with its comments blanked out, so that positions agree.
        self.text = _COMMENT.sub(_blank, source) if "//" in source or "/*" in source else source
        self.position = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.position):
            self.position = match.end()
        return match

    def need(self, pattern: re.Pattern[str], what: str, advice: str = "") -> re.Match[str]:
        return self.take(pattern) or self.expected(what, advice)

    def sees(self, pattern: re.Pattern[str]) -> bool:
        return pattern.match(self.text, self.position) is not None

    def peek(self) -> str:
        """Skip white space, and give the next character, or "" at the end."""
        self.take(_SPACE)
        return self.text[self.position : self.position + 1]

    def accept(self, word: str) -> bool:
        self.take(_SPACE)
        if found := self.text.startswith(word, self.position):
            self.position += len(word)
        return found

    def expect(self, word: str, purpose: str) -> None:
        if not self.accept(word):
            self.expected(f"'{word}' {purpose}")

    def group(self) -> str:
        """The string, or the brackets with all that they enclose, that starts here."""
        start, open_brackets = self.position, []
        for match in _BRACKET.finditer(self.text, start):
            token = match[0]
            if token in _CLOSERS:
                open_brackets.append(match.start())
            elif token == '"':
                self.fail("expected a '\"' to close this string", match.start())
            elif token[0] != '"':
                if token != _CLOSERS[self.text[open_brackets[-1]]]:
                    break
                open_brackets.pop()
            if not open_brackets:
                self.position = match.end()
                return self.text[start : self.position]
        opener = self.text[open_brackets[-1]]
        self.fail(f"expected a '{_CLOSERS[opener]}' to close this '{opener}'", open_brackets[-1])

    def attributes(self) -> tuple[dict[str, str], dict[str, int]]:
        """Any number of `, key=value`: the values as text, and where each starts."""
        values: dict[str, str] = {}
        positions: dict[str, int] = {}
        while match := self.take(_ATTRIBUTE):
            key = match[1]
            if key in values:
                self.fail(f"expected {key} only once", match.start(1))
            positions[key] = self.position
            values[key] = simple[0] if (simple := self.take(_SIMPLE_VALUE)) else self._value(key)
        return values, positions

    def _value(self, key: str) -> str:
        """Words and groups that touch, as in `[2,4]<=[8]`, and braces after a space: `f32[2] {1, 2}`."""
        start = self.position
        self.take(_BARE)
        while self.sees(_NEXT_GROUP):
            self.peek()
            self.group()
            self.take(_BARE)
        if key == "literal" and self.text.endswith("[]", start, self.position):
            self.peek()
            self.take(_BARE)
        return self.text[start : self.position] or self.expected(f"a value for {key}")

    def expected(self, what: str, advice: str = "") -> NoReturn:
        end = self.position
        self.peek()
        found = _FOUND.match(self.text, self.position)
        if found is None:
            self.fail(advised(f"expected {what}, found the end of the text", advice), end)
        self.fail(advised(f"expected {what}, found {found[0]!r}", advice), self.position)

    def fail(self, message: str, position: int) -> NoReturn:
        start = self.source.rfind("\n", 0, position) + 1
        line, column = self.line(position), position - start + 1
        shown = max(start, position - 60)
        excerpt = self.source[shown : position + 60].split("\n")[0].rstrip().replace("\t", " ")
        pointer = " " * (position - shown) + "^"
        raise ParseError(
            f"line {line}, column {column}: {message}\n    {excerpt}\n    {pointer}", line, column
        ) from None

    def line(self, position: int) -> int:
        return self.source.count("\n", 0, position) + 1


def _blank(match: re.Match[str]) -> str:
    text = match[0]
    return text if text[0] == '"' else "\n".join(" " * len(line) for line in text.split("\n"))


_ESCAPE = re.compile(rb"\\(?:([0-3]?[0-7]{1,2})|x([0-9a-fA-F]{1,2})|(.))", re.DOTALL)
_LETTERS = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"a": b"\a", b"b": b"\b", b"f": b"\f", b"v": b"\v"}
_ESCAPED = {code: f"\\{code:03o}" for code in range(32)} | {ord('"'): '\\"', ord("\\"): "\\\\"}
_WHOLE_STRING = re.compile(STRING)


def unquote(text: str) -> str:
    """The content of a string with C's escapes, whose numbers stand for bytes of UTF-8."""
    if not _WHOLE_STRING.fullmatch(text):
        raise Expected("a string in double quotes")
    if "\\" not in text:
        return text[1:-1]
    return _ESCAPE.sub(_unescape, text[1:-1].encode(errors="replace")).decode(errors="replace")


def quote(text: str) -> str:
    return f'"{text.translate(_ESCAPED)}"'


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = match.groups()
    if letter:
        return _LETTERS.get(letter, letter)
    return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])

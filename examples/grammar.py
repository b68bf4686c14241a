"""A tiny combinator grammar. A parser yields every way in which it can match, so it backtracks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

#: Each value, with the position at which its text ends.
Matches = Iterator[tuple[Any, int]]


class Parser:
    def matches(self, text: str, start: int) -> Matches:
        raise NotImplementedError

    def __or__(self, other: Parser) -> Parser:
        return Either(self, other)

    def parse(self, text: str) -> Any:
        """The value of the first match that takes the whole text."""
        for value, end in self.matches(text, 0):
            if end == len(text):
                return value
        raise ValueError(f"cannot parse {text!r}")


def _built(build: Callable[..., Any], values: Sequence[Any], end: int) -> Matches:
    """A ``ValueError``, such as that for the 30th of February, means that it is no match."""
    try:
        value = build(*values)
    except ValueError:
        return
    yield value, end


class Capture(Parser):
    """The text that a regular expression matches, passed through ``convert``."""

    def __init__(self, regex: str, convert: Callable[[str], Any] = str) -> None:
        self.regex, self.convert = re.compile(regex), convert

    def matches(self, text: str, start: int) -> Matches:
        if found := self.regex.match(text, start):
            yield from _built(self.convert, [found[0]], found.end())


class Seq(Parser):
    """Parts in a row. ``build`` gets the value of each parser; literal strings have none."""

    def __init__(self, parts: Sequence[Parser | str], build: Callable[..., Any]) -> None:
        self.parts, self.build = parts, build

    def matches(self, text: str, start: int) -> Matches:
        return self._rest(self.parts, [], text, start)

    def _rest(
        self, parts: Sequence[Parser | str], values: list[Any], text: str, start: int
    ) -> Matches:
        if not parts:
            yield from _built(self.build, values, start)
        elif not isinstance(parts[0], str):
            for value, end in parts[0].matches(text, start):
                yield from self._rest(parts[1:], [*values, value], text, end)
        elif text.startswith(parts[0], start):
            yield from self._rest(parts[1:], values, text, start + len(parts[0]))


class Either(Parser):
    """``a | b``: the matches of ``a``, and then those of ``b``."""

    def __init__(self, *choices: Parser) -> None:
        self.choices = choices

    def matches(self, text: str, start: int) -> Matches:
        for choice in self.choices:
            yield from choice.matches(text, start)

"""BigQuery's paths: one pair of backticks may hold several parts, and a project may have dashes."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

if TYPE_CHECKING:
    from hydrotest.sql.tokens import Token, Tokens

_DASHED = re.compile(r"[A-Za-z]\w*(?:-\w+)+(?:\.(?:\w+|`[^`.\\]+`)){2}")
# An old project's name starts with a domain, as in `example.com:shop`.
_PART = re.compile(r"(?:^[^:]*:)?[^.]+")


def with_split_paths(sql: str, tokens: "Tokens") -> "Iterator[Token]":
    """A token for each part and each dot, as in any other dialect."""
    done = 0
    for token in tokens:
        if token.start < done:
            continue
        text = sql[token.start : token.end]
        if token.kind == "word" and (dashed := _DASHED.match(sql, token.start)):
            done = dashed.end()
            yield from _parts(token, dashed.group())
        elif token.kind == "quoted" and re.fullmatch(r"`[^`.\\]+(?:\.[^`.\\]+)+`", text):
            yield from _parts(token, text)
        else:
            yield token


def _parts(first: "Token", path: str) -> "Iterator[Token]":
    for part in _PART.finditer(path):
        start, end = first.start + part.start(), first.start + part.end()
        if part.start():
            yield replace(first, kind="symbol", key=".", text=".", start=start - 1, end=start)
        yield replace(first, kind="quoted", key="", text=part[0].strip("`"), start=start, end=end)

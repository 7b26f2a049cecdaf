"""Breaks long lines of generated code."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence

WIDTH = 100
_NARROWEST = 40  # however deep the indentation


def as_tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def as_list(items: Sequence[str]) -> str:
    """With commas, and in parentheses if it may have to be broken."""
    text = ", ".join(items)
    return f"({text})" if len(items) > 1 and len(text) > WIDTH // 2 else text


def import_lines(homes: Mapping[str, Iterable[str]], used: set[str]) -> list[str]:
    """Imports each name that is used from the module that offers it."""
    return [
        line
        for home, offered in homes.items()
        if (names := sorted(used.intersection(offered)))
        for line in wrapped(f"from {home} import {as_list(names)}", "")
    ]


def wrapped(text: str, indent: str) -> list[str]:
    """A statement or a comment, on as many lines as it needs."""
    room = max(WIDTH - len(indent), _NARROWEST)
    if len(text) <= room:
        return [indent + text]
    if text.startswith("#"):
        return [indent + line for line in textwrap.wrap(text, room, subsequent_indent="#     ")]
    if text.startswith("if ") and not text.endswith(":"):
        header, body = text.rsplit(": ", 1)
        return [*wrapped(f"{header}:", indent), f"{indent}    {body}"]
    text = _bracketed(text)
    hanging = "    " * (1 + text.endswith(":"))
    lines: list[str] = []
    start, depths = 0, _depths(text)
    while len(text) - start > (left := room - len(hanging) * bool(lines)):
        # Only a space inside brackets can end a line; the outermost ones read best.
        spaces = [k for k in range(start + left // 2, start + left) if text[k] == " " and depths[k]]
        if not spaces:
            break
        end = min(
            spaces, key=lambda k: (depths[k], text[k - 1] != ",", text[k + 1] not in "+-|", -k)
        )
        lines.append(text[start:end])
        start = end + 1
    lines.append(text[start:])
    return [indent + hanging * bool(k) + line for k, line in enumerate(lines)]


def _bracketed(text: str) -> str:
    """The statement with its expression in parentheses, unless it can be broken as it is."""
    head, sign, tail = text.partition("if " if text.startswith("if ") else "= ")
    expression = tail.removesuffix(":")
    open_spaces = (c == " " and not depth for c, depth in zip(expression, _depths(expression)))
    if not sign or _depths(head + sign)[-1] or not any(open_spaces):
        return text
    return f"{head}{sign}({expression}){tail[len(expression) :]}"


def _depths(text: str) -> list[int]:
    """How many brackets are open at each character."""
    depths, depth = [], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        depths.append(depth)
    return depths

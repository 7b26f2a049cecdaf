"""Recognizes kernels that differ only in their names and comments, as a network's layers do."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

# A name may hold accents and vowel signs, which `\w` leaves out.
_WORD = re.compile(r"(?<![\w\x80-\U0010ffff])(?![0-9])[\w\x80-\U0010ffff]+")


def form_of(parameters: Iterable[str], lines: Iterable[str], fixed: Container[str]) -> str:
    """The code with a number in the place of each name but the `fixed` ones.

    Functions of one form do the same with their arguments. The `lines` must not be wrapped, and
    must hold no comments.
    """
    numbers: dict[str, str] = {}

    def numbered(word: re.Match) -> str:
        return word[0] if word[0] in fixed else numbers.setdefault(word[0], f"${len(numbers)}")

    return _WORD.sub(numbered, "\n".join([", ".join(parameters), *lines]))

"""Strings that show themselves well in terminals and notebooks."""

from __future__ import annotations

import html
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any

_LONGEST_LAYOUT = 30  # seconds


class Report(str):
    """Text that a prompt shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str | None:
        return f"<pre>{html.escape(self)}</pre>"


class Code(Report):
    """Source code, highlighted in notebooks if Pygments is installed."""

    language: str

    def __new__(cls, text: str, language: str = "python") -> Code:
        self = super().__new__(cls, text)
        self.language = language
        return self

    def _repr_html_(self) -> str | None:
        try:
            from pygments import formatters, highlight, lexers, util
        except ImportError:
            return super()._repr_html_()
        try:
            lexer = lexers.get_lexer_by_name(self.language)
        except util.ClassNotFound:
            return super()._repr_html_()
        return highlight(self, lexer, formatters.HtmlFormatter(noclasses=True))


class Picture(str):
    """A graph in Graphviz's DOT language, which notebooks draw if ``dot`` is installed."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_svg_(self) -> str | None:
        if (program := shutil.which("dot")) is None:
            return None
        done = subprocess.run(
            [program, "-Tsvg"],
            input=self,
            capture_output=True,
            encoding="utf-8",
            timeout=_LONGEST_LAYOUT,
            check=True,
        )
        return done.stdout


def table(rows: Sequence[Sequence[Any]], right: int = 0) -> list[str]:
    """Lines with aligned columns, of which the first `right` are set flush right."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return [
        "  ".join(
            cell.rjust(width) if k < right else cell.ljust(width)
            for k, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in cells
    ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."

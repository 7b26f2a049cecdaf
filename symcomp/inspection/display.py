"""Strings that show themselves well in terminals and notebooks."""

from __future__ import annotations

import html
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symcomp.ops.notation import printable

Row = Sequence[str]

_LONGEST_LAYOUT = 30  # seconds
_PLAIN_BRANCHES = str.maketrans("├└│─", "|`|-")


class Report(str):
    """Text that a prompt shows as it is, without quotes."""

    __repr__ = str.__str__
    markup = ""

    def _repr_html_(self) -> str | None:
        return self.markup or f"<pre>{html.escape(self)}</pre>"


class Code(Report):
    """Source code, highlighted in notebooks if Pygments is installed."""

    language: str

    def __new__(cls, text: str, language: str = "python") -> Code:
        self = super().__new__(cls, text)
        self.language = language
        return self

    def _repr_html_(self) -> str | None:
        try:
            from pygments import formatters, highlight, lexers

            lexer = lexers.get_lexer_by_name(self.language)
        except (ImportError, ValueError):  # the second is for a language that it lacks
            return super()._repr_html_()
        return highlight(self, lexer, formatters.HtmlFormatter(noclasses=True))


class Picture(str):
    """A graph in Graphviz's DOT language, which notebooks draw if ``dot`` is installed."""

    __repr__ = str.__str__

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


class Table(NamedTuple):
    """As text, the first `right` columns are set flush right. With None, none is aligned."""

    title: str
    header: Row
    rows: list[Row]
    right: int | None = 0

    def lines(self) -> Iterator[str]:
        if self.right is None or not self.rows:
            yield from ("  ".join([x, *filter(None, rest)]) for x, *rest in self.rows or [["none"]])
            return
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows)]
        for row in self.header, *self.rows:
            cells = enumerate(zip(row, widths))
            yield "  ".join(x.rjust(n) if k < self.right else x.ljust(n) for k, (x, n) in cells)

    def markup(self) -> str:
        def cell(tag: str, k: int, text: str) -> str:
            side = "right" if k < (self.right or 0) else "left"
            return f'<{tag} style="text-align: {side}; white-space: pre">{_as_code(text)}</{tag}>'

        rows = [("th", self.header), *(("td", row) for row in self.rows or [["none"]])]
        body = ("".join(cell(tag, k, x) for k, x in enumerate(row)) for tag, row in rows)
        return f"<h4>{self.title}</h4><table><tr>{'</tr><tr>'.join(body)}</tr></table>"


def report(heading: str, tables: Sequence[Table]) -> Report:
    """Tables, which print as text and are HTML in a notebook."""
    lines = [heading]
    for table in tables:
        lines += ["", table.title, *(f"  {line}".rstrip() for line in table.lines())]
    text = Report("\n".join(map(printable, lines)))
    text.markup = "\n".join([f"<p>{_as_code(heading)}</p>", *(x.markup() for x in tables)])
    return text


def _as_code(text: str) -> str:
    """In any other element, a notebook would typeset what stands between dollar signs."""
    return f"<code>{html.escape(printable(text))}</code>" if text else ""


def encodable(text: str, file: object) -> str:
    """`text` in characters that `file` can take. On Windows, a pipe is seldom in UTF-8."""
    encoding = getattr(file, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return text.translate(_PLAIN_BRANCHES).encode(encoding, "backslashreplace").decode(encoding)
    return text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."

"""`dprint`, `pprint` and `draw`: a graph as a tree, as formulas and as a picture."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any


def dprint(
    graph: Any, *, depth: int | None = None, rewritten: bool | None = None, file: Any = None
) -> str | None:
    """Prints a graph as a tree, with each operation's type and line.

    Parameters
    ----------
    graph : variable, a list or dict of them, or a compiled function
    depth : int
        Leaves out the operations that are further than this from the results.
    rewritten : bool
        Whether to show the graph after rewriting. By default only a function's is.
    file : file or "str"
        Where to print. With "str", the text is returned instead. A file that cannot encode the
        tree gets branches of ASCII, and escapes in names.
    """
    from symcomp.inspection import display, outline, tree

    text = tree.tree(outline.Outline(graph, rewritten), None if depth == -1 else depth)
    if file == "str":
        return display.Report(text)
    print(display.encodable(text, sys.stdout if file is None else file), file=file)
    return None


def pprint(graph: Any, *, rewritten: bool | None = None) -> str:
    """A graph as formulas, in which a repeated or long part gets a line of its own.

    The parameters are those of `dprint`.
    """
    from symcomp.inspection import display, formulas, outline

    return display.Report(formulas.formulas(outline.Outline(graph, rewritten)))


def draw(
    graph: Any, path: str | os.PathLike[str] | None = None, *, rewritten: bool | None = None
) -> str:
    """A graph in Graphviz's DOT language. Notebooks show it as a picture if ``dot`` is installed.

    It is also written to `path`, if given: as SVG if that ends in ".svg", else as DOT. The other
    parameters are those of `dprint`.
    """
    from symcomp.inspection import outline, picture

    drawn = picture.picture(outline.Outline(graph, rewritten))
    if path is not None:
        text = drawn._repr_svg_() if Path(path).suffix.lower() == ".svg" else drawn
        if text is None:
            raise FileNotFoundError("writing SVG needs Graphviz's dot program on the PATH")
        Path(path).write_text(text, encoding="utf-8")
    return drawn


debugprint, pp = dprint, pprint  # Theano's names

"""Makes docs/api.md from the docstrings. Run as a script, it writes the page."""

import inspect
import re
from collections import defaultdict
from pathlib import Path

from public_names import CLASSES, MODULES, exports, members, parameters

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
INTRODUCTION = """# API reference

The names on this page are public, and keep their signatures. All others are internal. Names that
are listed together take the same arguments. "Also here" lists a module's submodules and constants,
and names that are described elsewhere on the page or by NumPy. The examples assume
`import numpy as np, symcomp as sc, symcomp.tensor as st`.
The [bridges to PyMC and PyTensor](pymc.md) have a page of their own.
`python tests/support/api_reference.py` makes the page from the docstrings."""
# What many docstrings say but for their own name, and the words for all of them.
FAMILIES = {
    r"Elementwise, as ``numpy\.\w+``\.": "Elementwise, as in NumPy.",
    r"See `symcomp\.tensor\.\w+`\.": "The function of that name in `symcomp.tensor`.",
}
# Theano's spellings, which NumPy would not explain.
NOT_NUMPYS = {"eq", "neq", "lt", "le", "gt", "ge", "sqr"}


def markdown(docstring):
    """A docstring in NumPy's style, with its parameters as a list."""
    text, *sections = re.split(r"\n+(\w+)\n-{3,}\n", docstring.replace("``", "`"))
    for title, body in zip(sections[::2], sections[1::2]):
        items = re.sub(r"\n +", " ", re.sub(r"(?m)^(\S.*)\n +", r"\1. ", body))
        if title in ("Parameters", "Attributes"):
            text += "\n\n" + re.sub(r"(?m)^([\w*, ]+?)(?: :|\.) ", r"- `\1`: ", items)
        else:
            text += f"\n\n```\n{body}\n```" if title == "Examples" else f"\n\n{title}: {items}"
    return text


def entries(things, prefix="", are_methods=False):
    """A table of what one line describes, then a section for each of the others."""
    names = defaultdict(list)
    for name, thing in things.items():
        text = inspect.getdoc(thing)
        for pattern, words in FAMILIES.items():
            text = words if re.fullmatch(pattern, text) and name not in NOT_NUMPYS else text
        names[parameters(thing, are_methods), text].append(prefix + name)
    rows, sections = [], []
    for (signature, text), (first, *others) in names.items():
        title = ", ".join(f"`{name}`" for name in [first + signature, *others])
        if "\n" in text:
            sections.append(f"### `{first}`\n\n{title}\n\n{markdown(text)}")
        else:
            rows.append(f"| {title} | {markdown(text)} |")
    return ["\n".join(["| Name | Meaning |", "|---|---|", *rows])] * bool(rows) + sections


def page():
    blocks, described = [INTRODUCTION], [kind for _, kind in CLASSES.values()]
    for module in MODULES:
        new = {
            name: thing
            for name, thing in exports(module).items()
            if callable(thing) and thing.__module__.startswith("symcomp") and thing not in described
        }
        described += new.values()
        others = ", ".join(f"`{name}`" for name in exports(module) if name not in new)
        blocks += [f"## `{module.__name__}`", f"Also here: {others}." * bool(others), *entries(new)]
    for holder, (title, kind) in CLASSES.items():
        own = {name: member for name, member in members(kind).items() if member.__doc__}
        blocks += [f"## {title}", markdown(inspect.getdoc(kind)), *entries(own, f"{holder}.", True)]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

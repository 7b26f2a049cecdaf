"""Identifiers for generated code, as close to the user's names as Python allows."""

from __future__ import annotations

import builtins
import keyword
import re
import unicodedata
from collections.abc import Hashable, Iterable

from symcomp.graph.dtypes import NAMES as DTYPE_NAMES
from symcomp.graph.node import Node
from symcomp.lowering.elements import Buffer
from symcomp.ops.scalar_table import SCALARS

_ALWAYS_RESERVED = frozenset(
    [*keyword.kwlist, *dir(builtins), *DTYPE_NAMES, *SCALARS, "boolean", "inf", "nan", "run"]
)
_NOUNS = {
    "add": "total", "sum": "total", "subtract": "difference", "divide": "ratio",
    "multiply": "product", "scale": "product", "matmul": "product", "prod": "product",
    "max": "highest", "min": "lowest", "where": "chosen", "sqrt": "root",
    "placeholder": "argument", "polynomial": "at", "load": "element", "cast": "value",
    "concatenate": "joined", "larger": "bound", "smaller": "bound", "output": "value",
}


class Names:
    """Gives each thing one name, different from all others and from the `reserved` ones."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.taken = {*_ALWAYS_RESERVED, *reserved}
        self.given: dict[Hashable, str] = {}
        self.suffixes: dict[str, int] = {}

    def fresh(self, wish: str) -> str:
        name = stem = identifier(wish)
        while name in self.taken:
            self.suffixes[stem] = self.suffixes.get(stem, 0) + 1
            name = f"{stem}_{self.suffixes[stem]}"
        self.taken.add(name)
        return name

    def of(self, thing: Hashable, wish: str) -> str:
        if thing not in self.given:
            self.given[thing] = self.fresh(wish)
        return self.given[thing]

    def buffer(self, buffer: Buffer) -> str:
        storage = buffer.storage
        named = storage.source and storage.source.name
        if named and storage.hint == "partial":
            named += "_partial"
        return self.of(storage, named or storage.hint or noun(storage.source))


def noun(node: Node | None) -> str:
    """A word for a value that the user has not named."""
    return "value" if node is None else node.name or _NOUNS.get(node.op.label, node.op.label)


def identifier(text: str) -> str:
    # Python compares identifiers in this normal form, so two spellings could otherwise collide.
    letters = unicodedata.normalize("NFKC", text[:40])
    name = "".join(c if f"a{c}".isidentifier() else "_" for c in letters)
    name = re.sub("_+", "_", name).strip("_") or "value"
    return name if name.isidentifier() else f"v{name}"

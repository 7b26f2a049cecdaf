"""Identifiers for generated code, as close to the user's names as Python allows."""

from __future__ import annotations

import builtins
import keyword
import os
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence

from symcomp.graph.dtypes import NAMES as DTYPE_NAMES
from symcomp.graph.dtypes import is_float
from symcomp.graph.node import BUNDLE, Node
from symcomp.loops.elements import Buffer
from symcomp.ops.scalar_table import SCALARS

_ALWAYS_RESERVED = frozenset(
    [*keyword.kwlist, *dir(builtins), *DTYPE_NAMES, *SCALARS, "boolean", "inf", "nan", "run"]
)
# fmt: off
_NOUNS = {
    "add": "total", "sum": "total", "subtract": "difference", "divide": "ratio",
    "multiply": "product", "scale": "product", "matmul": "product", "prod": "product",
    "max": "highest", "min": "lowest", "where": "chosen", "sqrt": "root",
    "placeholder": "argument", "polynomial": "at", "load": "element", "cast": "value",
    "concatenate": "joined", "larger": "bound", "smaller": "bound", "output": "value",
    "broadcast": "filled", "scatter": "scattered", "gather": "picked", "pad": "padded",
    "carry": "state", "less": "is_less", "less_equal": "is_at_most", "equal": "is_equal",
    "not_equal": "differs", "negative": "negated", "maximum": "larger", "minimum": "smaller",
    "bitwise_and": "both", "bitwise_or": "either", "absolute": "magnitude", "slice": "part",
    "reshape": "reshaped", "transpose": "transposed", "exp": "exponential", "log": "logarithm",
    "sin": "sine", "cos": "cosine", "power": "raised", "stretch": "stretched", "shrink": "total",
    "load_if": "neighbor", "multiply_add": "total", "filled": "part",
}
# fmt: on

# Functions whose result is best called after their operand, as in exp_rate.
_PREFIXES = frozenset([*SCALARS, "sum", "prod", "max", "min", "cholesky"])


class Names:
    """Gives each thing one name, different from all others and from the `reserved` ones."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.reserved = _ALWAYS_RESERVED.union(reserved)
        self.taken = set(self.reserved)
        self.given: dict[Hashable, str] = {}
        self.suffixes: dict[str, int] = {}

    def inside(self, outer: Iterable[Hashable]) -> Names:
        """The names in another function, which knows only these `outer` things."""
        inner = Names(self.reserved)
        inner.given = {thing: self.given[thing] for thing in outer}
        inner.taken.update(inner.given.values())
        return inner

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

    def values_in(self, buffers: Iterable[Buffer]) -> dict[Node, str]:
        """The name of each value that one of these buffers holds whole, for use in formulas."""
        return {
            node: self.given[buffer]
            for buffer in buffers
            for node in (buffer.source if buffer.hint is None else None, buffer.outcome)
            if node is not None and node.dtype != BUNDLE and buffer in self.given
        }

    def buffer(self, buffer: Buffer) -> str:
        storage = buffer.storage
        if storage in self.given:
            return self.given[storage]
        named = storage.source and storage.source.name
        if storage.hint == "partial":
            named = f"{noun(storage.source)[:30]}_parts"
        elif storage.result is not None:
            named = named or f"output{storage.result}"
        word = _part_name if storage.shape else noun
        return self.of(storage, named or storage.hint or word(storage.source))


def noun(node: Node | None) -> str:
    """A word for a value that the user has not named."""
    if node is None:
        return "value"
    if node.name:
        return node.name
    label = node.op.label
    if node.dtype == "bool" and node.shape and node.origin and node.origin.in_gradient:
        return "mask"
    if label == "polynomial" and not node.free:
        return "count"
    if len(node.inputs) == 1 and node.inputs[0].name and label in _PREFIXES:
        return f"{label}_{node.inputs[0].name}"
    return _NOUNS.get(label, label)


def _part_name(node: Node | None) -> str:
    """For an array that is on the way to one of the user's, as ``scores_product`` is."""
    if node is None or node.name or node.origin is None:
        return noun(node)
    whole = (node.origin.site.target[0] or node.origin.site.function).removesuffix("_out")
    return f"{whole}{'_grad' * node.origin.in_gradient}_{noun(node)}"


def kernel_name(sources: Sequence[Node], *, copies: bool = False) -> str:
    """After the function that computes most of a kernel's values, and the last of those."""
    if copies:
        return f"copy_{_part_name(sources[-1] if sources else None)}"
    by_topic: dict[str, list[Node]] = {}
    # Beside real work, indices and masks are only there to serve it.
    for node in reversed([x for x in sources if is_float(x.dtype)] or sources):
        by_topic.setdefault(_topic(node), []).append(node)
    topic, own = max(by_topic.items(), key=lambda item: len(item[1]))
    last = next((node for node in own if node.name), own[0])
    if not topic:
        return f"compute_{_part_name(last)}"
    is_plain = noun(last).startswith(topic) or (topic.endswith("_grad") and last.dtype != "bool")
    return topic if is_plain else f"{topic}_{noun(last)}"


def _topic(node: Node) -> str:
    """The function of the user's, or of `symcomp.nn`, that a value comes from."""
    if node.origin is None:
        return ""
    callee, name = node.origin.site.callee, node.origin.site.function
    if callee and os.path.dirname(callee.co_filename).endswith(f"{os.sep}nn"):
        name = callee.co_name
    return name + "_grad" * node.origin.in_gradient if name.isidentifier() else ""


def identifier(text: str) -> str:
    # Python compares identifiers in this normal form, so two spellings could otherwise collide.
    letters = unicodedata.normalize("NFKC", text[:40])
    name = "".join(c if f"a{c}".isidentifier() else "_" for c in letters)
    name = re.sub("_+", "_", name).strip("_") or "value"
    return name if name.isidentifier() else f"v{name}"

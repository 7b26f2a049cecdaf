"""What a module says to callers that do not come through symcomp: its name and its errors."""

from __future__ import annotations

import keyword

from symcomp.backends.executor import CompiledExecutor
from symcomp.backends.source.names import identifier
from symcomp.graph.checks import Require, literal_text
from symcomp.loops.statements import Check


def public_name(wish: str | None) -> str:
    """A function's own name, if Python allows that. It may be one that the code uses as well."""
    wish = wish or "function"
    name = wish if wish.isidentifier() and wish.isascii() else identifier(wish)
    return name + "_" * (keyword.iskeyword(name) or name.startswith("__"))


def wording(executor: CompiledExecutor, check: Check) -> tuple[str, str] | None:
    """The class and the message of a check's error. A variant's guard has none."""
    note = executor.note_for(check)
    node = executor.requirements[note] if isinstance(note, int) else check.source
    if node is None:
        return None
    assert isinstance(node.op, Require)
    quote = f"\n  {node.origin.quote()}" if node.origin and isinstance(note, int) else ""
    return node.op.error, node.op.message + literal_text(quote)

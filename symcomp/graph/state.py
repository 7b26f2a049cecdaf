"""The storage behind a shared variable."""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from symcomp.graph.leaves import Input
from symcomp.graph.node import Identity, Node

_order = itertools.count()
_living: weakref.WeakSet[State] = weakref.WeakSet()


class State(Identity):
    """The identity of an input whose value is kept between calls.

    `value` is a C-ordered array that nothing else refers to, on the host or on a device. It is
    replaced, never written to, so a reader needs no lock. Calls that update it hold `lock`, and
    take their locks in increasing `rank`. `advance` gives the update that every function which
    reads the state applies unasked; it is a function because a stored node would never be freed.
    """

    __slots__ = ("__weakref__", "advance", "lock", "rank", "value")

    def __init__(self, value: Any, advance: Callable[[Node], Node] | None = None) -> None:
        self.value, self.advance = value, advance
        self.lock, self.rank = threading.RLock(), next(_order)
        _living.add(self)

    def on_host(self) -> Any:
        value = self.value
        return value.get() if hasattr(value, "get") else value


def state_of(node: Node) -> State | None:
    op = node.op
    return op.identity if isinstance(op, Input) and isinstance(op.identity, State) else None


def _renew_locks() -> None:
    for state in _living:
        state.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)

"""The storage behind shared variables, which are read and replaced all at once.

Python runs a signal handler, or another thread, only between bytecodes. So whatever must not be
torn is one call of a builtin, which iterates in C.
"""

from __future__ import annotations

import itertools
import operator
import sys
import threading
import weakref
from _thread import RLock
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph.forking import after_fork, storing
from symcomp.graph.gpu_arrays import on_host
from symcomp.graph.leaves import Input
from symcomp.graph.node import Identity, Node

_order = itertools.count()
_living: weakref.WeakValueDictionary[int, State] = weakref.WeakValueDictionary()
_moments: dict[int, weakref.ref[_Moment]] = {}  # of the pickle that each thread is writing
_value, _VALUE = operator.attrgetter("value"), itertools.repeat("value")


class State(Identity):
    """The identity of an input whose value is kept between calls.

    `value` is a C-ordered array that nothing else refers to, on the host or on a device. It is
    never written to while a reader has it, so one needs `storing` only to take it. Calls hold
    `lock`, and take their locks in increasing `rank`. `advance` gives the update that every
    function which reads the state applies unasked; it is a function because a stored node would
    never be freed.
    """

    __slots__ = ("__weakref__", "advance", "lock", "rank", "value")

    def __init__(self, value: Any, advance: Callable[[Node], Node] | None = None) -> None:
        self.value, self.advance = value, advance
        self.lock, self.rank = RLock(), next(_order)
        _living[self.rank] = self

    def on_host(self) -> Any:
        return on_host(values_of([self])[self])

    def assign(self, value: Any) -> None:
        """Replaces the value, between two calls."""
        updating(lambda: [value], [], [self], len)()


class Rows(NamedTuple):
    """A new value: `array` with `values` at `places`, which count along its first few axes."""

    array: Any
    places: np.ndarray
    values: np.ndarray

    def references(self) -> int:
        return sys.getrefcount(self.array)

    def target(self, state: State) -> np.ndarray:
        """The array to write to, which is a copy if anything but the state can see the old one."""
        is_alone = self.references() == _OWN_REFERENCES + 1 and self.array is state.value
        if is_alone and type(self.array) is np.ndarray and self.array.flags.owndata:
            return self.array
        return np.array(on_host(self.array))


_OWN_REFERENCES = Rows(np.empty(0), np.empty(0), np.empty(0)).references()  # Pythons differ


def _store_with_rows(states: Collection[State], new: list[Any]) -> None:
    arrays = [x.target(state) if type(x) is Rows else x for state, x in zip(states, new)]
    writes = [
        (array.reshape(-1, *x.values.shape[1:]), x.places, x.values)
        for array, x in zip(arrays, new)
        if type(x) is Rows
    ]
    _kept = [*map(_value, states)]
    replacing = map(setattr, states, _VALUE, arrays)
    any(itertools.chain(itertools.starmap(operator.setitem, writes), replacing))


def state_of(node: Node) -> State | None:
    op = node.op
    return op.identity if isinstance(op, Input) and isinstance(op.identity, State) else None


def updating(
    run: Callable[..., list[Any]],
    read: Iterable[State],
    written: Collection[State],
    arrange: Callable[[list[Any]], Any],
) -> Callable[..., Any]:
    """Wraps `run`, whose last results are the new values of `written`, to store all or none.

    Calls that have a state in common take turns. Each returns what `arrange` makes of its results.
    """
    locks = [state.lock for state in sorted({*read, *written}, key=lambda state: state.rank)]
    if not locks:
        return lambda *args, **kwargs: arrange(run(*args, **kwargs))
    acquire, release, compress = RLock.acquire, RLock.release, itertools.compress
    updates, in_order = slice(-len(written), None), [*locks, storing]

    def call(*args: Any, **kwargs: Any) -> Any:
        held: list[bool] = []
        releases = map(release, compress(in_order, held))  # lazy, to free what is held by then
        try:
            held.extend(map(acquire, locks))
            results = run(*args, **kwargs)
            if written:
                if _moments:  # a pickler that is kept open must see this thread's later work
                    _moments.pop(threading.get_ident(), None)
                if Rows in map(type, new := results[updates]):
                    held.extend(map(acquire, [storing]))
                    _store_with_rows(written, new)
                    del new, results[updates]  # the next call must find the arrays free
                else:
                    _kept = [*map(_value, written)]  # freeing an array can run Python code
                    any(map(setattr, written, _VALUE, new))
            any(releases)
        finally:
            any(releases)
        return arrange(results)

    return call


def values_of(states: Collection[State]) -> dict[State, Any]:
    """The value of each state, all from between the same two calls. This waits for no call."""
    steps = map(RLock.acquire, [storing]), map(_value, states), map(RLock.release, [storing])
    return dict(zip(states, [*itertools.chain(*steps)][1:-1]))


class Pickled:
    """Becomes a state's array in a pickle or a deep copy, where all are of the same moment.

    A pickler meets states one by one, but reduces any object only once. So each array follows one
    `_Beginning`, whose reduction tells that a new pickle has begun.
    """

    def __init__(self, state: State, is_due: bool = False) -> None:
        self.state, self.is_due = state, is_due

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_due:
            return operator.getitem, ((_BEGINNING, Pickled(self.state, is_due=True)), 1)
        moment = (found := _moments.get(threading.get_ident())) and found()
        value = (moment.values if moment else {}).get(self.state)
        return np.asarray, (self.state.on_host() if value is None else on_host(value),)


class _Moment:
    """The values of all states. The pickler's memo keeps it for as long as it is needed."""

    def __init__(self) -> None:
        self.values = values_of(_living_states())
        _moments[threading.get_ident()] = weakref.ref(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, ()


class _Beginning:
    def __reduce__(self) -> tuple[Any, ...]:
        return bool, (_Moment(),)


_BEGINNING = _Beginning()


def _living_states() -> list[State]:
    return [state for reference in _living.valuerefs() if (state := reference())]


@after_fork
def _free_locks() -> None:
    """A thread that held a lock at a fork does not exist in the child."""
    for state in _living_states():
        if state.lock.acquire(blocking=False):
            state.lock.release()
        else:
            state.lock._at_fork_reinit()  # type: ignore[attr-defined]

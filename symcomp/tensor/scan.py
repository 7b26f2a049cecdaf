"""Theano's loops: `scan` with its taps and shared updates, and the simpler forms built on it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.containers import is_container, listed
from symcomp.graph.marks import Mark
from symcomp.graph.node import Node, Size, checked
from symcomp.graph.state import state_of
from symcomp.ops import views
from symcomp.ops.indexing import row
from symcomp.tensor.broadcasting import named, term
from symcomp.tensor.control import LoopBuilder, settle, step_count, until
from symcomp.tensor.substitution import new_values, pairs_of
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms.bodies import substitute_apart
from symcomp.transforms.exposing import expose


class _Sequence(NamedTuple):
    array: Node
    taps: list[int]

    @property
    def length(self) -> Size:
        """The number of steps at which every tap lies inside the array."""
        reach = max(0, *self.taps) - min(0, *self.taps)
        return sizes.maximum(sizes.subtract(self.array.shape[0], reach), 0)

    def tapped(self, steps: Size, backwards: bool) -> list[Node]:
        """For each tap, an array that holds its value at each step."""
        starts = [tap - min(0, *self.taps) for tap in self.taps]
        if backwards:
            lasts = (sizes.add(start - 1, self.length) for start in starts)
            return [views.cut(self.array, 0, last, steps, -1) for last in lasts]
        return [views.cut(self.array, 0, at, steps) if at else self.array for at in starts]


class _Recurrence(NamedTuple):
    """An output that is fed back. `history` is its values before the first step, oldest first."""

    history: list[Variable]
    taps: list[int]


class _Returned(NamedTuple):
    outputs: list[Variable]
    updates: list[tuple[Any, Any]]
    condition: Variable | None


def scan(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Any = None,
    go_backwards: bool = False,
    *,
    return_updates: bool = True,
    return_list: bool = False,
    name: str | None = None,
    truncate_gradient: int = -1,
    strict: bool = False,
    mode: Any = None,
    profile: Any = False,
    allow_gc: bool | None = None,
) -> Any:
    """Applies `fn` step after step, as a native loop, and stacks what it returns.

    Parameters
    ----------
    fn : callable
        Takes the rows of the sequences, then the earlier values of the outputs, then the
        non-sequences. Returns its outputs and, optionally, a dict of updates to shared variables
        and an `until`. It may use variables from outside.
    sequences : variable, ``dict(input=x, taps=[-1, 0, 2])``, or a list of them
        Read row by row. Without `n_steps`, the shortest sets the number of steps.
    outputs_info : list
        For each output: None if it is not fed back, its value before the first step, or
        ``dict(initial=x, taps=[-2, -1])``, where `x` stacks the earlier values, oldest first.
    non_sequences : variable or list
        Handed to every step as they are.
    n_steps : int or integer scalar, optional
        The number of steps, or the most if `fn` returns an `until`.
    go_backwards : bool
        Reads the sequences from their ends. Outputs are stacked in the order of the steps.
    return_updates, return_list : bool
        Whether to return the updates too, and whether a single output comes in a list.
    name : str
        Names the output, if there is only one.
    truncate_gradient, strict, mode, profile, allow_gc
        Accepted for PyTensor's sake. `truncate_gradient` must be -1; the others change nothing.

    Returns
    -------
    outputs, updates
        The stacked outputs, and each shared variable's last value, for ``function(updates=)``.

    Examples
    --------
    >>> powers, updates = sc.scan(lambda last: 2 * last, outputs_info=st.ones(()), n_steps=3)
    >>> powers.eval()
    array([2., 4., 8.])
    """
    if truncate_gradient != -1:
        raise NotImplementedError("scan does not truncate gradients; use stop_gradient in the step")
    if go_backwards not in (True, False):
        raise TypeError(f"go_backwards must be True or False, not {go_backwards!r}")
    read = [_as_sequence(x) for x in _as_list(sequences)]
    recurrences = [_as_recurrence(x) for x in _as_list(outputs_info)]
    fixed = [as_tensor(x) for x in _as_list(non_sequences)]
    steps, witnesses = _steps(read, n_steps)
    arrays = [array for x in read for array in x.tapped(steps, go_backwards)]
    while True:
        builder = LoopBuilder(steps, [*witnesses, *(x._node for x in fixed)])
        rows = [builder.row(array) for array in arrays]
        fed = {k: r for k, r in enumerate(recurrences) if r is not None}
        windows = {k: [builder.carry(x, _label(k, x)) for x in r.history] for k, r in fed.items()}
        earlier = [windows[k][tap] for k, r in fed.items() for tap in r.taps]
        with builder.body():
            outputs, updates, condition = _sort_returned(fn(*rows, *earlier, *fixed))
        if recurrences and len(recurrences) != len(outputs):
            raise ValueError(
                f"the step returns {len(outputs)} outputs, but outputs_info has "
                f"{len(recurrences)} entries; give None for each output that is not fed back"
            )
        firsts = {k: settle(r.history[-1], outputs[k]) for k, r in fed.items()}
        if not (changed := [k for k, r in fed.items() if firsts[k] is not r.history[-1]]):
            break
        for k in changed:
            recurrences[k] = _Recurrence([firsts[k]], [-1])

    if updates and not return_updates:
        raise ValueError("the step updates shared variables, so scan needs return_updates=True")
    body = _Returned(outputs, updates, condition)
    outputs, updates, condition = _carry_shared(builder, body, [*rows, *fixed])
    nexts = []
    for k, window in windows.items():
        outputs[k] = builder.as_next(window[-1], outputs[k])
        nexts += [*window[1:], outputs[k]]
    finals, traces = builder.finish([*nexts, *(x for _, x in updates)], outputs, condition)
    if name is not None and len(traces) == 1:
        traces[0].name = name
    results = traces if return_list or len(traces) > 1 else traces[0] if traces else None
    last_values = dict(zip((shared for shared, _ in updates), finals[len(nexts) :]))
    return (results, last_values) if return_updates else results


def _as_list(items: Any) -> list[Any]:
    return [] if items is None else listed(items) if is_container(items) else [items]


def _label(position: int, first: Variable) -> str:
    return f"output {position} of the scan" + (f" ({first.name})" if first.name else "")


def _with_taps(entry: Any, key: str, default: int) -> tuple[Any, list[int]]:
    """The value and the taps of an entry of `sequences` or `outputs_info`."""
    if not isinstance(entry, Mapping):
        return entry, [default]
    if unknown := entry.keys() - {key, "taps"}:
        raise ValueError(f"scan expects the keys {key!r} and 'taps', not {unknown.pop()!r}")
    taps = [operator.index(tap) for tap in _as_list(entry.get("taps"))]
    if taps and entry.get(key) is None:
        raise ValueError(f"the taps {taps} need a value under {key!r}")
    return entry.get(key), taps or [default]


def _as_sequence(entry: Any) -> _Sequence:
    value, taps = _with_taps(entry, "input", 0)
    array = as_tensor(value)
    if not array.ndim:
        raise TypeError(f"the sequence {array} is a scalar; pass it in non_sequences")
    return _Sequence(array._node, taps)


def _as_recurrence(entry: Any) -> _Recurrence | None:
    value, taps = _with_taps(entry, "initial", -1)
    if value is None:
        return None
    if max(taps) >= 0:
        raise ValueError(f"the taps of an output look back, so they must be negative, not {taps}")
    first, depth = as_tensor(value), -min(taps)
    if taps == [-1]:
        return _Recurrence([first], taps)
    if not first.ndim:
        raise TypeError(f"the taps {taps} need {depth} initial rows, but {first} is a scalar")
    stacked, length = first._node, first._node.shape[0]
    message = f"the taps {taps} need {depth} initial rows, but {named(stacked)} has {{0}}"
    enough = require((term(length) >= depth).node, ValueError, message, length)
    return _Recurrence([Variable(row(checked(stacked, enough), k)) for k in range(depth)], taps)


def _steps(read: Sequence[_Sequence], n_steps: Any) -> tuple[Size, list[Node | None]]:
    """The number of steps, and the checks to pass before the first."""
    witnesses: list[Node | None] = [x.array for x in read]
    if n_steps is None:
        if not read:
            raise ValueError("scan needs sequences or n_steps")
        steps = read[0].length
        for x in read[1:]:
            steps = sizes.minimum(steps, x.length)
        return steps, witnesses
    steps, checks = step_count(n_steps, "n_steps")
    for x in read:
        message = f"the scan has {{0}} steps, but {named(x.array)} has rows for only {{1}}"
        enough = term(steps) <= term(x.length)
        checks.append(require(enough.node, ValueError, message, steps, x.length))
    return steps, [*witnesses, *checks]


def _sort_returned(returned: Any) -> _Returned:
    """Tells apart the outputs, the updates and the condition, which may come in any order."""
    outputs, updates, conditions = [], [], []
    for item in [returned] if _is_updates(returned) else _as_list(returned):
        if _is_updates(item):
            updates += pairs_of(item)
            continue
        for value in _as_list(item):
            if isinstance(value, until):
                conditions.append(value.condition)
            else:
                outputs.append(as_tensor(value))
    if len(conditions) > 1:
        raise ValueError("a step may return only one until; join the conditions with |")
    return _Returned(outputs, updates, conditions[0] if conditions else None)


def _is_updates(item: Any) -> bool:
    def is_update(pair: Any) -> bool:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            return False
        return isinstance(pair[0], Variable) and state_of(pair[0]._node) is not None

    return isinstance(item, Mapping) or (
        isinstance(item, list | tuple) and all(is_update(pair) for pair in item)
    )


def _carry_shared(builder: LoopBuilder, body: _Returned, given: Sequence[Variable]) -> _Returned:
    """The body, with a carry in the place of each shared variable that it updates.

    What the step was `given` is computed before the loop, from the values that they had then.
    """
    if not body.updates:
        return body
    roots = [x._node for x in (*body.outputs, body.condition) if x is not None]
    roots += new_values(body.updates).values()
    carries = {x._node: builder.carry(x, f"the shared variable {x}")._node for x, _ in body.updates}
    roots, before = expose(roots, [x._node for x in given if isinstance(x._node.op, Mark)])
    new = iter(substitute_apart(roots, carries, {*builder.parts.carries, *before}))
    outputs = [Variable(next(new), x._weak) for x in body.outputs]
    condition = None if body.condition is None else Variable(next(new))
    return _Returned(outputs, [(x, Variable(next(new))) for x, _ in body.updates], condition)


def map(
    fn: Callable[..., Any],
    sequences: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    **options: Any,
) -> Any:
    """`scan` with nothing fed back: `fn` of each row. It returns ``(outputs, updates)``."""
    return scan(fn, sequences, None, non_sequences, None, go_backwards, **options)


def reduce(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    go_backwards: bool = False,
    **options: Any,
) -> Any:
    """`scan`, keeping only the last step of each output. There must be at least one step."""
    returned = scan(fn, sequences, outputs_info, non_sequences, None, go_backwards, **options)
    traces, *updates = returned if isinstance(returned, tuple) else [returned]
    lasts = traces[-1] if isinstance(traces, Variable) else traces and [y[-1] for y in traces]
    return (lasts, *updates) if updates else lasts


def foldl(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    **options: Any,
) -> Any:
    """`reduce` from the first row to the last."""
    return reduce(fn, sequences, outputs_info, non_sequences, False, **options)


def foldr(
    fn: Callable[..., Any],
    sequences: Any,
    outputs_info: Any,
    non_sequences: Any = None,
    **options: Any,
) -> Any:
    """`reduce` from the last row to the first."""
    return reduce(fn, sequences, outputs_info, non_sequences, True, **options)

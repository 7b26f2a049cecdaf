"""Random draws that are new at each call, and the same for a seed on every target."""

from __future__ import annotations

import copy
import operator
from typing import Any, cast

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.dtypes import as_dtype, is_float
from symcomp.graph.leaves import new_input
from symcomp.ops import views
from symcomp.tensor.axes import as_axis, as_length, result
from symcomp.tensor.broadcasting import require_equal, term
from symcomp.tensor.creation import counting
from symcomp.tensor.declare import SharedVariable
from symcomp.tensor.distributions import Distributions
from symcomp.tensor.draw_parameters import (
    converted,
    distribution,
    parameters,
    require_all,
    text,
    whole,
)
from symcomp.tensor.draws import drawing, tied
from symcomp.tensor.indexing import take
from symcomp.tensor.ordering import argsort, searchsorted
from symcomp.tensor.philox import Source
from symcomp.tensor.stream_state import StreamState, first_value, source_of
from symcomp.tensor.theano_names import missing_attribute
from symcomp.tensor.variable import Variable, as_tensor

__all__ = ["RandomStream"]


def __getattr__(name: str) -> Any:
    is_draw = not name.startswith("_") and hasattr(RandomStream, name)
    advice = f"st.random.RandomStream(seed).{name}" if is_draw else None
    raise missing_attribute("module 'symcomp.tensor.random'", name, advice)


class RandomStream(Distributions):
    """A source of random variables, with the arguments of ``numpy.random.Generator``.

    Each method makes a new, independent draw. A draw has one value throughout a call, gradients
    included, and another at the next call. One made in a loop's body, a vectorized function or an
    `OpFromGraph` differs at each step, lane and call of that. Parameters may be symbolic, and
    broadcast to `size`. Floats are ``config.floatX`` by default.

    Parameters
    ----------
    seed : int or sequence of ints, optional
        With a seed, copies of the stream replay it. Without one, the stream takes entropy from
        the operating system, and so does each copy and each forked process.
    """

    _draws = _spawned = 0

    def __init__(self, seed: Any = None) -> None:
        self._state = SharedVariable._of(new_input("uint64", [2], "rng", StreamState()))
        self.seed(seed)

    def __copy__(self) -> RandomStream:
        # Two streams on one state would number their draws alike.
        return copy.deepcopy(self)

    def seed(self, seed: Any = None) -> None:
        """Starts the stream afresh, also for the functions that are compiled already."""
        self._state.set_value(first_value(seed))
        self._stream_state.seeded, self._spawned = seed is not None, 0

    def spawn(self, n_children: int) -> list[RandomStream]:
        """New streams, independent of this one and of all others. They are seeded if it is."""
        if operator.index(n_children) < 0:
            raise ValueError(f"cannot spawn {n_children} streams")
        children = [RandomStream() for _ in range(n_children)]
        if self._stream_state.seeded:
            key = int(self._state.get_value()[0])
            for number, child in enumerate(children, self._spawned):
                child._state.set_value(first_value(key, [number]))
                child._stream_state.seeded = True
        self._spawned += len(children)
        return children

    @property
    def _stream_state(self) -> StreamState:
        return cast(StreamState, self._state._state)

    @drawing
    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = "int64",
        endpoint: bool = False,
    ) -> Variable:
        """Uniform from `low` up to `high`, or from 0 up to `low`. `endpoint` includes the top."""
        dtype = as_dtype(dtype)
        if is_float(dtype):
            raise TypeError(f"integers cannot have the dtype {dtype}")
        low, high = (0, low) if high is None else (low, high)
        if isinstance(high, int) and not endpoint:
            high, endpoint = high - 1, True  # 2**64 itself fits no dtype
        first, last = whole(low, "low"), whole(high, "high")
        ordered = first <= last if endpoint else first < last
        last = last if endpoint else last - 1
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        checks = [
            require_all(ordered, f"there are no integers from {text(first)} to {text(last)}"),
            require_all((first >= least) & (last <= most), f"the bounds do not fit {dtype}"),
        ]
        shape, (a, b), kept = parameters(
            size, converted(first, "uint64"), converted(last, "uint64")
        )
        return result((a + self._bits(shape).below(b - a + 1)).astype(dtype).node, *kept, *checks)

    @drawing
    def categorical(self, p: Any, size: Any = None) -> Variable:
        """An index along the last axis of `p`, which holds probabilities that sum to 1."""
        running = distribution(p).cumsum(-1)
        shape, [total], kept = parameters(size, running[..., -1]._node)
        level = result((total * self._bits(shape).first.uniform("float64")).node, *kept)
        if running.ndim == 1:
            return searchsorted(running, level, side="right")
        return (running <= level[..., None]).sum(-1)

    @drawing
    def permutation(self, x: Any, axis: int = 0) -> Variable:
        """`x` shuffled along an axis. An integer stands for ``arange(x)``."""
        items = _population(x)
        axis = as_axis(axis, items._node)
        order = result(self._order(items._node.shape[axis])._node, items._node)
        return take(items, order, axis) if as_tensor(x).ndim else order

    @drawing
    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0
    ) -> Variable:
        """Items of `a`, or of ``arange(a)``, picked with the probabilities `p` or else evenly."""
        items = _population(a)
        axis = as_axis(axis, items._node)
        count, kept = items._node.shape[axis], [items._node]
        if p is not None:
            p = as_tensor(p)
            if p.ndim != 1:
                raise ValueError(f"the probabilities {p} must be a vector")
            message = "there are {0} items to choose from, but {1} probabilities"
            p = result(p._node, require_equal(count, p._node.shape[0], message))
        if not replace:
            picks = self._distinct(count, size, p)
        elif p is None:
            picks = self.integers(items.shape[axis], size=size)
        else:
            picks = self.categorical(p, size)
        return take(items, picks, axis) if as_tensor(a).ndim else result(picks._node, *kept)

    def _distinct(self, count: Any, size: Any, p: Variable | None) -> Variable:
        shape, _, kept = parameters(size)
        if p is None:
            order, possible = self._order(count), count
        else:
            # Of exponential clocks with these rates, each rings first in proportion to its rate.
            rates = distribution(p)
            order = argsort(self.exponential(size=rates.shape, dtype="float64") / rates)
            possible = (rates > 0).sum()._node
        wanted = sizes.product(shape)
        message = "cannot choose {0} distinct items from {1}"
        check = require(
            (term(wanted) <= term(possible)).node, ValueError, message, wanted, possible
        )
        picks = views.reshape(views.cut(order._node, 0, 0, wanted), shape)
        return result(picks, check, *kept)

    def _order(self, count: Any) -> Variable:
        return argsort(Variable(self._bits((count,)).first.joined().node))

    def _source(self) -> Source:
        """The source of a new draw. Philox makes the streams of any two keys independent."""
        key, time = source_of(self._state._node)
        self._draws += 1
        return Source(tied(key + (self._draws - 1)), time)


def _population(a: Any) -> Variable:
    x = as_tensor(a)
    if x.ndim:
        return x
    count, kept = as_length(x, "the number of items")
    return result(counting(count)._node, *kept)

"""Random draws that are new at each call, and the same for a seed on every target."""

from __future__ import annotations

import copy
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.dtypes import as_dtype, inexact, is_float, is_integer
from symcomp.graph.leaves import new_input
from symcomp.graph.node import Node, Shape
from symcomp.graph.settings import config
from symcomp.ops import views
from symcomp.ops.formula import Term
from symcomp.ops.reduction import reduce_all
from symcomp.tensor import samplers
from symcomp.tensor.axes import Witnesses, as_axis, as_length, as_shape, result
from symcomp.tensor.broadcasting import broadcast, broadcast_to, named, require_equal, term
from symcomp.tensor.creation import counting
from symcomp.tensor.declare import SharedVariable
from symcomp.tensor.draws import drawing, tied
from symcomp.tensor.indexing import take
from symcomp.tensor.ordering import argsort, searchsorted
from symcomp.tensor.philox import Bits, Source
from symcomp.tensor.stream_state import StreamState, first_value, source_of
from symcomp.tensor.theano_names import missing_attribute
from symcomp.tensor.variable import Variable, as_tensor

__all__ = ["RandomStream"]


def __getattr__(name: str) -> Any:
    is_draw = not name.startswith("_") and hasattr(RandomStream, name)
    advice = f"st.random.RandomStream(seed).{name}" if is_draw else None
    raise missing_attribute("module 'symcomp.tensor.random'", name, advice)


class RandomStream:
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
    def random(self, size: Any = None, dtype: Any = None) -> Variable:
        """Uniform in [0, 1)."""
        shape, _, kept = _parameters(size)
        return result(self._bits(shape).first.uniform(_float_type(dtype)).node, *kept)

    @drawing
    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None
    ) -> Variable:
        """Uniform from `low` to `high`, and differentiable by both."""
        dtype = _float_type(dtype)
        shape, (a, b), kept = _parameters(size, _cast(low, dtype), _cast(high, dtype))
        return result((a + (b - a) * self._bits(shape).first.uniform(dtype)).node, *kept)

    @drawing
    def standard_normal(self, size: Any = None, dtype: Any = None) -> Variable:
        """Normal with mean 0 and standard deviation 1."""
        shape, _, kept = _parameters(size)
        return result(self._bits(shape).normal(_float_type(dtype)).node, *kept)

    @drawing
    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None
    ) -> Variable:
        """Normal with mean `loc` and standard deviation `scale`, and differentiable by both."""
        dtype = _float_type(dtype)
        shape, (mean, spread), kept = _parameters(
            size, _cast(loc, dtype), _nonnegative(scale, dtype, "scale")
        )
        return result((mean + spread * self._bits(shape).normal(dtype)).node, *kept)

    @drawing
    def exponential(self, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Variable:
        """Exponential with mean `scale`, and differentiable by it."""
        dtype = _float_type(dtype)
        shape, [mean], kept = _parameters(size, _nonnegative(scale, dtype, "scale"))
        return result((mean * self._bits(shape).first.exponential(dtype)).node, *kept)

    @drawing
    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Variable:
        """Gamma with mean ``shape * scale``. It is differentiable by `scale` only."""
        dtype = _float_type(dtype)
        _, (k, factor), kept = _parameters(
            size, _nonnegative(shape, "float64", "shape"), _nonnegative(scale, dtype, "scale")
        )
        drawn = samplers.gamma(self._source(), Term(samplers.GammaShape()(k.node)))
        return result((factor * drawn.astype(dtype)).node, *kept)

    @drawing
    def bernoulli(self, p: Any = 0.5, size: Any = None, dtype: Any = "int64") -> Variable:
        """1 with probability `p`, else 0."""
        shape, [chance], kept = _parameters(size, _probability(p))
        success = self._bits(shape).first.uniform("float64") < chance
        return result(success.astype(as_dtype(dtype)).node, *kept)

    @drawing
    def binomial(self, n: Any, p: Any, size: Any = None, dtype: Any = "int64") -> Variable:
        """The number of successes in `n` trials. It takes about ``log2(n)`` steps."""
        if isinstance(n, int) and n == 1:
            return self.bernoulli(p, size, dtype)
        trials = _nonnegative(_whole(n, "n"), "int64", "n")
        _, parameters, kept = _parameters(size, trials, _probability(p))
        count = samplers.binomial(self._source(), *parameters)
        return result(count.astype(as_dtype(dtype)).node, *kept)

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
        first, last = _whole(low, "low"), _whole(high, "high")
        ordered = first <= last if endpoint else first < last
        last = last if endpoint else last - 1
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        checks = [
            _require_all(ordered, f"there are no integers from {_text(first)} to {_text(last)}"),
            _require_all((first >= least) & (last <= most), f"the bounds do not fit {dtype}"),
        ]
        shape, (a, b), kept = _parameters(size, _cast(first, "uint64"), _cast(last, "uint64"))
        return result((a + self._bits(shape).below(b - a + 1)).astype(dtype).node, *kept, *checks)

    @drawing
    def categorical(self, p: Any, size: Any = None) -> Variable:
        """An index along the last axis of `p`, which holds probabilities that sum to 1."""
        running = _distribution(p).cumsum(-1)
        shape, [total], kept = _parameters(size, running[..., -1]._node)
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
        shape, _, kept = _parameters(size)
        if p is None:
            order, possible = self._order(count), count
        else:
            # Of exponential clocks with these rates, each rings first in proportion to its rate.
            rates = _distribution(p)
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

    def _bits(self, shape: Shape) -> Bits:
        return self._source().bits(shape)


def _parameters(size: Any, *given: Node) -> tuple[Shape, Sequence[Term], Witnesses]:
    """The shape of a draw, its parameters in that shape, and the nodes whose checks it keeps."""
    if size is None:
        nodes = broadcast(given) if given else []
        return nodes[0].shape if nodes else (), [Term(x) for x in nodes], [*nodes]
    shape, kept = as_shape(size)
    nodes = [broadcast_to(x, shape, "the size of the draw") for x in given]
    return shape, [Term(x) for x in nodes], [*kept, *nodes]


def _float_type(dtype: Any) -> str:
    dtype = config.floatX if dtype in (None, "floatX") else as_dtype(dtype)
    if not is_float(dtype):
        raise TypeError(f"this distribution needs the dtype float32 or float64, not {dtype}")
    return dtype


def _cast(value: Any, dtype: str) -> Node:
    return as_tensor(value).astype(dtype)._node


def _text(x: Variable) -> str:
    return named(x._node)


def _require_all(holds: Variable, message: str) -> Node:
    return require(reduce_all("min", holds._node), ValueError, message)


def _nonnegative(value: Any, dtype: str, name: str) -> Node:
    x = as_tensor(value)
    check = _require_all(~(x < 0), f"{name} cannot be negative, as {_text(x)} is")
    return result(_cast(x, dtype), check)._node


def _whole(value: Any, name: str) -> Variable:
    x = as_tensor(value)
    if not is_integer(x.dtype):
        raise TypeError(f"{name} must be an integer, but {x} is {x.dtype}")
    return x


def _probability(p: Any) -> Node:
    x = as_tensor(p)
    check = _require_all((x >= 0) & (x <= 1), f"the probability {_text(x)} is not within [0, 1]")
    return result(_cast(x, "float64"), check)._node


def _distribution(p: Any) -> Variable:
    x = as_tensor(p)
    if not x.ndim:
        raise ValueError(f"the probabilities {x} need at least one dimension")
    slack = float(np.finfo(inexact(x.dtype)).eps) ** 0.5
    chances = Variable(_nonnegative(x, "float64", "a probability"))
    message = f"the probabilities {_text(x)} do not sum to 1"
    return result(chances._node, _require_all(abs(chances.sum(-1) - 1) <= slack, message))


def _population(a: Any) -> Variable:
    x = as_tensor(a)
    if x.ndim:
        return x
    count, kept = as_length(x, "the number of items")
    return result(counting(count)._node, *kept)

"""Takes the tests of the support out of a log density, so that its gradient carries no masks.

PyMC writes each term as ``switch(valid, term, -inf)``. One such value makes the whole sum `-inf`,
so the tests can be made apart from it. No sampler reads the gradient where one of them fails.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import SpecifyShape


def split_support(logp: Any, check_bounds: bool) -> tuple[Any, Any]:
    """The log density wherever it is above `-inf`, and a scalar that is false elsewhere."""

    @functools.cache
    def split(v: Any) -> tuple[Any, list[Any]]:
        if v.owner is None:
            return v, []
        op, inputs = v.owner.op, v.owner.inputs
        scalar = getattr(op, "scalar_op", None)
        if isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf:
            term, tests = split(inputs[0])
            return term, [*tests, *inputs[1:]] if check_bounds else tests
        if isinstance(scalar, ps.Switch) and any(map(_is_impossible, inputs[1:])):
            is_first = _is_impossible(inputs[2])
            term, tests = split(inputs[1 if is_first else 2])
            term = pt.second(inputs[0], term.astype(v.dtype))
            if term.type.broadcastable == v.type.broadcastable:
                return term, [*tests, pt.all(inputs[0]) if is_first else ~pt.any(inputs[0])]
        if isinstance(op, Alloc | SpecifyShape):
            term, tests = split(inputs[0])
            return op(term, *inputs[1:]), tests
        if isinstance(op, Sum | DimShuffle | MakeVector) or isinstance(scalar, ps.Add):
            terms, lists = zip(*map(split, inputs)) if inputs else ((), ())
            tests = [test for found in lists for test in found]
            if tests and isinstance(op, Sum):
                tests = [pt.all(tests) | pt.eq(inputs[0].size, 0)]
            return op(*terms), tests
        return v, []

    term, tests = split(logp)
    return term, pt.all([np.True_, *tests])


def _is_impossible(v: Any) -> bool:
    while v.owner and isinstance(v.owner.op, DimShuffle):
        [v] = v.owner.inputs
    return isinstance(v, pt.TensorConstant) and bool(np.all(v.data == -np.inf))

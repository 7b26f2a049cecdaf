"""A model's expressions as functions of one flat vector, and of what its data determines."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pytensor.compile import SharedVariable, get_mode
from pytensor.graph import FunctionGraph, graph_replace
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape

import symcomp as sc
import symcomp.tensor as st
from symcomp.pymc.support import split_support
from symcomp.pytensor.conversion import convert
from symcomp.pytensor.values import Forms

# Later rewrites serve PyTensor's own back ends, and those of loops repeat symcomp's.
REWRITES = "lower_xtensor ShapeOpt merge useless canonicalize stabilize specialize"


def compiled(inputs: Any, outputs: Any, **options: Any) -> Any:
    """PyTensor has stabilized the formulas, and our further guards would make some much slower."""
    return sc.function(inputs, outputs, stabilize=False, **options)


class Flattened:
    """A model's `density` (its log and gradient) and `others`, in terms of `point` and `data`.

    `data` are inputs for the largest parts that depend on shared variables alone. So those are
    computed once for each `set_data`, and compiled code serves data of any length.
    """

    def __init__(self, model: Any, shapes: Sequence[Any], others: Sequence[Any] = ()) -> None:
        values = [pt.tensor(dtype=v.dtype, shape=s) for v, s in zip(model.value_vars, shapes)]
        parted = split_support(model.logp(), model.check_bounds)
        outputs = _rewritten(model, [*parted, *others], values)
        ends = [0, *itertools.accumulate(math.prod(v.type.shape) for v in values)]
        self.point = st.tensor("point", dtype="float64", shape=(ends[-1],))
        parts = [
            self.point[a:b].reshape(v.type.shape).astype(v.dtype)
            for v, a, b in zip(values, ends, ends[1:])
        ]
        for part, v in zip(parts, model.value_vars):
            part.name = v.name
        self._shared = [v for v in graph_inputs(outputs) if isinstance(v, SharedVariable)]
        if any(isinstance(v.type, RandomType) for v in self._shared):
            raise ValueError(
                "the model draws random numbers, as pm.Minibatch and pm.Simulator do, so NUTS "
                "cannot sample it"
            )
        fixed = _determined_by_data(outputs, values, self._shared)
        self._sources, forms = Forms(self._shared), Forms(fixed)
        self.data = [part(v.name) for v, form in zip(fixed, forms.forms) for part in form.parts]
        known = [*parts, *forms.symbolics(self.data)]
        logp, is_possible, *self.others = convert(outputs, [*values, *fixed], known)
        logp = logp.astype("float64")
        gradient = sc.grad(logp, self.point, disconnected_inputs="ignore", stabilize=False)
        self.density = [st.where(is_possible, logp, -math.inf), gradient]
        sources = [part() for part in self._sources.parts]
        prepared = convert(fixed, self._shared, self._sources.symbolics(sources))
        self._prepare = sc.function(sources, forms.variables(prepared), target="numpy")
        self.cells = [v.container.storage for v in self._shared]

    def present_data(self) -> list[Any]:
        prepared = self._prepare(*self._sources.arrays(cell[0] for cell in self.cells))
        return [np.array(x, order="C") for x in prepared]


def _rewritten(model: Any, outputs: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    new = {old: old.type.filter_variable(v) for old, v in zip(model.value_vars, values)}
    outputs = [pt.as_tensor(x, allow_xtensor_conversion=True) for x in outputs]
    graph = FunctionGraph(outputs=graph_replace(outputs, new, strict=False), copy_inputs=False)
    bounds = "local_remove_check_parameter", "local_check_parameter_to_ninf_switch"
    query = RewriteDatabaseQuery(include=[*REWRITES.split(), bounds[bool(model.check_bounds)]])
    get_mode("SYMCOMP").clone(optimizer=query).optimizer.rewrite(graph)
    _divide_once(graph, _dependents(graph.outputs, values))
    return graph.outputs


def _divide_once(graph: Any, varying: set[Any]) -> None:
    """Multiplies by the reciprocal of a scalar divisor, which Numba's fastmath does too.

    Quotients of data stay exact: `floor` and indices tell ``49 * (1 / 49)`` from 1.
    """
    for node in graph.toposort():
        if node.op == pt.true_div and (quotient := node.outputs[0]) in varying:
            x, divisor = node.inputs
            if all(divisor.broadcastable) and not all(quotient.broadcastable):
                graph.replace(quotient, x * pt.reciprocal(divisor.astype(quotient.dtype)))


def _dependents(outputs: Any, sources: Sequence[Any]) -> set[Any]:
    found = set(sources)
    for node in toposort(outputs):
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _determined_by_data(outputs: Any, values: Sequence[Any], shared: Sequence[Any]) -> list[Any]:
    varying, reading = _dependents(outputs, values), _dependents(outputs, shared)
    found, stack = {}, [*outputs]
    while stack:
        if (v := stack.pop()) not in found:
            found[v] = v in reading and v not in varying and not (v.owner and _is_free(v))
            stack += v.owner.inputs if v.owner and not found[v] else []
    return [v for v, is_fixed in found.items() if is_fixed]


def _is_free(v: Any) -> bool:
    """Sizes and broadcasts cost nothing in the function, which gains by seeing what they are."""
    is_size = getattr(v, "dtype", "").startswith("int") and getattr(v.type, "shape", ()) == ()
    return is_size or isinstance(v.owner.op, Alloc | DimShuffle | MakeVector | Shape)


def initial_points(model: Any, initvals: Any = None) -> Any:
    """PyMC's function from a seed to a start. It runs too few times to repay a C compiler."""
    with pytensor.config.change_flags(cxx=""):
        return make_initial_point_fn(model=model, overrides=initvals)


def shapes_of(model: Any) -> list[Any]:
    """Those of the unconstrained values, for the present data."""
    if all(None not in v.type.shape for v in model.value_vars):
        return [v.type.shape for v in model.value_vars]
    start = initial_points(model)(0)
    return [start[v.name].shape for v in model.value_vars]


def require_continuous(model: Any) -> None:
    if not model.free_RVs:
        raise pm.exceptions.SamplingError("the model has no free variables")
    if discrete := ", ".join(v.name for v in model.discrete_value_vars):
        raise ValueError(
            f"NUTS needs a gradient, and there is none by the discrete {discrete}. Marginalize "
            'them out, or use pm.sample(backend="SYMCOMP")'
        )


def logp_and_grad(model: Any = None) -> Any:
    """A compiled function that gives a PyMC model's log density and its gradient.

    It takes one flat vector of the unconstrained values, in the order of ``model.value_vars``,
    and follows ``pm.set_data``. The model is that of the ``with`` block by default. Where the
    log density is ``-inf``, the gradient has no meaning.
    """
    model = pm.modelcontext(model)
    require_continuous(model)
    flat = Flattened(model, shapes_of(model))
    return Following(flat) if flat.data else compiled([flat.point], flat.density)


class Following:
    """A compiled function that is handed the model's present data after the point."""

    def __init__(self, flat: Flattened) -> None:
        self._flat, self._function = flat, compiled([flat.point, *flat.data], flat.density)
        self._seen: list[Any] = [None] * len(flat.cells)

    def __call__(self, point: Any) -> Any:
        for cell, value in zip(self._flat.cells, self._seen):
            if cell[0] is not value:
                present = [cell[0] for cell in self._flat.cells]
                self._data, self._seen = self._flat.present_data(), present
                break
        return self._function(point, *self._data)

    @property
    def source(self) -> str:
        return self._function.source

    def explain(self) -> str:
        return self._function.explain()

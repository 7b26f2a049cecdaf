"""The row of any other operation, which runs its own `perform` as an external routine."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant
from pytensor.graph.null_type import NullType
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.type import DenseTensorType

import symcomp as sc
import symcomp.tensor as st
from symcomp.pytensor.conversion import ROWS, convert
from symcomp.pytensor.values import Forms


class Performer:
    """One node, cut from its graph, as a function of the arrays that hold its operands."""

    def __init__(self, node: Any) -> None:
        # Constants stay, since `infer_shape` and `pullback` may need to read them.
        inputs = [v if isinstance(v, Constant) else v.type() for v in node.inputs]
        self.node = Apply(node.op, inputs, [v.type() for v in node.outputs])
        self.node.op.prepare_node(self.node, None, None, "py")
        self.inputs = [v for v in inputs if not isinstance(v, Constant)]
        self.taken, self.given = Forms(self.inputs), Forms(node.outputs)
        self.__name__ = f"perform of {node.op}"
        self._measured: tuple[Sequence[Any], list[Any]] | None = None

    def __call__(self, *arrays: Any) -> Any:
        measured, self._measured = self._measured, None
        if measured and all(map(np.array_equal, measured[0], arrays)):
            results = measured[1]
        else:
            results = self._perform(arrays)
        return tuple(results) if len(results) > 1 else results[0]

    def _perform(self, arrays: Sequence[Any]) -> list[Any]:
        values = iter(self.taken.values(arrays))
        operands = [v.data if isinstance(v, Constant) else next(values) for v in self.node.inputs]
        cells = [[None] for _ in self.node.outputs]
        self.node.op.perform(self.node, operands, cells)
        return self.given.arrays(cell[0] for cell in cells)

    def measure(self, *arrays: Any) -> Any:
        """The sizes of the results, which are kept for the call that follows."""
        results = self._perform([np.copy(x) for x in arrays])
        self._measured = arrays, results
        return np.array([n for x in results for n in x.shape], "int64")

    def sizes(self, operands: Sequence[Any]) -> list[Any] | None:
        """The same, if the types or `infer_shape` tell them."""
        declared = [n for part in self.given.parts for n in part.shape]
        if None not in declared:
            return declared
        node = self.node
        with contextlib.suppress(AttributeError, NotImplementedError, ShapeError):
            known = [_shape(v) if isinstance(v, pt.TensorVariable) else None for v in node.inputs]
            sizes = [
                pt.as_tensor(n)
                for v, shape in zip(node.outputs, node.op.infer_shape(node, known))
                for n in (shape if isinstance(v.type, DenseTensorType) else _declared(v))
            ]
            return convert(sizes, self.inputs, self.taken.symbolics(operands))
        return None

    def pullback(self, operands: list[Any], results: list[Any], cotangents: list[Any]) -> list[Any]:
        """The operation's own. It is NaN for an operand by which that is undefined."""
        outputs = [v for v in self.node.outputs if _is_float(v)]
        seeds, varying = [v.type() for v in outputs], [v for v in self.inputs if _is_float(v)]
        slopes = pytensor.grad(
            None,
            varying,
            known_grads=dict(zip(outputs, seeds)),
            disconnected_inputs="ignore",
            null_gradients="return",
        )
        slopes = [
            pt.full_like(v, math.nan) if isinstance(slope.type, NullType) else slope
            for v, slope in zip(varying, slopes)
        ]
        known = dict(zip(self.inputs, self.taken.symbolics(operands)))
        known |= dict(zip(self.node.outputs, self.given.symbolics(results)))
        # A sparse cotangent has the pattern of its result.
        cotangents = [g if _is_float(y) else y for y, g in zip(results, cotangents)]
        seeded = zip(self.node.outputs, self.given.symbolics(cotangents))
        known |= dict(zip(seeds, (x for v, x in seeded if _is_float(v))))
        found = dict(zip(varying, convert(slopes, known, known.values())))
        parts: list[Any] = []
        for v, form in zip(self.inputs, self.taken.forms):
            parts += form.cotangents(known[v], found[v]) if v in found else [None] * len(form.parts)
        return parts + [None] * (len(operands) - len(parts))


def with_pullback(node: Any, build: Callable[..., Any], symbolics: Sequence[Any]) -> list[Any]:
    """The results of `build(symbolics)`, with the derivative that PyTensor gives the node."""
    performer = Performer(node)
    given = dict(zip(performer.node.inputs, symbolics))
    arguments = performer.taken.variables(given[v] for v in performer.inputs)
    inputs = [x.type() for x in arguments]
    given |= dict(zip(performer.inputs, performer.taken.symbolics(inputs)))
    outputs = performer.given.variables(build([given[v] for v in performer.node.inputs]))
    results = sc.OpFromGraph(inputs, outputs, pullback=performer.pullback)(*arguments)
    return performer.given.symbolics(results if isinstance(results, list | tuple) else [results])


def _shape(v: Any) -> tuple[Any, ...]:
    """With constants for known sizes, which is how `infer_shape` sees what broadcasts."""
    return tuple(
        n if m is None else pt.constant(np.int64(m)) for n, m in zip(v.shape, v.type.shape)
    )


def _declared(v: Any) -> list[Any]:
    sizes = [n for part in Forms([v]).parts for n in part.shape]
    if None in sizes:
        raise ShapeError
    return sizes


def _is_float(v: Any) -> bool:
    return str(getattr(v.type, "dtype", "")).startswith(("float", "complex"))


def _external(
    function: Callable[..., Any], operands: Sequence[Any], results: str, **options: Any
) -> Any:
    """Calls a function on whole operands, whose axes are named by position, as in `a0_1`."""
    axes = (",".join(f"a{k}_{j}" for j in range(x.ndim)) for k, x in enumerate(operands))
    signature = ",".join(f"({names})" for names in axes) + "->" + results
    return sc.external(function, signature, **options)(*operands)


def _performed(op: Any, node: Any, *symbolics: Any) -> Any:
    performer = Performer(node)
    parts, count = performer.given.parts, sum(len(part.shape) for part in performer.given.parts)
    operands = performer.taken.variables(
        x for v, x in zip(node.inputs, symbolics) if not isinstance(v, Constant)
    )
    operands = [st.as_tensor(x) for x in operands]
    sizes = performer.sizes(operands)
    if sizes is None:
        fixed = sc.stop_gradient(operands) or [st.zeros(0)]
        sizes = [*_external(performer.measure, fixed, f"({count})", dtypes="int64")]
    # The sizes of an external result must be those of an operand, so an empty one carries each.
    carriers = [st.zeros((n, 0), "bool") for n in sizes] or [st.zeros(0, "bool")]
    names = iter(f"a{len(operands) + k}_0" for k in range(count))
    axes = ",".join("({})".format(",".join(next(names) for _ in part.shape)) for part in parts)
    dtypes = [part.dtype for part in parts]
    results = _external(
        performer, [*operands, *carriers], axes, dtypes=dtypes, pullback=performer.pullback
    )
    return performer.given.symbolics(results if len(parts) > 1 else [results])


ROWS["Op"] = _performed

"""Derivatives of symbolic expressions, and of functions."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.containers import (
    Packed,
    aligned,
    flatten,
    is_container,
    listed,
    mapped,
    stored_values,
    unflatten,
)
from symcomp.graph.dtypes import COMPLEX, complex_type, is_differentiable, real_type
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import Node, Type, checked
from symcomp.graph.origin import Site, current_origin
from symcomp.ops import views
from symcomp.ops.elementwise import StopGradient, full, zeros_like
from symcomp.ops.formula import fn
from symcomp.ops.joining import positions
from symcomp.runtime.function import function
from symcomp.tensor.conversion import as_operand
from symcomp.tensor.substitution import conforming, variable_pairs
from symcomp.tensor.theano_names import missing_attribute
from symcomp.tensor.variable import TensorType, Variable, as_tensor
from symcomp.transforms import gradient as transform
from symcomp.transforms.batching import vectorize
from symcomp.transforms.exposing import depends_on
from symcomp.transforms.jvp import stabilizing

__all__ = [
    *("DisconnectedInputError", "GradientError", "Lop", "Rop", "disconnected_grad", "grad"),
    *("hessian", "hessian_vector_product", "jacobian", "pullback", "pushforward"),
    *("stop_gradient", "value_and_grad", "verify_grad", "zero_grad"),
]

_REPLACEMENTS = {
    "grad_clip": "st.clip on the gradient, or symcomp.OpFromGraph with a pullback",
    "grad_scale": "symcomp.OpFromGraph with a pullback",
    "consider_constant": "stop_gradient",
    "undefined_grad": "stop_gradient",
}


def __getattr__(name: str) -> Any:
    raise missing_attribute("module 'symcomp.gradient'", name, _REPLACEMENTS.get(name))


class DisconnectedInputError(ValueError):
    """The cost does not depend on a variable that it is differentiated by."""


class GradientError(AssertionError):
    """`verify_grad` found a gradient that disagrees with finite differences."""


def _slopes(y: Variable, points: list[Any], sparse: bool) -> list[Any]:
    if sparse:
        return jacobian(y, points, disconnected_inputs="ignore", sparse=True)
    return (jacobian if y.ndim else grad)(y, points, disconnected_inputs="ignore")


def _or_of_function(symbolic: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a derivative take a function in the place of its expression."""

    @functools.wraps(symbolic)
    def either(*args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):
            from symcomp.runtime.differentiated import of_function

            return of_function(_slopes, symbolic.__name__, *args, **kwargs)
        return symbolic(*args, **kwargs)

    return either


@_or_of_function
def grad(
    cost: Any,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, Any] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
    stabilize: bool = True,
) -> Any:
    """The gradient of a scalar cost, arranged like `wrt`; or the gradient of a function.

    ``grad(fn, argnums=0, has_aux=False, **options)`` is a jitted function that gives the gradient
    of `fn` by the argument at that position, or by a tuple of them. With `has_aux`, `fn` returns
    ``(value, aux)``, and this gives ``(gradient, aux)``. The options are those of `symcomp.jit`.

    Parameters
    ----------
    cost : scalar variable
        It may be None if `known_grads` is given.
    wrt : variable, or lists, tuples, dicts and dataclasses of them
        Inputs, shared variables or intermediate expressions, of a float or complex dtype. The
        gradient by ``x + 1j * y`` is ``d/dx + 1j * d/dy``, and that by a sparse matrix has its
        pattern.
    consider_constant : list of variables
        Expressions that this gradient does not pass through.
    disconnected_inputs : {"raise", "warn", "ignore"}
        What to do about a variable that the cost does not depend on.
    known_grads : dict
        Gradients that are already known for some expressions, to carry back from there.
    return_disconnected : {"zero", "none"}
        What stands for the gradient of a variable that the cost does not depend on.
    add_names, null_gradients
        Accepted for PyTensor's sake.
    stabilize : bool
        Applies the stabilizing rewrites to the cost before it is differentiated.

    Examples
    --------
    >>> x = st.vector("x")
    >>> sc.grad((x**2).sum(), x).eval({x: [1, 2]})
    array([2., 4.])
    >>> sc.grad(lambda p, x: p["w"] * x**2)({"w": 1.0}, 3.0)
    {'w': array(9.)}
    """
    known = dict(variable_pairs(known_grads))
    if cost is None and not known:
        raise ValueError("grad needs a cost or known_grads")
    outputs = list(known)
    cotangents = [conforming(g, y, f"the known gradient {g}") for y, g in known.items()]
    if cost is not None:
        outputs.append(total := _scalar(cost))
        cotangents.append(full(1, total.type))
    options = consider_constant, disconnected_inputs, return_disconnected
    token = stabilizing.set(stabilize and stabilizing.get())
    try:
        return _pull(outputs, wrt, cotangents, *options)
    finally:
        stabilizing.reset(token)


@_or_of_function
def value_and_grad(cost: Any, wrt: Any, **options: Any) -> Any:
    """A pair of the cost and its `grad`, or a function that gives that pair.

    With `has_aux`, the function gives ``((value, aux), gradient)``.
    """
    return cost, grad(cost, wrt, **options)


def pullback(
    f: Any,
    wrt: Any,
    cotangents: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
    return_disconnected: str = "zero",
) -> Any:
    """The product ``cotangents @ J`` for each of `wrt`, where J is the Jacobian of `f`.

    `f` and `cotangents` are variables of one shape, or containers alike. The rest is as in `grad`.
    """
    f = stored_values(f)
    outputs = [as_tensor(y)._node for y in flatten(f)[0]]
    given = _directions(cotangents, outputs, f, "cotangent")
    return _pull(outputs, wrt, given, consider_constant, disconnected_inputs, return_disconnected)


def pushforward(
    f: Any,
    wrt: Any,
    tangents: Any,
    disconnected_outputs: str = "raise",
    return_disconnected: str = "zero",
) -> Any:
    """The product ``J @ tangents`` for each of `f`, where J is its Jacobian by `wrt`.

    `wrt` and `tangents` are variables of one shape, or containers alike. The rest is as in `grad`.
    """
    f, wrt = stored_values((f, wrt))
    outputs, points = [as_tensor(y)._node for y in flatten(f)[0]], _points(wrt)
    given = _directions(tangents, points, wrt, "tangent")
    found = transform.pushforward(outputs, points, given)
    connected = [tangent is not None for tangent in found]
    for y, linked in zip(outputs, connected):
        _report(linked, y, wrt, disconnected_outputs)
    results = _or_zeros(found, outputs, [*outputs, *given], connected, return_disconnected)
    return _arranged(results, f)


def Lop(f: Any, wrt: Any, eval_points: Any, *args: Any, **options: Any) -> Any:
    """Theano's name for `pullback`."""
    return pullback(f, wrt, eval_points, *args, **options)


def Rop(f: Any, wrt: Any, eval_points: Any, *args: Any, **options: Any) -> Any:
    """Theano's name for `pushforward`."""
    return pushforward(f, wrt, eval_points, *args, **options)


@_or_of_function
def jacobian(
    expression: Any,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
    vectorize: bool = True,
    *,
    sparse: bool = False,
) -> Any:
    """The derivative of each element by each, of shape ``expression.shape + wrt.shape``.

    All rows are computed together, by reverse mode; or all columns, by forward mode, where `wrt`
    has a declared shape that is not known to be the larger. `vectorize` changes nothing. The rest
    is as in `grad`, which also takes a function. A list of expressions is stacked; any other
    container, and any that a function returns, gets the Jacobians of each leaf in its place.

    With `sparse`, it is a sparse variable with a row for each element of the expression, and a
    column for each of `wrt`. symcomp finds the pattern.
    """
    expression = stored_values(expression)
    if is_container(expression) and not isinstance(expression, list | tuple):
        return mapped(
            lambda y: jacobian(y, wrt, consider_constant, disconnected_inputs, sparse=sparse),
            expression,
        )
    y, points = as_tensor(expression)._node, _points(wrt)
    for x, linked in zip(points, depends_on([y], points)):
        _report(linked, y, Variable(x), disconnected_inputs)
    constants = _constants(consider_constant)
    if sparse:
        return _arranged([_sparse_jacobian(y, x, constants) for x in points], wrt)
    return _arranged([Variable(_jacobian(y, x, constants)) for x in points], wrt)


@_or_of_function
def hessian(
    cost: Any,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
    *,
    sparse: bool = False,
) -> Any:
    """The second derivatives of a scalar, of shape ``wrt.shape + wrt.shape``.

    A container of variables gives the block of each with itself. For a function, all blocks are
    given, as in ``hessian(fn)(params)["a"]["b"]``. The rest is as in `jacobian`.
    """
    points, _ = flatten(stored_values(wrt))
    slopes = grad(cost, points, consider_constant, disconnected_inputs)
    constants, total = _constants(consider_constant), _scalar(cost)
    blocks = [
        _sparse_jacobian(g._node, x._node, constants, gradient_of=total)
        if sparse
        else jacobian(g, x, consider_constant, "ignore")
        for g, x in zip(slopes, points)
    ]
    return _arranged(blocks, wrt)


def hessian_vector_product(cost: Any, wrt: Any, p: Any, **options: Any) -> Any:
    """The Hessian of a scalar times `p`, without forming it. It takes `grad`'s options.

    With containers of variables and vectors, the Hessian is that of all the variables together.
    """
    points = _points(wrt := stored_values(wrt))
    slopes = [g._node for g in grad(cost, flatten(wrt)[0], **options)]
    given = _directions(p, points, wrt, "vector")
    constants = _constants(options.get("consider_constant"))
    found = transform.pushforward(slopes, points, given, constants)
    return _arranged(_or_zeros(found, points, [*slopes, *given]), wrt)


def stop_gradient(x: Any) -> Any:
    """The value of `x`, or of each variable in a container, with a derivative of zero."""
    if isinstance(x, Packed):
        return x.with_data(stop_gradient(x.data))
    if is_container(x):
        return mapped(stop_gradient, x, whole=True)
    x = as_tensor(x)
    return Variable(StopGradient()(x._node), x._weak)


disconnected_grad = zero_grad = stop_gradient


def verify_grad(
    fun: Callable[..., Any],
    pt: Sequence[Any],
    n_tests: int = 2,
    rng: Any = None,
    eps: float | None = None,
    *,
    abs_tol: float | None = None,
    rel_tol: float | None = None,
    mode: Any = None,
) -> None:
    """Raises `GradientError` unless a function's gradient agrees with central differences.

    Parameters
    ----------
    fun : callable
        Takes a variable for each of `pt`, and returns one variable.
    pt : list of float arrays
        Where to compare.
    n_tests, rng
        The number of random weightings of the result to try, and their generator or seed.
    eps, abs_tol, rel_tol : float, optional
        The step, and the errors allowed: an element fails if it exceeds both. The defaults suit
        the least precise dtype.
    mode
        Accepted for PyTensor's sake. The comparison runs in the interpreter.
    """
    arrays = [np.array(as_operand(value)) for value in pt]
    points = [TensorType(a.dtype, a.shape)(f"argument {k}") for k, a in enumerate(arrays)]
    y = fun(*points)
    if not isinstance(y, Variable):
        raise TypeError(f"verify_grad needs a function that returns one variable, not {y!r:.60}")
    single = any(real_type(x.dtype) == "float32" for x in (y, *points))
    step, usual = (eps or 3e-3, 1e-2) if single else (eps or 1e-6, 1e-5)
    absolute, relative = (usual if limit is None else limit for limit in (abs_tol, rel_tol))
    weights = y.type("weights")
    value = function(points, y, target="numpy")
    slopes = pullback(y, points, weights, disconnected_inputs="ignore")
    gradient = function([*points, weights], slopes, target="numpy")
    generator = np.random.default_rng(0 if rng is None else rng)
    for _ in range(n_tests):
        drawn = generator.uniform(0.5, 1.5, (len(_units(y)), *value(*arrays).shape))
        weighting = np.tensordot(_units(y), drawn, 1).astype(y.dtype)
        for k, (array, slope) in enumerate(zip(arrays, gradient(*arrays, weighting))):
            for index in np.ndindex(array.shape):
                middle, numeric = array[index], 0.0
                for unit, offset in itertools.product(_units(array), (step, -step)):
                    array[index] = middle + unit * offset
                    total = np.sum((value(*arrays) * weighting.conj()).real, dtype="float64")
                    numeric += unit * total / (2 * offset)
                array[index] = middle
                if not abs(numeric - slope[index]) <= max(absolute, relative * abs(numeric)):
                    raise GradientError(
                        f"at {list(index)} of argument {k}, the gradient is {slope[index]:.8g}, "
                        f"but finite differences give {numeric:.8g}"
                    )


def _units(x: Any) -> list[Any]:
    return [1, 1j] if np.dtype(x.dtype).kind == "c" else [1]


def _pull(
    outputs: Sequence[Node],
    wrt: Any,
    cotangents: Sequence[Node],
    consider_constant: Any,
    disconnected_inputs: str,
    return_disconnected: str,
) -> Any:
    points = _points(wrt)
    found = transform.pullback(outputs, points, cotangents, _constants(consider_constant))
    connected = [slope is not None for slope in found]
    for x, linked in zip(points, connected):
        _report(linked, outputs[-1], Variable(x), disconnected_inputs)
    results = _or_zeros(found, points, [*outputs, *cotangents], connected, return_disconnected)
    pairs = zip(flatten(wrt, whole=True)[0], results)
    slopes = [x.with_data(g) if isinstance(x, Packed) and g is not None else g for x, g in pairs]
    return _arranged(slopes, wrt)


def _arranged(results: Sequence[Any], like: Any) -> Any:
    return unflatten(flatten(like, whole=True)[1], results)


def _sparse_jacobian(y: Node, x: Node, constants: Sequence[Node], **how: Node) -> Any:
    from symcomp.tensor.sparse_jacobian import sparse_jacobian

    return sparse_jacobian(y, x, constants, **how)


def _jacobian(y: Node, x: Node, constants: Sequence[Node]) -> Node:
    if x.dtype in COMPLEX and y.dtype in COMPLEX:
        raise TypeError(
            f"the Jacobian of complex {Variable(y)} by complex {Variable(x)} is not one matrix "
            "unless the function is holomorphic; take those of its .real and its .imag"
        )
    if x.dtype in COMPLEX or y.dtype in COMPLEX:  # real directions tell all in only one mode
        return _jacobian_in_mode(y, x, constants, by_columns=y.dtype in COMPLEX)
    rows, columns = sizes.static_count(y.shape), sizes.static_count(x.shape)
    by_columns = columns is not None and (rows is None or columns <= rows)
    try:
        return _jacobian_in_mode(y, x, constants, by_columns)
    except NotImplementedError:  # a derivative of the user's may have only the other mode
        return _jacobian_in_mode(y, x, constants, not by_columns)


def _jacobian_in_mode(y: Node, x: Node, constants: Sequence[Node], by_columns: bool) -> Node:
    seed = placeholder((x if by_columns else y).type)
    dtype = complex_type(x.dtype) if y.dtype in COMPLEX else x.dtype
    mode = transform.pushforward if by_columns else transform.pullback
    [product] = mode([y], [x], [seed], constants)
    if product is None:
        return checked(full(0, Type(dtype, y.shape + x.shape)), y)
    count = sizes.product(seed.shape)
    identity = fn.equal(*(positions((count, count), axis) for axis in (0, 1))).astype(seed.dtype)
    basis = checked(views.reshape(identity.node, (count, *seed.shape)), y)
    [stacked] = vectorize([product], {seed: basis}, count)
    stacked = views.move_axis(stacked, 0, y.ndim) if by_columns else stacked
    return Variable(views.reshape(stacked, y.shape + x.shape)).astype(dtype)._node


def _scalar(cost: Any) -> Node:
    cost = as_tensor(cost)
    if cost.ndim:
        raise TypeError(f"the cost {cost} must be a scalar; sum it, or use gradient.jacobian")
    if cost.dtype in COMPLEX:
        raise TypeError(f"the cost {cost} must be real, not {cost.dtype}; take its .real or abs")
    return cost._node


def _points(wrt: Any) -> list[Node]:
    leaves: list[Any] = [wrt] if wrt is None else flatten(stored_values(wrt))[0]
    for x in leaves:
        if not isinstance(x, Variable):
            raise TypeError(f"cannot differentiate by {x!r:.60}, which is not a variable")
        if not is_differentiable(x.dtype):
            raise TypeError(f"cannot differentiate by {x}, which is {x.dtype}")
    return [x._node for x in leaves]


def _constants(consider_constant: Any) -> list[Node]:
    return [as_tensor(x)._node for x in flatten(consider_constant)[0]]


def _directions(given: Any, nodes: Sequence[Node], like: Any, what: str) -> list[Node]:
    """Tangents or cotangents, in the types of the nodes that they belong to."""
    wrapped = isinstance(given, list | tuple) and len(given) == 1 and isinstance(given[0], Variable)
    if wrapped and not is_container(like):
        given = given[0]
    elif isinstance(like, list | tuple) and len(given := listed(given)) != len(like):
        raise ValueError(f"{len(like)} variables need a {what} each, but {len(given)} were given")
    values = aligned(given, like, f"the variables and their {what}s", arrays=True)
    return [conforming(value, x, f"the {what} {value!r:.60}") for value, x in zip(values, nodes)]


def _report(connected: bool, y: Node, wrt: Any, policy: str) -> None:
    if policy not in ("raise", "warn", "ignore"):
        raise ValueError(f"a disconnected variable can 'raise', 'warn' or 'ignore', not {policy!r}")
    if not connected and policy != "ignore":
        message = f"{Variable(y)} does not depend on {wrt}"
        if policy == "raise":
            raise DisconnectedInputError(message)
        site = origin.site if (origin := current_origin()) else Site(__file__, 0)
        warnings.warn_explicit(message, UserWarning, site.file, site.line)


def _or_zeros(
    found: Sequence[Node | None],
    like: Sequence[Node],
    witnesses: Sequence[Node],
    connected: Sequence[bool] = (),
    return_disconnected: str = "zero",
) -> list[Variable | None]:
    if return_disconnected.lower() not in ("zero", "none"):
        raise ValueError(f"return_disconnected is 'zero' or 'none', not {return_disconnected!r}")
    results = [Variable(d or checked(zeros_like(x), *witnesses)) for d, x in zip(found, like)]
    if return_disconnected.lower() == "none":
        return [result if linked else None for result, linked in zip(results, connected)]
    return list(results)

"""Turns the values that users pass into arrays of the declared type, or says why it cannot."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symcomp.graph.node import Node
from symcomp.graph.sizes import LARGEST_ARGUMENT
from symcomp.tensor.conversion import LossyCast, NotReal, as_array, may_change
from symcomp.tensor.variable import Variable


def as_argument(value: Any, node: Node, label: str, allow_downcast: bool = False) -> np.ndarray:
    """`value` as an aligned, C-ordered array of the node's type. It may share `value`'s memory."""
    if isinstance(value, Variable):
        raise TypeError(f"{label} needs a value, but {value} is symbolic")
    try:
        array = as_array(value, node.dtype, allow_downcast)
        is_ready = array.flags.c_contiguous and array.flags.aligned
        array = array if is_ready else array.copy()
    except MemoryError as error:
        raise MemoryError(f"{label} cannot be copied: {error}{_declared_at(node)}") from None
    except LossyCast as error:
        advice = f"or pass allow_input_downcast=True{_declared_at(node)}"
        raise TypeError(f"{label} is {node.dtype}, and {error}, {advice}") from None
    except NotReal as error:
        raise _not_real(error.args[0], node, label) from None
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{label} cannot be read as an array: {error}{_declared_at(node)}") from None
    check_shape(array.shape, node, label)
    return array


def check_on_device(array: Any, node: Node, label: str, allow_downcast: bool = False) -> None:
    """The checks of `as_argument`, for an array that is to stay on its device."""
    check_shape(array.shape, node, label)
    if array.dtype == node.dtype:
        return
    if array.dtype.kind not in ("biufc" if np.dtype(node.dtype).kind == "c" else "biuf"):
        raise _not_real(f"dtype {array.dtype}", node, label)
    if not allow_downcast and may_change(array.dtype, node.dtype):
        as_argument(array.get(), node, label)


def check_shape(shape: tuple[int, ...], node: Node, label: str) -> None:
    if len(shape) != node.ndim:
        raise TypeError(
            f"{label} has {node.ndim} dimensions, but the value given has {len(shape)}, "
            f"with shape {shape}{_declared_at(node)}"
        )
    if math.prod(n or 1 for n in shape) > LARGEST_ARGUMENT:
        raise ValueError(f"{label} is too large: the lengths {shape} multiply to over 2**48")
    declared = tuple(n if isinstance(n, int) else None for n in node.shape)
    if any(n not in (None, given) for n, given in zip(declared, shape)):
        raise ValueError(
            f"{label} has the shape {declared}, but the value given has {shape}{_declared_at(node)}"
        )


def _not_real(what: str, node: Node, label: str) -> TypeError:
    return TypeError(f"{label} must hold real numbers, not {what}{_declared_at(node)}")


def _declared_at(node: Node) -> str:
    return f"\n  {node.origin.quote()}" if node.origin else ""

"""Values of PyTensor's types as plain arrays, which is how they enter and leave compiled code."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from pytensor.scalar import ScalarType
from pytensor.sparse import SparseTensorType
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.tensor.type import DenseTensorType
from pytensor.tensor.type_other import NoneTypeT
from pytensor.xtensor.random.type import XRandomGeneratorType
from pytensor.xtensor.type import XTensorType

import symcomp.tensor as st
from symcomp import sparse

SPARSE_ARRAYS = {"csr": sparse.csr_array, "csc": sparse.csc_array}
_ANY_SEED = np.random.SeedSequence(0)


class Dense:
    """How a type is held: as arrays of the types in `parts`, or as one symbolic value of them."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind

    @property
    def parts(self) -> list[st.TensorType]:
        return [st.TensorType(self.kind.dtype, getattr(self.kind, "shape", ()))]

    def arrays(self, value: Any) -> list[Any]:
        return [np.asarray(value, self.kind.dtype)]

    def value(self, arrays: Iterator[Any]) -> Any:
        array = np.asarray(next(arrays))
        return array[()] if isinstance(self.kind, ScalarType) else array

    def variables(self, symbolic: Any) -> list[Any]:
        return [symbolic]

    def symbolic(self, variables: Iterator[Any]) -> Any:
        return next(variables)

    def constant(self, value: Any) -> Any:
        return self.symbolic(map(_constant, self.arrays(value)))

    def cotangents(self, symbolic: Any, slope: Any) -> list[Any]:
        """Those of the parts of `symbolic`, from PyTensor's gradient by the whole."""
        return [slope]

    def conforming(self, symbolic: Any) -> Any:
        """In the dtype, and with the sizes, that PyTensor has inferred."""
        [wanted], x = self.parts, st.as_tensor(symbolic)
        x = x if x.dtype == wanted.dtype else x.astype(wanted.dtype)
        is_known = all(n in (None, m) for n, m in zip(wanted.shape, x.type.shape, strict=True))
        return x if is_known else st.specify_shape(x, wanted.shape)


def _constant(x: Any) -> Any:
    """An array of one value is that literal, broadcast, so that symcomp's rules can read it."""
    is_uniform = x.size and x.tobytes() == x.flat[0].tobytes() * x.size
    return st.broadcast_to(st.constant(x.flat[0]), x.shape) if is_uniform else st.constant(x)


class Generator(Dense):
    """A NumPy generator, as the six words of a PCG64's state."""

    @property
    def parts(self) -> list[st.TensorType]:
        return [st.TensorType("uint64", (6,))]

    def arrays(self, value: Any) -> list[Any]:
        if type(value.bit_generator) is not np.random.PCG64:
            value = np.random.default_rng(copy.deepcopy(value).integers(2**63, size=4))
        held = value.bit_generator.state
        words = *divmod(held["state"]["state"], 2**64), *divmod(held["state"]["inc"], 2**64)
        return [np.array([*words, held["has_uint32"], held["uinteger"]], "uint64")]

    def value(self, arrays: Iterator[Any]) -> Any:
        a, b, c, d, has_spare, spare = next(arrays).tolist()
        bits = np.random.PCG64(_ANY_SEED)
        bits.state = {
            "bit_generator": "PCG64",
            "state": {"state": a << 64 | b, "inc": c << 64 | d},
            "has_uint32": has_spare,
            "uinteger": spare,
        }
        return np.random.Generator(bits)


class Sparse(Dense):
    """A sparse matrix, as its three arrays and an empty one that carries its shape."""

    @property
    def parts(self) -> list[st.TensorType]:
        vectors = (st.TensorType(dtype, (None,)) for dtype in (self.kind.dtype, "int32", "int32"))
        return [*vectors, st.TensorType("bool", (*self.kind.shape, 0))]

    def arrays(self, value: Any) -> list[Any]:
        a = value.asformat(self.kind.format)
        arrays = a.data, a.indices, a.indptr, np.empty((*a.shape, 0), "bool")
        return [np.asarray(x, part.dtype) for x, part in zip(arrays, self.parts)]

    def value(self, arrays: Iterator[Any]) -> Any:
        *held, carrier = itertools.islice(arrays, 4)
        return self.kind.format_cls[self.kind.format](tuple(held), carrier.shape[:2])

    def variables(self, symbolic: Any) -> list[Any]:
        pattern = (x.astype("int32") for x in (symbolic.indices, symbolic.indptr))
        return [symbolic.data, *pattern, st.zeros([*symbolic.shape, 0], "bool")]

    def symbolic(self, variables: Iterator[Any]) -> Any:
        *held, carrier = itertools.islice(variables, 4)
        return SPARSE_ARRAYS[self.kind.format](tuple(held), [*carrier.shape][:2])

    def constant(self, value: Any) -> Any:
        return self.conforming(value)

    def conforming(self, symbolic: Any) -> Any:
        return SPARSE_ARRAYS[self.kind.format](symbolic).astype(self.kind.dtype)

    def cotangents(self, symbolic: Any, slope: Any) -> list[Any]:
        # PyTensor's slope may have any pattern, or none.
        dense = slope.toarray() if isinstance(slope, sparse.SparseVariable) else slope
        return [symbolic.with_data(st.ones_like(symbolic.data)).multiply(dense).data, *[None] * 3]


class Nothing(Dense):
    @property
    def parts(self) -> list[st.TensorType]:
        return []

    def arrays(self, value: Any) -> list[Any]:
        return []

    def value(self, arrays: Iterator[Any]) -> Any:
        return None

    def variables(self, symbolic: Any) -> list[Any]:
        return []

    def symbolic(self, variables: Iterator[Any]) -> Any:
        return None


_FORMS = {
    SparseTensorType: Sparse,
    DenseTensorType | ScalarType | XTensorType: Dense,
    RandomGeneratorType | XRandomGeneratorType: Generator,
    NoneTypeT: Nothing,
}


def form_of(variable: Any) -> Dense:
    for kinds, form in _FORMS.items():
        if isinstance(variable.type, kinds):
            return form(variable.type)
    raise TypeError(f"symcomp has no values of the type {variable.type}, which {variable} has")


class Forms:
    """The forms of several variables, whose parts go in one flat list."""

    def __init__(self, variables: Iterable[Any]) -> None:
        self.forms = [form_of(v) for v in variables]
        self.parts = [part for form in self.forms for part in form.parts]

    def arrays(self, values: Iterable[Any]) -> list[Any]:
        return [x for form, value in zip(self.forms, values) for x in form.arrays(value)]

    def values(self, arrays: Iterable[Any]) -> list[Any]:
        rest = iter(arrays)
        return [form.value(rest) for form in self.forms]

    def variables(self, symbolics: Iterable[Any]) -> list[Any]:
        return [x for form, value in zip(self.forms, symbolics) for x in form.variables(value)]

    def symbolics(self, variables: Iterable[Any]) -> list[Any]:
        rest = iter(variables)
        return [form.symbolic(rest) for form in self.forms]

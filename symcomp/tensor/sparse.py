"""Sparse variables: SciPy's compressed rows or columns, with a dense variable for each array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symcomp import tensor as st
from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.containers import Packed, is_sparse, mapped
from symcomp.graph.dtypes import COMPLEX
from symcomp.graph.gpu_arrays import on_host
from symcomp.graph.leaves import value_of
from symcomp.graph.marks import unwrapped
from symcomp.graph.node import Node, Size, checked
from symcomp.graph.state import state_of, updating, values_of
from symcomp.ops.formula import fn
from symcomp.ops.indexing import Gather
from symcomp.ops.sparse import SparseProduct, SparsityPart, coordinates, is_sound
from symcomp.tensor.arguments import as_argument
from symcomp.tensor.axes import require_rank
from symcomp.tensor.broadcasting import named, require_equal, require_shapes, sized, term
from symcomp.tensor.checking import check
from symcomp.tensor.declare import shared
from symcomp.tensor.products import in_one_dtype
from symcomp.tensor.sparse_arrays import DAMAGED, kind_of, parts_of, require_sound, scipy_matrix
from symcomp.tensor.substitution import conforming
from symcomp.tensor.variable import SymbolicShape, Variable, as_tensor


def _operators(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return (lambda a, b: OPERATORS[name](a, b)), (lambda b, a: OPERATORS[name](a, b))


@dataclass(frozen=True, eq=False, repr=False)
class SparseVariable(Packed):
    """A symbolic sparse matrix, with the operators and the attributes of SciPy's.

    Attributes
    ----------
    data, indices, indptr
        Dense variables for its arrays. Entries may be unsorted, and repeated ones add up.
    """

    data: Variable
    indices: Variable
    indptr: Variable
    width: Variable  # has no elements, and the length of a compressed row
    kind: str = field(metadata={"static": True})  # the name of SciPy's class
    index_dtype: str = field(metadata={"static": True})

    ndim = 2
    __array_ufunc__ = None  # so that an array on the left leaves the operator to this class

    @property
    def format(self) -> str:
        """Either "csr" or "csc"."""
        return self.kind[:3]

    @property
    def dtype(self) -> Any:
        """That of the values."""
        return self.data.dtype

    @property
    def nnz(self) -> Variable:
        """The number of stored values."""
        return self.data.shape[0]

    @property
    def shape(self) -> SymbolicShape:
        """The numbers of rows and of columns."""
        return SymbolicShape(Variable(n, weak=True) for n in sizes.size_nodes(self.lengths()))

    @property
    def T(self) -> SparseVariable:
        """The transpose, which has the same arrays in the other format."""
        return replace(self, kind=("csc" if self.format == "csr" else "csr") + self.kind[3:])

    def transpose(self) -> SparseVariable:
        """See `T`."""
        return self.T

    def with_data(self, data: Any) -> SparseVariable:
        """The matrix of this pattern with other stored values."""
        data = as_tensor(data)
        like = self.data.astype(data.dtype)._node
        values = Variable(conforming(data, like, f"the vector of values {data}"))
        return replace(self, data=replace(self, data=values).values())

    def astype(self, dtype: Any) -> SparseVariable:
        """The matrix with its values cast."""
        return self.with_data(self.data.astype(dtype))

    def multiply(self, other: Any) -> SparseVariable:
        """The product of elements, with a sparse matrix or with an array that broadcasts."""
        if is_sparse(other):
            return _combined(operator.mul, self, as_sparse(other))
        return self.with_data(self.data * self._at_entries(other))

    def dot(self, other: Any) -> Any:
        """The matrix product."""
        return matmul(self, other)

    def sum(self, axis: int | None = None) -> Variable:
        """The sum of all elements, or the dense sums along an axis."""
        if axis is None:
            return self.values().sum()
        rows = (self.T, self)[axis]
        total = matmul(rows, st.ones(rows.shape[1], self.data.sum().dtype))
        return st.expand_dims(total, axis) if self.kind.endswith("matrix") else total

    def diagonal(self) -> Variable:
        """The main diagonal, as a dense vector."""
        rows, columns = self.coordinates()
        zeros = st.zeros(self.shape[0], self.dtype)
        return zeros[rows].inc(st.where(rows == columns, self.values(), 0))[: self.shape[1]]

    def toarray(self) -> Variable:
        """The dense matrix."""
        return st.zeros(self.shape, self.dtype)[self.coordinates()].inc(self.values())

    def tocsr(self) -> SparseVariable:
        """The same matrix, stored by rows."""
        return self._as_format("csr")

    def tocsc(self) -> SparseVariable:
        """The same matrix, stored by columns."""
        return self._as_format("csc")

    def eval(self, inputs_to_values: Mapping[Any, Any] | None = None) -> Any:
        """SciPy's matrix for these inputs, without compiling."""
        return self.packed([x.eval(inputs_to_values) for x in as_results(self).parts])

    def get_value(self) -> Any:
        """A copy of the value of a shared matrix."""
        arrays = [np.array(on_host(x)) for x in values_of(self._states()).values()]
        require_sound(*arrays)  # an update stores an argument's as they are
        return self.packed(arrays)

    def set_value(self, value: Any) -> None:
        """Stores a copy in a shared matrix. Its shape and its pattern may change."""
        states, arrays, label = self._states(), self.unpacked(value), f"the shared matrix {self}"
        require_sound(*arrays)
        copies = [np.array(as_argument(a, x._node, label)) for a, x in zip(arrays, self.parts)]
        updating(lambda: copies, [], states, len)()

    def __repr__(self) -> str:
        return self.data.name or f"{self.kind}({self.data})"

    def __neg__(self) -> SparseVariable:
        return self.with_data(-self.data)

    def __truediv__(self, other: Any) -> SparseVariable:
        return self.with_data(self.data / self._at_entries(other))

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __matmul__, __rmatmul__ = _operators("matmul")

    # The rest serves symcomp's own modules.

    @property
    def parts(self) -> list[Any]:
        return [self.data, self.indices, self.indptr, self.width]

    def packed(self, leaves: Sequence[Any]) -> Any:
        if isinstance(leaves[0], Variable):
            return from_parts(self.kind, leaves)
        return scipy_matrix(self.kind, *map(on_host, leaves))

    def unpacked(self, value: Any) -> list[Any]:
        if not isinstance(value, SparseVariable):
            return parts_of(value, self.kind[:3], self.index_dtype)
        data, *pattern, width = value._as_format(self.format).parts
        is_ready = pattern[0].dtype == self.index_dtype
        return [data, *(x if is_ready else x.astype(self.index_dtype) for x in pattern), width]

    def lengths(self) -> tuple[Size, ...]:
        count = sizes.maximum(sizes.add(self.indptr._node.shape[0], -1), 0)
        return (count, self.width._node.shape[0])[:: 1 if self.format == "csr" else -1]

    def values(self) -> Variable:
        """`data`, with the checks of the index arrays."""
        data, [count], name = self.data._node, self.indices._node.shape, named(self.data._node)
        rows, columns = map(term, self.lengths())
        has_room = fn.equal(term(count), 0) | ((rows > 0) & (columns > 0))
        fits = has_room & fn.equal(term(count), term(data.shape[-1]))
        values = Variable(checked(data, require(fits.node, ValueError, f"{name} {DAMAGED}")))
        if self._is_fixed() or isinstance(unwrapped(self.indices._node).op, SparsityPart):
            return values
        [width, _], message = self.width._node.shape, f"the sparse matrix {name} {DAMAGED}"
        holds = is_sound(self.indices, self.indptr, Variable(sizes.size_node(width)))._node
        return Variable(
            checked(values._node, require(holds, ValueError, message, width, kind="values"))
        )

    def coordinates(self) -> tuple[Any, Any]:
        """The row and the column of each stored value: arrays, if the pattern is constant."""
        minor: Any
        if self._is_fixed():
            minor, ends = (np.asarray(value_of(x._node)) for x in (self.indices, self.indptr))
            major: Any = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
        else:
            found = coordinates(self.indices._node, self.indptr._node)
            major, minor = (Variable(checked(x, self.values()._node)) for x in found)
        return (major, minor) if self.format == "csr" else (minor, major)

    def operands(self, dense: Any, verb: str) -> list[Node]:
        """Its arrays and a dense one with a row for each of its columns, as `ops.sparse` wants."""
        data, x = in_one_dtype(self.values(), dense)
        require_rank(x, 1, "a sparse product or solve")
        message = f"cannot {verb} {named(self.data._node)}, of {{0}} columns, and {sized(x, 0, 1)}"
        data = checked(data, require_equal(self.lengths()[1], x.shape[0], message))
        return [data, self.indices._node, self.indptr._node, x]

    def _is_fixed(self) -> bool:
        """Whether the pattern is constant. It was checked when it became that."""
        return all(value_of(x._node) is not None for x in self.parts[1:])

    def _as_format(self, layout: str) -> SparseVariable:
        if layout == self.format:
            return self
        return assembled(self.T.kind, [self.values()], *self.coordinates(), self.lengths())[0]

    def _at_entries(self, other: Any) -> Any:
        """An array that broadcasts to the matrix, at each stored entry."""
        if not as_tensor(other).ndim:
            return other
        x = as_tensor(other, ndim=2)._node
        checks = []
        for axis, (own, n) in enumerate(zip(x.shape, self.lengths())):
            fits = fn.equal(term(own), term(n)) | fn.equal(term(own), 1)
            message = f"cannot broadcast {sized(x, axis, 0)}, to the {{1}} of a sparse matrix"
            checks.append(require(fits.node, ValueError, message, own, n))
        # Along an axis of length 1, clamping does the broadcasting.
        places = (as_tensor(index, dtype="int64")._node for index in self.coordinates())
        return Variable(checked(Gather()(x, *places), *checks))

    def _states(self) -> list[Any]:
        if None in (states := [state_of(x._node) for x in self.parts]):
            raise TypeError(f"{self} is not shared; make it with sc.shared")
        return states


def from_parts(kind: str, parts: Sequence[Any]) -> SparseVariable:
    """A variable on four variables or arrays. A constant pattern is checked at once."""
    data, indices, indptr, width = (x if isinstance(x, Variable) else as_tensor(x) for x in parts)
    matrix = SparseVariable(data, indices, indptr, width, kind, str(indices.dtype))
    if matrix._is_fixed():
        require_sound(*(value_of(x._node) for x in (indices, indices, indptr, width)))
    return matrix


def like_scipy(matrix: Any, make: Callable[[Any, str], Variable], name: str | None) -> Any:
    """A variable for SciPy's matrix, with ``make(array, name)`` for each of its arrays."""
    return from_parts(kind_of(matrix), [*map(make, parts_of(matrix), part_names(name))])


def shared_matrix(matrix: Any, name: str | None, shape: Any) -> Any:
    if shape is not None:
        raise TypeError("a shared sparse matrix takes no declared shape")
    require_sound(*parts_of(matrix))
    return like_scipy(matrix, shared, name)


def part_names(name: str | None) -> list[Any]:
    return [name and name + suffix for suffix in ("", "_indices", "_indptr", "_width")]


def as_sparse(matrix: Any) -> SparseVariable:
    """A sparse variable as it is, or a constant with a copy of one of SciPy's."""
    if isinstance(matrix, SparseVariable):
        return matrix
    data, *pattern = parts_of(matrix)
    require_sound(data, *pattern)
    return from_parts(kind_of(matrix), [st.constant(data), *pattern])


def as_results(tree: Any) -> Any:
    """`tree`, with the index arrays of its sparse variables checked, even if nothing reads them."""
    return mapped(
        lambda x: replace(x, data=x.values()) if isinstance(x, SparseVariable) else x, tree, True
    )


def as_width(size: Size) -> Any:
    if isinstance(size, int):
        return np.empty((size, 0), bool)
    return st.zeros((Variable(size), 0), "bool")


def assembled(
    kind: str, groups: Sequence[Variable], rows: Any, columns: Any, shape: Sequence[Size]
) -> list[SparseVariable]:
    """Matrices of one pattern, sorted and without repeats. Each group has the next coordinates.

    NumPy finds the pattern now if it can, and else hands its functions on to ours.
    """
    order = 1 if kind[:3] == "csr" else -1
    (major, minor), lengths = (rows, columns)[::order], shape[::order]
    count, width = (n if isinstance(n, int) else Variable(n, weak=True) for n in lengths)
    xp: Any = st if any(isinstance(x, Variable) for x in (rows, columns, count, width)) else np
    major, minor = (xp.asarray(x).astype("int64") for x in (major, minor))
    inside = ((major >= 0) & (major < count) & (minor >= 0) & (minor < width)).all()
    inside &= 1.0 * count * width < 2.0**62
    keys, slots = xp.unique(major * width + minor, return_inverse=True)
    pattern = [keys % xp.maximum(width, 1), xp.searchsorted(keys, xp.arange(count + 1) * width)]
    message = "the coordinates must lie inside a sparse matrix of under 2**62 elements"
    if xp is np and not inside:
        raise ValueError(message)
    if xp is np and max(count, width, len(keys)) < 2**31:
        pattern = [x.astype("int32") for x in pattern]
    pattern = [*map(as_tensor, [*pattern, as_width(lengths[1])])]
    matrices: list[SparseVariable] = []
    start: Any = 0
    for values in groups:
        end = start + values.shape[0] if len(matrices) + 1 < len(groups) else None
        data = st.zeros(keys.shape[0], values.dtype)[as_tensor(slots)[start:end]].inc(values)
        matrices.append(from_parts(kind, [check(data, inside, message), *pattern]))
        start = end
    return matrices


def _combined(function: Callable[..., Any], a: SparseVariable, b: SparseVariable) -> SparseVariable:
    """A function of two elements, wherever either matrix stores one."""
    checks = require_shapes(a.lengths(), b.lengths(), "one sparse matrix has", "the other has")
    is_alike = a.format == b.format and all(
        x._node is y._node for x, y in zip(a.parts[1:], b.parts[1:])
    )
    if not is_alike or function is operator.mul:  # a product must see the sums of repeats
        rows, columns = map(np.concatenate, zip(a.coordinates(), b.coordinates()))
        a, b = assembled(a.kind, [a.values(), b.values()], rows, columns, a.lengths())
    return a.with_data(Variable(checked(function(a.data, b.data)._node, *checks)))


def _summing(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    def total(a: Any, b: Any) -> Any:
        if is_sparse(a) and is_sparse(b):
            return _combined(function, as_sparse(a), as_sparse(b))
        matrix, other = (as_sparse(a), b) if is_sparse(a) else (as_sparse(b), a)
        if type(other) is int and not other:  # where Python's `sum` begins
            return matrix if is_sparse(a) else matrix.with_data(function(0, matrix.data))
        if not as_tensor(other).ndim:
            raise TypeError("a scalar cannot be added to a sparse matrix; use its toarray()")
        return function(*(matrix.toarray() if is_sparse(x) else x for x in (a, b)))

    return total


def multiply(a: Any, b: Any) -> Any:
    """The operator ``*``, which for SciPy's older classes is the matrix product."""
    matrix, other = (as_sparse(a), b) if is_sparse(a) else (as_sparse(b), a)
    if matrix.kind.endswith("matrix") and (is_sparse(other) or as_tensor(other).ndim):
        return matmul(a, b)
    return matrix.multiply(other)


def matmul(a: Any, b: Any) -> Variable:
    """The product of a sparse matrix and a dense array, in either order."""
    if is_sparse(a) and is_sparse(b):
        raise TypeError("two sparse matrices cannot be multiplied; write A @ (B @ x)")
    matrix, dense = (as_sparse(a), b) if is_sparse(a) else (as_sparse(b).T, a)
    if isinstance(dense, np.matrix):
        dense = np.asarray(dense)
    x = as_tensor(dense)
    axis = max(x.ndim - 2, 0) if is_sparse(a) else -1
    operands = matrix.operands(st.moveaxis(x, axis, 0) if x.ndim > 1 else x, "multiply")
    if operands[0].dtype == "bool":
        raise TypeError("a sparse product needs numbers; cast one of the boolean operands")
    op, size = SparseProduct(matrix.format == "csc"), sizes.size_node(matrix.lengths()[0])
    product = (op.expand if operands[0].dtype in COMPLEX else op)(*operands, size)
    return st.moveaxis(Variable(product), 0, axis) if x.ndim > 1 else Variable(product)


def _divide(a: Any, b: Any) -> SparseVariable:
    if is_sparse(b):
        raise TypeError("cannot divide by a sparse matrix; use its toarray(), or spsolve")
    return as_sparse(a) / b


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": _summing(operator.add),
    "subtract": _summing(operator.sub),
    "multiply": multiply,
    "divide": _divide,
    "matmul": matmul,
}

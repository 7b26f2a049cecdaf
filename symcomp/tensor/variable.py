"""The symbolic variable that users hold, and the conversion of other values to it."""

from __future__ import annotations

import math
import opcode
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, Self

import numpy as np

# Its functions are all built on `Variable`, so they are looked up only when they are called.
from symcomp import tensor as language
from symcomp.graph import leaves, sizes
from symcomp.graph.containers import is_sparse
from symcomp.graph.dtypes import as_dtype, is_inexact
from symcomp.graph.marks import Mark, built_in, mark
from symcomp.graph.node import Node, checked, unchecked
from symcomp.graph.traverse import toposort
from symcomp.ops.notation import describe
from symcomp.rewrite.lifting import lift_checks
from symcomp.tensor.advice import EXTERNAL, is_asked_by_sparse_operator, refusal
from symcomp.tensor.conversion import as_operand, in_order
from symcomp.tensor.dtype_names import DTYPE_NAMES, DTypeName

_UNPACK = opcode.opmap["UNPACK_SEQUENCE"]
_STATIC = "Under sc.jit, static_argnames keeps an argument a Python value"


def _operator(name: str, swap: bool = False) -> Callable[..., Any]:
    def method(self: Variable, other: Any) -> Any:
        if other is None or isinstance(other, str | bytes):
            return NotImplemented
        function = getattr(language, name)
        if is_sparse(other):
            from symcomp.tensor.sparse import OPERATORS

            function = OPERATORS.get(name, function)
        return function(other, self) if swap else function(self, other)

    return method


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Variable, other: Any) -> Any:
        self._is_outdated = bool(self.ndim)  # NumPy would change the array, under all its names
        return getattr(self, f"__{name}__")(other)

    return method


def _method(name: str) -> Callable[..., Variable]:
    def method(self: Variable, *args: Any, **kwargs: Any) -> Variable:
        return getattr(language, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"See `symcomp.tensor.{name}`."
    return method


class Variable:
    """A symbolic array. Make one with `symcomp.tensor.tensor`, or by computing with others.

    Attributes
    ----------
    name, dtype, ndim
        Known as the expression is built. The name appears in messages and generated code.
        The dtype equals both ``"float32"`` and ``np.float32``.
    shape, size
        Symbolic integers. ``type.shape`` has the sizes that are known already, and None.
    """

    __slots__ = ("_is_outdated", "_name", "_node", "_weak")
    __array_priority__ = 1000
    __pandas_priority__ = 5000
    _is_outdated: bool

    def __init__(self, node: Node, weak: bool = False) -> None:
        """A new variable of this value, which no other variable is."""
        self._node = node if _is_plain_number(node, weak) else mark(node)
        # Like a Python number, a weak scalar takes the precision of the arrays that it meets.
        self._weak = weak

    @classmethod
    def _of(cls, node: Node, weak: bool = False) -> Self:
        """The variable that this very node is: an input, a mark, or a literal operand."""
        self = cls.__new__(cls)
        self._node, self._weak = node, weak
        return self

    @property
    def name(self) -> str | None:
        return self._node.name if self._owns_node else getattr(self, "_name", None)

    @name.setter
    def name(self, name: str | None) -> None:
        if self._owns_node:
            self._node.name = name
        else:
            self._name = name

    @property
    def _owns_node(self) -> bool:
        is_number = not self.ndim and not is_inexact(self._node.dtype)
        return isinstance(self._node.op, Mark | leaves.Input) or not (
            is_number or isinstance(self._node.op, leaves.Constant)
        )

    @property
    def dtype(self) -> DTypeName:
        return DTYPE_NAMES[self._node.dtype]

    @property
    def ndim(self) -> int:
        return self._node.ndim

    @property
    def type(self) -> TensorType:
        """The dtype and the known sizes. ``x.type()`` declares another variable like `x`."""
        return TensorType(self.dtype, [n if isinstance(n, int) else None for n in self._node.shape])

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        """For each axis, whether its size is known to be 1."""
        return tuple(n == 1 for n in self._node.shape)

    @property
    def shape(self) -> SymbolicShape:
        nodes = sizes.size_nodes(self._node.shape)
        return SymbolicShape(Variable(checked(n, self._node), weak=True) for n in nodes)

    @property
    def size(self) -> Variable:
        count = sizes.size_node(sizes.product(self._node.shape))
        return Variable(checked(count, self._node), weak=True)

    @property
    def T(self) -> Variable:
        """This variable with its axes reversed."""
        return language.transpose(self)

    @property
    def mT(self) -> Variable:
        """This variable with its last two axes swapped."""
        return language.matrix_transpose(self)

    real, imag = property(_method("real")), property(_method("imag"))

    def eval(self, inputs_to_values: Mapping[Any, Any] | None = None) -> np.ndarray:
        """The value for these inputs, given by variable or by name, without compiling."""
        from symcomp.tensor.evaluation import evaluate

        return evaluate(self, inputs_to_values or {})

    def reshape(self, *shape: Any, order: str = "C", ndim: int | None = None) -> Variable:
        """See `symcomp.tensor.reshape`."""
        return language.reshape(self, shape[0] if len(shape) == 1 else shape, order, ndim=ndim)

    def transpose(self, *axes: Any) -> Variable:
        """See `symcomp.tensor.transpose`."""
        packed = len(axes) == 1 and not isinstance(axes[0], int)
        return language.transpose(self, axes[0] if packed else axes or None)

    def astype(self, dtype: Any, *, copy: bool = True) -> Variable:
        """See `symcomp.tensor.cast`. A variable never changes, so `copy` makes no difference."""
        return language.cast(self, dtype)

    def copy(self, name: str | None = None) -> Variable:
        """A new variable of the same value, which can be named or replaced by itself."""
        copy = Variable._of(mark(self._node), self._weak)
        copy.name = name
        return copy

    def set(self, values: Any) -> Variable:
        """``x[index].set(values)`` is `x` with that part replaced."""
        raise TypeError(f"set needs the result of indexing, as in x[index].set(v), not {self}")

    def inc(self, values: Any) -> Variable:
        """``x[index].inc(values)`` is `x` with `values` added to that part."""
        raise TypeError(f"inc needs the result of indexing, as in x[index].inc(v), not {self}")

    def __getitem__(self, index: Any) -> Variable:
        return language.indexing.getitem(self, index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("a symbolic variable cannot change; use y = x[index].set(value) or .inc")

    def __len__(self) -> int:
        if not self.ndim or (length := _read_integer(self.shape[0]._node)) is None:
            raise TypeError(f"the length of {self} is not known yet; use .shape[0]")
        return length

    def __iter__(self) -> Iterator[Variable]:
        if not self.ndim:
            raise TypeError(f"cannot iterate over {self}, which is a scalar")
        # Lazily, so that SciPy sees an array and asks for its numbers, which gets it advice.
        return self._rows()

    def _rows(self) -> Iterator[Variable]:
        length, caller = _read_integer(self.shape[0]._node), sys._getframe(1)
        instruction, count = caller.f_code.co_code[caller.f_lasti :][:2]
        if length is None and instruction == _UNPACK:  # `a, b = x` says what the length must be
            self, length = language.specify_shape(self, (count, *[None] * (self.ndim - 1))), count
        if length is None:
            raise TypeError(
                f"cannot iterate over {self}: its length is unknown; use sc.loop or symcomp.scan"
            )
        yield from (self[k] for k in range(length))

    def __bool__(self) -> bool:
        raise refusal(
            self,
            f"{self} is symbolic, so neither true nor false yet. Use st.where(condition, a, b)"
            " or sc.ifelse in place of `if`, sc.while_loop in place of `while`, &, | and ~ in "
            f"place of `and`, `or` and `not`, and sc.check in place of `assert`. {_STATIC}",
        )

    def __index__(self) -> int:
        if (known := _read_integer(self._node)) is None:
            raise refusal(
                self,
                f"{self} is symbolic, not an integer. Use sc.loop in place of `for`, st.zeros and "
                f"st.arange in place of NumPy's, or .eval() to get a value. {_STATIC}",
            )
        return known

    def __float__(self) -> NoReturn:
        raise refusal(self, f"{self} is symbolic; use symcomp.tensor's functions on it, or .eval()")

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        if is_asked_by_sparse_operator():
            return np.array(None)  # SciPy leaves the operator to what is no array of numbers
        raise refusal(
            self,
            f"{self} is symbolic, and has no numbers until .eval(). Join variables with st.stack, "
            f"call an array's methods on st.as_tensor(array), or {EXTERNAL}",
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        from symcomp.tensor.dispatch import call_ufunc

        return call_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        from symcomp.tensor.dispatch import call_function

        return call_function(function, args, kwargs)

    def __hash__(self) -> int:
        return hash(self._node)

    def __eq__(self, other: Any) -> Any:
        return language.equality.compare(self, other, equal=True)

    def __ne__(self, other: Any) -> Any:
        return language.equality.compare(self, other, equal=False)

    def __repr__(self) -> str:
        return describe(self._node, 100)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", swap=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", swap=True)
    __divmod__, __rdivmod__ = _operator("divmod"), _operator("divmod", swap=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swap=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swap=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", swap=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", swap=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", swap=True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", swap=True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", swap=True)
    __iadd__, __isub__ = _in_place("add"), _in_place("sub")
    __imul__, __itruediv__ = _in_place("mul"), _in_place("truediv")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__, __round__ = _method("absolute"), _method("invert"), _method("round")

    clip, round, dot = _method("clip"), _method("round"), _method("dot")
    sum, prod, mean = _method("sum"), _method("prod"), _method("mean")
    max, min, var, std = _method("max"), _method("min"), _method("var"), _method("std")
    argmax, argmin, any, all = _method("argmax"), _method("argmin"), _method("any"), _method("all")
    cumsum, cumprod, take = _method("cumsum"), _method("cumprod"), _method("take")
    ravel, flatten, squeeze = _method("ravel"), _method("flatten"), _method("squeeze")
    swapaxes, dimshuffle, repeat = _method("swapaxes"), _method("dimshuffle"), _method("repeat")
    diagonal, trace, nonzero = _method("diagonal"), _method("trace"), _method("nonzero")
    sort, argsort, searchsorted = _method("sort"), _method("argsort"), _method("searchsorted")
    conj, conjugate = _method("conj"), _method("conjugate")
    zeros_like, ones_like = _method("zeros_like"), _method("ones_like")


def _read_integer(node: Node) -> int | None:
    """The integer that a scalar is known to be. The variables in it are `built_in` from then on."""
    known = leaves.value_of(lift_checks([unchecked(node)]).values[0])
    if known is None or known.ndim or known.dtype.kind not in "iu":
        return None
    built_in.update(x for x in toposort([unchecked(node)]) if isinstance(x.op, Mark))
    return int(known)


def _is_plain_number(node: Node, weak: bool) -> bool:
    """Whether this is a size or a known whole number. Shapes are built of those, unmarked."""
    if node.shape or is_inexact(node.dtype) or isinstance(node.op, Mark | leaves.Input):
        return False
    return weak or isinstance(unchecked(node).op, leaves.Constant)


class SymbolicShape(tuple):
    """A tuple of symbolic sizes, which also serves as a vector of them."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return SymbolicShape(super().__getitem__(index))
        if isinstance(index, int | np.integer):
            return super().__getitem__(index)
        return as_tensor(self)[index]

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Variable):
            return NotImplemented
        raise TypeError(
            "* would repeat a shape as in NumPy, or scale it as in PyTensor; "
            "write tuple(x.shape) * n or st.as_tensor(x.shape) * n"
        )

    __rmul__ = __mul__

    def eval(self, inputs_to_values: Mapping[Any, Any] | None = None) -> np.ndarray:
        """The sizes for these inputs, as a vector."""
        return as_tensor(self, dtype="int64").eval(inputs_to_values)

    def prod(self, axis: None = None, out: None = None) -> Variable:
        """The number of elements. The arguments are those that ``np.prod(x.shape)`` passes."""
        return math.prod(self, start=as_tensor(1))


class TensorType:
    """A dtype and a shape with None for each unknown size. Calling it declares a variable."""

    def __init__(self, dtype: Any, shape: Any) -> None:
        self.dtype = DTYPE_NAMES[as_dtype(dtype)]
        self.shape = tuple(map(_declared_size, in_order(shape)))
        self.ndim = len(self.shape)

    def __call__(self, name: str | None = None) -> Variable:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"a variable's name must be a string, not {name!r}")
        return Variable._of(leaves.new_input(str(self.dtype), self.shape, name))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorType) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape))

    def __repr__(self) -> str:
        return f"TensorType({self.dtype}, shape={self.shape})"


def _declared_size(size: Any) -> int | None:
    if size is None:
        return None
    if isinstance(size, bool) or not isinstance(size, int | np.integer):
        raise TypeError(f"a declared size must be an integer or None, not {size!r}")
    if size < 0:
        raise ValueError(f"a declared size cannot be negative, as {size} is; None means unknown")
    return int(size)


def as_tensor(
    x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None
) -> Variable:
    """`x` as an operand. A literal gets no mark, since nobody holds it."""
    if isinstance(x, list | tuple) and _holds_variables(x):
        x = language.stack(list(x))
    if not isinstance(x, Variable):
        x = _literal(x, dtype) if name is None else constant(x, name, dtype=dtype)
    elif dtype is not None:
        x = language.cast(x, dtype)
    if ndim is not None and x.ndim != ndim:
        if x.ndim > ndim:
            raise ValueError(f"{x} has {x.ndim} dimensions, more than the {ndim} asked for")
        x = x[(None,) * (ndim - x.ndim)]
    return x


def _holds_variables(items: list | tuple) -> bool:
    return any(
        isinstance(x, Variable) or (isinstance(x, list | tuple) and _holds_variables(x))
        for x in items
    )


def constant(x: Any, name: str | None = None, *, dtype: Any = None) -> Variable:
    """A variable with a fixed value, a copy of `x`. A Python number with no dtype stays weak."""
    return _literal(x, dtype).copy(name)


def as_tensor_variable(
    x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None
) -> Variable:
    """`x` as a variable: itself, a constant, or the stack of a list that holds variables."""
    is_literal = not isinstance(x, Variable) and not _holds_variables([x])
    return as_tensor(constant(x, name, dtype=dtype) if is_literal else x, name, ndim, dtype)


def _literal(x: Any, dtype: Any) -> Variable:
    weak = dtype is None and type(x) in (int, float, complex)
    if weak and type(x) is int and not -(2**63) <= x < 2**64:
        x = float(x)
    try:
        array = as_operand(x, None if dtype is None else as_dtype(dtype))
    except TypeError as error:
        raise TypeError(f"cannot make a tensor of {type(x).__name__}: {error}") from None
    return Variable._of(leaves.constant(array), weak)


def node_of(x: Any) -> Node:
    return as_tensor(x)._node


TensorVariable = Variable  # Theano's name

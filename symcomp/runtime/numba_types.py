"""What a compiled function is to Numba, so that ``@njit`` code and ``cfunc``s can call it.

Its type is only its interface, and its value is an address. So code that takes it as an argument
can be cached. Code that has it as a global holds that address, which Numba knows not to cache.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.imputils import lower_builtin, lower_constant
from numba.core.registry import cpu_target
from numba.extending import NativeValue, box, models, register_model, unbox
from numba.np.numpy_support import as_dtype

from symcomp.backends import cache
from symcomp.backends.cpu.compiler.foreign_calls import CallEmitter, Input, Interface, leaves_of
from symcomp.graph.containers import Layout, flatten, is_container, is_sparse
from symcomp.graph.node import Node
from symcomp.ops.notation import describe
from symcomp.runtime.function import Function
from symcomp.runtime.jit import Jitted, signature_of

_types: weakref.WeakKeyDictionary[Function, FunctionType] = weakref.WeakKeyDictionary()
_held: set[Function] = set()  # Numba never frees the code that has their addresses


class FunctionType(types.Callable):
    """That of a `Function`, whose `identity` is its interface."""

    def __init__(self, name: str, identity: Any) -> None:
        self.identity = identity
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self.identity

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, signature: Any) -> type:
        return FunctionType

    def get_call_type(self, context: Any, args: Any, keywords: Any) -> Any:
        if keywords:
            raise TypingError(f"compiled code passes the arguments of {self} by position")
        if isinstance(interface := self.interface(args := tuple(map(types.unliteral, args))), str):
            raise TypingError(interface)
        interface.check([leaf for kind in args for leaf in leaves_of(kind)])
        return interface.returns(*args).replace(recvr=self)

    def interface(self, args: tuple[types.Type, ...]) -> Interface | str:
        """A string says why compiled code cannot call the function."""
        return self.identity


class JittedType(FunctionType):
    """A function is traced when its caller is compiled, as Numba's own globals are read then."""

    def __init__(self, jitted: Jitted) -> None:
        super().__init__(f"symcomp.jit({jitted.__name__})", jitted)
        self.traced: dict[tuple[types.Type, ...], Function] = {}

    def interface(self, args: tuple[types.Type, ...]) -> Interface | str:
        if args not in self.traced:
            self.traced[args] = _traced(self.identity, args)
        return type_of(self.traced[args]).identity


@functools.cache
@global_compiler_lock
def _announce() -> None:
    """Numba may be amid a compilation, and have looked for new definitions already."""
    cpu_target.target_context.refresh()


def type_of(function: Function | Jitted) -> FunctionType:
    _announce()
    if isinstance(function, Jitted):
        return JittedType(function)
    if function not in _types:
        try:
            interface: Interface | str = _interface_of(function)
        except TypingError as reason:  # which can wait, since it may never be called
            interface = f"compiled code cannot call {function._executor.binder.title}: {reason.msg}"
        _types[function] = FunctionType("symcomp.Function", interface)
    return _types[function]


def _interface_of(function: Function) -> Interface:
    specification, executor = function._specification, function._executor
    if (options := specification.options).target != "cpu" or options.check_nan:
        setting = "check_nan=True" if options.check_nan else f"target={options.target!r}"
        raise TypingError(f"it is made with {setting}")
    taken = flatten(specification.input_layout, whole=True)[0]
    if specification.patterns or any(map(is_sparse, taken)):
        raise TypingError("only Python can give it sparse arguments, or find a sparse pattern")
    if shared := dict.fromkeys([*specification.shared, *specification.updates]):
        raise TypingError(
            f"only Python can reach its shared state, {', '.join(map(describe, shared))}. "
            "Pass such values and random numbers as inputs, and return updates as outputs"
        )
    binder, kinds = executor.binder, executor.signature.inputs[len(executor.constants) :]
    inputs = tuple(
        Input(label, dtype, shape, binder.downcast)
        for label, (dtype, shape) in zip(binder.labels, kinds)
    )
    returns = _result_type(specification.layout, specification.outputs)
    return Interface(len(executor.constants), inputs, returns, cache.environment_key())


def _result_type(layout: Layout, outputs: Sequence[Node]) -> types.Type:
    if layout is None:
        return types.none
    if not is_container(layout):
        element, rank = from_dtype(np.dtype(outputs[layout].dtype)), outputs[layout].ndim
        return types.Array(element, rank, "C") if rank else element
    if not isinstance(layout, list | tuple):
        raise TypingError(f"it returns a {type(layout).__name__}; return a tuple or a named tuple")
    items = [_result_type(item, outputs) for item in layout]
    return types.BaseTuple.from_types(items, type(layout) if hasattr(layout, "_fields") else None)


def _traced(jitted: Jitted, args: Sequence[types.Type]) -> Function:
    bound, name = signature_of(jitted.__wrapped__).bind(*map(_example, args)), jitted.__name__
    if static := (jitted._static | {"self"}).intersection(bound.arguments):
        raise TypingError(
            f"compiled code cannot pass {min(static)} to {name}; "
            f"fix it first, as in sc.jit(lambda x: {name}(x, ...))"
        )
    with jitted._tracing(bound) as (function, finish, _):
        if finish not in (None, tuple):
            raise TypingError(f"compiled code cannot call {name}, which returns more than numbers")
        return function


def _example(kind: types.Type) -> Any:
    """A value of a type. Numba's usual numbers stand for Python's, which have no width."""
    if isinstance(kind, types.BaseTuple):
        return getattr(getattr(kind, "instance_class", None), "_make", tuple)(map(_example, kind))
    if isinstance(kind, types.Array):
        return np.ones((2,) * kind.ndim, as_dtype(kind.dtype))
    if not isinstance(kind := types.unliteral(kind), types.Boolean | types.Number):
        raise TypingError(f"compiled code can pass arrays, numbers and tuples, but not {kind}")
    one = as_dtype(kind).type(1)
    return one.item() if kind in (types.boolean, types.int64, types.float64) else one


@register_model(FunctionType)
@register_model(JittedType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: FunctionType) -> None:
        fields = {"record": types.voidptr, "owner": types.MemInfoPointer(types.voidptr)}
        super().__init__(manager, kind, [*fields.items(), ("function", types.pyobject)])


def _record_of(function: Function | Jitted) -> int:
    is_callable = isinstance(type_of(function).identity, Interface)
    return function._executor.entrance.address if is_callable else 0


@unbox(FunctionType)
def _unbox(kind: FunctionType, function: Any, c: Any) -> NativeValue:
    python, value = c.pyapi, c.context.make_helper(c.builder, kind)
    find = python.unserialize(python.serialize_object(_record_of))
    address = python.call_function_objargs(find, [function])
    python.decref(find)
    with c.builder.if_then(cgutils.is_not_null(c.builder, address)):
        value.record, value.function = python.long_as_voidptr(address), function
        value.owner = python.nrt_meminfo_new_from_pyobject(function, function)
        python.decref(address)
    return NativeValue(value._getvalue(), is_error=cgutils.is_null(c.builder, address))


@box(FunctionType)
def _box(kind: FunctionType, value: Any, c: Any) -> Any:
    c.pyapi.incref(function := c.context.make_helper(c.builder, kind, value).function)
    c.context.nrt.decref(c.builder, kind, value)
    return function


@lower_constant(FunctionType)
def _constant(context: Any, builder: Any, kind: FunctionType, function: Any) -> Any:
    _held.add(function)
    value = context.make_helper(builder, kind)
    value.record = context.add_dynamic_addr(builder, _record_of(function), info=kind.name)
    value.function = context.add_dynamic_addr(builder, id(function), info=kind.name)
    return value._getvalue()


@lower_builtin(FunctionType, FunctionType, types.VarArg(types.Any))
def _call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, value, kinds = signature.args[0], args[0], signature.args[1:]
    if isinstance(kind, JittedType):
        value = _constant(context, builder, kind, kind.traced[kinds])
    record = context.make_helper(builder, kind, value).record
    return CallEmitter(context, builder, kind.interface(kinds)).call(record, kinds, args[1:])

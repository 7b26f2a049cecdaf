"""Binds generated kernels to a compiler: numba-cuda-mlir, or else the older numba-cuda."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph.dtypes import DTYPES, NAMES

USES_MLIR = importlib.util.find_spec("numba_cuda_mlir") is not None

if USES_MLIR:
    from numba_cuda_mlir import cuda, extending, tools, types
    from numba_cuda_mlir.cuda import libdevice

    as_array = cuda.carray
    # MLIR inlines far more quickly than the Python pass before it. "never" would forbid both.
    device = cuda.jit(device=True, inline=lambda *_: False)
else:
    if not hasattr(np, "row_stack"):  # numba-cuda refers to it while loading; NumPy 2.5 has none
        vars(np)["row_stack"] = np.vstack
    from numba import cuda
    from numba.cuda import dispatcher, extending, libdevice, types
    from numba.cuda.np.numpy_support import carray

    as_array = carray
    device = cuda.jit(device=True)

WARP_SIZE = 32
TYPES = {name: getattr(types, DTYPES[name].numba) for name in NAMES}


class TypedKernel(NamedTuple):
    function: Callable[..., None]
    parameters: list[str]

    def intermediate_code(self, capability: tuple[int, int]) -> bytes:
        """NVIDIA's LTO-IR, in which no multiplication is yet fused with an addition."""
        signature = tuple(
            types.CPointer(TYPES[name[:-1]]) if name.endswith("*") else TYPES[name]
            for name in self.parameters
        )
        with _compiling_for(capability):
            return cuda.compile(
                self.function, signature, device=False, abi="numba", cc=capability, output="ltoir"
            )[0]


def kernel(parameters: str) -> Callable[[Callable[..., None]], TypedKernel]:
    return lambda function: TypedKernel(function, parameters.replace(",", " ").split())


@contextmanager
def _compiling_for(capability: tuple[int, int]) -> Iterator[None]:
    """Both compilers ask for the current device even when told one, and there may be none."""
    if USES_MLIR:
        extending.refresh_registries()
        owner, name, text = tools, "get_gpu_compute_capability", "sm_{}{}".format(*capability)
    else:
        owner, name = dispatcher, "get_current_device"

    def answer(as_type: type = str) -> Any:
        if USES_MLIR:
            return capability if as_type is tuple else text
        return SimpleNamespace(compute_capability=capability)

    original = getattr(owner, name)
    setattr(owner, name, answer)
    try:
        yield
    finally:
        setattr(owner, name, original)


def specialized(make: Callable[[str], Any], arity: int) -> Any:
    def function(*operands: Any) -> Any:
        raise TypeError("only a kernel can call a device function")

    @functools.cache
    def for_dtype(dtype: str) -> Any:
        chosen = make(dtype)
        return chosen if hasattr(chosen, "py_func") else device(_with_arity(chosen, arity))

    def choose(kind: Any) -> Any:
        return for_dtype(str(getattr(kind, "dtype", _plain(kind))))

    if not USES_MLIR:
        overload = extending.overload(function, strict=False)
        overload(_with_arity(lambda first, *_: choose(first).py_func, arity))
        return function

    # This compiler builds an overload afresh at each call, but a device function only once.
    @extending.type_callable(function, typing_registry=extending.typing_registry)
    def typer(context: Any) -> Any:
        def result(*kinds: Any) -> Any:
            callee = context.resolve_value_type(choose(kinds[0]))
            return context.resolve_function_type(callee, tuple(map(_plain, kinds)), {}).return_type

        return _with_arity(result, arity)

    @extending.lower_builtin(function, *[types.Any] * arity)
    def lower(builder: Any, target: Any, operands: Any, keywords: Any) -> None:
        callee = choose(builder.get_numba_type(operands[0].name))
        result = builder.build_user_defined_function_call(target, callee, operands, keywords)
        builder.store_var(target, result)

    return function


def _plain(kind: Any) -> Any:
    return getattr(kind, "literal_type", kind)


def _with_arity(f: Callable[..., Any], arity: int) -> Callable[..., Any]:
    """The compilers read signatures, and want each parameter spelled out."""
    forms: Any = lambda x: f(x), lambda x, y: f(x, y), lambda x, y, z: f(x, y, z)
    forms += (lambda w, x, y, z: f(w, x, y, z),)
    return forms[arity - 1]


def library(name: str, dtype: str) -> Any:
    return getattr(libdevice, name + "f" * (dtype == "float32"))


def _vector_load(dtype: str, count: int) -> Any:
    """numba-cuda-mlir has vectors, whose lengths must be literals."""
    alignment = count * DTYPES[dtype].bits // 8

    def four(pointer: Any, address: Any, part: Any, slot: Any) -> None:
        v = cuda.vector.load(pointer, address, 4, alignment)
        part[slot], part[slot + 1], part[slot + 2], part[slot + 3] = v.x, v.y, v.z, v.w

    def two(pointer: Any, address: Any, part: Any, slot: Any) -> None:
        v = cuda.vector.load(pointer, address, 2, alignment)
        part[slot], part[slot + 1] = v.x, v.y

    return device(four if count == 4 else two)


def _vector_store(dtype: str, count: int) -> Any:
    vector, alignment = getattr(cuda, f"{dtype}x{count}"), count * DTYPES[dtype].bits // 8

    def four(pointer: Any, address: Any, part: Any, slot: Any) -> None:
        v = vector(part[slot], part[slot + 1], part[slot + 2], part[slot + 3])
        cuda.vector.store(pointer, address, v, alignment)

    def two(pointer: Any, address: Any, part: Any, slot: Any) -> None:
        cuda.vector.store(pointer, address, vector(part[slot], part[slot + 1]), alignment)

    return device(four if count == 4 else two)


def _mover(is_load: bool, count_for: Callable[[int], int]) -> Any:
    """Moves elements between memory and a part's slots, as many as `count_for` their bits."""
    if USES_MLIR:
        make = _vector_load if is_load else _vector_store
        return specialized(lambda dtype: make(dtype, count_for(DTYPES[dtype].bits)), 4)

    from llvmlite import ir  # numba-cuda has no such vectors, but takes LLVM's

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        pointer, address, part, slot = operands
        bits = signature.args[0].dtype.bitwidth
        kind = ir.VectorType(pointer.type.pointee, count_for(bits))
        vector = builder.bitcast(builder.gep(pointer, [address]), kind.as_pointer())
        own = builder.gep(
            context.make_array(signature.args[2])(context, builder, part).data, [slot]
        )
        alignment = kind.count * bits // 8
        value = builder.load(vector, align=alignment) if is_load else kind(None)
        for k in map(ir.IntType(32), range(kind.count)):
            if is_load:
                builder.store(builder.extract_element(value, k), builder.gep(own, [k]))
            else:
                value = builder.insert_element(value, builder.load(builder.gep(own, [k])), k)
        if not is_load:
            builder.store(value, vector, align=alignment)
        return context.get_dummy_value()

    @extending.intrinsic
    def move(context: Any, pointer: Any, address: Any, part: Any, slot: Any) -> Any:
        return types.none(pointer, types.int64, part, types.int64), emit

    return move


load_pair, store_pair = (_mover(is_load, lambda bits: 2) for is_load in (True, False))
_load_16, _store_16 = (_mover(is_load, lambda bits: 128 // bits) for is_load in (True, False))


@device
def load_wide(pointer: Any, address: Any, part: Any) -> None:
    _load_16(pointer, address, part, 0)


@device
def store_wide(pointer: Any, address: Any, part: Any) -> None:
    _store_16(pointer, address, part, 0)

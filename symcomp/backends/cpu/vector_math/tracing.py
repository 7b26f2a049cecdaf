"""Python operators that emit LLVM instructions, and the intrinsics that call them from Numba."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import Parameter, Signature, unwrap
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic

from symcomp.backends.cpu.vector_math.shared_copies import callee_for, shared_copy

BOOLEAN = ir.IntType(1)
SINGLE = ir.FloatType()
DOUBLE = ir.DoubleType()


def _operator(on_floats: str, on_integers: str, reflected: bool = False) -> Callable[..., Value]:
    def apply(self: Value, other: Value | float) -> Value:
        operands = [self.ir, self.like(other).ir]
        emit = getattr(self.builder, on_floats if self.is_float else on_integers)
        return self.wrap(emit(*(operands[::-1] if reflected else operands)))

    return apply


def _comparison(symbol: str) -> Callable[..., Value]:
    def apply(self: Value, other: Value | float) -> Value:
        builder = self.builder
        if self.is_float:
            emit = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            emit = builder.icmp_signed if self.signed else builder.icmp_unsigned
        return Value(builder, emit(symbol, self.ir, self.like(other).ir))

    return apply


class Value:
    """An LLVM scalar. Python numbers that meet it take its type, and integers wrap."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, signed: bool = False) -> None:
        self.builder = builder
        self.ir = value
        self.type = value.type
        self.signed = signed
        self.is_float = not isinstance(self.type, ir.IntType)
        self.width: int = (32 if self.type == SINGLE else 64) if self.is_float else self.type.width

    def wrap(self, value: ir.Value) -> Value:
        """Wrap another LLVM value of the same function and signedness."""
        return Value(self.builder, value, self.signed)

    def like(self, number: Value | float) -> Value:
        """Give a Python number this value's type."""
        if isinstance(number, Value):
            return number
        return self.wrap(self.type(float(number) if self.is_float else int(number)))

    def rounded(self, number: float) -> float:
        """Round a Python number to this float's precision."""
        return number if self.width == 64 else struct.unpack("f", struct.pack("f", number))[0]

    def cast(self, instruction: str, to: ir.Type) -> Value:
        """Apply one of LLVM's conversion instructions."""
        return self.wrap(getattr(self.builder, instruction)(self.ir, to))

    @property
    def bits(self) -> Value:
        """The bits of a float, as an unsigned integer."""
        return Value(self.builder, self.builder.bitcast(self.ir, ir.IntType(self.width)))

    def as_float(self) -> Value:
        """Read an integer's bits as a float."""
        return self.cast("bitcast", SINGLE if self.width == 32 else DOUBLE)

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__ = _operator("fsub", "sub")
    __rsub__ = _operator("fsub", "sub", reflected=True)
    __truediv__ = _operator("fdiv", "")
    __rtruediv__ = _operator("fdiv", "", reflected=True)
    __and__ = _operator("", "and_")
    __or__ = _operator("", "or_")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__: Callable[..., Any] = _comparison("==")
    __ne__: Callable[..., Any] = _comparison("!=")

    def __rshift__(self, count: Value | int) -> Value:
        emit = self.builder.ashr if self.signed else self.builder.lshr
        return self.wrap(emit(self.ir, self.like(count).ir))

    def __neg__(self) -> Value:
        return self.wrap(self.builder.fneg(self.ir)) if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self.wrap(self.builder.not_(self.ir))

    def __abs__(self) -> Value:
        if self.is_float:
            return llvm("fabs", self)
        return where(self < 0, -self, self) if self.signed else self

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value: use where()")


def where(condition: Value, chosen: Value | float, otherwise: Value | float) -> Value:
    """Select without a branch. Two Python numbers give a float64."""
    typed = [side for side in (chosen, otherwise) if isinstance(side, Value)]
    model = typed[0] if typed else condition.wrap(DOUBLE(0.0))
    sides = model.like(chosen).ir, model.like(otherwise).ir
    return model.wrap(model.builder.select(condition.ir, *sides))


def rarely(condition: Value, chosen: Value | float, otherwise: Value | float) -> Value:
    """A `where` that scalar code turns into a branch, which takes it off the dependency chain."""
    result = where(condition, chosen, otherwise)
    weights = ["branch_weights", ir.IntType(32)(1), ir.IntType(32)(2000)]
    result.ir.set_metadata("prof", result.builder.module.add_metadata(weights))
    return result


def at_most(x: Value, limit: float) -> Value:
    """Clamp to a limit that is seldom exceeded, keeping NaN."""
    return rarely(x > limit, limit, x)


def at_least(x: Value, limit: float) -> Value:
    """Clamp to a limit that is seldom undercut, keeping NaN."""
    return rarely(x < limit, limit, x)


def declare(module: ir.Module, name: str, result: ir.Type, arguments: list[ir.Type]) -> ir.Function:
    """Find a function in a module, or add its declaration."""
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(result, arguments), name)


def llvm(name: str, *operands: Value | float, flags: Sequence[str] = ()) -> Value:
    """Call an LLVM intrinsic whose operands and result have one type."""
    model = next(operand for operand in operands if isinstance(operand, Value))
    name = f"llvm.{name}.{model.type.intrinsic_name}"
    function = declare(model.builder.module, name, model.type, [model.type] * len(operands))
    arguments = [model.like(operand).ir for operand in operands]
    return model.wrap(model.builder.call(function, arguments, fastmath=flags))


fma = functools.partial(llvm, "fma")  # it always rounds once, in software if need be
copysign = functools.partial(llvm, "copysign")


@functools.cache
def _has_fma() -> bool:
    if not binding.get_process_triple().startswith("x86_64"):
        return True
    with suppress(RuntimeError):  # LLVM cannot list the features on every system
        return bool(binding.get_host_cpu_features().get("fma"))
    return False


def multiply_add(x: Value, y: Value | float, z: Value | float) -> Value:
    """``x * y + z``, fused if the processor can. LLVM's `fmuladd` would choose at each use."""
    return fma(x, y, z) if _has_fma() else x * y + z


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate from the constant term up by Estrin's scheme, whose depth is logarithmic."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [multiply_add(high, x, low) for low, high in zip(terms[::2], terms[1::2])]
        terms = pairs + terms[2 * len(pairs) :]
        x = x * x
    return terms[0]


def defined_once(body: Callable[..., Value]) -> Callable[..., Value]:
    """Emit a long body once per module and type, and leave the copying to LLVM's inliner.

    The operands and the result must all have one type.
    """

    @functools.wraps(body)
    def call(*operands: Value) -> Value:
        x = operands[0]
        function = _definition(body, operands)
        if not x.builder.function.name.startswith("symcomp."):  # not within another such body
            function = callee_for(function)
        return x.wrap(x.builder.call(function, [x.like(operand).ir for operand in operands]))

    return call


def _definition(body: Callable[..., Value], operands: Sequence[Value]) -> ir.Function:
    x = operands[0]
    name = f"symcomp.{body.__name__}.{'s' * x.signed}{x.type}"
    function = declare(x.builder.module, name, x.type, [x.type] * len(operands))
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(body(*(Value(builder, each, x.signed) for each in function.args)).ir)
    return function


def out_of_line(function: Callable[..., Value], *operands: Value) -> Value:
    """Call a function that is `defined_once`, in such a way that `only_if` can skip it."""
    callee = shared_copy(_definition(unwrap(function), operands), "M")
    return operands[0].wrap(operands[0].builder.call(callee, [x.ir for x in operands]))


def only_if(rare: Value, compute: Callable[[], Value], otherwise: Value) -> Value:
    """A `where` whose first side is behind a branch."""
    builder = rare.builder
    usual_block = builder.block
    with builder.if_then(rare.ir, likely=False):
        computed = compute()
        rare_block = builder.block
    result = builder.phi(otherwise.type)
    result.add_incoming(otherwise.ir, usual_block)
    result.add_incoming(computed.ir, rare_block)
    return otherwise.wrap(result)


def in_double(body: Callable[..., Value]) -> Callable[..., Value]:
    """Extend a function of float64 to float32, by rounding its result."""

    @functools.wraps(body)
    def call(*operands: Value) -> Value:
        if operands[0].width == 64:
            return body(*operands)
        return body(*(x.cast("fpext", DOUBLE) for x in operands)).cast("fptrunc", SINGLE)

    return call


def from_numba(builder: ir.IRBuilder, value: ir.Value, dtype: types.Type) -> Value:
    """Wrap the LLVM value of a Numba scalar."""
    return Value(builder, value, isinstance(dtype, types.Integer) and dtype.signed)


def scalar_function(
    name: str, body: Callable[..., Value], arity: int, kinds: Any, result: types.Type = None
) -> Any:
    """Make a Numba intrinsic of `arity` operands that share a type, an instance of `kinds`.

    It returns that type too, unless `result` names another.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return body(*(from_numba(builder, value, signature.args[0]) for value in values)).ir

    def resolve(typing_context: Any, *operands: types.Type) -> Any:
        dtype, *others = (types.unliteral(operand) for operand in operands)
        if not isinstance(dtype, kinds) or any(other != dtype for other in others):
            raise TypingError(f"{name} is not defined for {operands}: convert the operands first")
        return (result or dtype)(*[dtype] * arity), generate

    # Numba reads the number of operands from the Python signature.
    names = ["typing_context", *(f"x{k}" for k in range(arity))]
    parameters = [Parameter(x, Parameter.POSITIONAL_OR_KEYWORD) for x in names]
    vars(resolve)["__signature__"] = Signature(parameters)
    resolve.__name__ = resolve.__qualname__ = name
    return intrinsic(resolve)

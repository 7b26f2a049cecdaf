"""Takes generated functions from their syntax tree to LLVM IR in one pass.

Numba's front end works from bytecode, and solves for all types at once, at about half a millisecond
an operation. In generated code each variable keeps the type that it is first given, so one walk is
enough. Every operator and call is still typed and lowered by Numba, so the meaning is the same.
"""

import ast
import operator
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.extending import _Intrinsic

from symcomp.backends.cpu.compiler.loop_hints import hint_loop
from symcomp.backends.cpu.compiler.pieces import Piece, Table, nodes_in, statements_of
from symcomp.backends.cpu.compiler.short_calls import (
    WORD,
    WORDS,
    Description,
    begin_function,
    call_for_status,
    word_at,
)
from symcomp.backends.cpu.compiler.step_tables import GO_ON, Operands, run_steps
from symcomp.backends.cpu.status import OUT_OF_MEMORY

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_SYNTAX = {
    *(ast.Assign, ast.AugAssign, ast.For, ast.If, ast.Return, ast.Break, ast.Pass, ast.Expr),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript, ast.Tuple, ast.Name),
    *(ast.Constant, ast.IfExp, *_OPERATORS),
}
# In statements. LLVM would copy a body of any length four times if it holds a sum.
_LONGEST_INTERLEAVED = 48


def is_plain(function: ast.FunctionDef) -> bool:
    marks = [ast.unparse(x) for x in (*function.decorator_list, function.returns) if x]
    if marks not in (["kernel"], ["driver"], ["routine", "int64"]):
        return False
    for node in nodes_in(function.body):
        match node:
            case ast.Name():
                pass
            case ast.Constant(value=str() | None) | ast.Assign(targets=[ast.Tuple()] | [_, _, *_]):
                return False
            case ast.Compare(ops=[_, _, *_]) | ast.Subscript(value=ast.Call() | ast.Tuple()):
                return False
            case _ if type(node) not in _SYNTAX:
                return False
    return True


class Compiled(NamedTuple):
    """The parts of a Numba compile result that callers use."""

    target_context: Any
    signature: Any
    fndesc: Description
    library: Any


class Generated(ABC):
    """A function of the same module, which translated code can call or launch."""

    @abstractmethod
    def specialize(self, kinds: tuple[types.Type, ...]) -> Compiled:
        """Its code for arguments of these types."""


class Typed(NamedTuple):
    value: ir.Value
    kind: types.Type


@dataclass
class Whole:
    """What a function and its pieces have in common."""

    context: Any
    namespace: dict[str, Any]
    slots: dict[str, int] = field(default_factory=dict)  # of shared variables, in a frame of words
    kinds: dict[str, types.Type] = field(default_factory=dict)  # of those that have been assigned
    resolved: dict[tuple, tuple[Any, Any]] = field(default_factory=dict)
    constants: dict[tuple, Typed] = field(default_factory=dict)
    # By form and the types of its variables: a step, and their types after it.
    steps: dict[tuple, tuple[ir.Function, list[types.Type]]] = field(default_factory=dict)


class Translator:
    def __init__(self, whole: Whole, builder: ir.IRBuilder, frame: ir.Value | None) -> None:
        self.whole, self.builder, self.frame = whole, builder, frame
        self.context, self.namespace, self.resolved = whole.context, whole.namespace, whole.resolved
        self.is_piece = isinstance(frame, ir.Argument)
        self.values: dict[str, Typed] = {}  # of the names that are assigned once
        self.cells: dict[str, Typed] = {}  # pointers to the others
        self.assignments: Counter[str] = Counter()
        self.nesting = 0  # of blocks, and of expressions that may be skipped
        self.loop_ends: list[ir.Block] = []
        self.status = cgutils.alloca_once(builder, WORD)
        self.end = builder.append_basic_block("end")

    def function(self, body: list[ast.stmt], default: ir.Constant) -> None:
        for statement in statements_of(body):
            match statement:
                case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
                    self.assignments[name] += 1
        self.builder.store(default, self.status)
        self.block(body, self.end)
        self.builder.position_at_end(self.end)
        self.context.call_conv.return_value(self.builder, self.builder.load(self.status))

    def piece(self, piece: Piece) -> None:
        builder = self.builder
        if isinstance(piece, Table):
            status = run_steps(self.context, builder, self.frame, [*map(self.step, piece.body)])
        else:
            inner, [frame] = self.begin_part("piece", WORDS)
            Translator(self.whole, inner, frame).function(piece.body, GO_ON)
            status = call_for_status(self.context, builder, inner.function, [WORDS], [self.frame])
        with builder.if_then(builder.icmp_signed("!=", status, GO_ON), likely=False):
            self.leave(status)

    def step(self, statement: ast.stmt) -> tuple[ir.Function, list[int]]:
        """The function for a statement's form, and the row that makes it this statement."""
        whole, operands = self.whole, Operands(statement, self.namespace)
        key = (operands.form, *map(whole.kinds.get, operands.variables))
        if key not in whole.steps:
            inner, [frame, row] = self.begin_part("step", WORDS, WORDS)
            inner.function.attributes.add("optnone")  # optimizing would gain a call nanoseconds
            _StepTranslator(whole, inner, frame, row, operands).function([statement], GO_ON)
            whole.steps[key] = inner.function, [whole.kinds[name] for name in operands.variables]
        function, kinds = whole.steps[key]
        whole.kinds.update(zip(operands.variables, kinds))
        return function, operands.row(whole.slots)

    def begin_part(self, role: str, *kinds: types.Type) -> tuple[ir.IRBuilder, list[ir.Value]]:
        module = self.builder.module
        name = module.get_unique_name(f"{self.builder.function.name}.{role}")
        _, inner, arguments = begin_function(self.context, module, name, kinds, noalias=True)
        inner.function.attributes.add("noinline")
        return inner, arguments

    def leave(self, status: ir.Value) -> None:
        self.builder.store(status, self.status)
        self.builder.branch(self.end)

    @cached_property
    def out_of_memory(self) -> ir.Block:
        """The exit that all failed allocations share."""
        block = self.builder.append_basic_block()
        with self.builder.goto_block(block):
            self.leave(WORD(OUT_OF_MEMORY))
        return block

    def bind(self, name: str, given: Typed) -> None:
        """Names a parameter, or the index of a loop."""
        self.values[name] = given
        if name in self.whole.slots and not self.is_piece:
            self.whole.kinds[name] = given.kind
            self.builder.store(given.value, self.slot(name))

    def shared(self, name: str) -> Typed:
        if not self.is_piece or self.assignments[name]:
            return Typed(self.builder.load(self.slot(name)), self.whole.kinds[name])
        # Registers are allocated slowly for values that are all loaded long before their use.
        with self.builder.goto_entry_block() if self.nesting > 1 else nullcontext():
            self.values[name] = Typed(self.builder.load(self.slot(name)), self.whole.kinds[name])
        return self.values[name]

    def slot(self, name: str) -> ir.Value:
        held = self.context.get_value_type(self.whole.kinds[name])
        assert not isinstance(held, ir.Aggregate), f"{name} does not fit in a word"
        return word_at(self.builder, self.frame, self.whole.slots[name], held)

    def block(self, body: list[ast.stmt], then: ir.Block) -> None:
        self.nesting += 1
        for statement in body:
            self.statement(statement)
        self.nesting -= 1
        if not self.builder.block.is_terminated:
            self.builder.branch(then)

    def statement(self, statement: ast.stmt) -> None:
        builder = self.builder
        match statement:
            case ast.Assign([target], value):
                self.assign(target, self.expression(value))
            case ast.AugAssign(target, op, value):
                self.assign(target, self.expression(ast.BinOp(target, op, value)))
            case ast.Expr(value):
                self.expression(value)
            case ast.Return(value) if value is not None:
                self.leave(self.converted(self.expression(value), types.int64))
            case ast.Break():
                builder.branch(self.loop_ends[-1])
            case ast.If(test, [ast.Return(ast.Name("OUT_OF_MEMORY"))], []):
                failed = self.converted(self.expression(test), types.boolean)
                builder.cbranch(failed, self.out_of_memory, rest := builder.append_basic_block())
                builder.position_at_end(rest)
            case ast.If(test, then, otherwise):
                sides = [then, otherwise] if otherwise else [then]
                blocks = [builder.append_basic_block() for _ in range(len(sides) + 1)]
                builder.cbranch(self.converted(self.expression(test), types.boolean), *blocks[:2])
                for start, body in zip(blocks, sides):
                    builder.position_at_end(start)
                    self.block(body, blocks[-1])
                builder.position_at_end(blocks[-1])
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), bounds), body, []):
                self.loop(name, bounds, body)
            case Piece():
                self.piece(statement)
            case ast.Pass():
                pass
            case _:
                raise TypingError(f"cannot translate line {statement.lineno}")

    def loop(self, name: str, bounds: list[ast.expr], body: list[ast.stmt]) -> None:
        """A step that is not written with a minus sign must be positive."""
        builder = self.builder
        given = [self.converted(self.expression(bound), types.int64) for bound in bounds]
        start, stop, step, *_ = [*[WORD(0)] * (len(given) == 1), *given, WORD(1)]
        downwards = len(bounds) == 3 and isinstance(bounds[2], ast.UnaryOp)
        before = builder.block
        test, inside, advance, after = (builder.append_basic_block() for _ in range(4))
        builder.branch(test)
        builder.position_at_end(test)
        index = builder.phi(WORD)
        builder.cbranch(builder.icmp_signed(">" if downwards else "<", index, stop), inside, after)
        builder.position_at_end(inside)
        self.bind(name, Typed(index, types.int64))
        self.loop_ends.append(after)
        self.block(body, advance)
        self.loop_ends.pop()
        builder.position_at_end(advance)
        index.add_incoming(start, before)
        index.add_incoming(builder.add(index, step, flags=["nsw"]), advance)
        latch = builder.branch(test)
        if len(body) > _LONGEST_INTERLEAVED:
            hint_loop(latch, "llvm.loop.interleave.count", ir.IntType(32)(1))
        builder.position_at_end(after)

    def assign(self, target: ast.expr, new: Typed) -> None:
        if isinstance(target, ast.Subscript):
            self.apply(operator.setitem, *map(self.expression, (target.value, target.slice)), new)
            return
        assert isinstance(target, ast.Name)
        name, kind = target.id, types.unliteral(new.kind)
        is_once = self.assignments[name] == 1 and name not in self.values
        if name in self.whole.slots:
            if is_once and self.is_piece and name not in self.whole.kinds:
                self.values[name], self.whole.kinds[name] = Typed(new.value, kind), kind
                self.builder.store(new.value, self.slot(name))
                return
            held = self.whole.kinds.setdefault(name, kind)
            cell = Typed(self.slot(name), held)
        elif is_once:
            self.values[name] = Typed(new.value, kind)
            return
        else:
            if name not in self.cells:
                self.cells[name] = Typed(cgutils.alloca_once(self.builder, new.value.type), kind)
            cell = self.cells[name]
        if cell.kind != kind or name in self.values:
            raise TypingError(f"{name} changes from {cell.kind} to {kind}, or is a parameter")
        self.builder.store(new.value, cell.value)

    def expression(self, node: ast.expr) -> Typed:
        match node:
            case ast.Name(name) if name in self.cells:
                return Typed(self.builder.load(self.cells[name].value), self.cells[name].kind)
            case ast.Name(name) if name in self.values:
                return self.values[name]
            case ast.Name(name) if name in self.whole.kinds:
                return self.shared(name)
            case ast.Name(name):
                return self.constant(self.namespace[name])
            case ast.Constant(value):
                return self.constant(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return self.constant(-value)
            case ast.UnaryOp(op, operand):
                return self.apply(_OPERATORS[type(op)], self.expression(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.apply(_OPERATORS[type(op)], *map(self.expression, (left, right)))
            case ast.Subscript(pointer, address):
                return self.apply(operator.getitem, *map(self.expression, (pointer, address)))
            case ast.IfExp(test, then, otherwise):
                return self.choice(test, then, otherwise)
            case ast.Call(ast.Name("launch" | "result" as name), [*arguments, ast.Tuple(items)]):
                given = [*map(self.expression, arguments), self.unpacked(items)]
                return self.apply(self.namespace[name], *given)
            case ast.Call(ast.Name(name), arguments):
                return self.apply(self.namespace[name], *map(self.expression, arguments))
            case ast.Tuple(items):
                values, kind = self.unpacked(items)
                return Typed(self.context.make_tuple(self.builder, kind, values), kind)
        raise TypingError(f"cannot translate line {node.lineno}")

    def unpacked(self, items: list[ast.expr]) -> Typed:
        """A tuple whose value is a list of its items."""
        typed = [self.expression(item) for item in items]
        kind = types.BaseTuple.from_types([types.unliteral(x.kind) for x in typed])
        return Typed(list(map(self.converted, typed, kind)), kind)

    def choice(self, test: ast.expr, then: ast.expr, otherwise: ast.expr) -> Typed:
        builder, sides = self.builder, []
        with builder.if_else(self.converted(self.expression(test), types.boolean)) as branches:
            self.nesting += 1
            for branch, side in zip(branches, (then, otherwise)):
                with branch:
                    sides.append((self.expression(side), builder.block))
            self.nesting -= 1
        kind = types.unliteral(sides[0][0].kind)
        chosen = builder.phi(sides[0][0].value.type)
        for found, block in sides:
            if types.unliteral(found.kind) != kind:
                raise TypingError(f"line {test.lineno} chooses between two types")
            chosen.add_incoming(found.value, block)
        return Typed(chosen, kind)

    def constant(self, value: Any) -> Typed:
        if type(value) is float:
            return Typed(ir.DoubleType()(value), types.float64)
        if isinstance(value, Generated):
            return Typed(self.context.get_dummy_value(), value)
        typing, key = self.context.typing_context, (type(value), value)
        if (typed := self.whole.constants.get(key)) is None:
            kind = (types.literal if isinstance(value, int) else typing.resolve_value_type)(value)
            typed = Typed(self.context.get_constant_generic(self.builder, kind, value), kind)
            if isinstance(typed.value, ir.Constant):  # an instruction serves only its own block
                self.whole.constants[key] = typed
        return typed

    def converted(self, x: Typed, kind: types.Type) -> ir.Value:
        if x.kind == kind or types.unliteral(x.kind) == kind:
            return x.value
        return self.context.cast(self.builder, x.value, x.kind, kind)

    def apply(self, function: Any, *operands: Typed) -> Typed:
        # Only an intrinsic can ask for the value of a literal; others are resolved once per type.
        exact = getattr(function, "_prefer_literal", False)
        key = (function, *(x.kind if exact else types.unliteral(x.kind) for x in operands))
        if key not in self.resolved:
            self.resolved[key] = self.resolve(function, key[1:])
        signature, emit = self.resolved[key]
        *fixed, last = signature.args or [None]
        is_starred = isinstance(last, types.StarArgTuple | types.StarArgUniTuple)
        values = list(map(self.converted, operands, fixed if is_starred else signature.args))
        if is_starred:
            values.append(list(map(self.converted, operands[len(fixed) :], last)))
        return Typed(emit(self.builder, values), signature.return_type)

    def resolve(self, function: Any, kinds: tuple[types.Type, ...]) -> tuple[Any, Any]:
        """The signature of a call, and a function of the builder and the operands that emits it."""
        context, typing = self.context, self.context.typing_context
        if isinstance(function, Generated):
            compiled = function.specialize(kinds)
            context.add_linking_libs([compiled.library])
            return compiled.signature, lambda builder, values: call_for_status(
                context, builder, compiled.fndesc.mangled_name, kinds, values
            )
        if isinstance(function, _Intrinsic):
            # Resolving it through Numba would register each use for the life of the process.
            if (found := function._defn(typing, *kinds)) and found[0] is not None:
                signature, generate = found
                return signature, lambda builder, values: generate(
                    context, builder, signature, values
                )
        else:
            callee = typing.resolve_value_type(function)
            if (signature := typing.resolve_function_type(callee, kinds, {})) is not None:
                return signature, context.get_function(callee, signature)
        raise TypingError(f"cannot apply {function} to {kinds}")


class _StepTranslator(Translator):
    """Finds the variables and the numbers of a statement through a row of a table."""

    def __init__(
        self,
        whole: Whole,
        builder: ir.IRBuilder,
        frame: ir.Value,
        row: ir.Value,
        operands: Operands,
    ) -> None:
        super().__init__(whole, builder, frame)
        self.is_piece = False  # so no value is kept outside the frame
        self.row, self.variables = row, operands.variables
        self.numbers = {node: k for k, node in enumerate(operands.numbers, len(self.variables))}

    def slot(self, name: str) -> ir.Value:
        held = self.context.get_value_type(self.whole.kinds[name])
        place = self.builder.load(word_at(self.builder, self.row, self.variables[name], WORD))
        return word_at(self.builder, self.frame, place, held)

    def expression(self, node: ast.expr) -> Typed:
        match node:
            case ast.Constant(value) if node in self.numbers:
                kind = types.float64 if isinstance(value, float) else types.int64
                held = self.context.get_value_type(kind)
                word = word_at(self.builder, self.row, self.numbers[node], held)
                return Typed(self.builder.load(word), kind)
            case ast.UnaryOp(ast.USub(), ast.Constant() as number) if number in self.numbers:
                return self.apply(operator.neg, self.expression(number))
        return super().expression(node)

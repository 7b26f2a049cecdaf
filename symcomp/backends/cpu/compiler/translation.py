"""Takes generated functions from their syntax tree to LLVM IR in one pass.

Numba's front end works from bytecode, and solves for all types at once, at about half a millisecond
an operation. In generated code each variable keeps the type that it is first given, so one walk is
enough. Every operator and call is still typed and lowered by Numba, so the meaning is the same.
"""

import ast
import functools
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError

from symcomp.backends.cpu.compiler.loop_hints import hint_for, hint_loop, may_unroll, well_defined
from symcomp.backends.cpu.compiler.short_calls import CODE, WORD, word_at
from symcomp.backends.cpu.compiler.target import Specialized

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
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
_OFTEN = 32


def _assigned(block: list[ast.stmt]) -> Iterator[str]:
    for statement in block:
        match statement:
            case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
                yield name
            case ast.Assign([ast.Tuple(targets)]):
                yield from (target.id for target in targets if isinstance(target, ast.Name))
            case ast.For() | ast.If():
                yield from _assigned([*statement.body, *statement.orelse])


class Typed(NamedTuple):
    value: ir.Value
    kind: types.Type


class Translator:
    """Translates scalars, loops and branches.

    `in_memory` keeps no variable in a register, since thousands are slow to allocate.
    """

    is_kernel = False
    is_joining = False  # past a kernel's chunks, where their partial results are added up

    def __init__(
        self, context: Any, namespace: dict[str, Any], builder: ir.IRBuilder, in_memory: bool
    ) -> None:
        self.context, self.namespace, self.builder = context, namespace, builder
        self.in_memory = in_memory
        self.resolved: dict[tuple, tuple[Any, Any]] = {}
        self.constants: dict[tuple, Typed] = {}
        self.values: dict[str, Typed] = {}  # of the names that are assigned once
        self.cells: dict[str, Typed] = {}  # pointers to the others
        self.words: dict[str, tuple[ir.Value, int, types.Type]] = {}  # parameters in an array
        self.needs: Counter[Hashable] = Counter()
        self.on_entry: dict[Hashable, Typed] = {}
        self.assignments: Counter[str] = Counter()
        self.loops: list[tuple[ir.Block, ir.Block]] = []  # where `continue` and `break` lead
        self.returned: list[types.Type] = []

    def function(self, parameters: dict[str, Typed], body: list[ast.stmt]) -> None:
        self.assignments.update([*parameters, *_assigned(body)])
        for name, value in parameters.items():
            self.bind(name, value)
        self.block(body, end := self.builder.append_basic_block("end"))
        self.builder.position_at_end(end)
        self.builder.ret(CODE(0))

    def block(self, body: list[ast.stmt], then: ir.Block) -> None:
        for statement in body:
            self.statement(statement)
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
            case ast.Return(ast.Tuple(values)):
                self.give_back(values)
            case ast.Return(value) if value is not None:
                self.give_back([value])
            case ast.Break():
                builder.branch(self.loops[-1][1])
            case ast.If(test, then, otherwise):
                sides = [then, otherwise] if otherwise else [then]
                blocks = [builder.append_basic_block() for _ in range(len(sides) + 1)]
                builder.cbranch(self.truth(test), *blocks[:2])
                for start, body in zip(blocks, sides):
                    builder.position_at_end(start)
                    self.block(body, blocks[-1])
                builder.position_at_end(blocks[-1])
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), bounds), body, []):
                self.loop(name, bounds, body)
            case ast.Pass():
                pass
            case _:
                raise TypingError(f"cannot translate line {statement.lineno}")

    def word(self, words: ir.Value, position: int, kind: types.Type) -> Typed:
        word = word_at(self.builder, words, position, self.context.get_value_type(kind))
        return Typed(self.builder.load(word), kind)

    def kept(self, key: Hashable, compute: Callable[[], Typed]) -> Typed:
        """A value of the parameters, which is computed on entry once it has been needed often."""
        self.needs[key] += 1
        if self.needs[key] == _OFTEN:
            with self.builder.goto_entry_block():
                self.on_entry[key] = compute()
        return self.on_entry.get(key) or compute()

    def give_back(self, values: list[ast.expr]) -> None:
        builder, typed = self.builder, [*map(self.expression, values)]
        self.returned = [types.unliteral(x.kind) for x in typed]
        for k, (value, _) in enumerate(typed):
            builder.store(value, word_at(builder, builder.function.args[0], k, value.type))
        builder.ret(CODE(0))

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
        self.bind_index(name, Typed(index, types.int64))
        self.loop_body(body, advance, after)
        builder.position_at_end(advance)
        index.add_incoming(start, before)
        index.add_incoming(builder.add(index, step, flags=["nsw"]), advance)
        latch = builder.branch(test)
        is_inner = self.is_kernel and bool(self.loops)
        if hint := hint_for(name, bounds, body, is_inner, self.is_joining):
            hint_loop(latch, *hint)
        builder.position_at_end(after)
        if is_inner and not may_unroll(bounds, hint):
            for total in dict.fromkeys(_assigned(body)):
                if (cell := self.cells.get(total)) and isinstance(cell.kind, types.Float):
                    builder.store(well_defined(builder, builder.load(cell.value)), cell.value)

    def loop_body(self, body: list[ast.stmt], again: ir.Block, after: ir.Block) -> None:
        self.loops.append((again, after))
        self.block(body, again)
        self.loops.pop()

    def bind_index(self, name: str, index: Typed) -> None:
        self.values[name] = index

    def assign(self, target: ast.expr, new: Typed) -> None:
        assert isinstance(target, ast.Name)
        self.bind(target.id, new)

    def bind(self, name: str, new: Typed) -> None:
        kind = types.unliteral(new.kind)
        is_once = self.assignments[name] <= 1
        if is_once and not (self.in_memory and isinstance(new.value, ir.Instruction)):
            self.values[name] = Typed(new.value, kind)
            return
        if name not in self.cells:
            with self.builder.goto_entry_block():
                self.cells[name] = Typed(self.builder.alloca(new.value.type), kind)
        cell = self.cells[name]
        if cell.kind != kind:
            raise TypingError(f"{name} changes from {cell.kind} to {kind}")
        self.builder.store(new.value, cell.value)

    def expression(self, node: ast.expr) -> Typed:
        match node:
            case ast.Name(name) if name in self.cells:
                return Typed(self.builder.load(self.cells[name].value), self.cells[name].kind)
            case ast.Name(name) if name in self.values:
                return self.values[name]
            case ast.Name(name) if name in self.words:
                return self.kept(name, lambda: self.word(*self.words[name]))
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
            case ast.IfExp(test, then, otherwise):
                sides = (functools.partial(self.expression, side) for side in (then, otherwise))
                return self.choice(self.truth(test), *sides)
            case ast.Attribute(number, "real" | "imag" as part):
                value, kind = self.expression(number)
                value = self.builder.extract_value(value, int(part == "imag"))
                return Typed(value, kind.underlying_float)
            case ast.Call(ast.Name(name), arguments):
                return self.apply(self.namespace[name], *self.listed(arguments))
            case ast.Tuple(items):
                values, kind = self.unpacked(self.listed(items))
                return Typed(self.context.make_tuple(self.builder, kind, values), kind)
        raise TypingError(f"cannot translate line {node.lineno}")

    def unpacked(self, typed: list[Typed]) -> Typed:
        """A tuple whose value is a list of its items."""
        kind = types.BaseTuple.from_types([types.unliteral(x.kind) for x in typed])
        return Typed(list(map(self.converted, typed, kind)), kind)

    def listed(self, nodes: Iterable[ast.expr]) -> list[Typed]:
        return [*map(self.expression, nodes)]

    def truth(self, node: ast.expr) -> ir.Value:
        return self.converted(self.expression(node), types.boolean)

    def choice(self, test: ir.Value, *sides: Callable[[], Typed]) -> Typed:
        builder, found = self.builder, []
        with builder.if_else(test) as branches:
            for branch, side in zip(branches, sides):
                with branch:
                    found.append((side(), builder.block))
        kinds = dict.fromkeys(types.unliteral(x.kind) for x, _ in found)
        kind = functools.reduce(self.context.typing_context.unify_pairs, kinds)
        chosen = builder.phi(self.context.get_value_type(kind))
        for value, block in found:
            with builder.goto_block(block):
                chosen.add_incoming(self.converted(value, kind), block)
        return Typed(chosen, kind)

    def constant(self, value: Any) -> Typed:
        if isinstance(value, Specialized):
            return Typed(self.context.get_dummy_value(), value)
        if type(value) is float:
            return Typed(ir.DoubleType()(value), types.float64)
        typing, key = self.context.typing_context, (type(value), value)
        if (typed := self.constants.get(key)) is None:
            kind = (types.literal if isinstance(value, int | str) else typing.resolve_value_type)(
                value
            )
            typed = Typed(self.context.get_constant_generic(self.builder, kind, value), kind)
            if isinstance(typed.value, ir.Constant):  # an instruction serves only its own block
                self.constants[key] = typed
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
        if hasattr(function, "_defn"):  # an intrinsic or a routine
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

"""Translates the routines that are written by hand, as generated functions are translated.

They may use a little more of Python: `while`, `continue`, `and`, `or`, tuples and one another.
A variable keeps the type that it is first given, and a function that of its first `return`.
"""

import ast
import builtins
import functools
import inspect
import operator
from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError

from symcomp.backends.cpu.compiler.short_calls import CODE, call_for_words, word_at
from symcomp.backends.cpu.compiler.target import Compiled, Specialized, new_function
from symcomp.backends.cpu.compiler.translation import Translator, Typed


class Routine(Specialized):
    """With `noalias`, memory that it writes through one pointer is not reached through another."""

    def __init__(self, function: Callable, noalias: bool, inline: bool) -> None:
        self.function, self.noalias, self.inline = function, noalias, inline

    def translate(self, kinds: tuple[types.Type, ...]) -> Compiled:
        code, namespace = self.function.__code__, self.function.__globals__
        source = "".join(inspect.findsource(code)[0])
        definition = _definitions(source)[code.co_name]
        name = f"routine.{self.function.__module__}.{code.co_name}.{len(self.compiled)}"
        with new_function(name, kinds, self.noalias) as (compiled, builder, values):
            if self.inline:
                builder.function.attributes.add("alwaysinline")
            scope: Any = ChainMap(namespace, vars(builtins))
            translator = _RoutineTranslator(compiled.context, scope, builder, in_memory=False)
            given = zip(definition.args.args, map(Typed, values, kinds), strict=True)
            try:
                translator.function({name.arg: value for name, value in given}, definition.body)
            except TypingError as error:
                error.add_note(f"in {code.co_name}: {source.splitlines()[translator.line - 1]}")
                raise
        return compiled._replace(returned=translator.returned)

    def _defn(self, typing: Any, *kinds: types.Type) -> Any:
        """A call is typed and emitted as that of an intrinsic is."""
        compiled = self.specialize(kinds)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            context.add_linking_libs([compiled.library])
            words = call_for_words(
                context, builder, compiled.description.mangled_name, kinds, args, 1
            )
            return builder.load(word_at(builder, words, 0, context.get_value_type(returned)))

        [returned] = compiled.returned or [types.none]
        return returned(*kinds), emit


def jit(function: Callable, *, noalias: bool, inline: bool = False) -> Any:
    return Routine(function, noalias, inline)


@functools.lru_cache(16)
def _definitions(source: str) -> dict[str, ast.FunctionDef]:
    return {x.name: x for x in ast.parse(source).body if isinstance(x, ast.FunctionDef)}


class _RoutineTranslator(Translator):
    line = 0

    def statement(self, statement: ast.stmt) -> None:
        self.line = statement.lineno
        match statement:
            case ast.Assign(targets, value):
                typed = self.expression(value)
                for target in targets:
                    self.assign(target, typed)
            case ast.Expr(ast.Constant()):
                pass
            case ast.Return(None):
                self.builder.ret(CODE(0))
            case ast.Return(value) if value is not None:
                typed = self.expression(value)
                self.returned = self.returned or [types.unliteral(typed.kind)]
                result = self.widened(typed, self.returned[0], "what is returned")
                words = self.builder.function.args[0]
                self.builder.store(result, word_at(self.builder, words, 0, result.type))
                self.builder.ret(CODE(0))
            case ast.While(test, body, []):
                again, inside, after = (self.builder.append_basic_block() for _ in range(3))
                self.builder.branch(again)
                self.builder.position_at_end(again)
                self.builder.cbranch(self.truth(test), inside, after)
                self.builder.position_at_end(inside)
                self.loop_body(body, again, after)
                self.builder.position_at_end(after)
            case ast.Continue():
                self.builder.branch(self.loops[-1][0])
            case _:
                super().statement(statement)

    def widened(self, new: Typed, kind: types.Type, what: str) -> ir.Value:
        if self.context.typing_context.unify_pairs(kind, types.unliteral(new.kind)) != kind:
            raise TypingError(f"{what} changes from {kind} to {new.kind}")
        return self.converted(new, kind)

    def bind(self, name: str, new: Typed) -> None:
        if cell := self.cells.get(name):
            new = Typed(self.widened(new, cell.kind, name), cell.kind)
        self.assignments[name] = 2  # a use need not come after its one assignment on every path
        super().bind(name, new)

    def bind_index(self, name: str, index: Typed) -> None:
        self.bind(name, index)

    def assign(self, target: ast.expr, new: Typed) -> None:
        match target:
            case ast.Tuple(parts):
                for part, value in zip(parts, self.members(new), strict=True):
                    self.assign(part, value)
            case ast.Subscript(pointer, index):
                self.apply(operator.setitem, *self.listed([pointer, index]), new)
            case _:
                super().assign(target, new)

    def members(self, packed: Typed) -> list[Typed]:
        return [*map(Typed, cgutils.unpack_tuple(self.builder, packed.value), packed.kind)]

    def listed(self, nodes: Iterable[ast.expr]) -> list[Typed]:
        found = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                found += self.members(self.expression(node.value))
            else:
                found.append(self.expression(node))
        return found

    def truth(self, node: ast.expr) -> ir.Value:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return self.builder.not_(self.truth(operand))
            case ast.BoolOp(op, [first, *others]):
                rest = ast.BoolOp(op, others) if others[1:] else others[0]
                is_and = isinstance(op, ast.And)
                sides = [lambda: Typed(self.truth(rest), types.boolean)]
                sides.insert(is_and, lambda: self.constant(not is_and))
                return self.choice(self.truth(first), *sides).value
        return super().truth(node)

    def expression(self, node: ast.expr) -> Typed:
        match node:
            case ast.BoolOp(_, operands):
                assert not any(isinstance(x, ast.Constant) for x in operands), "it gives a bool"
                return Typed(self.truth(node), types.boolean)
            case ast.Compare(left, [op, *ops], [middle, *others]) if ops:
                pair = ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, others)
                return self.expression(ast.BoolOp(ast.And(), [*pair]))
            case ast.Subscript(array, index):
                return self.apply(operator.getitem, *self.listed([array, index]))
            case ast.Attribute(value, name):
                found, kind = self.expression(value)
                typing, owner = self.context.typing_context, types.unliteral(kind)
                read = self.context.get_getattr(owner, name)
                value = read(self.context, self.builder, owner, found, name)
                return Typed(value, typing.resolve_getattr(owner, name))
            case ast.Call(ast.Attribute(value, name), []):
                found, kind = self.expression(value)
                method = self.context.typing_context.resolve_getattr(kind, name)
                signature = method.get_call_type(self.context.typing_context, (), {})
                emit = self.context.get_function(method, signature)
                return Typed(emit(self.builder, [found]), signature.return_type)
            case ast.Call(ast.Call() as dtype, [value]):
                kind = self.expression(dtype).kind.instance_type
                return Typed(self.converted(self.expression(value), kind), kind)
        return super().expression(node)

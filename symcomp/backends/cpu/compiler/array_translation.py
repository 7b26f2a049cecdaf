"""Translates the arrays of a generated function, and its calls, to pointers and sizes.

An array is a pointer, and its shape is a list of numbers and of names of integers. So LLVM sees
which sizes are constant or equal, and an index is neither wrapped around nor checked.
"""

import ast
import dataclasses
import functools
import math
import operator
from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from symcomp.backends.cpu import scalars, status, support
from symcomp.backends.cpu.compiler.short_calls import (
    CODE,
    WORD,
    call_for_words,
    word_at,
)
from symcomp.backends.cpu.compiler.target import Specialized
from symcomp.backends.cpu.compiler.translation import Translator, Typed
from symcomp.backends.cpu.source.vocabulary import ROUTINES
from symcomp.graph.checks import MOST_DETAILS

Shape = list[ast.expr]

CALL = "call."  # the state of the call. With a dot, a name is none of those in the source
ARRAYS = "arrays."  # the number of each array, for the error if there is no room for it


@dataclasses.dataclass(eq=False)
class Generated(Specialized):
    """A function of a generated module. The sizes in its `shapes` are among its `parameters`."""

    name: str
    mark: str  # its decorator
    parameters: list[str]
    shapes: dict[str, Shape]
    body: list[ast.stmt]
    namespace: dict[str, Any]


def _names_in(nodes: list[Any]) -> Iterator[str]:
    """`ast.walk` takes several times as long."""
    for node in (found := list(nodes)):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.AST | list):
            found += node if isinstance(node, list) else vars(node).values()


class ArrayTranslator(Translator):
    def __init__(self, context: Any, function: Generated, builder: ir.IRBuilder) -> None:
        super().__init__(context, function.namespace, builder, function.mark == "unoptimized")
        self.is_kernel = function.mark == "kernel"
        self.generated, self.shapes = function, dict(function.shapes)
        self.addresses: dict[tuple, ir.Value] = {}

    def statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(
                [ast.Name(name)], ast.Call(ast.Name("empty"), [ast.Tuple(shape), dtype], [where])
            ):
                self.allocate(name, shape, self.expression(dtype), where)
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("on_stack"), [dtype, *shape])):
                self.declare(
                    name,
                    shape,
                    self.apply(support.stack, self.expression(dtype), self.count(shape)),
                )
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("reshaped")) as view):
                pointer, shape = self.array(view)
                self.declare(name, shape, pointer)
            case ast.Assign([ast.Tuple(targets)], ast.Call(ast.Name(name), arguments)):
                for target, value in zip(targets, self.call(name, arguments), strict=True):
                    self.assign(target, value)
            case ast.Expr(ast.Call(ast.Name(name), arguments)):
                self.call(name, arguments)
            case ast.Raise(ast.Call(_, [check, *details])):
                self.fail(check, details)
            case ast.For(
                ast.Name(),
                ast.Call(ast.Name("prange"), [chunks]),
                [ast.Assign(_, ast.Call(_, [_, _, extent])), *body],
            ):
                self.launch(chunks, extent, body)
                self.is_joining = self.is_kernel
            case _:
                super().statement(statement)

    def expression(self, node: ast.expr) -> Typed:
        match node:
            case ast.Name() | ast.Constant():
                pass
            case ast.Subscript(ast.Attribute(_, "shape")):
                node = self.size(node)
            case ast.Subscript(array, position):
                pointer, address = self.element(array, position)
                return self.apply(operator.getitem, pointer, address)
            case ast.Call(ast.Name(name), arguments) if isinstance(self.namespace[name], Generated):
                return self.call(name, arguments)[0]
        return super().expression(node)

    def assign(self, target: ast.expr, new: Typed) -> None:
        if isinstance(target, ast.Subscript):
            self.apply(operator.setitem, *self.element(target.value, target.slice), new)
        else:
            super().assign(target, new)

    def size(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), ast.Constant(int(axis))):
                return self.shapes[name][axis]
        return node

    def array(self, node: ast.expr) -> tuple[Typed, Shape]:
        match node:
            case ast.Attribute(array, "flat"):
                return self.expression(array), []
            case ast.Call(ast.Name("reshaped"), [array, ast.Tuple(shape)]):
                return self.expression(array), shape
        assert isinstance(node, ast.Name)
        return self.expression(node), self.shapes[node.id]

    def element(self, array: ast.expr, position: ast.expr) -> tuple[Typed, Typed]:
        """A pointer, and the address of one element."""
        pointer, shape = self.array(array)
        indices = position.elts if isinstance(position, ast.Tuple) else [position]
        address, *others = [*map(self.integer, indices)] or [WORD(0)]
        for size, index in zip(shape[1:], others, strict=True):
            address = self.step(address, self.integer(size), index)
        return pointer, Typed(address, types.int64)

    def integer(self, node: ast.expr) -> ir.Value:
        return self.converted(self.expression(node), types.int64)

    def step(self, *operands: ir.Value) -> ir.Value:
        """``row * size + index``, which most arrays of a loop have in common."""
        builder, (row, size, index) = self.builder, operands
        if all(isinstance(x, ir.Constant) for x in operands):
            return WORD(row.constant * size.constant + index.constant)
        if (key := (builder.block, *operands)) not in self.addresses:
            start = builder.mul(row, size, flags=["nsw"])
            self.addresses[key] = builder.add(start, index, flags=["nsw"])
        return self.addresses[key]

    def declare(self, name: str, shape: Shape, pointer: Typed | None = None) -> Shape:
        """Gives an array its shape, with a name for each size that has to be computed."""
        self.shapes[name] = shape = [*map(self.size, shape)]
        for axis, size in enumerate(shape):
            if not isinstance(size, ast.Name | ast.Constant):
                self.bind(f"{name}.{axis}", self.expression(size))
                shape[axis] = ast.Name(f"{name}.{axis}")
        if pointer is not None:
            self.bind(name, pointer)
        return shape

    def count(self, shape: Shape) -> Typed:
        """The number of elements, or -1 if it overflows, which no allocation accepts."""
        known = math.prod(ast.literal_eval(x) for x in shape if isinstance(x, ast.Constant))
        factors = [self.expression(x) for x in shape if not isinstance(x, ast.Constant)]
        if known != 1 or not factors:
            factors.append(self.constant(known if known < 2**63 else -1))
        return functools.reduce(functools.partial(self.apply, scalars.count_of), factors)

    def allocate(self, name: str, shape: Shape, dtype: Typed, where: ast.keyword) -> None:
        shape = self.declare(name, shape)
        given = self.values[CALL], self.expression(where.value), dtype
        if where.arg == "slot":
            names = tuple(getattr(size, "id", None) for size in shape)
            count = functools.partial(self.count, shape)
            is_fixed = all(name in self.words for name in names)
            pointer = self.apply(
                support.scratch, *given, self.kept(names, count) if is_fixed else count()
            )
        else:
            sizes = self.unpacked([*map(self.expression, shape)])
            pointer = self.apply(support.result, *given, sizes)
        self.leave_if_null(name, shape, pointer)
        self.bind(name, pointer)

    def leave_if_null(self, name: str, shape: Shape, pointer: Typed) -> None:
        """Reports the array's number and its lengths. Axes past the last detail join that one."""
        with self.builder.if_then(cgutils.is_null(self.builder, pointer.value), likely=False):
            first, rest = shape[: MOST_DETAILS - 1], shape[MOST_DETAILS - 1 :]
            lengths = [*map(self.expression, first), self.count(rest)]
            number = self.constant(self.namespace[ARRAYS].get(name, 0))
            self.apply(support.fail, self.values[CALL], number, *lengths)
            self.builder.ret(CODE(status.OUT_OF_MEMORY))

    def leave_if_failed(self, code: ir.Value, arguments: list[ast.expr]) -> None:
        """A routine's want of memory is reported as ``~number`` of the last array that it takes."""
        builder, numbers = self.builder, self.namespace[ARRAYS]
        names = (x.id for x in arguments if isinstance(x, ast.Name) and x.id in self.shapes)
        arrays = [numbers.get(name, 0) for name in names]
        with builder.if_then(builder.icmp_signed("!=", code, CODE(0)), likely=False):
            blamed = [self.values[CALL].value, code, WORD(~arrays[-1] if arrays else -1)]
            support.call_native(builder, "symcomp_blame", support.VOID, blamed)
            builder.ret(code)

    def fail(self, check: ast.expr, details: list[ast.expr]) -> None:
        """A check is given by its number, or by a name such as ``CHECK_3``."""
        number = self.constant(int(ast.unparse(check).removeprefix("CHECK_").partition("_")[0]))
        self.apply(support.fail, self.values[CALL], number, *map(self.expression, details))
        self.builder.ret(CODE(status.CHECK_FAILED))

    def call(self, name: str, arguments: list[ast.expr]) -> list[Typed]:
        """Gives what a generated function returns. Any other is called for its effect."""
        function, builder = self.namespace[name], self.builder
        if not isinstance(function, Generated):
            state = [self.values[CALL]] if name in ROUTINES or name == "unlock" else []
            outcome = self.apply(function, *state, *map(self.expression, arguments))
            if name in ROUTINES:
                self.leave_if_failed(builder.trunc(outcome.value, CODE), arguments)
            return []
        given = self.bound(function, arguments)
        kinds = tuple(types.unliteral(x.kind) for x in given)
        compiled, values = function.specialize(kinds), [x.value for x in given]
        self.context.add_linking_libs([compiled.library])
        symbol, returned = compiled.description.mangled_name, compiled.returned
        words = call_for_words(self.context, builder, symbol, kinds, values, len(returned))
        return [
            Typed(builder.load(word_at(builder, words, k, self.context.get_value_type(kind))), kind)
            for k, kind in enumerate(returned)
        ]

    def bound(self, function: Generated, arguments: list[ast.expr]) -> list[Typed]:
        """The value of each parameter. A size comes from the first array that has it."""
        given, sizes = [self.values[CALL]], dict[str, ast.expr]()
        for parameter, argument in zip(function.parameters[1:], arguments):
            if parameter not in function.shapes:
                given.append(self.expression(argument))
                continue
            pointer, shape = self.array(argument)
            given.append(pointer)
            for declared, size in zip(function.shapes[parameter], shape, strict=True):
                if isinstance(declared, ast.Name):
                    sizes.setdefault(declared.id, size)
        return given + [self.expression(sizes[name]) for name in function.parameters[len(given) :]]

    def launch(self, chunks: ast.expr, extent: ast.expr, body: list[ast.stmt]) -> None:
        """The body becomes a function of all that it mentions, for the pool of threads to call.

        One that calls a procedure is given a state of its own, in the place of its number.
        """
        names = dict.fromkeys(_names_in(body))
        shapes = {name: self.shapes[name] for name in names if name in self.shapes}
        names |= dict.fromkeys(_names_in(list(shapes.values())))
        held = ChainMap[str, Any](self.values, self.cells, self.words)
        taken = [name for name in names if name in held and name not in ("start", "stop")]
        # A variable may have the name of a function, so only what is called counts.
        called = (x.func for part in body for x in ast.walk(part) if isinstance(x, ast.Call))
        ours = {name for name in names if isinstance(self.namespace.get(name), Generated)}
        calls = bool(ours) and any(ast.unparse(x) in ours for x in called)
        task = dataclasses.replace(
            self.generated,
            name=f"{self.builder.function.name}.chunk.{self.builder.block.name}",
            mark="kernel",
            parameters=[CALL if calls else "chunk", "start", "stop", *taken],
            shapes=shapes,
            body=body,
        )
        self.apply(
            support.launch_apart if calls else support.launch,
            self.values[CALL],
            self.constant(task),
            *map(self.expression, (chunks, extent)),
            self.unpacked([self.expression(ast.Name(name)) for name in taken]),
        )

"""Writes the body of one generated function: its lines, scopes and scalar expressions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from symcomp.backends.source.layout import wrapped
from symcomp.backends.source.names import Names, noun
from symcomp.graph import sizes
from symcomp.graph.dtypes import DTYPES, is_float
from symcomp.graph.leaves import Constant
from symcomp.graph.node import Node, Size
from symcomp.graph.traverse import dependents, toposort
from symcomp.loops.elements import INDEX_NAMES, Buffer, Index, Load, LoadIf, MultiplyAdd
from symcomp.loops.statements import For, If, Loop, Statement, walk
from symcomp.ops.complex_parts import Pair, Part
from symcomp.ops.control import Choose
from symcomp.ops.elementwise import Cast, Elementwise, literal
from symcomp.ops.notation import ATOM, INFIX, UNARY, describe, enclosed, polynomial, printable

Text = tuple[str, int]  # source code, and how tightly it binds

ROLES = ("chunk", "start", "stop", "tile", "block")
_OPERATORS = {
    name: (f" {INFIX[name][0].strip()} ", INFIX[name][1])
    for name in INFIX.keys() - {"scale", "floor_divide", "remainder", "matmul", "power"}
}
_SUM, _PRODUCT = INFIX["add"][1], INFIX["multiply"][1]
_SIZE_FUNCTIONS: dict[type, str] = {
    sizes.Larger: "maximum",
    sizes.Smaller: "minimum",
    Choose: "select",
}
_LARGEST = 2**63 - 1
_LONGEST_PART, _MOST_COMMENTS = 56, 6
_MOST_TERMS = 16  # in one expression for a size, since compilers take expressions by recursion


def type_name(dtype: str) -> str:
    return DTYPES[dtype].numba


def comment(source: Node | None, stored: Mapping[Node, str] = {}) -> str:
    """The user's line and the formula of a value, in which `stored` parts go by their names."""
    if source is None or literal(source) is not None:
        return ""
    formula = describe(source, 64, use_name=False, names=stored.get)
    if source.name and source.inputs and source.op.label not in ("placeholder", "carry"):
        formula = f"{printable(source.name)} = {formula}"
    return f"# {printable(str(source.origin))}  {formula}" if source.origin else f"# {formula}"


def last_comments(sources: Sequence[Node], stored: Mapping[Node, str]) -> list[str]:
    """What to say of a kernel, which may compute hundreds of values."""
    found: dict[str, None] = {}
    for source in reversed(sources):
        if len(found) < _MOST_COMMENTS and (text := comment(source, stored)):
            found[text] = None
    return list(reversed(found))


class Writer:
    """An expression that is used twice gets a name, which lasts while its value is sure to."""

    # These are calls for int64, which wrap around. Compilers assume that an operator never does.
    wrapping: tuple[str, ...] = ("add", "subtract", "multiply", "negative")
    longest_load = 24  # that is written out at each use

    def __init__(self, names: Names, imports: set[str], block: Iterable[Statement]) -> None:
        self.names, self.imports = names, imports
        self.lines: list[str] = []
        self.depth = 1
        self.named: dict[Node, Text] = {}
        self.named_in_block: list[Node] = []
        self.loaded: set[Buffer] = set()
        roots = [x for s in walk(block) for x in s.expressions() if isinstance(x, Node)]
        self.use_counts = Counter(roots)
        self.use_counts.update(x for node in toposort(roots) for x in node.inputs)

    def line(self, text: str) -> None:
        self.lines += wrapped(text, "    " * self.depth)

    @contextmanager
    def indented(self, header: str, writes: Iterable[Buffer] = ()) -> Iterator[None]:
        """A nested block. For a loop, `writes` is what may change from one step to the next."""
        self.line(header)
        self.forget(writes)
        outer, self.named_in_block, length = self.named_in_block, [], len(self.lines)
        self.depth += 1
        yield
        if all(line.lstrip().startswith("#") for line in self.lines[length:]):
            self.line("pass")
        self.depth -= 1
        for node in self.named_in_block:
            self.named.pop(node, None)
        self.named_in_block = outer

    def block(self, block: Iterable[Statement]) -> None:
        for statement in block:
            self.statement(statement)
            self.forget(statement.writes)

    def statement(self, statement: Statement) -> None:
        """Writes a loop or a branch, which every target spells alike."""
        if isinstance(statement, If):
            with self.indented(f"if {self.text(statement.condition)}:"):
                self.block(statement.then)
            if statement.otherwise:
                with self.indented("else:"):
                    self.block(statement.otherwise)
            return
        if isinstance(statement, Loop):
            length = statement.length
            bounds = [sizes.add(length, -1), -1, -1] if statement.reverse else [length]
        else:
            assert isinstance(statement, For)
            bounds = [statement.start, statement.stop, statement.step]
            bounds = bounds if statement.step != 1 else bounds[statement.start == 0 : 2]
        [index], span = statement.binds(), ", ".join(map(self.text, bounds))
        with self.indented(f"for {self.leaf(index)} in range({span}):", statement.writes):
            self.block(statement.body)
            if isinstance(statement, Loop) and statement.stop is not None:
                self.line(f"if {self.text(statement.stop)}: break")

    def remember(self, node: Node, name: str) -> Text:
        """Lets an expression go by a name until the end of the current block."""
        self.named[node] = name, ATOM
        self.named_in_block.append(node)
        return name, ATOM

    def forget(self, written: Iterable[Buffer]) -> None:
        """Drops the names of expressions that read storages which have been written since."""
        if stale := self.loaded.intersection(written):
            order = toposort(self.named)
            loads = (n for n in order if isinstance(n.op, Load) and n.op.buffer.storage in stale)
            for node in dependents(order, loads):
                self.named.pop(node, None)
            self.loaded -= stale

    def call(self, function: str, *arguments: Any) -> str:
        self.imports.add(function)
        return f"{function}({', '.join(map(str, arguments))})"

    def type(self, dtype: str) -> str:
        self.imports.add(type_name(dtype))
        return type_name(dtype)

    def text(self, root: Size, strength: int = 0) -> str:
        """Code for an expression, after any lines that name its parts."""
        if isinstance(root, int):
            return str(root)
        texts: dict[Node, Text] = {}
        for node in toposort([root], self.named, _evaluated_first):
            operands = [texts.get(x) or self.named[x] for x in _evaluated_first(node)]
            code, own = self.operation(node, operands)
            trivial = not node.inputs or (
                isinstance(node.op, Load) and len(code) < self.longest_load
            )
            trivial |= isinstance(node.op, sizes.Polynomial) and len(code) < 12
            long = len(code) > _LONGEST_PART and node is not root
            is_notable = node.name or isinstance(node.op, LoadIf)
            if not trivial and (
                self.use_counts[node] > 1 or long or (is_notable and node is not root)
            ):
                name = self.names.fresh(noun(node))
                self.line(f"{name} = {code}")
                self.remember(node, name)
            else:
                texts[node] = code, own
        return enclosed(texts.get(root) or self.named[root], strength)

    def leaf(self, node: Node) -> str:
        if not isinstance(node.op, Index):
            return self.names.of(node, "step" if node.op.label == "step" else "n")
        name = node.op.name
        if isinstance(name, str):  # a role that several loops have is followed by a number
            return name if name.isidentifier() else self.names.of(node, name.split()[0])
        return INDEX_NAMES[name] if name < len(INDEX_NAMES) else self.names.of(node, f"i{name}")

    def element(self, buffer: Buffer, address: str) -> str:
        name = self.names.buffer(buffer)
        return name if buffer.is_variable else f"{name}[{address}]"

    def operation(self, node: Node, operands: Sequence[Text]) -> Text:
        op, plain = node.op, [code for code, _ in operands]
        if isinstance(op, Constant):
            return self.number(op.data.array.item(), node.dtype)
        if isinstance(op, Load):
            self.loaded.add(op.buffer.storage)
            if not op.flat and len(plain) > 1:
                plain = [self.text(op.buffer.address(sizes.as_shape(node.inputs)))]
            return self.element(op.buffer, plain[0] if plain else "0"), ATOM
        if isinstance(op, LoadIf):
            read, _ = self.operation(node.inputs[1], operands[1:])
            zero, _ = self.number(np.zeros((), node.dtype).item(), node.dtype)
            return f"{read} if {enclosed(operands[0], 1)} else {zero}", -1
        if isinstance(op, Elementwise):
            return self.scalar(op.name, node.inputs[-1].dtype, operands)
        if isinstance(op, MultiplyAdd):
            return self.call("accumulate_dot" if op.reorders else "multiply_add", *plain), ATOM
        if isinstance(op, Cast):
            return self.cast(plain[0], node.inputs[0].dtype, op.dtype), ATOM
        if isinstance(op, Part):
            return f"{enclosed(operands[0], ATOM)}.{op.name}", ATOM
        if isinstance(op, Pair):
            return self.call(node.dtype, f"complex({', '.join(plain)})"), ATOM
        if isinstance(op, sizes.SizeOp):
            return self.size(node, operands)
        return self.leaf(node), ATOM

    def number(self, value: Any, dtype: str) -> Text:
        if dtype == "float32" and math.isfinite(value):
            value = float(str(np.float32(value)))  # the shortest digits that round to it
        code = repr(value)
        self.imports.update({"inf", "nan"} & {code.lstrip("-")})
        if dtype in ("float64", "bool") or (dtype == "int64" and value > -(2**63)):
            return code, UNARY if code.startswith("-") else ATOM
        return self.call(dtype, code), ATOM

    def cast(self, code: str, source: str, target: str) -> str:
        if is_float(target) and source != "bool":
            return self.call(target, code)
        return self.call("convert", code, self.type(target))

    def scalar(self, name: str, dtype: str, operands: Sequence[Text]) -> Text:
        if dtype == "int64" and name in self.wrapping:
            return self.call(name, *(code for code, _ in operands)), ATOM
        if name in _OPERATORS:
            sign, strength = _OPERATORS[name]
            left = enclosed(operands[0], strength + (strength == 1))
            text = left + sign + enclosed(operands[1], strength + 1), strength
            if strength == 1:
                return text
        elif name == "invert" and dtype == "bool":
            return f"not {enclosed(operands[0], ATOM)}", 0
        elif name in ("negative", "invert"):
            text = ("-" if name == "negative" else "~") + enclosed(operands[0], ATOM), UNARY
        else:
            function = "select" if name == "where" else name
            return self.call(function, *(code for code, _ in operands)), ATOM
        # Numba widens short integers at any operation.
        exact = is_float(dtype) or dtype in ("bool", "int64")
        return text if exact else (self.call(dtype, text[0]), ATOM)

    def size(self, node: Node, operands: Sequence[Text]) -> Text:
        op, plain = node.op, [code for code, _ in operands]
        if isinstance(op, sizes.Polynomial):
            return self.polynomial(op.terms, operands)
        if isinstance(op, sizes.Quotient):
            divisor = sizes.as_size(node.inputs[1])
            if isinstance(divisor, int) and divisor > 0:
                return f"{enclosed(operands[0], _PRODUCT)} // {divisor}", _PRODUCT
            return self.call("floor_divide", *plain), ATOM
        if isinstance(op, sizes.Meet):
            code = plain[-1]
            for k, operand in enumerate(reversed(operands[:-1]), 1):
                code = code if k % _MOST_TERMS else self.part(code)
                code = self.call("select", f"{enclosed(operand, _SUM)} != 1", operand[0], code)
            return code, ATOM
        if op.label == "chunks_for":
            return self.call(op.label, *plain), ATOM
        return self.call(_SIZE_FUNCTIONS[type(op)], *plain), ATOM

    def polynomial(self, terms: Sequence[Any], operands: Sequence[Text]) -> Text:
        # A stride past 64 bits, as a slice's slice can have, is never stepped by.
        terms = [(max(-_LARGEST, min(c, _LARGEST)), factors) for c, factors in terms]
        if len(terms) <= _MOST_TERMS:
            return polynomial(terms, operands, " * ")
        groups = (terms[k : k + _MOST_TERMS] for k in range(0, len(terms), _MOST_TERMS))
        parts = [(self.part(polynomial(group, operands, " * ")[0]), ATOM) for group in groups]
        return self.polynomial([(1, (k,)) for k in range(len(parts))], parts)

    def part(self, code: str) -> str:
        """Names a part of a long expression."""
        name = self.names.fresh("part")
        self.line(f"{name} = {code}")
        return name


def _evaluated_first(node: Node) -> Sequence[Node]:
    """A node's operands; but of a load under a condition, only the address."""
    if isinstance(node.op, LoadIf):
        return (node.inputs[0], *node.inputs[1].inputs)
    return node.inputs

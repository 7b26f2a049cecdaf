"""Runs statements from a table, so that those which differ only in their operands compile once.

A step is the function for one form of statement. It takes the driver's frame and a row of words:
the place in the frame of each variable, then each number. A deep model's driver has thousands of
statements, but only tens of forms.
"""

from __future__ import annotations

import ast
import struct
from collections.abc import Container, Sequence
from typing import Any

from llvmlite import ir
from numba import types

from symcomp.backends.cpu.compiler.pieces import nodes_in
from symcomp.backends.cpu.compiler.short_calls import (
    WORD,
    WORDS,
    begin_function,
    call_for_status,
    word_at,
)

GO_ON = WORD(-1)  # from a piece or a step that has not returned; no status of a call is negative
_RUNNER = "generated.run_steps"
_HEADER = 2  # words before each row: which step takes it, and its length


class Operands:
    """A statement's variables and numbers, and the `form` that is left without them."""

    def __init__(self, statement: ast.stmt, fixed: Container[str]) -> None:
        self.variables: dict[str, int] = {}  # with their positions in the row
        self.numbers: list[ast.Constant] = []
        form: list[Any] = []
        for node in nodes_in([statement]):
            if isinstance(node, ast.Name):
                name, known = node.id, self.variables
                form.append(name if name in fixed else known.setdefault(name, len(known)))
            elif isinstance(node, ast.Constant) and _fits_in_word(node.value):
                self.numbers.append(node)
                form.append(type(node.value))
            elif isinstance(node, ast.Constant):
                form.append((node.value,))
            else:
                lists = (part for part in vars(node).values() if isinstance(part, list))
                form.append((type(node), *map(len, lists)))
        self.form = tuple(form)

    def row(self, slots: dict[str, int]) -> list[int]:
        return [*(slots[name] for name in self.variables), *map(_bits, self.numbers)]


def _fits_in_word(value: Any) -> bool:
    return type(value) is float or (type(value) is int and value < 2**63)


def _bits(number: ast.Constant) -> int:
    value: Any = number.value
    return struct.unpack("q", struct.pack("d", value))[0] if type(value) is float else value


def run_steps(
    context: Any, builder: ir.IRBuilder, frame: ir.Value, rows: Sequence[tuple[ir.Function, list]]
) -> ir.Value:
    """Emits a call that runs each step on its row, and gives the first status but `GO_ON`."""
    module, words = builder.module, []
    steps: dict[ir.Function, int] = {}
    for step, row in rows:
        words += [steps.setdefault(step, len(steps)), len(row), *row]
    addresses = _table(module, [step.ptrtoint(WORD).get_reference() for step in steps])
    kinds = (WORDS, WORDS, WORDS, types.int64)
    if _RUNNER not in module.globals:
        _define_runner(context, module, kinds)
    given = [frame, addresses, _table(module, words), WORD(len(words))]
    return call_for_status(context, builder, _RUNNER, kinds, given)


def _table(module: ir.Module, words: Sequence[int | str]) -> ir.Value:
    kind = ir.ArrayType(WORD, len(words))
    table = ir.GlobalVariable(module, kind, module.get_unique_name("generated.table"))
    # One text, since llvmlite would make an object of each word.
    table.initializer = ir.FormattedConstant(kind, f"[{', '.join(f'i64 {x}' for x in words)}]")
    table.global_constant, table.linkage = True, "internal"
    return table.bitcast(WORD.as_pointer())


def _define_runner(context: Any, module: ir.Module, kinds: tuple[types.Type, ...]) -> None:
    _, builder, (frame, steps, words, count) = begin_function(context, module, _RUNNER, kinds)
    builder.function.attributes.add("noinline")
    entry, loop = builder.block, builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    position = builder.phi(WORD)
    position.add_incoming(WORD(0), entry)
    with builder.if_then(builder.icmp_signed("==", position, count)):
        context.call_conv.return_value(builder, GO_ON)
    header = builder.gep(words, [position])
    which, length = (builder.load(word_at(builder, header, k, WORD)) for k in range(_HEADER))
    prototype = context.call_conv.get_function_type(types.int64, [WORDS, WORDS])
    step = builder.inttoptr(builder.load(builder.gep(steps, [which])), prototype.as_pointer())
    row = word_at(builder, header, _HEADER, WORD)
    status = call_for_status(context, builder, step, [WORDS, WORDS], [frame, row])
    with builder.if_then(builder.icmp_signed("!=", status, GO_ON), likely=False):
        context.call_conv.return_value(builder, status)
    position.add_incoming(builder.add(position, builder.add(length, WORD(_HEADER))), builder.block)
    builder.branch(loop)

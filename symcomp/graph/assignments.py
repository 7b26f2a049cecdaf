"""What the user calls the result and the operands of an operation, read from the bytecode.

Bytecode is what ran, whereas source may be missing or have been edited since.
"""

from __future__ import annotations

import bisect
import dis
import functools
import re
from types import CodeType
from typing import Any, NamedTuple

# The code and the offset of the running instruction, from the innermost frame outwards.
Frames = tuple[tuple[CodeType, int], ...]

_FARTHEST = 200  # instructions between a value and its store


class _Step(NamedTuple):
    offset: int
    op: str
    value: Any
    effect: int  # on the height of the stack

    @property
    def is_variable(self) -> bool:
        return "FAST" in self.op or "DEREF" in self.op

    @property
    def key(self) -> str | None:
        return self.value if self.op == "LOAD_CONST" and isinstance(self.value, str) else None


def target_of(frames: Frames) -> tuple[str | None, bool]:
    """The name that a result goes to, and whether it is all that gets this name or only a part."""
    name, is_whole, item = None, True, None
    for depth, (code, offset) in enumerate(frames):
        found, is_all, is_returned, item = _follow(_steps(code), offset, item)
        if depth and not is_all:
            break
        if is_returned and item is None and code.co_name.isidentifier():
            found = found or code.co_name + "_out" * (is_whole and is_all)
        name, is_whole = found or name, is_whole and is_all
        if not is_returned:
            break
    return name, is_whole


def _follow(steps: list[_Step], offset: int, item: int | None) -> tuple[Any, bool, bool, Any]:
    """In one frame: the name, whether it is whole and is returned, and its place in a tuple."""
    k = first = made = _position(steps, offset)
    above, is_whole = 0, steps[k].op != "UNPACK_SEQUENCE"  # `above` counts values on the stack
    while above >= 0 and (k := k + 1) < min(len(steps), first + _FARTHEST):
        op, value, effect = steps[k][1:]
        if name := _name_given(steps, made, k, above):
            # It is returned later if the function ends with it and stores it no more.
            later = [x for x in steps[k + 1 : k + _FARTHEST] if x.value == name and x.is_variable]
            is_kept = all(x.op.startswith("LOAD") for x in later)
            return name, is_whole, is_kept and steps[-2] in later, item
        if op == "RETURN_VALUE":
            return None, is_whole, True, item
        if op == "JUMP_FORWARD":
            k = _position(steps, value) - 1
        elif op == "SWAP":
            above = {0: value - 1, value - 1: 0}.get(above, above)
        elif op in ("BUILD_TUPLE", "BUILD_LIST") and above < value:
            item, above = value - 1 - above, 0
        elif op == "UNPACK_SEQUENCE" and not above:
            item, above = None, -1 if item is None else item
        elif op.startswith(("STORE", "POP", "YIELD", "KW_NAMES", "NOP")) or above + effect > 0:
            above += 0 if (op, value) == ("COPY", above + 1) else effect
        else:
            is_whole, item, above, made = False, None, 0, k
    return None, False, False, None


def operand_of(frames: Frames, side: int, is_index: bool) -> str | None:
    """The variable, attribute or key on side 0 or 1 of a binary operator, or of an indexing."""
    if not frames:
        return None
    k = _position(steps := _steps(frames[0][0]), frames[0][1])
    if steps[k].op != ("BINARY_SUBSCR" if is_index else "BINARY_OP"):
        return None
    last = steps[end := k - 1 if side else _start(steps, k - 1) - 1]
    if last.op == "BINARY_SUBSCR":
        return steps[end - 1].key
    return last.value if last.op.startswith("LOAD") and isinstance(last.value, str) else None


def _name_given(steps: list[_Step], made: int, k: int, above: int) -> str | None:
    """The name that step `k` gives to the result of step `made`."""
    before, step = steps[k - 1 : k + 1]
    if step.op == "STORE_SUBSCR":
        return before.key if above == 2 else None
    if step.op in ("BUILD_CONST_KEY_MAP", "CALL_KW") or before.op == "KW_NAMES":
        depth = above + (before.op == "KW_NAMES")  # the keys are on the stack otherwise
        return str(before.value[-depth]) if 0 < depth <= len(before.value) else None
    if step.op in ("BUILD_MAP", "MAP_ADD") and above + step.effect <= 0:
        return steps[_start(steps, made) - 1].key
    is_stored = step.op.startswith("STORE") and above == (1 if step.op == "STORE_ATTR" else 0)
    return step.value if is_stored else None


def _start(steps: list[_Step], end: int) -> int:
    """Where the expression that ends at this step begins."""
    height = steps[end].effect
    while height < 1 and end:
        height += steps[end := end - 1].effect
    return end


def _position(steps: list[_Step], offset: int) -> int:
    return bisect.bisect(steps, offset, key=lambda step: step.offset) - 1


@functools.lru_cache(256)
def _steps(code: CodeType) -> list[_Step]:
    """The instructions, with each prefix joined to the next and each fused pair taken apart."""
    steps: list[_Step] = []
    for x in dis.get_instructions(code):
        offset, effect = x.offset, dis.stack_effect(x.opcode, x.arg, jump=False)
        if steps and steps[-1].op in ("EXTENDED_ARG", "PRECALL"):
            offset, effect = steps[-1].offset, effect + steps.pop().effect
        if len(pair := re.findall("(?:LOAD|STORE)_FAST", x.opname)) == 2:
            for op, value in zip(pair, x.argval):
                steps.append(_Step(offset, op, value, 1 if op == "LOAD_FAST" else -1))
        else:
            value = code.co_consts[x.arg or 0] if x.opname == "KW_NAMES" else x.argval
            op = "BINARY_SUBSCR" if (x.opname, x.argrepr) == ("BINARY_OP", "[]") else x.opname
            steps.append(_Step(offset, op, value, effect))
    return steps

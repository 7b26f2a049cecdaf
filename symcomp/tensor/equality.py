"""``==`` and ``!=`` on variables, which compare elements and yet let a list find a variable."""

from __future__ import annotations

import opcode
import sys
from collections.abc import Sequence
from numbers import Number
from types import FrameType
from typing import Any

from symcomp.graph.node import unchecked
from symcomp.ops.elementwise import literal
from symcomp.tensor import arithmetic
from symcomp.tensor.variable import Variable

_COMPARE = opcode.opmap["COMPARE_OP"]


class _Comparison(Variable):
    """``x == y`` on two variables. It has a truth value only for a container that seeks one."""

    __slots__ = ("_asker", "_failure", "_verdict")
    __hash__ = Variable.__hash__
    _asker: tuple[int, int] | None
    _failure: Exception
    _verdict: bool

    def __bool__(self) -> bool:
        # `x in params` compares and tests in one instruction, where `if x == y` takes two.
        if self._asker is None or self._asker == _instruction(sys._getframe(1)):
            return self._verdict
        return super().__bool__()

    def __getattr__(self, name: str) -> Any:
        # `x in params` must work whatever the shapes, so their error waits for a real use.
        raise self._failure if name == "_node" else AttributeError(name)


def _instruction(frame: FrameType) -> tuple[int, int]:
    return id(frame), frame.f_lasti


def compare(x: Variable, other: Any, equal: bool) -> Any:
    function = arithmetic.equal if equal else arithmetic.not_equal
    if not isinstance(other, Variable):
        numeric = isinstance(other, Number | Sequence) and not isinstance(other, str | bytes)
        is_array = hasattr(other, "__array__") or hasattr(other, "toarray")
        return function(x, other) if numeric or is_array else NotImplemented
    result, caller = _Comparison.__new__(_Comparison), sys._getframe(2)
    is_same, is_written = x._node is other._node, caller.f_code.co_code[caller.f_lasti] == _COMPARE
    result._verdict, result._weak = is_same == equal, False
    result._asker = (0, 0) if is_written else _instruction(caller)
    try:
        result._node = function(x, other)._node
    except ValueError as error:
        result._failure = error
    a, b = (None if y.ndim else literal(unchecked(y._node)) for y in (x, other))
    if a is not None and b is not None:  # sizes that are known already
        result._verdict, result._asker = (a == b) == equal, None
    elif x is not other and unchecked(x._node) is unchecked(other._node):
        result._verdict, result._asker = equal, None  # one size, or one shared variable
    return result

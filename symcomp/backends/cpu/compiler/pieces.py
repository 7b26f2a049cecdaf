"""Cuts a long driver into pieces, each of which becomes an LLVM function of its own.

LLVM takes about the square of a function's length over one with many loops, branches and calls.
"""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

# In branches, loops and calls. Plain arithmetic counts for less, since a cut slows it.
_HEAVIEST_WHOLE, _HEAVIEST_PIECE = 400, 100
_WEIGHT_OF_ARITHMETIC = 0.125
# With this share of its weight in calls, a piece spends little of its time on the rest.
_SHARE_OF_CALLS = 1 / 3


class Piece(ast.stmt):
    """A run of statements that may return, but does not break out of a loop around it."""

    _fields = ("body",)

    def __init__(self, body: Iterable[ast.stmt] = ()) -> None:
        self.body = list(body)


class Table(Piece):
    """A piece of any length that only directs. Each statement in it is a function of its own."""


_LEAVES = {Piece, Table, ast.Name, ast.Constant}


def is_long(body: list[ast.stmt]) -> bool:
    return sum(map(_weight, body)) > _HEAVIEST_WHOLE


def in_pieces(body: list[ast.stmt], parameters: list[str]) -> tuple[list[ast.stmt], list[str]]:
    """The body with runs of it made pieces, and the names that these share with the rest.

    The names begin with all the `parameters`.
    """
    arrays = {name: s for s in body if (name := declared_array(s))}
    body = _cut([s for s in body if not declared_array(s)])
    pieces = [s for s in statements_of(body) if isinstance(s, Piece)]
    blocks = [body, *(piece.body for piece in pieces)]
    mentions = [(block, dict.fromkeys(names_in(block))) for block in blocks]
    counts = Counter(name for _, names in mentions for name in names)
    for piece, (_, names) in zip(pieces, mentions[1:]):
        if isinstance(piece, Table):  # its statements share their names with one another
            counts.update(names.keys())
    # An array on the stack can become registers only if it is private to one function.
    for block, names in mentions:
        block[:0] = [arrays.pop(name) for name in names if name in arrays and counts[name] == 1]
    shared = [name for name, count in counts.items() if count > 1]
    return [*arrays.values(), *body], list(dict.fromkeys([*parameters, *shared]))


def declared_array(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign([ast.Name(name)], ast.Call(ast.Name("stack"))):
            return name
    return None


def _weight(statement: ast.stmt) -> float:
    if isinstance(statement, ast.For | ast.If):
        return 1 + sum(map(_weight, (*statement.body, *statement.orelse)))
    return 1 if _is_call(statement) else _WEIGHT_OF_ARITHMETIC


def _is_call(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr() | ast.Assign(value=ast.Call(ast.Name("scratch" | "result"))):
            return True
    return False


def _is_guard(statement: ast.stmt) -> bool:
    """Whether it ends a call for its sizes or for lack of memory. A check of data gives details."""
    match statement:
        case ast.Return(ast.Call(ast.Name("fail"), [_, _]) | ast.Name("OUT_OF_MEMORY")):
            return True
    return False


def _breaks(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return any(map(_breaks, (*statement.body, *statement.orelse)))
    return isinstance(statement, ast.Break)


def _cut(block: list[ast.stmt], in_loop: bool = False) -> list[ast.stmt]:
    done: list[ast.stmt] = []
    room = 0.0
    for statement in block:
        weight = _weight(statement)
        if weight > _HEAVIEST_WHOLE:
            assert isinstance(statement, ast.For | ast.If)
            statement = copy.copy(statement)
            repeats = in_loop or isinstance(statement, ast.For)
            statement.body = _cut(statement.body, repeats)
            statement.orelse = _cut(statement.orelse, repeats)
        if weight > _HEAVIEST_WHOLE or _breaks(statement):
            done.append(statement)
            room = 0
            continue
        if weight > room:
            done.append(piece := Piece())
            room = _HEAVIEST_PIECE
        piece.body.append(statement)
        room -= weight
    return done if in_loop else list(_with_tables(done))


def _with_tables(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for directs, run in groupby(block, _only_directs):
        if directs:
            yield Table(s for piece in run if isinstance(piece, Piece) for s in piece.body)
        else:
            yield from run


def _only_directs(piece: ast.stmt) -> bool:
    """Whether it is a piece whose work is to call kernels, allocate, or compare sizes."""
    if not isinstance(piece, Piece):
        return False
    inside = list(statements_of(piece.body))
    has_loop = any(isinstance(statement, ast.For) for statement in inside)
    directing = sum(_is_call(statement) or _is_guard(statement) for statement in inside)
    return not has_loop and directing >= _SHARE_OF_CALLS * sum(map(_weight, piece.body))


def statements_of(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Those of a block and of its loops and branches, but not those inside its pieces."""
    for statement in block:
        yield statement
        if isinstance(statement, ast.For | ast.If):
            yield from statements_of([*statement.body, *statement.orelse])


def nodes_in(block: list[ast.stmt]) -> list[ast.AST]:
    """The syntax of a block, outside its pieces. `ast.walk` takes several times as long."""
    found: list[ast.AST] = list(block)
    for node in found:
        if type(node) not in _LEAVES:
            for field in node._fields:
                child = getattr(node, field, None)
                if isinstance(child, list):
                    found += (item for item in child if isinstance(item, ast.AST))
                elif isinstance(child, ast.AST) and field != "ctx":
                    found.append(child)
    return found


def names_in(block: list[ast.stmt]) -> list[str]:
    """Each mention of a name in a block, outside its pieces."""
    return [node.id for node in nodes_in(block) if isinstance(node, ast.Name)]

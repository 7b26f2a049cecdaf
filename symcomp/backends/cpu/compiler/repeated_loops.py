"""Makes one function of the loops that a long driver repeats under other names."""

from __future__ import annotations

import ast
import copy
from collections import Counter, defaultdict
from collections.abc import Container, Iterator

from symcomp.backends.cpu.compiler.pieces import declared_array, names_in, statements_of
from symcomp.backends.cpu.source.repeats import form_of

_FEWEST_REPEATS = 4


def with_loops_shared(
    body: list[ast.stmt], fixed: Container[str]
) -> tuple[list[ast.stmt], list[ast.FunctionDef]]:
    """The body with calls in the place of its repeated loops, and the functions that these call.

    The `fixed` names are those of the module and of Python, as opposed to the driver's variables.
    """
    on_stack = set(map(declared_array, body))  # a call would keep them out of registers
    mentions = Counter(names_in(body))
    alike: dict[str, dict[ast.stmt, list[str]]] = defaultdict(dict)
    for loop in statements_of(body):
        given = _inputs(loop, mentions, fixed) if isinstance(loop, ast.For) else None
        if given is not None and on_stack.isdisjoint(given):
            alike[form_of(given, ast.unparse(loop).splitlines(), fixed)][loop] = given
    functions: list[ast.FunctionDef] = []
    calls = {}
    for loops in (loops for loops in alike.values() if len(loops) >= _FEWEST_REPEATS):
        first, parameters = next(iter(loops.items()))
        [function] = ast.parse(f"def loop({', '.join(parameters)}): pass").body
        assert isinstance(function, ast.FunctionDef)
        function.name, function.body = f"loop.{len(functions)}", [first]
        functions.append(function)
        for loop, given in loops.items():
            calls[loop] = ast.Expr(ast.Call(ast.Name(function.name), [*map(ast.Name, given)], []))
    return list(_replaced(body, calls)), functions


def _inputs(loop: ast.For, mentions: Counter[str], fixed: Container[str]) -> list[str] | None:
    """The variables that a loop reads, or None if it returns or sets one for the code around it."""
    inside, own = Counter(names_in([loop])), set()
    for statement in statements_of([loop]):
        match statement:
            case ast.Return():
                return None
            case ast.For(ast.Name(name)):
                own.add(name)
            case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
                if inside[name] < mentions[name]:
                    return None
                own.add(name)
    return [name for name in inside if name not in own and name not in fixed]


def _replaced(block: list[ast.stmt], calls: dict[ast.stmt, ast.Expr]) -> Iterator[ast.stmt]:
    for statement in block:
        if statement not in calls and isinstance(statement, ast.For | ast.If):
            statement = copy.copy(statement)
            statement.body = list(_replaced(statement.body, calls))
            statement.orelse = list(_replaced(statement.orelse, calls))
        yield calls.get(statement, statement)

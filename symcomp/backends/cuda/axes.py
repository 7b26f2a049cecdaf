"""Arrays with axes for kernels, which cost no more than the pointers that they stand for.

Numba's own test the sign of each index, which adds half as many instructions to a short loop.
"""

import ast
import functools
from collections.abc import Iterable
from typing import Any


def by_axes(pointer: Any, *sizes: int) -> Any:
    """The C-ordered array whose axes after the first have these sizes. No index is checked."""
    raise TypeError("only a kernel that has been through `AddressArithmetic` can use by_axes")


class AddressArithmetic(ast.NodeTransformer):
    """After ``x_2d = by_axes(x, n)``, it takes ``x_2d[i, j]`` to ``x[i * n + j]``."""

    def __init__(self) -> None:
        self.views: dict[str, list[ast.expr]] = {}

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("by_axes"), arguments)):
                self.views[name] = arguments
                return None
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match self.generic_visit(node):
            case ast.Subscript(ast.Name(name), ast.Tuple(indices)):
                node.value, *sizes = self.views[name]
                terms = (_joined(ast.Mult(), [x, *sizes[k:]]) for k, x in enumerate(indices))
                node.slice = _joined(ast.Add(), terms)
        return node


def _joined(operator: ast.operator, operands: Iterable[ast.expr]) -> ast.expr:
    return functools.reduce(lambda left, right: ast.BinOp(left, operator, right), operands)

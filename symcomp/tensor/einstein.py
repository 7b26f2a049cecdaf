"""Einstein summation, as a sequence of matrix products."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.node import Node, Size, checked
from symcomp.ops import views
from symcomp.ops.formula import fn
from symcomp.tensor import diagonals, reductions
from symcomp.tensor.axes import result
from symcomp.tensor.broadcasting import expand, require_equal, sized, term
from symcomp.tensor.products import contract, in_one_dtype
from symcomp.tensor.variable import Variable, as_tensor

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_SUBSCRIPTS = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
# When products are ordered, an unknown size is taken to be larger than most declared ones.
_TYPICAL_SIZE = 256
_MOST_OPERANDS_TO_SEARCH = 6


class _Operand(NamedTuple):
    node: Node
    labels: str  # one letter for each axis

    def arranged(self, labels: str) -> Node:
        return views.permute(self.node, map(self.labels.index, labels))

    def summed(self, needed: Container[str]) -> _Operand:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        total = reductions.sum(Variable(self.node), axes, self.node.dtype)
        return _Operand(total._node, "".join(views.removed(self.labels, axes)))


def einsum(*operands: Any, dtype: Any = None, optimize: Any = True) -> Variable:
    """Sums of products in Einstein's notation, as ``numpy.einsum``: ``einsum("ij,jk->ik", a, b)``.

    The operands are contracted in pairs, in an order that suits the sizes which are declared.
    `optimize` may give that order, as a path from ``numpy.einsum_path``.
    """
    subscripts, arrays = _split_arguments(operands)
    nodes = in_one_dtype(*(x if dtype is None else as_tensor(x).astype(dtype) for x in arrays))
    inputs, output = _parse(subscripts, nodes)
    lengths, terms, checks = _broadcast([_without_repeats(*pair) for pair in zip(nodes, inputs)])
    given = isinstance(optimize, list | tuple) and optimize[0] == "einsum_path"
    for step in optimize[1:] if given else _best_path(terms, output, lengths):
        terms, group = list(views.removed(terms, step)), [terms[k] for k in step]
        product = group.pop(0)
        while group:
            other = group.pop(0)
            needed = output + "".join(x.labels for x in terms + group)
            if output and output[-1] in product.labels and output[-1] not in other.labels:
                product, other = other, product  # so that the result's last axis is along memory
            product = _multiply(product, other, needed, lengths)
        terms.append(product)
    if len(terms) > 1:
        raise ValueError(f"the path {optimize} leaves {len(terms)} operands")
    return result(terms[0].summed(output).arranged(output), *checks)


def _split_arguments(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the arrays, also of the form where lists of integers follow each array."""
    if len(operands) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]
    has_output = len(operands) % 2
    lists = [*operands[1::2], *operands[len(operands) - has_output :]]
    words = ["".join("..." if k is ... else _LETTERS[k] for k in labels) for labels in lists]
    output = "->" + words.pop() if has_output else ""
    return ",".join(words) + output, operands[: len(operands) - has_output : 2]


def _parse(subscripts: str, nodes: Sequence[Node]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with spare letters for the ellipsis."""
    left, arrow, output = subscripts.partition("->")
    words = left.split(",")
    if not all(map(_SUBSCRIPTS.fullmatch, [*words, output])):
        raise ValueError(f"cannot read the subscripts {subscripts!r}")
    if len(words) != len(nodes):
        raise ValueError(f"{subscripts!r} is for {len(words)} operands, not {len(nodes)}")
    hidden = [x.ndim - len(word.replace("...", "")) for word, x in zip(words, nodes)]
    for word, x, count in zip(words, nodes, hidden):
        if count < 0 or (count and "..." not in word):
            raise ValueError(f"{word!r} does not fit {Variable(x)}, of {x.ndim} dimensions")
    if not arrow:
        output = "..." + "".join(c for c in _LETTERS if left.count(c) == 1)
    elif max(hidden) and "..." not in output:
        raise ValueError(
            f"the result of {subscripts!r} needs an ellipsis for the axes of the others"
        )
    for label in output.replace("...", ""):
        if output.count(label) > 1 or label not in left:
            raise ValueError(f"in {subscripts!r}, the result's {label!r} is repeated or unknown")
    spare = "".join(c for c in _LETTERS if c not in subscripts)[: max(hidden)]
    inputs = [word.replace("...", spare[len(spare) - n :]) for word, n in zip(words, hidden)]
    return inputs, output.replace("...", spare)


def _without_repeats(x: Node, labels: str) -> _Operand:
    """A label that an operand repeats takes a diagonal."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        i, j = labels.index(repeated[0]), labels.rindex(repeated[0])
        message = f"cannot take the diagonal of {sized(x, i, 0)}, and {{1}} along axis {j}"
        check = require_equal(x.shape[i], x.shape[j], message)
        square = Variable(checked(views.conform(x, views.replaced(x.shape, j, x.shape[i])), check))
        x = diagonals.diagonal(square, 0, i, j)._node
        labels = "".join(views.removed(labels, [i, j])) + repeated[0]
    return _Operand(x, labels)


def _broadcast(terms: Sequence[_Operand]) -> tuple[dict[str, Size], list[_Operand], list[Node]]:
    """The length of each label, the operands stretched to those, and the checks."""
    lengths: dict[str, Size] = {}
    holders: dict[str, tuple[Node, int]] = {}
    checks = []
    for x, labels in terms:
        for axis, (label, own) in enumerate(zip(labels, x.shape)):
            known = lengths.get(label, 1)
            if known == 1:
                holders[label] = x, axis
            elif own not in (1, known):
                a, b = term(known), term(own)
                fits = fn.equal(a, b) | fn.equal(a, 1) | fn.equal(b, 1)
                message = (
                    f"einsum cannot pair {sized(*holders[label], 0)}, with {sized(x, axis, 1)}"
                )
                checks.append(require(fits.node, ValueError, message, known, own))
            lengths[label] = sizes.meet(known, own)
    stretched = [
        _Operand(checked(expand(x, tuple(lengths[c] for c in labels)), *checks), labels)
        for x, labels in terms
    ]
    return lengths, stretched, checks


def _best_path(terms: Sequence[_Operand], output: str, lengths: dict[str, Size]) -> list[Any]:
    if len(terms) <= 2:
        return [range(len(terms))]
    guess = {
        c: min(max(n, 1), 4096) if isinstance(n, int) else _TYPICAL_SIZE for c, n in lengths.items()
    }
    stand_ins = [np.broadcast_to(False, [guess[c] for c in x.labels]) for x in terms]
    subscripts = ",".join(x.labels for x in terms) + "->" + output
    search = "optimal" if len(terms) <= _MOST_OPERANDS_TO_SEARCH else "greedy"
    return np.einsum_path(subscripts, *stand_ins, optimize=(search, 2**62))[0][1:]


def _multiply(a: _Operand, b: _Operand, needed: str, lengths: dict[str, Size]) -> _Operand:
    """The product of two operands, summed over the labels that nothing else needs."""
    a, b = a.summed(needed + b.labels), b.summed(needed + a.labels)
    stacked = "".join(c for c in a.labels if c in b.labels and c in needed)
    summed = "".join(c for c in a.labels if c in b.labels and c not in needed)
    rows = "".join(c for c in a.labels if c not in b.labels)
    columns = "".join(c for c in b.labels if c not in a.labels)
    if summed and (rows or columns):
        left, right = a.arranged(stacked + rows + summed), b.arranged(stacked + summed + columns)
        return _Operand(contract(left, right, len(stacked), len(summed)), stacked + rows + columns)
    labels = a.labels + columns
    first, second = (Variable(_spread(x, labels, lengths)) for x in (a, b))
    return _Operand((first * second)._node, labels).summed(needed)


def _spread(x: _Operand, labels: str, lengths: dict[str, Size]) -> Node:
    new = {axis: lengths[c] for axis, c in enumerate(labels) if c not in x.labels}
    return views.insert_axes(x.arranged("".join(c for c in labels if c in x.labels)), new)

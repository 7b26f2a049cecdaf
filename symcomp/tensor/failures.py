"""What becomes of the matrices on which a factorization fails: an error, or NaN."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from numpy.linalg import LinAlgError

from symcomp.graph.checks import require
from symcomp.graph.node import Node, checked
from symcomp.ops import matrices
from symcomp.ops.formula import Term
from symcomp.ops.reduction import reduce_all

OnError: TypeAlias = Literal["raise", "nan"]


class Failure(NamedTuple):
    """The `check` that raises, or else a flag for each matrix that has `failed`."""

    check: Node | None = None
    failed: Node | None = None

    @staticmethod
    def unless(holds: Term, message: str, on_error: OnError) -> Failure:
        """`holds` has a vector for each matrix, all of which must be true."""
        if on_error == "nan":
            return Failure(failed=(~matrices.over_last("min", holds)).node)
        if on_error != "raise":
            raise ValueError(f"on_error must be 'raise' or 'nan', not {on_error!r}")
        return Failure(require(reduce_all("min", holds.node), LinAlgError, message, kind="values"))

    def spoil(self, x: Node) -> Node:
        """An operand or a result for each matrix, with NaN for those that are flagged."""
        return x if self.failed is None else matrices.spoiled(x, self.failed)

    def result(self, x: Node) -> Node:
        return checked(self.spoil(x), self.check)

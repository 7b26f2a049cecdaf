"""The protocol of external routines: operations that run as a call of code written beforehand."""

from collections.abc import Sequence

from symcomp.graph.node import Node, Op, Size
from symcomp.ops import views


class Routine(Op):
    """An operation that each compiled target binds to a function, in its table `BINDINGS`.

    That function reads the operands and fills results of the types that `infer` gives, all whole
    and row-major. It ends the call only for want of memory or of a library. Any failure on data
    shows in the results, where the tensor language checks for it.

    The cache knows symcomp's own code, so only a routine from elsewhere needs a `content_key`.
    """

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        """Most routines take a stack along any leading axes."""
        return self(*views.all_batched(inputs, batched, size))

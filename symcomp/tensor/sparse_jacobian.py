"""A Jacobian as a sparse variable: a few products with groups of its columns, and a gather."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph import sizes
from symcomp.graph.dtypes import COMPLEX
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import Node, Size, checked
from symcomp.graph.traverse import toposort, with_held
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, zeros_like
from symcomp.ops.formula import fn
from symcomp.ops.indexing import Gather
from symcomp.ops.joining import Concatenate
from symcomp.ops.sparse import Sparsity, SparsityPart
from symcomp.ops.user_functions import UserCall
from symcomp.tensor.axes import flat
from symcomp.tensor.sparse import SparseVariable, as_width, from_parts
from symcomp.tensor.variable import Variable
from symcomp.transforms.batching import vectorize
from symcomp.transforms.custom import Custom
from symcomp.transforms.gradient import pullback, pushforward


def sparse_jacobian(
    y: Node, x: Node, constants: Sequence[Node], gradient_of: Node | None = None
) -> SparseVariable:
    """A row for each element of `y`, and a column for each of `x`."""
    if x.dtype in COMPLEX or y.dtype in COMPLEX:
        raise TypeError("a sparse derivative needs real variables; use their .real and .imag")
    # What a rule of the user's gives need not be the gradient of anything.
    nodes = toposort([gradient_of], edges=with_held) if gradient_of else []
    is_symmetric = nodes and not any(isinstance(node.op, Custom | UserCall) for node in nodes)
    modes: list[tuple[Node, Node]] = []  # each a product, and the seed that it is linear in
    missing = None
    for mode, source, target in [(pushforward, x, y), (pullback, y, x)]:
        if not (modes and is_symmetric):
            seed = placeholder(source.type)
            try:
                [product] = mode([y], [x], [seed], constants)
            except NotImplementedError:  # a rule of the user's may have only one mode
                if missing:
                    raise
                missing = mode
            else:
                modes.append((product or checked(zeros_like(target), y), seed))
    dense_rows = "symmetric" if is_symmetric else "same" if missing else "other"
    sparsity = Sparsity(dense_rows)(*modes[0])

    def part(name: str, size: Size | None = None) -> Node:
        size = SparsityPart(name)(sparsity) if size is None else size
        return SparsityPart(name)(sparsity, checked(sizes.size_node(size), y))

    products = []
    for (product, seed), prefix in zip(modes, ("", "row_")):
        palette = part(f"{prefix}palette")
        colours = views.reshape(part(f"{prefix}colours", sizes.product(seed.shape)), seed.shape)
        groups = fn.equal(
            views.spread(colours, palette.shape),
            views.restore_axes(palette, range(1, seed.ndim + 1), palette.shape + seed.shape),
        )
        [stacked] = vectorize([product], {seed: groups.astype(seed.dtype).node}, palette.shape[0])
        products.append(Cast(x.dtype)(flat(stacked)))
    places, (rows, columns) = part("places"), (sizes.product(z.shape) for z in modes[0])
    data = Gather()(Concatenate(0)(*products), Cast("int64")(places))
    arrays = data, part("indices", places.shape[0]), part("indptr", sizes.add(rows, 1))
    matrix = from_parts("csr_array", [*map(Variable, arrays), as_width(columns)])
    return matrix.T if missing is pushforward else matrix

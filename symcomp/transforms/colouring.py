"""Groups the columns of a sparse matrix that share no row, so that one product gives them all."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np


class Colouring(NamedTuple):
    """A pattern by rows, and how to read its entries from products with groups of one colour.

    The products for the `palette` and then those for the `row_palette` are laid end to end, and
    each entry has its place there. A column or a row that is in no group has the colour -1.
    """

    indices: np.ndarray
    indptr: np.ndarray
    places: np.ndarray
    colours: np.ndarray
    palette: np.ndarray
    row_colours: np.ndarray
    row_palette: np.ndarray


def coloured(pattern: Any, dense_rows: str) -> Colouring:
    """For a boolean matrix of SciPy's. `dense_rows` is that of `ops.sparse.Sparsity`."""
    is_symmetric = dense_rows == "symmetric"
    pattern = (pattern + pattern.T if is_symmetric else pattern).tocsr()
    pattern.sum_duplicates()
    (m, n), lengths = pattern.shape, np.diff(pattern.indptr)
    rows, columns = np.repeat(np.arange(m), lengths), pattern.indices.astype("int64")

    def split(most: int) -> tuple[np.ndarray, np.ndarray]:
        """The entries to group by columns, and those of the rows that have more than `most`."""
        apart = lengths[rows] > most
        return ~(apart | (lengths[columns] > most)) if is_symmetric else ~apart, apart

    def least_work(most: int) -> int:
        """In forward products, of which a reverse one costs about two."""
        plain, apart = split(most)
        forward, other = (np.bincount(x, minlength=1).max() for x in (rows[plain], columns[apart]))
        return forward + other * (1 if is_symmetric else 2)

    # A row needs a colour for each of its entries, so long ones may be better read as columns.
    halved = [int(lengths.max(initial=0)) >> k for k in range(1 if dense_rows == "same" else 32)]
    plain, apart = split(min(dict.fromkeys(halved), key=least_work))
    colours = _greedy(columns[plain], rows[plain], (n, m))
    row_colours = _greedy(rows[apart], columns[apart], (m, n))
    count, row_count = (int(x.max(initial=-1)) + 1 for x in (colours, row_colours))
    if count * m + row_count * n >= 2**31:
        raise MemoryError(f"a sparse derivative of {m} by {n} needs {count + row_count} products")
    by_row, other = np.where(apart, [rows, columns], [columns, rows])[:, ~plain]
    places = colours[columns] * m + rows
    places[~plain] = count * m + row_colours[by_row] * n + other
    if is_symmetric:
        colours = np.where(row_colours < 0, colours, count + row_colours)
        count, row_count = count + row_count, 0
    arrays = columns, pattern.indptr, places, colours, range(count), row_colours, range(row_count)
    return Colouring(*(np.array(x, "int32") for x in arrays))


def _greedy(members: np.ndarray, groups: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """For each member in turn, the lowest colour that none of its groups has yet."""
    from scipy.sparse import csr_array

    links = csr_array((np.ones(len(members), bool), (members, groups)), shape)
    listed, colours = links.indices.tolist(), np.full(shape[0], -1)
    taken = [0] * shape[1]  # with a bit for each colour
    for member, (start, stop) in enumerate(itertools.pairwise(links.indptr.tolist())):
        if own := listed[start:stop]:
            used = functools.reduce(operator.or_, map(taken.__getitem__, own))
            lowest = ~used & (used + 1)
            colours[member] = lowest.bit_length() - 1
            for group in own:
                taken[group] |= lowest
    return colours

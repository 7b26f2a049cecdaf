"""Linear algebra with NumPy's and SciPy's arguments. Leading axes are stacks, which broadcast.

With ``on_error="nan"``, a matrix that fails has NaN for its results and their derivatives, and
raises no `LinAlgError`. The others of its stack keep theirs.
"""

# The names are packed, where the tools would give each a line.
# ruff: noqa: I001
# fmt: off
from typing import TYPE_CHECKING

from numpy.linalg import LinAlgError

from symcomp.graph.first_use import on_first_use
from symcomp.tensor.factorizations import (
    cho_solve, cholesky, det, eig, eigh, eigvals, eigvalsh, inv, matrix_power, pinv, qr, slogdet,
    solve, solve_triangular, svd, svdvals,
)
from symcomp.tensor.products import cross, matmul, tensordot, vecdot
from symcomp.tensor.shapes import matrix_transpose
from symcomp.tensor.theano_names import missing_linalg_name

if TYPE_CHECKING:
    from symcomp.tensor.matrix_equations import (
        cho_factor, logm, lu_factor, lu_solve, polar, solve_banded, solve_continuous_lyapunov,
        solve_discrete_lyapunov, solve_sylvester, sqrtm,
    )
    from symcomp.tensor.matrix_functions import block_diag, expm
    from symcomp.tensor.matrix_tools import (
        cond, diagonal, lstsq, matrix_rank, multi_dot, outer, tensorinv, tensorsolve, toeplitz,
        trace,
    )
    from symcomp.tensor.norms import matrix_norm, norm, vector_norm

_HOMES = {
    "matrix_equations": "cho_factor logm lu_factor lu_solve polar solve_banded "
    "solve_continuous_lyapunov solve_discrete_lyapunov solve_sylvester sqrtm",
    "matrix_functions": "block_diag expm",
    "matrix_tools": "cond diagonal lstsq matrix_rank multi_dot outer tensorinv tensorsolve "
    "toeplitz trace",
    "norms": "matrix_norm norm vector_norm",
}
__getattr__, __dir__ = on_first_use(globals(), _HOMES, missing_linalg_name)

__all__ = [
    "LinAlgError", "block_diag", "cho_factor", "cho_solve", "cholesky", "cond", "cross", "det",
    "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "expm", "inv", "logm", "lstsq", "lu_factor",
    "lu_solve", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose",
    "multi_dot", "norm", "outer", "pinv", "polar", "qr", "slogdet", "solve", "solve_banded",
    "solve_continuous_lyapunov", "solve_discrete_lyapunov", "solve_sylvester", "solve_triangular",
    "sqrtm", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "toeplitz", "trace",
    "vecdot", "vector_norm",
]

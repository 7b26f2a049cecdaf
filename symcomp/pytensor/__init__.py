"""PyTensor's graphs as symcomp's. Importing this registers ``mode="SYMCOMP"``."""

from symcomp.pytensor.versions import require

require("pytensor")

# Each of these fills its part of the table of operations.
from symcomp.pytensor import arrays, elementwise, inner_graphs, linalg, performing, sparse  # noqa: E402, F401
from symcomp.pytensor.conversion import from_pytensor  # noqa: E402
from symcomp.pytensor.mode import register  # noqa: E402

__all__ = ["from_pytensor"]

register()

"""PyMC's models, compiled by symcomp and sampled by nutpie."""

from symcomp.pytensor.versions import require

require("pymc")
require("nutpie")

from symcomp.pymc.density import logp_and_grad  # noqa: E402
from symcomp.pymc.sampling import sample  # noqa: E402

__all__ = ["logp_and_grad", "sample"]

"""Roots and minima that compile with the model, and have implicit derivatives."""

from symcomp.optimize.bracketing import brentq
from symcomp.optimize.solvers import OptimizeResult, least_squares, minimize, root

__all__ = ["OptimizeResult", "brentq", "least_squares", "minimize", "root"]

"""Differential equations and integrals, under SciPy's names, that compile with the model."""

from symcomp.integrate.ivp import OdeResult, solve_ivp
from symcomp.integrate.quadrature import quad

__all__ = ["OdeResult", "quad", "solve_ivp"]

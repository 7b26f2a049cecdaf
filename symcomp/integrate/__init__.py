"""Differential equations and integrals, under SciPy's names, that compile with the model."""

from symcomp.integrate.ivp import OdeResult, solve_ivp

__all__ = ["OdeResult", "solve_ivp"]

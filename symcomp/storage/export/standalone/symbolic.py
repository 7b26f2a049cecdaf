"""Stands in for the symbolic variables that the checks of arguments look out for."""


class Variable:
    """Nothing is an instance of this."""

"""The functions of `backends/special.py` as device functions, for both floats."""

from functools import cache
from typing import Any

from symcomp.backends import special
from symcomp.backends.cuda import scalars
from symcomp.backends.cuda.dialect import device

_SPECIAL = special.bind(
    {
        "abs": scalars.absolute,
        "copysign": scalars.copysign,
        "exp": scalars.exp,
        "floor": scalars.floor,
        "gamma": scalars.gamma,
        "log": scalars.log,
        "log1p": scalars.log1p,
        "multiply_add": scalars.multiply_add,
        "rint": scalars.rint,
        "sin": scalars.sin,
        "sqrt": scalars.sqrt,
        "tan": scalars.tan,
        "where": scalars.select,
        "whole_power": scalars.power,
    },
    device,
)


@cache
def __getattr__(name: str) -> Any:
    # The compilers want each parameter spelled out.
    operands = [f"x{k}" for k in range(special.arity(name))]
    wide = ", ".join(f"float64({x})" for x in operands)
    names = {"function": _SPECIAL[name], "like": scalars.like, "float64": scalars.float64}
    return device(eval(f"lambda {', '.join(operands)}: like(x0, function({wide}))", names))

"""The names that a generated CPU module may import, and where compiled code finds them."""

from symcomp.backends.cpu.routines.bindings import BINDINGS
from symcomp.backends.source.routines import homes
from symcomp.backends.source.writer import type_name
from symcomp.graph.dtypes import NAMES as DTYPE_NAMES
from symcomp.ops.scalar_table import coded_in

PORTABLE = "symcomp.portable"  # has all of them, in the form that Numba's own front end takes
PREPARE = "prepare"  # the function that checks a model's sizes and allocates its results

COMBINERS = {
    "sum": "accumulate",
    "prod": "accumulate_product",
    "max": "accumulate_max",
    "min": "accumulate_min",
}
FOREIGN = {"math": ("inf", "nan"), "numba": ("prange", *map(type_name, DTYPE_NAMES))}
ROUTINES = {name: home for home, names in homes(BINDINGS).items() for name in names}
MARKS = ("driver", "kernel", "routine", "unoptimized")
# What the translator reads as syntax, and so does not import.
SYNTAX = (*MARKS, "Failure", "OtherSizes", "bounds", "empty", "entry", "on_stack", "reshaped")

_SCALARS = (*COMBINERS.values(), "accumulate_dot", "convert", "multiply_add", "select")
HOMES = {
    **dict.fromkeys((*coded_in("cpu", "scalars"), *_SCALARS), "symcomp.backends.cpu.scalars"),
    **dict.fromkeys(coded_in("cpu", "special"), "symcomp.backends.cpu.special"),
    **dict.fromkeys(coded_in("cpu", "scipy_special"), "symcomp.backends.cpu.scipy_special"),
    **dict.fromkeys(("offset", "poll", "unlock"), "symcomp.backends.cpu.support"),
    **ROUTINES,
}

"""Adds a scalar function as a developer would, and uses it everywhere."""

import sys

import numpy as np
import sympy
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends import special
from symcomp.ops.scalar_table import CHEAP, SHARED, row
from symcomp.tensor.arithmetic import scalar_function


def blend(a, b, t):
    return a + t * (b - a)


partials = lambda z, a, b, t: 1 - t, lambda z, a, b, t: t, lambda z, a, b, t: b - a
row("blend", CHEAP, *partials, code=SHARED, compute=blend, sympy="Blend")
special.blend = blend
exported = scalar_function("blend")

sympy.Blend = type("Blend", (sympy.Function,), {})
inputs = a, b, t = st.vector("a"), st.vector("b"), st.scalar("t")
single = a.astype("float32")
assert exported(single, 1, 0.5).dtype == "float32" and exported(1, 2, 3).dtype == "float64"


def results(function):
    value = function(a, b, t)
    slopes = sc.grad((value**2).sum(), list(inputs))
    batched = sc.vectorize(lambda x, y: function(x, y, t), signature="(),()->()")(a, b)
    return [
        value,
        *slopes,
        sc.gradient.hessian((value**2).sum(), t),
        batched,
        function(single, 1, 0.5),
    ]


arguments = [1.0, 2.0], [4.0, -3.0], 0.25
expected = sc.function(inputs, results(blend), target="numpy")(*arguments)
sc.function(inputs, results(exported), target="numpy").save(sys.argv[1])
for target in "numpy", "cpu", "cuda":
    f = sc.load(sys.argv[1], target)
    assert target == "numpy" or "blend(" in f.source
    for found, wanted in zip(f(*arguments), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-14, strict=True)

formula = sc.to_sympy(exported(a, b, t))
assert type(formula) is sympy.Blend and [x.name for x in formula.args] == ["a", "b", "t"]
assert_allclose(
    sc.lambdify(formula.args, formula, target="numpy")(*map(np.array, arguments)), expected[0]
)

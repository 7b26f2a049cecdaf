"""Rules that keep the real function, with less overflow or cancellation."""

from symcomp.rewrite.stabilizing import (
    differences,
    logarithms,
    logistic,
    near_one,
    products,
    softmax,
)

# The first rule that fits is taken, so particular forms come before general ones.
STABILIZING_RULES = [
    *logistic.RULES,
    *softmax.RULES,
    *logarithms.RULES,
    *products.RULES,
    *near_one.RULES,
    *differences.RULES,
]

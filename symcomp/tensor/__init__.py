"""The language that models are written in: symbolic variables and NumPy's functions on them."""

# The names are packed, where the tools would give each a line.
# ruff: noqa: I001, RUF022
# fmt: off
from math import e, inf, nan, pi

from symcomp.tensor import equality, linalg, random, special  # noqa: F401
from symcomp.tensor.arithmetic import (
    abs, absolute, acos, acosh, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh,
    around, asin, asinh, astype, atan, atan2, atanh, bitwise_and, bitwise_invert, bitwise_not,
    bitwise_or, bitwise_xor, cast, cbrt, ceil, clip, copysign, cos, cosh, deg2rad, degrees, divide,
    divmod, eq, equal, exp, exp2, expit, expm1, fabs, fix, float_power, floor, floor_divide, fmax,
    fmin, fmod, ge, greater, greater_equal, gt, heaviside, hypot, invert, isclose, isfinite, isinf,
    isnan, le, left_shift, less, less_equal, log, log10, log1p, log2, logaddexp, logaddexp2,
    logical_and, logical_not, logical_or, logical_xor, lt, maximum, minimum, mod, multiply,
    nan_to_num, negative, neq, nextafter, not_equal, positive, pow, power, rad2deg, radians,
    reciprocal, remainder, right_shift, rint, round, sigmoid, sign, signbit, sin, sinc, sinh,
    softplus, sqr, sqrt, square, subtract, switch, tan, tanh, true_divide, trunc,
)
from symcomp.tensor.creation import (
    alloc, arange, empty, empty_like, full, full_like, linspace, logspace, meshgrid, ones,
    ones_like, zeros, zeros_like,
)
from symcomp.tensor.declare import (
    dmatrices, dmatrix, dscalar, dscalars, dtensor3, dtensor3s, dtensor4, dtensor4s, dvector,
    dvectors, fmatrices, fmatrix, fscalar, fscalars, ftensor3, ftensor3s, ftensor4, ftensor4s,
    fvector, fvectors, imatrices, imatrix, iscalar, iscalars, itensor3, itensor3s, itensor4,
    itensor4s, ivector, ivectors, lmatrices, lmatrix, lscalar, lscalars, ltensor3, ltensor3s,
    ltensor4, ltensor4s, lvector, lvectors, matrices, matrix, scalar, scalars, tensor, tensor3,
    tensor3s, tensor4, tensor4s, vector, vectors,
)
from symcomp.tensor.diagonals import diag, diagonal, eye, identity, trace, tri, tril, triu
from symcomp.tensor.einstein import einsum
from symcomp.tensor.indexing import (
    flatnonzero, inc_subtensor, nonzero, set_subtensor, take, take_along_axis, where,
)
from symcomp.tensor.joining import (
    append, array_split, column_stack, concat, concatenate, dstack, hstack, join, split, stack,
    unstack, vstack,
)
from symcomp.tensor.ordering import argsort, bincount, interp, searchsorted, sort
from symcomp.tensor.products import (
    convolve, cross, dot, inner, kron, matmul, outer, tensordot, vdot, vecdot,
)
from symcomp.tensor.rearranging import diff, flip, pad, repeat, roll, tile
from symcomp.tensor.reductions import (
    all, allclose, amax, amin, any, argmax, argmin, average, count_nonzero, cumprod, cumsum,
    log_softmax, logsumexp, max, mean, min, prod, ptp, softmax, std, sum, var,
)
from symcomp.tensor.shapes import (
    atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_to, dimshuffle, expand_dims,
    flatten, matrix_transpose, moveaxis, ndim, permute_dims, ravel, reshape, shape, shape_padleft,
    shape_padright, size, specify_shape, squeeze, swapaxes, transpose,
)
from symcomp.tensor.statistics import cov, median, percentile, quantile, unique
from symcomp.tensor.theano_names import missing_name as __getattr__  # noqa: F401
from symcomp.tensor.special import digamma, erf, erfc, erfcx, erfinv, gamma, gammaln, i0, i1
from symcomp.tensor.variable import TensorType, TensorVariable, as_tensor_variable, constant

as_tensor = as_tensor_variable
newaxis = None

__all__ = [
    "TensorType", "TensorVariable", "abs", "absolute", "acos", "acosh", "add", "all", "allclose",
    "alloc", "amax", "amin", "any", "append", "arange", "arccos", "arccosh", "arcsin", "arcsinh",
    "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort", "around", "array_split",
    "as_tensor", "as_tensor_variable", "asin", "asinh", "astype", "atan", "atan2", "atanh",
    "atleast_1d", "atleast_2d", "atleast_3d", "average", "bincount", "bitwise_and",
    "bitwise_invert", "bitwise_not", "bitwise_or", "bitwise_xor", "broadcast_arrays",
    "broadcast_to", "cast", "cbrt", "ceil", "clip", "column_stack", "concat", "concatenate",
    "constant", "convolve", "copysign", "cos", "cosh", "count_nonzero", "cov", "cross", "cumprod",
    "cumsum", "deg2rad", "degrees", "diag", "diagonal", "diff", "digamma", "dimshuffle", "divide",
    "divmod", "dmatrices", "dmatrix", "dot", "dscalar", "dscalars", "dstack", "dtensor3",
    "dtensor3s", "dtensor4", "dtensor4s", "dvector", "dvectors", "e", "einsum", "empty",
    "empty_like", "eq", "equal", "erf", "erfc", "erfcx", "erfinv", "exp", "exp2", "expand_dims",
    "expit", "expm1", "eye", "fabs", "fix", "flatnonzero", "flatten", "flip", "float_power",
    "floor", "floor_divide", "fmatrices", "fmatrix", "fmax", "fmin", "fmod", "fscalar", "fscalars",
    "ftensor3", "ftensor3s", "ftensor4", "ftensor4s", "full", "full_like", "fvector", "fvectors",
    "gamma", "gammaln", "ge", "greater", "greater_equal", "gt", "heaviside", "hstack", "hypot",
    "i0", "i1", "identity", "imatrices", "imatrix", "inc_subtensor", "inf", "inner", "interp",
    "invert", "iscalar", "iscalars", "isclose", "isfinite", "isinf", "isnan", "itensor3",
    "itensor3s", "itensor4", "itensor4s", "ivector", "ivectors", "join", "kron", "le", "left_shift",
    "less", "less_equal", "linalg", "linspace", "lmatrices", "lmatrix", "log", "log10", "log1p",
    "log2", "log_softmax", "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or",
    "logical_xor", "logspace", "logsumexp", "lscalar", "lscalars", "lt", "ltensor3", "ltensor3s",
    "ltensor4", "ltensor4s", "lvector", "lvectors", "matmul", "matrices", "matrix",
    "matrix_transpose", "max", "maximum", "mean", "median", "meshgrid", "min", "minimum", "mod",
    "moveaxis", "multiply", "nan", "nan_to_num", "ndim", "negative", "neq", "newaxis", "nextafter",
    "nonzero", "not_equal", "ones", "ones_like", "outer", "pad", "percentile", "permute_dims", "pi",
    "positive", "pow", "power", "prod", "ptp", "quantile", "rad2deg", "radians", "random", "ravel",
    "reciprocal", "remainder", "repeat", "reshape", "right_shift", "rint", "roll", "round",
    "scalar", "scalars", "searchsorted", "set_subtensor", "shape", "shape_padleft",
    "shape_padright", "sigmoid", "sign", "signbit", "sin", "sinc", "sinh", "size", "softmax",
    "softplus", "sort", "special", "specify_shape", "split", "sqr", "sqrt", "square", "squeeze",
    "stack", "std", "subtract", "sum", "swapaxes", "switch", "take", "take_along_axis", "tan",
    "tanh", "tensor", "tensor3", "tensor3s", "tensor4", "tensor4s", "tensordot", "tile", "trace",
    "transpose", "tri", "tril", "triu", "true_divide", "trunc", "unique", "unstack", "var", "vdot",
    "vecdot", "vector", "vectors", "vstack", "where", "zeros", "zeros_like",
]

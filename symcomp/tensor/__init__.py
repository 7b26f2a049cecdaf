"""The language that models are written in: symbolic variables and NumPy's functions on them."""

# The names are packed, where the tools would give each a line.
# ruff: noqa: I001, RUF022
# fmt: off
from math import e, inf, nan, pi
from typing import TYPE_CHECKING

from symcomp.graph.first_use import on_first_use as _on_first_use
from symcomp.tensor import equality  # noqa: F401
from symcomp.tensor.arithmetic import (
    abs, absolute, acos, acosh, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh,
    around, asin, asinh, astype, atan, atan2, atanh, bitwise_and, bitwise_invert,
    bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, cast, cbrt, ceil,
    clip, copysign, cos, cosh, deg2rad, degrees, divide, divmod, eq, equal, exp, exp2, expit, expm1,
    fabs, fix, float_power, floor, floor_divide, fmax, fmin, fmod, ge, greater, greater_equal, gt,
    heaviside, hypot, invert, isclose, isfinite, isinf, isnan, isneginf, isposinf, le, left_shift,
    less, less_equal, log, log10, log1p, log2, logaddexp, logaddexp2, logical_and, logical_not,
    logical_or, logical_xor, lt, maximum, minimum, mod, multiply, nan_to_num, negative, neq,
    nextafter, not_equal, positive, pow, power, rad2deg, radians, reciprocal, remainder,
    right_shift, rint, round, sigmoid, sign, signbit, sin, sinc, sinh, softplus, sqr, sqrt, square,
    subtract, switch, tan, tanh, true_divide, trunc,
)
from symcomp.tensor.complex_numbers import (
    angle, conj, conjugate, imag, iscomplex, iscomplexobj, isreal, isrealobj, real,
)
from symcomp.tensor.creation import (
    alloc, arange, array, asarray, copy, empty, empty_like, full, full_like, geomspace, linspace,
    logspace, meshgrid, ones, ones_like, zeros, zeros_like,
)
from symcomp.tensor.declare import (
    dmatrices, dmatrix, dscalar, dscalars, dtensor3, dtensor3s, dtensor4, dtensor4s, dvector,
    dvectors, fmatrices, fmatrix, fscalar, fscalars, ftensor3, ftensor3s, ftensor4, ftensor4s,
    fvector, fvectors, imatrices, imatrix, iscalar, iscalars, itensor3, itensor3s, itensor4,
    itensor4s, ivector, ivectors, lmatrices, lmatrix, lscalar, lscalars, ltensor3, ltensor3s,
    ltensor4, ltensor4s, lvector, lvectors, matrices, matrix, scalar, scalars, tensor, tensor3,
    tensor3s, tensor4, tensor4s, vector, vectors,
)
from symcomp.tensor.indexing import (
    compress, delete, extract, flatnonzero, inc_subtensor, nonzero, select, set_subtensor, take,
    take_along_axis, where,
)
from symcomp.tensor.joining import (
    append, array_split, block, column_stack, concat, concatenate, dsplit, dstack, hsplit, hstack,
    join, split, stack, unstack, vsplit, vstack,
)
from symcomp.tensor.products import (
    convolve, cross, dot, inner, kron, matmul, matvec, outer, tensordot, vdot, vecdot, vecmat,
)
from symcomp.tensor.reductions import (
    all, allclose, amax, amin, any, argmax, argmin, array_equal, average, count_nonzero, cumprod,
    cumsum, log_softmax, logsumexp, max, mean, min, prod, ptp, softmax, std, sum, var,
)
from symcomp.tensor.shapes import (
    atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_to, dimshuffle, expand_dims,
    flatten, matrix_transpose, moveaxis, ndim, permute_dims, ravel, reshape, shape, shape_padleft,
    shape_padright, size, specify_shape, squeeze, swapaxes, transpose,
)
from symcomp.tensor.theano_names import missing_name as _missing_name
from symcomp.tensor.variable import TensorType, TensorVariable, as_tensor_variable, constant

if TYPE_CHECKING:
    from symcomp.tensor import fft, linalg, random, special
    from symcomp.tensor.diagonals import (
        diag, diagflat, diagonal, eye, identity, trace, tri, tril, triu,
    )
    from symcomp.tensor.einstein import einsum
    from symcomp.tensor.histograms import histogram, histogram_bin_edges
    from symcomp.tensor.index_arrays import (
        argwhere, diag_indices, diag_indices_from, indices, ix_, ravel_multi_index, tril_indices,
        tril_indices_from, triu_indices, triu_indices_from, unravel_index,
    )
    from symcomp.tensor.missing import (
        nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmin, nanprod, nanstd,
        nansum, nanvar,
    )
    from symcomp.tensor.ordering import (
        argsort, bincount, digitize, interp, lexsort, searchsorted, sort,
    )
    from symcomp.tensor.quantiles import (
        median, nanmedian, nanpercentile, nanquantile, percentile, quantile,
    )
    from symcomp.tensor.rearranging import (
        diff, flip, fliplr, flipud, pad, repeat, roll, rot90, tile,
    )
    from symcomp.tensor.sampled import (
        bartlett, blackman, gradient, hamming, hanning, trapezoid, unwrap,
    )
    from symcomp.tensor.statistics import corrcoef, cov
    from symcomp.tensor.polynomials import (
        polyadd, polyder, polyfit, polyint, polysub, polyval, vander,
    )
    from symcomp.tensor.special import digamma, erf, erfc, erfcx, erfinv, gamma, gammaln, i0, i1
    from symcomp.tensor.sets import (
        intersect1d, isin, setdiff1d, union1d, unique, unique_all, unique_counts, unique_inverse,
        unique_values,
    )

_HOMES = {
    "fft": "fft", "linalg": "linalg", "random": "random",
    "diagonals": "diag diagflat diagonal eye identity trace tri tril triu",
    "einstein": "einsum",
    "histograms": "histogram histogram_bin_edges",
    "index_arrays": "argwhere diag_indices diag_indices_from indices ix_ ravel_multi_index "
    "tril_indices tril_indices_from triu_indices triu_indices_from unravel_index",
    "missing": "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd "
    "nansum nanvar",
    "ordering": "argsort bincount digitize interp lexsort searchsorted sort",
    "quantiles": "median nanmedian nanpercentile nanquantile percentile quantile",
    "rearranging": "diff flip fliplr flipud pad repeat roll rot90 tile",
    "sampled": "bartlett blackman gradient hamming hanning trapezoid unwrap",
    "statistics": "corrcoef cov",
    "polynomials": "polyadd polyder polyfit polyint polysub polyval vander",
    "special": "special digamma erf erfc erfcx erfinv gamma gammaln i0 i1",
    "sets": "intersect1d isin setdiff1d union1d unique unique_all unique_counts unique_inverse "
    "unique_values",
}
__getattr__, __dir__ = _on_first_use(globals(), _HOMES, _missing_name)
as_tensor = as_tensor_variable
newaxis = None

__all__ = [
    "TensorType", "TensorVariable", "abs", "absolute", "acos", "acosh", "add", "all", "allclose",
    "alloc", "amax", "amin", "angle", "any", "append", "arange", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort", "argwhere", "around",
    "array", "array_equal", "array_split", "as_tensor", "as_tensor_variable", "asarray", "asin",
    "asinh", "astype", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d",
    "average", "bartlett", "bincount", "bitwise_and", "bitwise_invert", "bitwise_left_shift",
    "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "blackman", "block",
    "broadcast_arrays", "broadcast_to", "cast", "cbrt", "ceil", "clip", "column_stack", "compress",
    "concat", "concatenate", "conj", "conjugate", "constant", "convolve", "copy", "copysign",
    "corrcoef", "cos", "cosh", "count_nonzero", "cov", "cross", "cumprod", "cumsum", "deg2rad",
    "degrees", "delete", "diag", "diag_indices", "diag_indices_from", "diagflat", "diagonal",
    "diff", "digamma", "digitize", "dimshuffle", "divide", "divmod", "dmatrices", "dmatrix", "dot",
    "dscalar", "dscalars", "dsplit", "dstack", "dtensor3", "dtensor3s", "dtensor4", "dtensor4s",
    "dvector", "dvectors", "e", "einsum", "empty", "empty_like", "eq", "equal", "erf", "erfc",
    "erfcx", "erfinv", "exp", "exp2", "expand_dims", "expit", "expm1", "extract", "eye", "fabs",
    "fft", "fix", "flatnonzero", "flatten", "flip", "fliplr", "flipud", "float_power", "floor",
    "floor_divide", "fmatrices", "fmatrix", "fmax", "fmin", "fmod", "fscalar", "fscalars",
    "ftensor3", "ftensor3s", "ftensor4", "ftensor4s", "full", "full_like", "fvector", "fvectors",
    "gamma", "gammaln", "ge", "geomspace", "gradient", "greater", "greater_equal", "gt", "hamming",
    "hanning", "heaviside", "histogram", "histogram_bin_edges", "hsplit", "hstack", "hypot", "i0",
    "i1", "identity", "imag", "imatrices", "imatrix", "inc_subtensor", "indices", "inf", "inner",
    "interp", "intersect1d", "invert", "iscalar", "iscalars", "isclose", "iscomplex",
    "iscomplexobj", "isfinite", "isin", "isinf", "isnan", "isneginf", "isposinf", "isreal",
    "isrealobj", "itensor3", "itensor3s", "itensor4", "itensor4s", "ivector", "ivectors", "ix_",
    "join", "kron", "le", "left_shift", "less", "less_equal", "lexsort", "linalg", "linspace",
    "lmatrices", "lmatrix", "log", "log10", "log1p", "log2", "log_softmax", "logaddexp",
    "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "logspace",
    "logsumexp", "lscalar", "lscalars", "lt", "ltensor3", "ltensor3s", "ltensor4", "ltensor4s",
    "lvector", "lvectors", "matmul", "matrices", "matrix", "matrix_transpose", "matvec", "max",
    "maximum", "mean", "median", "meshgrid", "min", "minimum", "mod", "moveaxis", "multiply", "nan",
    "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean",
    "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar",
    "ndim", "negative", "neq", "newaxis", "nextafter", "nonzero", "not_equal", "ones", "ones_like",
    "outer", "pad", "percentile", "permute_dims", "pi", "polyadd", "polyder", "polyfit", "polyint",
    "polysub", "polyval", "positive", "pow", "power", "prod", "ptp", "quantile", "rad2deg",
    "radians", "random", "ravel", "ravel_multi_index", "real", "reciprocal", "remainder", "repeat",
    "reshape", "right_shift", "rint", "roll", "rot90", "round", "scalar", "scalars", "searchsorted",
    "select", "set_subtensor", "setdiff1d", "shape", "shape_padleft", "shape_padright", "sigmoid",
    "sign", "signbit", "sin", "sinc", "sinh", "size", "softmax", "softplus", "sort", "special",
    "specify_shape", "split", "sqr", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum",
    "swapaxes", "switch", "take", "take_along_axis", "tan", "tanh", "tensor", "tensor3", "tensor3s",
    "tensor4", "tensor4s", "tensordot", "tile", "trace", "transpose", "trapezoid", "tri", "tril",
    "tril_indices", "tril_indices_from", "triu", "triu_indices", "triu_indices_from", "true_divide",
    "trunc", "union1d", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    "unravel_index", "unstack", "unwrap", "vander", "var", "vdot", "vecdot", "vecmat", "vector",
    "vectors", "vsplit", "vstack", "where", "zeros", "zeros_like",
]

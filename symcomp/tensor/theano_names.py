"""The names of Theano and PyTensor that are not ours: what each stands for, or what replaces it."""

from __future__ import annotations

import importlib
import operator
from typing import Any

_SYNONYMS = {
    "slinalg": "linalg", "nlinalg": "linalg", "mul": "multiply", "sub": "subtract",
    "neg": "negative", "sgn": "sign", "abs_": "absolute", "inv": "reciprocal",
    "true_div": "divide", "int_div": "floor_divide", "floor_div": "floor_divide",
    "and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor", "log1pexp": "softplus",
    "psi": "digamma", "stacklists": "as_tensor",
    "round_half_to_even": "rint", "extract_diag": "diagonal", "shape_padaxis": "expand_dims",
    "logit": "special.logit", "betaln": "special.betaln", "polygamma": "special.polygamma",
}  # fmt: skip
_LINALG_SYNONYMS = {"matrix_inverse": "linalg.inv", "extract_diag": "diagonal"}
_LINALG_SYNONYMS |= {name: name for name in ("diag", "diagonal", "kron", "trace")}
_DERIVATIVES = ("grad", "jacobian", "hessian", "Rop", "Lop")
_REPLACEMENTS = {
    "nnet": "symcomp.nn, or st.sigmoid, st.softplus and st.softmax(x, axis=-1)",
    "signal": "symcomp.nn for convolution and pooling",
    "conv": "symcomp.nn.conv2d",
    "shared_randomstreams": "st.random.RandomStream",
    "raw_random": "st.random.RandomStream",
    "batched_dot": "st.matmul, or st.einsum",
    "batched_tensordot": "st.einsum",
    "max_and_argmax": "st.max and st.argmax",
    "addbroadcast": "st.specify_shape, with 1 for the axis",
    "specify_broadcastable": "st.specify_shape, with 1 for the axis",
    "patternbroadcast": "the variable itself, since sizes of 1 always broadcast",
    "unbroadcast": "the variable itself, since sizes of 1 always broadcast",
    "identity_like": "st.eye(*x.shape, dtype=x.dtype)",
    "fill": "st.full_like",
    "second": "st.full_like",
    "iround": "st.rint(x).astype('int64')",
    "row": "st.tensor(name, shape=(1, None))",
    "col": "st.tensor(name, shape=(None, 1))",
    "tensor5": "st.tensor(name, shape=(None,) * 5)",
    "shared": "symcomp.shared",
    "vectorize": "symcomp.vectorize",
}
_REPLACEMENTS |= dict.fromkeys(
    ("basic", "math", "extra_ops", "subtensor", "elemwise", "blas"),
    "the functions of symcomp.tensor itself",
)
_REPLACEMENTS |= {
    prefix + kind: f"st.{kind}(name, dtype={dtype!r})"
    for prefix, dtype in (("b", "int8"), ("w", "int16"))
    for kind in ("scalar", "vector", "matrix", "tensor3", "tensor4")
}


def _in_tensor(path: str) -> Any:
    return operator.attrgetter(path)(importlib.import_module("symcomp.tensor"))


def missing_linalg_name(name: str) -> Any:
    """The ``__getattr__`` of `linalg`."""
    if name in _LINALG_SYNONYMS:
        return _in_tensor(_LINALG_SYNONYMS[name])
    raise AttributeError(f"module 'symcomp.tensor.linalg' has no attribute {name!r}", name=name)


def missing_name(name: str) -> Any:
    """The module's ``__getattr__``."""
    if name in _SYNONYMS:
        return _in_tensor(_SYNONYMS[name])
    if name in _DERIVATIVES:
        return getattr(importlib.import_module("symcomp.gradient"), name)
    advice = f"; use {_REPLACEMENTS[name]}" if name in _REPLACEMENTS else ""
    raise AttributeError(f"module 'symcomp.tensor' has no attribute {name!r}{advice}", name=name)

"""The names of Theano and PyTensor that are not ours: what each stands for, or what replaces it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from symcomp import tensor
from symcomp.tensor.declare import declarer_named

_SYNONYMS = {
    "slinalg": "linalg", "nlinalg": "linalg", "mul": "multiply", "sub": "subtract",
    "neg": "negative", "sgn": "sign", "abs_": "absolute",
    "true_div": "divide", "int_div": "floor_divide", "floor_div": "floor_divide",
    "and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor", "log1pexp": "softplus",
    "psi": "digamma", "stacklists": "as_tensor",
    "round_half_to_even": "rint", "extract_diag": "diagonal", "shape_padaxis": "expand_dims",
    "logit": "special.logit", "betaln": "special.betaln", "polygamma": "special.polygamma",
    "log1mexp": "special.log1mexp", "horizontal_stack": "hstack", "vertical_stack": "vstack",
}  # fmt: skip
_LINALG_SYNONYMS = {"matrix_inverse": "linalg.inv", "extract_diag": "diagonal"}
_LINALG_SYNONYMS |= {name: name for name in ("diag", "kron")}
BORROWED: dict[str, Callable[[], Any]] = {}  # from layers above; `symcomp.methods` fills it
_REPLACEMENTS = {
    "nnet": "symcomp.nn, or st.sigmoid, st.softplus and st.softmax(x, axis=-1)",
    "signal": "symcomp.nn for convolution and pooling",
    "conv": "symcomp.nn.conv2d",
    "shared_randomstreams": "st.random.RandomStream",
    "raw_random": "st.random.RandomStream",
    "batched_tensordot": "st.einsum",
    "addbroadcast": "st.specify_shape, with 1 for the axis",
    "specify_broadcastable": "st.specify_shape, with 1 for the axis",
    "patternbroadcast": "the variable itself, since sizes of 1 always broadcast",
    "unbroadcast": "the variable itself, since sizes of 1 always broadcast",
    "fill_diagonal": "x[i, i].set(value), with i = st.arange(x.shape[0])",
    "shared": "symcomp.shared",
    "vectorize": "symcomp.vectorize",
}
_REPLACEMENTS |= dict.fromkeys(
    ("basic", "math", "extra_ops", "subtensor", "elemwise", "blas"),
    "the functions of symcomp.tensor itself",
)
_FUNCTIONS = (
    "batched_dot", "fill", "identity_like", "inv", "iround", "matrix_dot", "max_and_argmax",
)  # fmt: skip


def missing_attribute(owner: str, name: str, replacement: str | None = None) -> AttributeError:
    advice = f"; use {replacement}" if replacement else ""
    return AttributeError(f"{owner} has no attribute {name!r}{advice}", name=name)


def _in_tensor(path: str) -> Any:
    return operator.attrgetter(path)(tensor)


def missing_linalg_name(name: str) -> Any:
    """The ``__getattr__`` of `linalg`."""
    if name in _LINALG_SYNONYMS:
        return _in_tensor(_LINALG_SYNONYMS[name])
    if name == "matrix_dot":
        return missing_name(name)
    raise missing_attribute("module 'symcomp.tensor.linalg'", name)


def missing_name(name: str) -> Any:
    """The module's ``__getattr__``."""
    if name in _SYNONYMS:
        return _in_tensor(_SYNONYMS[name])
    if name in BORROWED:
        return BORROWED[name]()
    if name in _FUNCTIONS:
        from symcomp.tensor import theano_functions

        return getattr(theano_functions, name)
    if declare := declarer_named(name):
        return declare
    raise missing_attribute("module 'symcomp.tensor'", name, _REPLACEMENTS.get(name))

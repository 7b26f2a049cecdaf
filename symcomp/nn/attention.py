"""Attention, with its masks."""

from __future__ import annotations

from typing import Any

from symcomp import tensor as st
from symcomp.graph.checks import require
from symcomp.graph.dtypes import is_float
from symcomp.nn.layers import dropout
from symcomp.tensor.axes import require_rank, result
from symcomp.tensor.broadcasting import broadcast_to, named
from symcomp.tensor.variable import Variable


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
    stream: st.random.RandomStream | None = None,
) -> Variable:
    """``softmax(scale * query @ key.mT) @ value``. A query that may see no key gives zeros.

    Parameters
    ----------
    query : (..., heads, queries, width)
    key : (..., heads, keys, width)
    value : (..., heads, keys, output width)
    attn_mask : broadcasts to (..., heads, queries, keys)
        True where a query may see a key, or floats to add to the scores.
    dropout_p : scalar
        The rate of `dropout` on the weights, which needs a `stream`.
    is_causal : bool
        Whether query `i` sees only keys 0 to `i`, however many keys there are.
    scale : scalar
        By default ``1 / sqrt(width)``.
    enable_gqa : bool
        Whether each head of `key` and `value` serves a run of the query's heads.
    """
    query, key, value = map(st.as_tensor, (query, key, value))
    for x in (query, key, value):
        require_rank(x._node, 3 if enable_gqa else 2, "attention")
    if enable_gqa:
        key, value = (_for_each_head(x, query) for x in (key, value))
    query = 1.0 * query
    scale = 1 / st.sqrt(query.shape[-1]) if scale is None else st.as_tensor(scale)
    scores = (query * scale.astype(query.dtype)) @ key.mT
    if is_causal:
        scores = _masked(scores, st.tri(query.shape[-2], key.shape[-2], dtype="bool"))
    if attn_mask is None:
        weights = st.softmax(scores, -1)
    else:
        weights = _softmax_or_zeros(_masked(scores, st.as_tensor(attn_mask)))
    if stream is not None:
        weights = dropout(weights, dropout_p, stream)
    elif isinstance(dropout_p, Variable) or dropout_p:
        raise TypeError("dropout_p needs random numbers; pass stream=st.random.RandomStream(seed)")
    return weights @ value


def _for_each_head(x: Variable, query: Variable) -> Variable:
    heads, own = query.shape[-3], x.shape[-3]
    repeats = heads // st.maximum(own, 1)
    message = f"the heads of {named(x._node)} must divide those of {named(query._node)}"
    check = require(st.eq(repeats * own, heads)._node, ValueError, message)
    return result(st.repeat(x, repeats, -3)._node, check)


def _masked(scores: Variable, mask: Variable) -> Variable:
    # One way only: a mask with a row for each key must not repeat a single query.
    spread = Variable(broadcast_to(mask._node, scores._node.shape, "the attention's scores"))
    if mask.dtype == "bool":
        return st.where(spread, scores, -st.inf)
    if not is_float(mask.dtype):
        raise TypeError(f"the mask {mask} must hold booleans or floats, not {mask.dtype}")
    return scores + spread.astype(scores.dtype)


def _softmax_or_zeros(scores: Variable) -> Variable:
    blind = st.eq(scores, -st.inf).all(-1, keepdims=True)
    return st.where(blind, 0, st.softmax(st.where(blind, 0, scores), -1))

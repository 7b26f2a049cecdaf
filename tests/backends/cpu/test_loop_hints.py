"""Short inner loops of kernels are unrolled or not, so that something is vectorized well."""

import ast
import re

import numpy as np
import pytest
from scipy.special import gammaln

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cpu.compiler.loop_hints import unrolling_of
from symcomp.backends.cpu.runtime import machine

pytestmark = pytest.mark.skipif(not machine.has_masked_loads(), reason="needs wide vectors")


def test_a_costly_sum_of_few_terms_is_vectorized_across_rows():
    x, w = st.matrix(shape=(None, 5)), st.vector(shape=(5,))
    f = sc.function([x, w], st.log((st.gammaln(x + w) + st.digamma(x + w)).sum(1)).sum())
    assert re.search(r"fdiv[^\n]*<(vscale x )?([4-9]|16) x double>", f.llvm)


def test_a_row_of_middling_length_is_not_gathered():
    x, w = st.matrix(shape=(None, 20)), st.vector(shape=(20,))
    f = sc.function([x, w], st.gammaln(x @ w).sum())
    a, b = np.random.default_rng(0).random((50, 20)), np.arange(20.0)
    assert np.isclose(f(a, b), gammaln(a @ b).sum())
    assert "llvm.masked.gather" not in f.llvm


def test_a_row_sum_is_vectorized_though_a_later_loop_selects_by_it():
    x, w = st.matrix(), st.vector()
    f = sc.function([x, w], sc.grad(((st.exp(x) * w).sum(1) ** 2).sum(), w))
    assert re.search(r"llvm\.fmuladd\.(nx)?v\d+f64", f.llvm)


def test_a_loop_may_read_a_scalar_array():
    body = ast.parse("y[i, j] = x[()]; y[()] = 0").body
    assert unrolling_of("k", [ast.Constant(20)], body) is None

"""The distributions that a random stream draws from."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symcomp.graph.dtypes import as_dtype, inexact
from symcomp.graph.node import Shape
from symcomp.ops import joining
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg_equations import SymmetricRoot
from symcomp.tensor import arithmetic, control, linalg, samplers, shapes
from symcomp.tensor.axes import result
from symcomp.tensor.draw_parameters import (
    converted,
    counts,
    float_type,
    nonnegative,
    parameters,
    positive,
    probability,
    require_all,
    text,
    vectors,
    whole,
)
from symcomp.tensor.draws import drawing
from symcomp.tensor.indexing import where
from symcomp.tensor.joining import concatenate
from symcomp.tensor.matrix_operands import as_square, option
from symcomp.tensor.philox import Bits, Source
from symcomp.tensor.variable import Variable, as_tensor

_LARGEST_RATE = 2.0**63 - 10 * 2.0**31.5  # ten standard deviations below the end of int64


class Distributions:
    """The methods of `RandomStream` that need only a source for each new draw."""

    def _source(self) -> Source:
        raise NotImplementedError

    def _bits(self, shape: Shape) -> Bits:
        return self._source().bits(shape)

    @drawing
    def random(self, size: Any = None, dtype: Any = None) -> Variable:
        """Uniform in [0, 1)."""
        shape, _, kept = parameters(size)
        return result(self._bits(shape).first.uniform(float_type(dtype)).node, *kept)

    @drawing
    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None
    ) -> Variable:
        """Uniform from `low` to `high`, and differentiable by both."""
        dtype = float_type(dtype)
        shape, (a, b), kept = parameters(size, converted(low, dtype), converted(high, dtype))
        return result((a + (b - a) * self._bits(shape).first.uniform(dtype)).node, *kept)

    @drawing
    def standard_normal(self, size: Any = None, dtype: Any = None) -> Variable:
        """Normal with mean 0 and standard deviation 1."""
        shape, _, kept = parameters(size)
        return result(self._bits(shape).normal(float_type(dtype)).node, *kept)

    @drawing
    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None
    ) -> Variable:
        """Normal with mean `loc` and standard deviation `scale`, and differentiable by both."""
        dtype = float_type(dtype)
        shape, (mean, spread), kept = parameters(
            size, converted(loc, dtype), nonnegative(scale, dtype, "scale")
        )
        return result((mean + spread * self._bits(shape).normal(dtype)).node, *kept)

    @drawing
    def exponential(self, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Variable:
        """Exponential with mean `scale`, and differentiable by it."""
        dtype = float_type(dtype)
        shape, [mean], kept = parameters(size, nonnegative(scale, dtype, "scale"))
        return result((mean * self._bits(shape).first.exponential(dtype)).node, *kept)

    @drawing
    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Variable:
        """Gamma with mean ``shape * scale``. It is differentiable by `scale` only."""
        dtype = float_type(dtype)
        _, (k, factor), kept = parameters(
            size, nonnegative(shape, "float64", "shape"), nonnegative(scale, dtype, "scale")
        )
        drawn = samplers.gamma(self._source(), Term(samplers.GammaShape()(k.node)))
        return result((factor * drawn.astype(dtype)).node, *kept)

    @drawing
    def bernoulli(self, p: Any = 0.5, size: Any = None, dtype: Any = "int64") -> Variable:
        """1 with probability `p`, else 0."""
        shape, [chance], kept = parameters(size, probability(p))
        success = self._bits(shape).first.uniform("float64") < chance
        return result(success.astype(as_dtype(dtype)).node, *kept)

    @drawing
    def binomial(self, n: Any, p: Any, size: Any = None, dtype: Any = "int64") -> Variable:
        """The number of successes in `n` trials. It takes about ``log2(n)`` steps."""
        if isinstance(n, int) and n == 1:
            return self.bernoulli(p, size, dtype)
        trials = nonnegative(whole(n, "n"), "int64", "n")
        _, given, kept = parameters(size, trials, probability(p))
        count = samplers.binomial(self._source(), *given)
        return counts(count.node, dtype, *kept)

    @drawing
    def standard_exponential(self, size: Any = None, dtype: Any = None) -> Variable:
        """Exponential with mean 1."""
        return self.exponential(1.0, size, dtype)

    @drawing
    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = None) -> Variable:
        """Gamma with a scale of 1."""
        return self.gamma(shape, 1.0, size, dtype)

    @drawing
    def lognormal(
        self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = None
    ) -> Variable:
        """The exponential of a normal draw, and differentiable by both parameters."""
        return arithmetic.exp(self.normal(mean, sigma, size, dtype))

    @drawing
    def laplace(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None
    ) -> Variable:
        """Double exponential, and differentiable by `loc` and `scale`."""
        return self._located(lambda a, b: a - b, loc, scale, size, dtype)

    @drawing
    def logistic(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None
    ) -> Variable:
        """Logistic, and differentiable by `loc` and `scale`."""
        return self._located(lambda a, b: fn.log(a / b), loc, scale, size, dtype)

    @drawing
    def gumbel(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None
    ) -> Variable:
        """Gumbel's law of maxima, and differentiable by `loc` and `scale`."""
        return self._located(lambda a, _: -fn.log(a), loc, scale, size, dtype)

    def _located(
        self, standard: Callable[[Term, Term], Term], loc: Any, scale: Any, size: Any, dtype: Any
    ) -> Variable:
        """A function of two exponential draws, scaled and shifted."""
        dtype = float_type(dtype)
        shape, (centre, spread), kept = parameters(
            size, converted(loc, dtype), nonnegative(scale, dtype, "scale")
        )
        drawn = standard(*map(samplers.waiting_time, self._bits(shape)))
        return result((centre + spread * drawn.astype(dtype)).node, *kept)

    @drawing
    def weibull(self, a: Any, size: Any = None, dtype: Any = None) -> Variable:
        """Weibull with shape `a` and a scale of 1, and differentiable by `a`."""
        shape, [k], kept = parameters(size, nonnegative(a, "float64", "a"))
        drawn = samplers.waiting_time(self._bits(shape).first) ** (1 / k)
        return result(fn.where(fn.equal(k, 0), 0, drawn).astype(float_type(dtype)).node, *kept)

    @drawing
    def standard_cauchy(self, size: Any = None, dtype: Any = None) -> Variable:
        """Cauchy with median 0 and quartiles at -1 and 1."""
        angle = math.pi * (self.random(size, "float64") - 0.5)
        return arithmetic.tan(angle).astype(float_type(dtype))

    @drawing
    def chisquare(self, df: Any, size: Any = None, dtype: Any = None) -> Variable:
        """Chi-square with `df` degrees of freedom."""
        return self.gamma(Variable(positive(df, "df")) / 2, 2.0, size, dtype)

    @drawing
    def standard_t(self, df: Any, size: Any = None, dtype: Any = None) -> Variable:
        """Student's t with `df` degrees of freedom."""
        shape, [freedom], kept = parameters(size, samplers.GammaShape()(positive(df, "df")))
        large, wait = samplers.gamma_parts(self._source(), freedom / 2)
        spread = fn.sqrt(freedom / 2 / large) * fn.exp(wait / freedom)
        drawn = self._bits(shape).normal("float64") * fn.where(fn.isinf(freedom), 1, spread)
        return result(drawn.astype(float_type(dtype)).node, *kept)

    @drawing
    def beta(self, a: Any, b: Any, size: Any = None, dtype: Any = None) -> Variable:
        """Beta with mean ``a / (a + b)``."""
        shape, both, kept = parameters(size, positive(a, "a"), positive(b, "b"))
        alpha = result(joining.stack([x.node for x in both], len(shape)), *kept)
        return self.dirichlet(alpha, dtype=dtype)[..., 0]

    @drawing
    def dirichlet(self, alpha: Any, size: Any = None, dtype: Any = None) -> Variable:
        """Shares that sum to 1 along a last axis, with means in proportion to `alpha`."""
        given, _ = vectors(Variable(nonnegative(alpha, "float64", "alpha")), "alpha", size)
        shares = samplers.dirichlet(self._source(), Term(samplers.GammaShape()(given._node)))
        return result(shares.astype(float_type(dtype)).node, given._node)

    @drawing
    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
        dtype: Any = None,
    ) -> Variable:
        """Normal vectors along a last axis, and differentiable by `mean` and `cov`.

        `cov` may be singular, unless `method` is "cholesky", which is the quickest. Unless
        `check_valid` is "ignore", it is an error if `cov` is not symmetric and semidefinite.
        """
        option("method", method, dict.fromkeys(["svd", "eigh", "cholesky"]))
        ignores = option(
            "check_valid", check_valid, {"warn": False, "raise": False, "ignore": True}
        )
        given = as_tensor(cov)
        matrix = Variable(as_square(converted(given, "float64"), "multivariate_normal"))
        slack = max(tol, 64 * float(np.finfo(inexact(given.dtype)).eps))
        root, fits = _covariance_root(matrix, slack, method == "cholesky")
        message = f"the covariance {text(given)} is not symmetric and positive semidefinite"
        check = None if ignores else require_all(fits, message)
        centre, _ = vectors(mean, "mean", size, matrix.sum((-2, -1))._node)
        centre = shapes.specify_shape(centre, [*[None] * (centre.ndim - 1), matrix.shape[-1]])
        noise = self.standard_normal(centre.shape, "float64")
        turned = noise @ root.mT if root.ndim == 2 else (root @ noise[..., None])[..., 0]
        return result(converted(centre + turned, float_type(dtype)), check)

    @drawing
    def vonmises(self, mu: Any, kappa: Any, size: Any = None, dtype: Any = None) -> Variable:
        """An angle in [-pi, pi] around `mu`. It is differentiable by `mu` only."""
        _, (mode, k), kept = parameters(
            size, converted(mu, "float64"), nonnegative(kappa, "float64", "kappa")
        )
        angle = mode + samplers.von_mises(self._source(), Term(samplers.GammaShape()(k.node)))
        wrapped = fn.where(abs(angle) <= math.pi, angle, (angle + math.pi) % math.tau - math.pi)
        return result(wrapped.astype(float_type(dtype)).node, *kept)

    @drawing
    def poisson(self, lam: Any = 1.0, size: Any = None, dtype: Any = "int64") -> Variable:
        """A count with mean `lam`. The time that it takes does not grow with that."""
        given = as_tensor(lam)
        rate = Variable(nonnegative(given, "float64", "lam"))
        check = require_all(rate <= _LARGEST_RATE, f"the rate {text(given)} is too large or NaN")
        _, [mean], kept = parameters(size, rate._node)
        return counts(samplers.poisson(self._source(), mean).node, dtype, *kept, check)

    @drawing
    def negative_binomial(self, n: Any, p: Any, size: Any = None, dtype: Any = "int64") -> Variable:
        """The number of failures before `n` successes, where `n` need not be whole."""
        _, (wanted, chance), kept = parameters(size, positive(n, "n"), probability(p))
        odds = (1 - chance) / chance
        fits = odds * (wanted + 10 * fn.sqrt(wanted)) <= _LARGEST_RATE
        check = require_all(Variable(fits.node), "n is too large or p too small for int64")
        rate = fn.minimum(odds * samplers.gamma(self._source(), wanted), _LARGEST_RATE)
        return counts(samplers.poisson(self._source(), rate).node, dtype, *kept, check)

    @drawing
    def geometric(self, p: Any, size: Any = None, dtype: Any = "int64") -> Variable:
        """The number of trials up to the first success, and at most the largest int64."""
        shape, [chance], kept = parameters(size, probability(Variable(positive(p, "p"))))
        failures = samplers.waiting_time(self._bits(shape).first) / -fn.log1p(-chance)
        fits = failures < 2.0**63
        count = fn.where(fits, fn.where(fits, failures, 0).astype("int64") + 1, 2**63 - 1)
        return counts(count.node, dtype, *kept)

    @drawing
    def multinomial(self, n: Any, pvals: Any, size: Any = None, dtype: Any = "int64") -> Variable:
        """How `n` trials fall along the last axis of `pvals`. The last outcome takes the rest."""
        given, trials = as_tensor(pvals), nonnegative(whole(n, "n"), "int64", "n")
        chances, [total] = vectors(Variable(probability(given)), "pvals", size, trials)
        rest = 1 - chances[..., :-1].sum(-1)
        slack = max(1e-12, 8 * float(np.finfo(inexact(given.dtype)).eps))
        check = require_all(rest >= -slack, f"the probabilities {text(given)} sum to more than 1")
        last = where(abs(rest - chances[..., -1]) <= slack, chances[..., -1], rest)
        rows = concatenate(
            [shapes.moveaxis(chances, -1, 0)[:-1], arithmetic.maximum(last, 0)[None]]
        )
        remaining = rows[::-1].cumsum(0)[::-1]

        def share_out(left: Variable, chance: Variable) -> tuple[Variable, Variable]:
            count = self.binomial(left, chance)
            return left - count, count

        conditional = arithmetic.minimum(where(remaining > 0, rows / remaining, 0), 1)
        _, drawn = control.loop(share_out, Variable(total.node), conditional)
        return counts(shapes.moveaxis(drawn, 0, -1)._node, dtype, check, chances._node)


def _covariance_root(cov: Variable, slack: float, triangular: bool) -> tuple[Variable, Variable]:
    """A matrix with ``root @ root.T == cov``, and whether that holds within the slack."""

    def in_units(square: Variable) -> tuple[Variable, Variable]:
        unit = arithmetic.sqrt(square)[..., None]
        scaled = cov / unit / unit.mT
        even = (scaled + scaled.mT) / 2
        root = linalg.cholesky(even) if triangular else Variable(SymmetricRoot()(even._node))
        return unit * root, (abs(root @ root.mT - scaled) <= slack).all((-2, -1))

    # Correlations have one scale, so a small variance keeps its digits beside a large one. But in
    # a conditional covariance it may be mere rounding, and then `slack` is absolute, as in NumPy.
    variance = linalg.diagonal(cov)
    own, common = where(variance > 0, variance, 1), variance.max(-1, keepdims=True, initial=1)
    root, fits = in_units(own)
    return control.ifelse(fits.all(), (root, fits), in_units(where(fits[..., None], own, common)))

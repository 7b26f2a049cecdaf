"""Fit the polynomials of the scalar functions and write `symcomp/backends/coefficients.py`.

Each is a weighted least-squares fit at Chebyshev nodes, which is close to minimax, of the lowest
degree that meets its tolerance. Run this from the repository's root, then `ruff format` the result.
"""

from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 90
NODES = 96
TOLERANCE = {32: 2.0**-25, 64: 2.0**-55}


def fit(function, low, high, weight=None, width=64, tolerance=None):
    """Return coefficients, lowest first, whose error times `weight` is within the tolerance.

    The default weight makes the error relative.
    """
    middle, radius = (mp.mpf(low) + high) / 2, (mp.mpf(high) - low) / 2
    x = np.array(
        [middle + radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * NODES)) for i in range(NODES)]
    )
    values = np.array([function(each) for each in x])
    weights = np.array([weight(each) for each in x]) if weight else 1 / values
    # Gram-Schmidt on the weighted powers, keeping each basis vector's coefficients beside it.
    residual, result, basis = values * weights, np.zeros(NODES, object), []
    for degree in range(NODES // 2):
        column, terms = weights * x**degree, np.eye(NODES, dtype=object)[degree]
        for earlier, earlier_terms in basis:
            overlap = column @ earlier
            column, terms = column - earlier * overlap, terms - earlier_terms * overlap
        norm = mp.sqrt(column @ column)
        column, terms = column / norm, terms / norm
        basis.append((column, terms))
        share = residual @ column
        residual, result = residual - column * share, result + terms * share
        if max(abs(residual)) < (tolerance or TOLERANCE[width]):
            return tuple(rounded(term, width) for term in result[: degree + 1])
    raise ValueError("no polynomial meets the tolerance")


def rounded(number, width):
    return float(number) if width == 64 else float(str(np.float32(float(number))))


def in_both_widths(*arguments):
    return {width: fit(*arguments, width=width) for width in (32, 64)}


def of_square(function):
    return lambda square: function(mp.sqrt(square))


def odd_tail(function, limit):
    """Fit P in function(x) = x + x**3 P(x**2) for |x| <= limit."""
    return in_both_widths(of_square(lambda x: (function(x) - x) / x**3), 0, limit**2, lambda z: z)


def terms_of(constant, count):
    terms = []
    for _ in range(count):
        terms.append(float(constant - mp.fsum(terms)))
    return tuple(terms)


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x)


def erfinv_ratio(w):
    """erfinv(x) / x, where w = -log(1 - x**2)."""
    x = mp.sqrt(-mp.expm1(-w))
    log_complement = -w - mp.log1p(x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_complement, mp.sqrt(w)) / x


def stirling_rest(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def bessel_tables(order):
    near = of_square(lambda x: mp.besseli(order, x) / x**order)
    far = lambda u: mp.besseli(order, 1 / u) * mp.exp(-1 / u) / mp.sqrt(u)  # noqa: E731
    yield f"I{order}_NEAR", f"i{order}(x) = x**{order} P(x**2) up to 16", fit(near, 0, 256)
    yield f"I{order}_FAR", f"i{order}e(x) = P(1/x) / sqrt(x) from 16", fit(far, 0, 1 / 16)


def elementary_tables():
    """Yield the name, the meaning and the value of each table."""
    half_ln2, eighth_turn = 0.3467, 0.8
    largest_s = 0.1716
    yield "LN2", "log(2) as a sum", terms_of(mp.log(2), 2)
    yield "LOG10_2", "log10(2) as a sum", terms_of(mp.log10(2), 2)
    yield "HALF_PI", "pi / 2 as a sum", terms_of(mp.pi / 2, 3)
    yield "TWO_THIRDS", "2 / 3 as a sum", terms_of(mp.mpf(2) / 3, 2)
    yield (
        "EXPM1",
        "expm1(x) = x + x**2 P(x) for |x| <= log(2) / 2",
        in_both_widths(lambda x: (mp.expm1(x) - x) / x**2, -half_ln2, half_ln2, abs),
    )
    yield "SINH", "sinh(x) = x + x**3 P(x**2) up to 1", odd_tail(mp.sinh, 1)
    yield (
        "SOFTPLUS",
        "2 arctanh(x / 2) = x + x**3 P(x**2) up to 2/3",
        odd_tail(lambda x: 2 * mp.atanh(x / 2), 2 / 3),
    )
    yield (
        "LOG1P",
        "log1p(x) = x + x**2 P(x) for 1 + x between sqrt(1/2) and sqrt(2)",
        {32: fit(lambda x: (mp.log1p(x) - x) / x**2, -0.293, 0.4143, abs, 32)},
    )
    yield (
        "ARCTANH",
        "2 arctanh(x) = 2x + x**3 P(x**2) up to 3 - sqrt(8)",
        fit(of_square(lambda x: 2 * (mp.atanh(x) - x) / x**3), 0, largest_s**2, lambda z: z),
    )
    tail = of_square(lambda x: 2 * (mp.atanh(x) - x - x**3 / 3) / x**5)
    yield (
        "ARCTANH_TAIL",
        "2 arctanh(x) = 2x + 2x**3/3 + x**5 P(x**2) up to 3 - sqrt(8), with 11 extra bits",
        {
            width: fit(tail, 0, largest_s**2, lambda z: z * z, width, TOLERANCE[width] / 2**11)
            for width in (32, 64)
        },
    )
    yield "SIN", "sin(x) = x + x**3 P(x**2) to just past pi/4", odd_tail(mp.sin, eighth_turn)
    yield (
        "COS",
        "cos(x) = 1 + x**2 P(x**2) to just past pi/4",
        in_both_widths(of_square(lambda x: (mp.cos(x) - 1) / x**2), 0, eighth_turn**2, lambda z: z),
    )
    yield "ARCTAN", "arctan(x) = x + x**3 P(x**2) up to tan(pi/8)", odd_tail(mp.atan, 0.4143)
    yield (
        "ERF",
        "erf(x) = x + x P(x**2) up to 1",
        in_both_widths(of_square(lambda x: mp.erf(x) / x - 1), 0, 1, lambda z: 1),
    )
    yield (
        "LOG_ERFC",
        "erf(1 + x) = 1 - exp(P(x)) until it rounds to 1",
        {
            width: fit(lambda x: mp.log(mp.erfc(1 + x)), 0, end, lambda x: mp.erfc(1 + x), width)
            for width, end in ((32, 3), (64, 5))
        },
    )


def special_tables():
    root = mp.findroot(mp.digamma, 1.46)
    yield (
        "ERFCX",
        "erfcx(x) = P((x - 4) / (x + 4)) / (x + 1/2) from 0",
        fit(lambda t: erfcx(x := 4 * (1 + t) / (1 - t)) * (x + 0.5), -1, 1),
    )
    yield (
        "ERFINV_NEAR",
        "erfinv(x) = x P(w - 3) for w = -log(1 - x**2) up to 6",
        fit(lambda t: erfinv_ratio(t + 3), -3, 3),
    )
    for name, low, high, centre in ("MIDDLE", 6, 36, 0.5), ("FAR", 36, 745, 0.25):
        scaled = lambda t, c=centre: erfinv_ratio((t + c) ** -4) * (t + c) ** 2  # noqa: E731
        yield (
            f"ERFINV_{name}",
            f"erfinv(x) = x sqrt(w) P(w**-0.25 - {centre}) for w from {low} to {high}",
            fit(scaled, high**-0.25 - centre, low**-0.25 - centre),
        )
    yield (
        "GAMMALN",
        "gammaln(2 + x) = x P(x) for |x| <= 1/2",
        fit(lambda x: mp.loggamma(2 + x) / x, -0.5, 0.5),
    )
    yield (
        "STIRLING",
        "gammaln(x) = (x - 1/2) log(x) - x + log(2 pi)/2 + P(1/x**2) / x from 8",
        fit(of_square(lambda u: stirling_rest(1 / u) / u), 0, 1 / 64, lambda z: 1 / 8),
    )
    yield "DIGAMMA_ROOT", "the positive zero of digamma as a sum", terms_of(root, 2)
    yield (
        "DIGAMMA_NEAR",
        "digamma(x) = (x - root) P(x - 3/2) / x from 1 to 2",
        fit(lambda t: mp.digamma(x := t + 1.5) * x / (x - root), -0.5, 0.5),
    )
    yield (
        "DIGAMMA_FAR",
        "digamma(x) = log(x) - 1/(2x) - P(1/x**2) / x**2 from 8",
        fit(of_square(lambda u: (-mp.log(u) - u / 2 - mp.digamma(1 / u)) / u**2), 0, 1 / 64, abs),
    )
    yield (
        "EULER_MACLAURIN",
        "the Bernoulli numbers B(2k) / (2k)! from k = 1",
        tuple(float(mp.bernoulli(2 * k) / mp.factorial(2 * k)) for k in range(1, 11)),
    )
    yield from bessel_tables(0)
    yield from bessel_tables(1)


HEADER = '''"""Polynomial coefficients, lowest first, from `tests/support/fit_coefficients.py`.

A dictionary holds one table for each width of float; the other tables are for float64.
"""
'''

if __name__ == "__main__":
    tables = [*elementary_tables(), *special_tables()]
    body = "".join(f"\n# {meaning}\n{name} = {value!r}\n" for name, meaning, value in tables)
    Path("symcomp/backends/coefficients.py").write_text(HEADER + body)

"""Random draws: the published Philox vectors, the distributions, and when a draw changes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.leaves import constant
from symcomp.ops.formula import Term
from symcomp.tensor.philox import philox
from symcomp.tensor.random import RandomStream
from symcomp.tensor.variable import Variable

COUNT = 20_000
LEVEL = 1e-3


def draw(variable):
    return sc.function([], variable, target="numpy")()


def assert_frequencies(values, probabilities):
    counts = np.bincount(values, minlength=len(probabilities))
    possible = np.asarray(probabilities) > 0
    assert not counts[~possible].any()
    expected = len(values) * np.asarray(probabilities)[possible]
    assert stats.chisquare(counts[possible], expected).pvalue > LEVEL


def words(text):
    return [int(word, 16) for word in text.split()]


# The known answers that come with the Random123 library.
@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_gives_the_known_answers(counter, key, answer):
    operands = ([Term(constant([n], "uint32")) for n in words(text)] for text in (key, counter))
    assert [Variable(word.node).eval().item() for word in philox(*operands)] == words(answer)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("random", (), stats.uniform()),
        ("uniform", (-1, 3), stats.uniform(-1, 4)),
        ("standard_normal", (), stats.norm()),
        ("normal", (2, 3), stats.norm(2, 3)),
        ("exponential", (2,), stats.expon(scale=2)),
        *(("gamma", (shape, 2), stats.gamma(shape, scale=2)) for shape in (0.2, 1, 3.5, 1e4)),
    ],
)
def test_continuous_distributions(name, parameters, law, dtype):
    values = draw(getattr(RandomStream(1), name)(*parameters, size=COUNT, dtype=dtype))
    assert values.dtype == dtype
    assert stats.kstest(values, law.cdf).pvalue > LEVEL


def test_discrete_distributions():
    rng, p = RandomStream(2), [0.2, 0, 0.5, 0.3, 0]
    assert_frequencies(draw(rng.bernoulli(0.3, COUNT)), [0.7, 0.3])
    assert_frequencies(draw(rng.binomial(1, 0.3, COUNT)), [0.7, 0.3])
    assert_frequencies(draw(rng.binomial(6, 0.4, COUNT)), stats.binom(6, 0.4).pmf(range(7)))
    assert_frequencies(draw(rng.integers(-3, 4, COUNT, "int8")) + 3, np.full(7, 1 / 7))
    assert_frequencies(draw(rng.integers(2, size=COUNT, endpoint=True)), np.full(3, 1 / 3))
    assert_frequencies(draw(rng.categorical(p, COUNT)), p)
    assert_frequencies(draw(rng.choice(np.arange(5)[::-1], COUNT, p=p)), p[::-1])
    assert_frequencies(draw(rng.choice(4, COUNT)), np.full(4, 1 / 4))
    for column, chances in zip(draw(rng.categorical([p, p[::-1]], (COUNT, 2))).T, [p, p[::-1]]):
        assert_frequencies(column, chances)


def test_extreme_parameters():
    rng, n = RandomStream(3), 10**12
    assert stats.kstest(draw(rng.binomial(n, 0.3, 2000)), stats.binom(n, 0.3).cdf).pvalue > LEVEL
    assert draw(rng.binomial([0, 5, 5], [0.5, 0, 1])).tolist() == [0, 0, 5]
    assert_array_equal(draw(rng.gamma([0, np.nan])), [0, np.nan])
    assert draw(rng.gamma(2, size=(0, 3))).shape == (0, 3)
    for low, high, dtype in [(0, 2**64, "uint64"), (-(2**63), 2**62, "int64")]:
        values = draw(rng.integers(low, high, COUNT, dtype))
        assert (
            stats.kstest(values / 1.0, stats.uniform(low / 1, (high - low) / 1).cdf).pvalue > LEVEL
        )
        assert_frequencies((values % 3).astype(int), np.full(3, 1 / 3))


def test_permutations_and_choices_without_replacement():
    rng, p = RandomStream(4), np.array([0.5, 0.3, 0.2, 0])

    def step(carry, _):
        return carry, [rng.permutation(3), rng.choice(4, 2, replace=False, p=p)]

    orders, pairs = draw(sc.loop(step, None, length=600)[1])
    assert_array_equal(np.sort(orders), np.tile([0, 1, 2], (600, 1)))
    assert_frequencies(np.unique(orders, axis=0, return_inverse=True)[1].ravel(), np.full(6, 1 / 6))
    assert_frequencies(pairs @ [4, 1], (np.outer(p / (1 - p), p) * (1 - np.eye(4))).ravel())
    table = np.arange(40).reshape(2, 20)
    shuffled = draw(rng.permutation(table, axis=1))
    assert_array_equal(np.sort(shuffled), table)
    assert (shuffled != table).any() and (shuffled[1] - shuffled[0] == 20).all()
    assert sorted(draw(rng.choice(6, (2, 3), replace=False)).flat) == list(range(6))


def test_draws_calls_steps_and_elements_are_independent():
    rng = RandomStream(5)

    def repeated(make):
        return sc.loop(lambda carry, _: (carry, make()), None, length=3)[1]

    nested = repeated(lambda: repeated(lambda: rng.normal(size=2001))).reshape(9, -1)
    f = sc.function([], [rng.normal(size=2001), rng.normal(size=2001), nested], target="numpy")
    rows = np.vstack([*f(), *f()])
    correlations = np.corrcoef(np.vstack([rows[:, 1:], rows[:, :-1]]))
    assert abs(correlations - np.eye(44)).max() < 4.5 / np.sqrt(2000)


def test_a_seed_gives_one_stream_on_every_target(target):
    def compiled(target):
        rng, n = RandomStream(6), st.lscalar()
        walk = sc.loop(lambda x, _: (x + rng.normal(), x), 0.0, length=n)[1]
        draws = [rng.uniform(size=n), rng.integers(1000, size=n), rng.gamma(0.5, size=n), walk]
        return rng, sc.function([n], draws, target=target)

    (rng, f), (_, reference) = compiled(target), compiled("numpy")
    first, second = f(9), f(9)
    assert_allclose([first, second], [reference(9), reference(9)], rtol=1e-12)
    assert (first[0] != second[0]).all()
    rng.seed(6)
    assert_array_equal(f(9), first)
    rng.seed(7)
    assert (f(9)[0] != first[0]).all()


def test_gradients_see_the_same_draws():
    rng, scale = RandomStream(8), st.scalar()
    total = sc.loop(
        lambda x, _: (x + rng.normal(0, scale) + rng.gamma(2, scale), None), 0.0, None, 5
    )
    value, slope = sc.function([scale], [total[0], sc.grad(total[0], scale)], target="numpy")(3.0)
    assert_allclose(value, 3 * slope)
    with pytest.raises(TypeError, match="no derivative by its shape"):
        sc.grad(rng.gamma(scale), scale)


def test_parameters_broadcast():
    rng, loc = RandomStream(9), st.matrix()
    values = rng.normal(loc, [1e-9, 1e-9, 1e-9]).eval({loc: [[1], [2]]})
    assert_allclose(values, [[1, 1, 1], [2, 2, 2]], atol=1e-7)
    assert draw(rng.normal()).shape == ()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda rng: rng.normal(0, -1.0), "scale cannot be negative"),
        (lambda rng: rng.gamma([1, -1]), "shape cannot be negative"),
        (lambda rng: rng.binomial(-2, 0.5), "n cannot be negative"),
        (lambda rng: rng.bernoulli(np.nan), r"not within \[0, 1\]"),
        (lambda rng: rng.integers(3, 3), "no integers"),
        (lambda rng: rng.integers(300, dtype="uint8"), "do not fit uint8"),
        (lambda rng: rng.categorical([0.5, 0.6]), "do not sum to 1"),
        (lambda rng: rng.choice(3, p=[0.5, 0.5]), "3 items to choose from, but 2"),
        (lambda rng: rng.choice(3, 4, replace=False), "4 distinct items from 3"),
        (lambda rng: rng.choice(2, 2, replace=False, p=[1, 0]), "2 distinct items from 1"),
        (lambda rng: rng.uniform([0, 0], size=3), "cannot broadcast"),
        (lambda rng: rng.uniform(size=-1), "cannot be negative"),
    ],
)
def test_bad_parameters_are_refused(make, words):
    with pytest.raises(ValueError, match=words):
        draw(make(RandomStream(0)))

"""Cases that similar systems have got wrong, each with its right answer, on every target."""

import pickle
import threading

import numpy as np
import pytest
from numpy import inf, nan

import symcomp as sc
import symcomp.tensor as st
from symcomp.gradient import hessian


def _where_with_infinite_side(a, m):
    v = (a - m) ** 2
    return sc.grad(st.where(st.isinf(a), 3 * m, st.where(a > 0, v, -v)), m)


LOWEST = np.iinfo("int64").min
# A formula, its arguments, and its value.
VALUES = {
    "log of a root of integers": (lambda n: st.log(st.sqrt(n)), [[5, 9]], np.log([5, 9]) / 2),
    "log of a ratio of one": (lambda x: st.log(x / 3), [3.0], 0.0),
    "product of huge ratios": (lambda a, b, c, d: (a / b) * (c / d), [1e200] * 4, 1.0),
    "cancellation is kept": (lambda a, b: ((a + b) - a) - b, [1e16, 1.0], -1.0),
    "zero over itself": (lambda x: x / x, [0.0], nan),
    "zero times infinity": (lambda x: 0 * x, [inf], nan),
    "log of a tiny product": (
        lambda x: st.log(st.square(st.prod(x))),
        [np.full(200, 0.5, "float32")],
        np.float32(400 * np.log(0.5)),
    ),
    "branch not taken": (lambda x: sc.grad(sc.ifelse(x > 1, 2 * x, st.exp(x)), x), [800.0], 2.0),
    "side not selected": (_where_with_infinite_side, [inf, 1.0], 3.0),
    "powers at zero": (lambda x: sc.grad(st.sum(x ** [0.0, 1.0, 2.0]), x), [0.0], 1.0),
    "running product with a zero": (
        lambda x: sc.grad(st.cumprod(x).sum(), x),
        [[3.0, 0.0, 2.0]],
        [1.0, 9.0, 0.0],
    ),
    "Hessian of a product": (lambda x: hessian(x.prod(), x)[0], [[4.0, 0.0, 5.0]], [0.0, 5.0, 0.0]),
    "tied maxima": (lambda t: sc.grad(st.max(t + np.full(3, 7.0)), t), [0.5], 1.0),
    "norm at zero": (lambda x: sc.grad(st.linalg.norm(x), x), [[0.0, 0.0]], [0.0, 0.0]),
    "last write wins": (lambda z: z[[2, 2]].set([1, 4])[[2, 2]], [[0.0] * 3], [4.0, 4.0]),
    "overwritten value": (
        lambda z, v: sc.grad(z[[2, 2]].set(v).sum(), v),
        [[0.0] * 3, [1.0, 4.0]],
        [0.0, 1.0],
    ),
    "power of literals": (lambda: st.power(3, 5), [], 243),
    "log of a literal": (lambda x: x * st.log(2), [1.0], 0.6931471805599453),
    "floor division": (lambda a, b: a // b, [[2.0], [0.2]], [9.0]),
    "negated unsigned": (lambda u, x: (-u) + x, [np.uint8(3), 0.5], 253.5),
    "lowest over minus one": (lambda a, b: a // b, [LOWEST, -1], LOWEST),
    "comparisons after wrap-around": (
        lambda n: st.concatenate([n - 1 < n, ~n + 1 > ~n, -n < 0, n * 2 // 2 == n]),
        [[LOWEST]],
        [False, False, True, False],
    ),
    "interpolation from an infinity": (lambda x: st.interp(x, [0, 1], [-inf, 0]), [0.5], -inf),
    "beta at its pole": (lambda a, b: st.special.betaln(a, b), [0.0, 0.0], inf),
    "maximum with NaN": (lambda x: x.max(), [[1, nan, 3]], nan),
    "position of NaN": (lambda x: x.argmax(), [[1, nan, 3]], 1),
}


def inputs_like(arguments):
    arrays = map(np.asarray, arguments)
    return [st.tensor(dtype=a.dtype, shape=(None,) * a.ndim) for a in arrays]


def test_values(target):
    inputs, arguments, outputs = [], [], []
    for formula, values, _ in VALUES.values():
        inputs += (own := inputs_like(values))
        arguments += values
        outputs.append(formula(*own))
    results = sc.function(inputs, outputs, target=target)(*arguments)
    for (name, (_, _, expected)), found in zip(VALUES.items(), results):
        tolerance = 1e-6 if found.dtype == "float32" else 1e-15
        np.testing.assert_allclose(found, expected, tolerance, err_msg=name, strict=True)


def test_sizes_that_differ_only_in_the_call(target):
    x, y = st.vector("x"), st.vector("y")
    f = sc.function([x, y], [x + y, sc.grad((x * y).sum(), x), (x + y) - y], target=target)
    total, slope, _ = f([10], [1, 2, 3])
    assert (total.tolist(), slope.tolist()) == ([11, 12, 13], [6])
    hidden = sc.function([x, y], (x + y) - y, target=target, fastmath=True)
    for function in (f, hidden):
        with pytest.raises(ValueError, match="x, of length 2, to y, of length 3"):
            function([1, 2], [1, 2, 3])


def test_nothing_to_take(target):
    x, y = st.vector("x"), st.vector("y")
    trace = sc.scan(lambda v, s: s + v, [y], [np.float64(0)], return_updates=False)
    f = sc.function([x, y], [x.max(), trace[-1]], target=target)
    with pytest.raises(ValueError, match="max"):
        f([], [1])
    with pytest.raises(IndexError):
        f([1], [])


def test_an_index_out_of_range_writes_nothing(target):
    state, x, i = sc.shared(np.zeros(3), "state"), st.vector("x"), st.lvector("i")
    add = sc.function([i], updates={state: state[i].inc(1.0)}, target=target)
    slope = sc.function([x, i], sc.grad(x[i].sum(), x), target=target)
    with pytest.raises(IndexError, match="3"):
        add([0, 3])
    with pytest.raises(IndexError, match="3"):
        slope(np.ones(3), [0, 3])
    assert state.get_value().tolist() == [0, 0, 0]


def test_two_threads_call_one_function():
    x, y = st.vector("x"), st.vector("y")
    f, right = sc.function([x, y], 2 * x + y), []

    def call(value):
        a = np.full(4, value)
        right.append(sum(f(a, a)[3] == 3 * value for _ in range(300_000)))

    threads = [threading.Thread(target=call, args=(value,)) for value in (1.0, 2.0)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [300_000, 300_000]


def test_five_thousand_chained_operations():
    x = y = st.scalar("x")
    value, slope = 0.3, 1.0
    for _ in range(1250):
        y = y + 0.001 * st.sin(y) - 0.0005
        value, slope = value + 0.001 * np.sin(value) - 0.0005, slope * (1 + 0.001 * np.cos(value))
    f = pickle.loads(pickle.dumps(sc.function([x], [y, sc.grad(y, x)])))
    np.testing.assert_allclose(f(0.3), [value, slope], 1e-10)
    assert "sin" in sc.pprint(y)


def test_a_sum_of_two_thousand_terms():
    x, rates = st.scalar("x"), np.linspace(0.1, 2, 2000)
    total = sum(st.sin(float(a) * x) for a in rates)
    found = sc.function([x], [total, sc.grad(total, x)])(0.7)
    np.testing.assert_allclose(
        found, [np.sin(0.7 * rates).sum(), rates @ np.cos(0.7 * rates)], 1e-12
    )


@pytest.mark.parametrize("target", ["numpy", "cpu"])
def test_long_sums_keep_their_digits(target):
    ones, table = st.fvector("ones"), st.matrix("table")
    f = sc.function([ones, table], [ones.sum(), table.sum(0), table.sum(1)], target=target)
    tenths = np.full((2_000_000, 2), 0.1)
    total, columns, _ = f(np.ones(100_000_000, "float32"), tenths)
    rows = f([], tenths.reshape(2, -1))[2]
    assert total == 1e8
    np.testing.assert_allclose([columns, rows], 200_000, 2e-13)


def test_sizes_whose_product_wraps_around_to_zero():
    n, x = st.lscalar("n"), st.vector("x")
    with pytest.raises((ValueError, MemoryError)):
        sc.function([n, x], x.reshape((n, n, -1)))(2**32, [1.0])


def test_work_that_two_branches_share_waits_for_their_checks(target):
    c, x, y = st.scalar("c"), st.vector("x"), st.vector("y")
    chosen = sc.ifelse(c > 0, st.exp(x * y).sum(), st.exp(x * 1 * y).max())
    f = sc.function([c, x, y], [chosen, sc.grad(chosen, x)], target=target)
    for sign, words in [(1, "multiply x, of"), (-1, r"multiply x\*1, of")]:
        with pytest.raises(ValueError, match=words):
            f(sign, np.ones(30_000_000), np.ones(2))
    assert f(1, [0, 0], [3])[0] == 2


def test_a_formula_keeps_the_old_elements_after_its_operand_is_stored(target):
    x = st.vector("x")
    sums = st.cumsum(x)
    doubled = sums * 2
    y = (doubled + 1) + sums[0].set(st.sort(doubled)[-1])
    np.testing.assert_array_equal(sc.function([x], y, target=target)([1, 2, 3]), [15, 10, 19])


def test_an_array_keeps_its_size_when_the_element_that_gave_it_changes(target):
    k = st.lvector("k")
    ends = st.cumsum(k)
    table = st.cumsum(st.ones((2, ends[0]), "int64"), 1)
    y = table * ends[0].inc(table.sum()).sum()
    np.testing.assert_array_equal(sc.function([k], y, target=target)([2, 1]), [[11, 22]] * 2)


def test_shared_work_waits_for_checks_on_sizes_that_depend_on_data(target):
    c, x, table = st.scalar("c"), st.vector("x"), st.matrix("table")
    kept = x[x > 0]
    chosen = sc.ifelse(c > 0, (table @ kept).sum(), (table @ (kept * 1)).max())
    f = sc.function([c, x, table], chosen, target=target)
    for sign in (1, -1):
        with pytest.raises(ValueError, match="cannot take the product of table"):
            f(sign, [1, -1], np.ones((2, 5_000_000)))
    assert [f(sign, [1, -1, 2], [[1, 1], [2, 2]]) for sign in (1, -1)] == [9, 6]


def test_work_that_two_branches_share_stays_in_a_loop_with_their_checks(target):
    signs, x, table = st.vector("signs"), st.vector("x"), st.matrix("table")
    sides = (table @ x).sum(), (table @ (x * 1)).max()
    chosen, _ = sc.map(lambda c: sc.ifelse(c > 0, *sides), signs)
    f = sc.function([signs, x, table], chosen, target=target)
    with pytest.raises(ValueError, match="cannot take the product of table"):
        f([1, -1], [1, 2], np.ones((2, 5_000_000)))
    slope = sc.function([signs, x, table], sc.grad(chosen.sum(), x), target=target)
    assert f([], [1, 2], np.ones((2, 5_000_000))).shape == (0,)
    np.testing.assert_array_equal(slope([], [1, 2], np.ones((2, 5_000_000))), [0, 0])
    np.testing.assert_array_equal(f([1, -1], [1, 2], [[1, 1], [2, 2]]), [9, 6])


@pytest.mark.parametrize("start", [2, [2, 2, 2]], ids=["scalar", "vector"])
def test_a_column_is_read_before_the_carry_that_gave_its_stride_moves_on(target, start):
    def step(widths, x):
        table = st.cumsum(x[:, None] + st.arange(widths.ravel()[0]), 0)
        return widths + 1, table[:, 1]

    x = st.vector("x", shape=(3,))
    (_, columns), _ = sc.scan(step, outputs_info=[np.array(start), x], n_steps=2)
    np.testing.assert_array_equal(
        sc.function([x], columns[-1], target=target)([1, 2, 3]), [3, 9, 19]
    )

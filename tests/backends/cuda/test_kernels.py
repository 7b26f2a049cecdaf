"""Each kind of kernel gives the interpreter's values, both simulated and really compiled."""

import re
import time

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

# Empty, one element, rows that are not a whole number of wide accesses, and rows that are.
FEW = [(0, 3), (1, 1), (5, 7), (2, 24)]
# Teams of part of a warp, one warp, several and a whole block; more rows than teams.
MANY = [*FEW, (300, 12), (40, 130), (13, 520), (2, 3000)]


def check(device, build, *dtypes, has=(), launches=None, shapes=None):
    """Compares ``build(*matrices)`` on all shapes. Its source `has` some words."""
    inputs = [st.matrix(name, dtype=dtype) for name, dtype in zip("xyz", dtypes)]
    outputs = build(*inputs)
    f, reference = (sc.function(inputs, outputs, target=name) for name in ("cuda", "numpy"))
    source = f.source
    assert [word for word in has if word not in source] == [], source
    usual = re.sub(r"\n    else:(\n {8}.*)*", "", source[source.index("def run(") :])
    assert launches in (None, usual.count("call.launch(")), source
    rng = np.random.default_rng(0)
    for shape in shapes or (FEW if device.name == "simulator" else MANY):
        arrays = [
            rng.uniform(-2, 2, shape).astype(dtype)
            if dtype.startswith("float")
            else rng.integers(-100, 100, shape).astype(dtype)
            for dtype in dtypes
        ]
        assert_same(f(*arrays), reference(*arrays))
    return f


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, strict=True)
            continue
        tolerance = 2e-5 if theirs.dtype == "float32" else 1e-11
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_elementwise(each_device, dtype):
    def build(x):
        return [x * x + x, st.maximum(x, x[:1]) - x[:, :1]]

    check(each_device, build, dtype, has=["load_wide", "store_wide", "while "], launches=1)


def test_arrays_are_indexed_by_their_axes(each_device):
    def build(x):
        pairs = x[:, None, :] * x[::-1, :, None]
        return [x.T + 1, pairs.cumsum(1)]

    has = ["x_2d = by_axes(x, x_columns)", "x_2d[j, i] + 1.0", "_3d[i, k, j] = running"]
    check(each_device, build, "float64", has=has, shapes=[(0, 3), (5, 7)])


def test_views_and_mixed_widths(each_device):
    def build(x, y):
        return [x.T + 1, x[::-1, 1:] * 2, x > 0, st.concatenate([x, x * x], 1), (x * y).sum(1)]

    check(each_device, build, "float32", "float64")


def test_reductions_of_rows(each_device):
    def build(x):
        return [x.sum(1), st.cos(x / 20).prod(1), (x > 1.9).any(1), (x > 0).sum(1)]

    check(each_device, build, "float32", has=["team_sum", "team_prod", "team_max", "load_wide"])


def test_reductions_of_columns_and_whole_arrays(each_device):
    def build(x):
        return [x.sum(0), x.max(0), x.argmin(0), (x * x).sum(), x.min()]

    shapes = FEW[1:] if each_device.name == "simulator" else [*MANY[1:], (2000, 3)]
    check(each_device, build, "float64", has=["call.splits", "call.split_teams"], shapes=shapes)


def test_threads_that_ask_for_a_shared_array_at_once_get_the_same(device, monkeypatch):
    x = st.vector("x")
    f = sc.function([x], x.sum(), target="cuda")
    assert "cuda.shared.array" in f.source

    def letting_others_run(allocate):
        return lambda *arguments, **options: time.sleep(0.005) or allocate(*arguments, **options)

    for name in ("empty", "full"):
        monkeypatch.setattr(np, name, letting_others_run(getattr(np, name)))
    assert f(np.arange(64.0)) == 2016


def test_teams_carry_every_kind_of_integer(each_device):
    def build(x):
        return [x.astype(dtype).max(1) for dtype in ("bool", "int8", "uint32")] + [
            x.astype("uint64").sum(1)
        ]

    check(each_device, build, "int64", shapes=[(3, 9 if each_device.name == "simulator" else 200)])


def test_a_row_goes_through_all_its_passes_in_one_kernel(each_device):
    def build(x):
        return [st.special.softmax(x, axis=1), x.var(1)]

    shapes = [*FEW, (2, 33)] if each_device.name == "simulator" else [*MANY, (2, 8193)]
    check(
        each_device, build, "float32", has=["team_max", "load_row"], launches=1, shapes=shapes[1:]
    )


def test_a_row_that_is_read_out_of_step_passes_through_memory(each_device):
    def build(x, y):
        terms = st.tanh(x / st.exp(x).sum(1, keepdims=True))
        scaled = terms / (1 + (terms * y).sum(1, keepdims=True) ** 2)
        return [scaled.astype("float32") + terms[:, ::-1], scaled > 0]

    check(each_device, build, "float32", "float64", has=["call.holding_teams"])


def test_light_kernels_share_a_launch(each_device):
    def build(x, y):
        return [x.sum() / 2, x.ravel()[::2] * 2, y.T + 1, y.max(initial=0) - 1]

    check(each_device, build, "float32", "int64", launches=3)


def mixture(x, y):
    scales, logits = y[:3], st.cos(x[:3, 0])
    z = (x[:, None] - x[:3]) * st.exp(-scales)
    cost = st.logsumexp(logits - scales.sum(1) - (z * z).sum(2) / 50, axis=1).sum()
    return [cost, *sc.grad(cost, [scales, logits])]


def test_sweeps_are_held_after_the_deeper_sums_that_they_need(each_device):
    shapes = [(3, 1), (5, 7)] + [(70, 16)] * (each_device.name != "simulator")
    f = check(each_device, mixture, "float32", "float32", has=["call.column_teams"], shapes=shapes)
    assert not re.search(r'"float64", x_rows, \w+\)', f.source), f.source


def regression(x, y):
    weights, shift = st.sin(x[:1].sum(0)), y.sum() / 1000
    score = x @ weights / 9 + shift
    cost = (st.softplus(score) - score * y[:, :1].sum(1)).sum()
    return [cost, *sc.grad(cost, [weights, shift])]


def normalization(x, y):
    gain, bias = st.cos(x[:1].sum(0)), y[:1].sum(0)
    centered = x - x.mean(1, keepdims=True)
    normal = centered / st.sqrt((centered**2).mean(1, keepdims=True) + 0.1)
    return sc.grad(((normal * gain + bias) * y).sum(), [x, gain, bias])


def margins(x, y):
    return [x.sum(1), x.sum(0), (x > 1.9).any(0), (x * y).sum(), st.cos(y / 20).prod(0)]


def stacked(x, y):
    z = x[:, None] * y[:2] + x[:, None]
    return [(z * st.tanh(z.sum(2, keepdims=True))).sum((0, 1))]


def several_outputs(x, y):
    pair = st.stack([x.sum(1), st.tanh(y.sum(1))], 1)
    return [(x[:, :, None] * pair[:, None]).sum(0), pair.sum(0)]


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        *((build, "float32") for build in (regression, normalization, several_outputs)),
        *((build, "float64") for build in (margins, stacked)),
    ],
)
def test_rows_and_columns_are_reduced_in_one_pass(each_device, build, dtype):
    # The last rows are too long for a team's registers, and the ones before fill its slots.
    small = [*FEW, (70, 9), (2, 32), (2, 33)]
    large = [*FEW, (800, 6), (40, 130), (3, 2048), (2, 4096), (2, 8193)]
    shapes = small if each_device.name == "simulator" else large
    check(each_device, build, dtype, dtype, has=["call.column_teams"], shapes=shapes)


def test_rows_that_the_kernel_picks_are_read_aligned(each_device):
    x, table = st.fmatrices("x", "table")
    picked = table[(x.sum(1) > 0).astype("int64")][:, : x.shape[1]]
    f = sc.function([x, table], (picked * x).sum(0), target="cuda")
    assert "call.column_teams" in f.source
    assert f(np.ones((2, 8), "float32"), np.ones((2, 9), "float32")).tolist() == [2] * 8


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_columns_are_walked_several_at_a_time(each_device, dtype):
    def build(x, y):
        slope = x * (y > 0)
        return [slope, slope.sum(0), (x > y).any(0)]

    f = check(each_device, build, dtype, dtype)
    assert "load_wide(x," in f.source and "store_wide(slope," in f.source, f.source


def test_a_regression_reads_short_rows_in_one_kernel(device):
    x, y, weights = st.fmatrix("x"), st.fvector("y"), st.fvector("weights")
    cost = ((x @ weights - y) ** 2).sum()
    source = sc.function([x, y, weights], [cost, sc.grad(cost, weights)], target="cuda").source
    short, long = source[source.index("if 0 < lanes:") :].split("else:")
    assert [len(re.findall(r"\bx,", side)) for side in (short, long)] == [1, 2], source


def test_pairs_are_reduced_without_a_square_temporary(each_device):
    x = st.tensor("x", shape=(None, 3))
    energy = (1 / st.sqrt(((x[:, None] - x) ** 2).sum(2) + 1)).sum()
    outputs = [energy, sc.grad(energy, x)]
    points = np.random.default_rng(0).normal(size=(6 if each_device.name == "simulator" else 70, 3))
    f = sc.function([x], outputs, target="cuda")
    assert_same(f(points), sc.function([x], outputs, target="numpy")(points))
    assert not re.search(r"call\.scratch\(.*\b(\w+) \* \1\b", f.source), f.source


def test_terms_that_only_column_sums_need_are_not_stored(device):
    def build(x, y):
        weights = st.exp(x.sum(1) / 9)[:, None] * y[0]
        terms = st.tanh(weights[:, :, None] * (x[:, None] - y[0][:, None]))
        return [weights, terms.sum(0), (terms * x[:, None]).sum(0)]

    f = check(device, build, "float64", "float64", shapes=FEW[1:3])
    assert "terms = call.scratch" not in f.source and "terms = tanh(" in f.source, f.source


def test_gathers_and_scatters(each_device):
    def build(x, y):
        at, flat = y.ravel() % 5, x.ravel()
        table = st.zeros(5, "float64")
        counts = st.zeros(5, "int8")[at].inc(np.int8(1))
        return [table[at].inc(flat)[at], table[at].set(flat), counts]

    shapes = FEW if each_device.name == "simulator" else [*FEW, (30, 50)]
    check(each_device, build, "float64", "int64", has=["atomic_sum", "atomic_max"], shapes=shapes)


def test_running_sums_products_and_masks(each_device):
    def build(x):
        return [st.cumsum(x, 1), st.cumprod(st.cos(x / 9), 0), x[x > 0.5]]

    shapes = FEW if each_device.name == "simulator" else [*FEW, (40, 30)]
    check(each_device, build, "float32", has=["call.piece_length"], shapes=shapes)


def test_sorting_is_stable_and_puts_nan_last(each_device):
    def build(x):
        keys = st.where(x > 1.5, np.nan, st.floor(x))
        return [st.argsort(keys, 1), st.sort(x, 0)]

    shapes = FEW if each_device.name == "simulator" else [*FEW, (3, 300)]
    check(each_device, build, "float64", has=["merge_runs"], shapes=shapes)


def test_an_empty_table_is_not_searched(device):
    """An empty array has no address on a GPU, so even a read whose value goes unused is fatal."""
    table, values = st.vectors("table", "values")
    f = sc.function([table, values], st.searchsorted(table, values), target="cuda")
    assert f(np.zeros(0), [1, 2]).tolist() == [0, 0] and f([1.5], [1, 2]).tolist() == [0, 1]


def test_independent_lanes_loop_inside_one_kernel(each_device):
    def build(x):
        def step(carry, _):
            return (carry[1], 0.5 * carry[0] - 0.1 * carry[1] * carry[0]), carry[0]

        (u, _), trace = sc.loop(step, (x, x * x), length=9)
        return [u, trace]

    f = check(each_device, build, "float32")
    assert "for " not in f.source[f.source.index("def run(") :]


def test_every_lane_repeats_the_small_work_of_a_step(each_device):
    def build(x):
        rates = st.tanh(x.sum(0))

        def step(lanes, rate):
            small = st.cumsum(st.cos(np.arange(3) + rate))
            return st.sin(lanes * rates) + small.sum(), lanes

        return list(sc.loop(step, x.sum(0), rates))

    f = check(each_device, build, "float64", shapes=[(2, 4), (2, 11)])
    assert "for " not in f.source[f.source.index("def run(") :], f.source


def test_other_loops_and_branches(each_device):
    def build(x):
        coupled, _ = sc.loop(lambda c, row: (row - c / (1 + c @ c), None), x.sum(0), x)
        scalar, _ = sc.loop(lambda c, v: (0.5 * c + v, None), np.float64(0), x.ravel())
        return [coupled, scalar, sc.ifelse(x.sum() > 0, x * 2, x - 1)]

    check(each_device, build, "float64", has=["call.read"], shapes=FEW)


def test_products_and_convolutions(each_device):
    def build(x, y):
        images = x.reshape((1, 1, *x.shape))
        kernels = st.stack([y[:2, :3], x[:2, :3]])[:, None]
        stack = st.stack([x, y])
        return [x @ y.T, x.T @ y, stack @ stack.swapaxes(1, 2), sc.nn.conv2d(images, kernels)]

    check(each_device, build, "float32", "float32", has=["routine(matrix_product"], shapes=[(5, 7)])


def test_factorizations(each_device):
    def build(x):
        positive = x @ x.T + st.eye(x.shape[0])
        la = st.linalg
        return [la.cholesky(positive), la.solve(x[:, 1:-1], x), la.eigvalsh(positive)]

    check(each_device, build, "float64", has=["routine(lu"], shapes=[(5, 7)])


def test_random_numbers(each_device):
    def draws(target):
        stream = st.random.RandomStream(7)
        outputs = [stream.normal(size=37), stream.integers(0, 9, size=37)]
        f = sc.function([], outputs, target=target)
        return f() + f()

    assert_same(draws("cuda"), draws("numpy"))


def test_a_failed_check_is_reported_with_its_details(each_device):
    x, at = st.vector("x"), st.lvector("at")
    f = sc.function([x, at], x[at], target="cuda")
    with pytest.raises(IndexError, match=r"index 4000000000 is out of bounds.*3"):
        f(np.arange(3.0), [0, 4_000_000_000, 1])
    assert f(np.arange(3.0), [-1, 1]).tolist() == [2, 1]

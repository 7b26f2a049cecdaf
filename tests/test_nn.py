"""Layers and losses against plain NumPy, with their derivatives, dtypes and errors."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import special, stats

import symcomp as sc
import symcomp.tensor as st
from symcomp import nn

rng = np.random.default_rng(0)
IMAGES, KERNELS = rng.normal(size=(2, 3, 7, 6)), rng.normal(size=(4, 3, 3, 2))
ROWS, LABELS, SOFT = rng.normal(size=(5, 4)), np.array([0, 3, 1, 1, 2]), rng.dirichlet([1] * 4, 5)
QUERIES, KEYS, VALUES = (rng.normal(size=(4, *shape)) for shape in [(3, 4), (5, 4), (5, 2)])
SEEN = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 1, 1]], bool)
TAPS = [[0, 3], [2, 5], [4, 7]]  # with a stride of 2 and a dilation of 3
attention = nn.scaled_dot_product_attention


def barred(seen):
    return np.where(seen, 0, -np.inf)


def windows(x, span, stride=(1, 1), margins=((0, 0), (0, 0)), fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), *margins], constant_values=fill)
    return sliding_window_view(padded, span, (2, 3))[:, :, :: stride[0], :: stride[1]]


def correlate(patches, kernels):
    return np.einsum("ncijpq,ocpq->noij", patches, kernels)


def correlate_in_groups(x, kernels, groups):
    pairs = zip(np.split(x, groups, 1), np.split(kernels, groups))
    return np.concatenate([correlate(windows(a, k.shape[2:]), k) for a, k in pairs], 1)


def stamp(x, kernels, stride=1, dilation=1):
    """Each pixel adds a copy of the kernels. There is a spare row and column at the far end."""
    plane = [(n - 1) * stride + (m - 1) * dilation + 2 for n, m in zip(x.shape, kernels.shape)][2:]
    y = np.zeros((len(x), kernels.shape[1], *plane))
    for i, j, p, q in np.ndindex(*x.shape[2:], *kernels.shape[2:]):
        copy = x[:, :, i, j] @ kernels[:, :, p, q]
        y[:, :, i * stride + p * dilation, j * stride + q * dilation] += copy
    return y


def attend(q, k, v, mask=0, scale=0.5):
    weights = np.exp(scale * q @ k.mT + mask)
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


CASES = {
    "conv groups": (
        lambda x, k, b: nn.conv2d(x, k, groups=2, bias=b),
        lambda x, k, b: correlate_in_groups(x, k, 2) + b[:, None, None],
        *(IMAGES.reshape(2, 6, 7, 3), KERNELS, ROWS[0]),
    ),
    "conv depthwise, of one image": (
        lambda x, k: nn.conv2d(x, k, groups=x.shape[0]),
        lambda x, k: correlate_in_groups(x[None], k, 3)[0],
        *(IMAGES[0], KERNELS[0, :, None]),
    ),
    "conv1d": (
        lambda x, k, b: nn.conv1d(x, k, b, 2, 1, 3),
        lambda x, k, b: (
            np.einsum("ncjq,ocq->noj", np.pad(x, [(0, 0), (0, 0), (1, 1)])[..., TAPS], k)
            + b[:, None]
        ),
        *(IMAGES[:, :, 0], KERNELS[:, :, 0], ROWS[0]),
    ),
    "conv transposed": (
        lambda x, k, b: nn.conv_transpose2d(x, k, b, 2, (1, 0), (0, 1)),
        lambda x, k, b: stamp(x, k, stride=2)[:, :, 1:-2] + b[:, None, None],
        *(IMAGES[..., :3, :2], KERNELS[:3], ROWS[0, :3]),
    ),
    "conv transposed groups": (
        lambda x, k: nn.conv_transpose2d(x, k, output_padding=1, groups=3, dilation=2),
        lambda x, k: np.hstack([stamp(x[:, [g]], k[[g]], dilation=2) for g in range(3)]),
        *(IMAGES[..., :3, :2], KERNELS[:3]),
    ),
    "attention": (attention, attend, QUERIES, KEYS, VALUES),
    "attention causal, with shared heads": (
        lambda q, k, v: attention(q, k, v, is_causal=True, scale=0.3, enable_gqa=True),
        lambda q, k, v: attend(q, k[[0, 0, 1, 1]], v[[0] * 4], barred(np.tri(3, 5)), 0.3),
        *(QUERIES, KEYS[:2], VALUES[:1]),
    ),
    "attention masked": (
        lambda q, k, v: attention(q, k, v, SEEN),
        lambda q, k, v: attend(q, k, v, barred(SEEN)),
        *(QUERIES, KEYS, VALUES),
    ),
    "attention biased": (
        lambda q, k, v, bias: attention(q, k, v, bias + barred(SEEN)),
        lambda q, k, v, bias: attend(q, k, v, bias + barred(SEEN)),
        *(QUERIES, KEYS, VALUES, ROWS[:, 0]),
    ),
    "batch norm": (
        lambda x, w, b: nn.batch_norm(x, None, None, w, b, training=True, eps=0),
        lambda x, w, b: stats.zscore(x, (0, 2)) * w[:, None] + b[:, None],
        *(KEYS, ROWS[:, 0], ROWS[:, 1]),
    ),
    "batch norm in evaluation": (
        nn.batch_norm,
        lambda x, mean, var: (x - mean) / np.sqrt(var + 1e-5),
        *(ROWS, ROWS[0], SOFT[0]),
    ),
    "cross entropy ignoring": (
        lambda z: nn.cross_entropy(z, LABELS, ignore_index=1),
        lambda z: -special.log_softmax(z, 1)[[0, 1, 4], [0, 3, 2]].mean(),
        ROWS,
    ),
    "conv": (nn.conv2d, lambda x, k: correlate(windows(x, (3, 2)), k), IMAGES, KERNELS),
    "conv spaced": (
        lambda x, k: nn.conv2d(x, k, stride=(2, 3), padding=(1, 2), dilation=2),
        lambda x, k: correlate(windows(x, (5, 3), (2, 3), [(1, 1), (2, 2)])[..., ::2, ::2], k),
        *(IMAGES, KERNELS),
    ),
    "conv same": (
        lambda x, k: nn.conv2d(x, k, padding="same"),
        lambda x, k: correlate(windows(x, (3, 2), margins=[(1, 1), (0, 1)]), k),
        *(IMAGES, KERNELS),
    ),
    "max pool": (
        lambda x: nn.max_pool2d(x, 2),
        lambda x: windows(x, (2, 2), (2, 2)).max((4, 5)),
        IMAGES,
    ),
    "max pool padded": (
        lambda x: nn.max_pool2d(x, 3, 2, 1),
        lambda x: windows(x, (3, 3), (2, 2), [(1, 1)] * 2, -np.inf).max((4, 5)),
        IMAGES - 5,
    ),
    "avg pool": (
        lambda x: nn.avg_pool2d(x, (3, 2), 1, (1, 0)),
        lambda x: windows(x, (3, 2), margins=[(1, 1), (0, 0)]).mean((4, 5)),
        IMAGES,
    ),
    "relu": (nn.relu, lambda x: np.maximum(x, 0), ROWS),
    "leaky relu": (nn.leaky_relu, lambda x: np.maximum(x, 0.01 * x), ROWS),
    "elu": (nn.elu, lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)), ROWS),
    "silu": (nn.silu, lambda x: x * special.expit(x), ROWS),
    "gelu": (nn.gelu, lambda x: x * stats.norm.cdf(x), ROWS),
    "gelu tanh": (
        lambda x: nn.gelu(x, "tanh"),
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
        ROWS,
    ),
    "softmax": (nn.softmax, lambda x: special.softmax(x, -1), ROWS),
    "log softmax": (nn.log_softmax, lambda x: special.log_softmax(x, -1), ROWS),
    "layer norm": (
        lambda x, w, b: nn.layer_norm(x, w, b, eps=0),
        lambda x, w, b: stats.zscore(x, -1) * w + b,
        *(ROWS, ROWS[0], ROWS[1]),
    ),
    "embedding": (lambda table: nn.embedding(LABELS, table), lambda table: table[LABELS], ROWS),
    "cross entropy": (
        lambda z: nn.cross_entropy(z, LABELS),
        lambda z: -special.log_softmax(z, 1)[range(5), LABELS].mean(),
        ROWS,
    ),
    "soft cross entropy": (
        lambda z, p: nn.cross_entropy(z, p, reduction="none"),
        lambda z, p: -(p * special.log_softmax(z, 1)).sum(1),
        *(ROWS, SOFT),
    ),
    "binary cross entropy": (
        lambda z: nn.binary_cross_entropy_with_logits(z, SOFT, reduction="sum"),
        lambda z: (np.logaddexp(0, z) - SOFT * z).sum(),
        ROWS,
    ),
    "mse": (lambda x: nn.mse_loss(x, SOFT), lambda x: np.mean((x - SOFT) ** 2), ROWS),
    "huber": (lambda x: nn.huber_loss(x, SOFT), lambda x: special.huber(1, x - SOFT).mean(), ROWS),
}


@pytest.mark.parametrize("name", CASES)
def test_values_dtypes_and_derivatives(name, check_derivatives):
    ours, reference, *arrays = CASES[name]
    for dtype, tolerance in [("float64", 1e-12), ("float32", 1e-5)]:
        inputs = [st.tensor(dtype=dtype, shape=[None] * a.ndim) for a in arrays]
        found = ours(*inputs).eval({x: a.astype(dtype) for x, a in zip(inputs, arrays)})
        expected = reference(*arrays).astype(dtype)
        assert_allclose(found, expected, tolerance, tolerance, strict=True)
    check_derivatives(ours, *arrays)


def test_a_small_network_on_every_target(target):
    x, k = st.tensor4(), st.tensor4()
    hidden = nn.max_pool2d(nn.relu(nn.conv2d(x, k, padding=1)), 3, stride=2)
    loss = nn.cross_entropy(nn.avg_pool2d(hidden, 2).sum((2, 3)), LABELS[:2])
    results = [loss, *sc.grad(loss, [x, k])]
    found, expected = (
        sc.function([x, k], results, target=t)(IMAGES, KERNELS) for t in (target, "numpy")
    )
    for pair in zip(found, expected):
        assert_allclose(*pair, atol=1e-12)


def test_a_network_of_sequences_on_every_target(target):
    x, k, y = st.tensor4(), st.tensor4(), st.lvector()
    signals = nn.conv_transpose2d(x, k, stride=2, groups=3).mean(2)
    signals = nn.conv1d(signals, k[:, :1, 0], groups=3)
    hidden, *running = nn.batch_norm(signals, np.zeros(3), np.ones(3), training=True)
    hidden = attention(hidden, hidden, hidden, SEEN[:, :3], is_causal=True)
    loss = nn.cross_entropy(hidden.sum(1), y)
    results = [loss, *running, *sc.grad(loss, [x, k])]
    f, reference = (sc.function([x, k, y], results, target=t) for t in (target, "numpy"))
    arguments = IMAGES[..., :2, :2], KERNELS[:3, :1], [-100, 1]
    for pair in zip(f(*arguments), reference(*arguments)):
        assert_allclose(*pair, atol=1e-10, equal_nan=False)
    loss, mean, var, _, slope = f(IMAGES[:0], KERNELS[:3, :1], LABELS[:0])
    assert np.isnan(loss) and (mean == 0).all() and (var == 1).all() and (slope == 0).all()


def test_running_statistics_move_towards_the_batch_and_keep_their_dtype():
    mean, var = sc.shared(np.ones(3, "float32")), sc.shared(np.ones(3, "float32"))
    _, *moved = nn.batch_norm(IMAGES, mean, var, training=True, momentum=0.25)
    sc.function([], [], updates=list(zip((mean, var), moved)), target="numpy")()
    assert_allclose(mean.get_value(), 0.75 + 0.25 * IMAGES.mean((0, 2, 3)), 1e-6)
    assert_allclose(var.get_value(), 0.75 + 0.25 * IMAGES.var((0, 2, 3), ddof=1), 1e-6)
    assert nn.batch_norm([[1], [3]], [0], [1], training=True)[1].eval() == 0.2


def test_ignored_examples_add_exactly_nothing():
    z, y = st.matrix(), st.lvector()
    mean, total = (nn.cross_entropy(z, y, reduction=r) for r in ("mean", "sum"))
    f = sc.function([z, y], [mean, total, sc.grad(mean, z)], target="numpy")
    logits = [[0, 0], [np.nan, -np.inf]]
    mean, total, slope = f(logits, [1, -100])
    assert mean == total == np.log(2) and slope.tolist() == [[0.5, -0.5], [0, 0]]
    mean, total, slope = f(logits, [-100, -100])
    assert np.isnan(mean) and total == 0 and (slope == 0).all()


def test_attention_drops_weights_and_needs_no_keys():
    flat, stream = np.zeros((50, 1)), st.random.RandomStream(0)
    weights = attention(flat, flat, np.eye(50), dropout_p=0.5, stream=stream).eval()
    assert set(weights.ravel()) == {0, 0.04}
    assert attention(QUERIES, KEYS[:, :0], VALUES[:, :0]).eval().tolist() == [[[0, 0]] * 3] * 4


def test_dropout_keeps_the_mean_and_shares_its_mask_with_the_gradient():
    x, rate, ones = st.fvector(), st.dscalar(), np.ones(10_000, "float32")
    y = nn.dropout(x, rate, st.random.RandomStream(0))
    f = sc.function([x, rate], [y, sc.grad(y.sum(), x)], target="numpy")
    value, slope = f(ones, 0.75)
    assert value.dtype == "float32" and set(value) == {0, 4} and (value == slope).all()
    assert abs(value.mean() - 1) < 0.06 and (value != f(ones, 0.75)[0]).any()
    assert (np.array(f(ones, 0)) == 1).all() and not np.any(f(ones, 1))


def test_losses_stay_finite_for_extreme_logits():
    z = st.matrix()
    assert nn.cross_entropy(z, [1]).eval({z: [[1000, 0]]}) == 1000
    assert nn.cross_entropy(z, [[1.0, 0.0]]).eval({z: [[0, -np.inf]]}) == 0
    assert nn.binary_cross_entropy_with_logits(z, [[0, 0]]).eval({z: [[1000, -1000]]}) == 500


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda x: nn.conv2d(x, KERNELS[:, :2]), ValueError, "x has 3 channels, but .* take 2"),
        (lambda x: nn.conv2d(x, KERNELS, dilation=4), ValueError, "height 9 does not fit x"),
        (lambda x: nn.conv2d(x, KERNELS, stride=0), ValueError, "stride must be"),
        (lambda x: nn.conv2d(x, KERNELS, x.shape[0]), TypeError, "static_argnames"),
        (lambda x: nn.conv2d(x, ROWS), ValueError, "4-d kernels"),
        (lambda x: nn.conv2d(x, KERNELS, ROWS[0]), TypeError, "write bias="),
        (lambda x: nn.conv2d(x, KERNELS, bias=[1.0]), ValueError, "length 1, but .* 4 channels"),
        (lambda x: nn.conv2d(x, KERNELS, groups=0), ValueError, "groups must be positive"),
        (lambda x: nn.conv2d(x, KERNELS[:3], groups=3), ValueError, "3 channels, but .* take 9"),
        (lambda x: nn.conv2d(x, KERNELS[:, :1], groups=3), ValueError, "4 channels into 3"),
        (lambda x: nn.conv1d(x, KERNELS[0]), ValueError, "3-d batch or one example"),
        (lambda x: nn.conv1d(x[0], KERNELS[0], stride=(1, 2)), ValueError, "one integer"),
        (lambda x: nn.conv_transpose2d(x, KERNELS), ValueError, "3 channels, but .* take 4"),
        (lambda x: nn.conv_transpose2d(x, x[0, :, None], padding=6), ValueError, "leaves nothing"),
        (lambda x: nn.conv_transpose2d(x[..., :0], KERNELS[:3]), ValueError, "a row and a column"),
        (lambda x: nn.conv_transpose2d(x, x, output_padding=1), ValueError, "less than stride"),
        (lambda x: nn.batch_norm(x, None, None), ValueError, "both running statistics"),
        (lambda x: nn.batch_norm(x[0, :1, 0], None, None, training=True), ValueError, "than one"),
        (lambda x: attention(x[:, :, :1], x, x, np.tri(7) > 0), ValueError, "cannot broadcast"),
        (lambda x: attention(x, x, x, np.tri(7, dtype=int)), TypeError, "booleans or floats"),
        (lambda x: attention(x, x, x, dropout_p=0.1), TypeError, "pass stream="),
        (lambda x: attention(x[:, :1], x, x, enable_gqa=True), ValueError, "must divide"),
        (lambda x: nn.cross_entropy(x, x, ignore_index=0), TypeError, "needs class numbers"),
        (lambda x: nn.max_pool2d(x, 7), ValueError, "width 7 does not fit x"),
        (lambda x: nn.max_pool2d(x, 2, padding=2), ValueError, "less than the window"),
        (lambda x: nn.mse_loss(x, IMAGES[:1]), ValueError, "x has length 2, but its targets"),
        (lambda x: nn.mse_loss(x, ROWS), ValueError, "need 4 dimensions"),
        (lambda x: nn.cross_entropy(x[:, 0, 0], [0, 6]), IndexError, "6"),
        (lambda x: nn.cross_entropy(x[:, 0, 0], [0, -1]), IndexError, "cannot be negative"),
    ],
)
def test_bad_arguments_are_refused(build, error, words):
    x = st.tensor4("x")
    with pytest.raises(error, match=words):
        build(x).eval({x: IMAGES})


def test_layer_norm_does_not_take_a_shape_for_its_weight():
    x = st.matrix("x")
    for shape in (6,), [6], x.shape[-1:]:
        with pytest.raises(TypeError, match="takes no shape"):
            nn.layer_norm(x, shape)

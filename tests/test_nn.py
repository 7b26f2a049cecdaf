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


def windows(x, span, stride=(1, 1), margins=((0, 0), (0, 0)), fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), *margins], constant_values=fill)
    return sliding_window_view(padded, span, (2, 3))[:, :, :: stride[0], :: stride[1]]


def correlate(patches, kernels):
    return np.einsum("ncijpq,ocpq->noij", patches, kernels)


CASES = {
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
        (lambda x: nn.conv2d(x, ROWS), ValueError, "4-d kernels"),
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

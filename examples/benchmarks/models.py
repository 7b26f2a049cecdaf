"""The benchmark's models. Each is written once, for any system's NumPy-like module `m`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Model(NamedTuple):
    """A call returns the value, and its gradients for the first `parameters` arguments."""

    formula: Callable
    arguments: Callable
    parameters: int
    dtype: str
    has_loop: bool

    def arrays(self):
        drawn = self.arguments(np.random.default_rng(1))
        return [a if a.dtype.kind == "i" else a.astype(self.dtype) for a in drawn]


MODELS: dict[str, Model] = {}
GPU_MODELS: dict[str, Model] = {}


def model(arguments, parameters=0, dtype="float64", has_loop=False, on_gpu=None):
    """`on_gpu` makes the larger arguments for a GPU. Either kind is None where it does not suit."""

    def register(formula):
        if arguments:
            MODELS[formula.__name__] = Model(formula, arguments, parameters, dtype, has_loop)
        if on_gpu:
            GPU_MODELS[formula.__name__] = Model(formula, on_gpu, parameters, "float32", has_loop)
        return formula

    return register


def gaussians(*shapes, spread=1.0):
    return lambda rng: [rng.normal(0, spread, shape) for shape in shapes]


def observed_counts(n):
    return lambda r: [r.normal(0, 0.05, 40), r.normal(size=(n, 40)), r.poisson(1, n) * 1.0]


def grouped_outcomes(groups, n):
    return lambda r: [r.normal(size=groups), r.integers(0, groups, n), r.normal(size=n)]


def survey(n):
    return lambda r: [np.array([1.0, 0.3]), r.uniform(0, 30, n), r.normal(size=n), np.eye(n)]


def network(nodes, edges):
    weights_and_features = gaussians((48, 48), (nodes, 48), spread=0.1)
    return lambda r: [*weights_and_features(r), *r.integers(0, nodes, (2, edges))]


@model(gaussians(10, 10))
def small_call(m, u, v):
    return (u - v) * (u + 3 * v)


@model(gaussians(1_000_000, 1_000_000), on_gpu=gaussians(20_000_000, 20_000_000))
def damped_wave(m, t, phase):
    return m.exp(-0.1 * t * t) * m.sin(3 * t + phase)


@model(observed_counts(100_000), 1, on_gpu=observed_counts(1_000_000))
def poisson_regression(m, slopes, features, counts):
    log_rate = features @ slopes
    return (m.exp(log_rate) - counts * log_rate).sum()


@model(grouped_outcomes(2000, 500_000), 1, on_gpu=grouped_outcomes(40_000, 10_000_000))
def group_effects(m, effects, group, outcome):
    return ((outcome - effects[group]) ** 2).sum() + (effects**2).sum()


@model(gaussians((700, 700), (698, 698)), 1, on_gpu=gaussians((4000, 4000), (3998, 3998)))
def poisson_stencil(m, u, source):
    laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    return ((laplacian - source) ** 2).sum()


@model(
    gaussians((2048, 768), 768, 768, (2048, 768)),
    3,
    "float32",
    on_gpu=gaussians((16384, 768), 768, 768, (16384, 768)),
)
def layer_norm(m, x, gain, bias, goal):
    centered = x - x.mean(axis=1)[:, None]
    normed = centered / m.sqrt((centered**2).mean(axis=1) + 1e-5)[:, None]
    return ((normed * gain + bias - goal) ** 2).mean()


@model(gaussians((1200, 3), spread=5), 1, on_gpu=gaussians((10_000, 3), spread=5))
def gravity(m, places):
    gaps = places[:, None, :] - places[None, :, :]
    return -(1 / m.sqrt((gaps * gaps).sum(axis=2) + 0.1)).sum()


@model(gaussians((20, 12), (8000, 12)), 1, on_gpu=gaussians((20, 12), (400_000, 12)))
def soft_clusters(m, centers, points):
    distances = ((points[:, None, :] - centers[None, :, :]) ** 2).sum(axis=2)
    return -m.logsumexp(-distances, axis=1).sum()


@model(gaussians((12, 12), 12, 2000), 2, has_loop=True)
def hidden_markov(m, logits, means, signal):
    moves = logits - m.logsumexp(logits, axis=1)[:, None]

    def step(belief, seen):
        return m.logsumexp(belief[:, None] + moves, axis=0) - 0.5 * (seen - means) ** 2

    return m.logsumexp(m.fold(step, 0 * means, signal), axis=0)


@model(
    lambda r: [r.uniform(0.5, 1, 2), np.array([1.0, 0.0]), r.normal(size=3000)], 2, has_loop=True
)
def forced_pendulum(m, constants, start, forces):
    def step(state, force):
        speed = state[1] + 0.01 * (force - constants[0] * m.sin(state[0]) - constants[1] * state[1])
        return m.stack([state[0] + 0.01 * speed, speed])

    return (m.fold(step, start, forces) ** 2).sum()


@model(survey(500), 1, on_gpu=survey(2000))
def kriging(m, scales, places, heights, identity):
    covariance = m.exp(-m.abs(places[:, None] - places[None, :]) / scales[0]) + scales[1] * identity
    factor = m.cholesky(covariance)
    return 2 * m.log(m.diagonal(factor)).sum() + (m.solve_lower(factor, heights) ** 2).sum()


@model(
    gaussians(*[(256, 256)] * 4, (128, 256), (128, 256), spread=0.06),
    4,
    "float32",
    on_gpu=gaussians(*[(1024, 1024)] * 6, spread=0.03),
)
def deep_network(m, w1, w2, w3, w4, x, goal):
    for w in (w1, w2, w3):
        x = x + m.tanh(x @ w)
    return ((x @ w4 - goal) ** 2).mean()


@model(
    gaussians((16, 8, 3, 3), (16, 16, 3, 3), (32, 8, 28, 28), spread=0.2),
    2,
    "float32",
    on_gpu=gaussians((32, 16, 3, 3), (32, 32, 3, 3), (128, 16, 32, 32), spread=0.2),
)
def convolutions(m, first, second, images):
    return (m.conv2d(m.tanh(m.conv2d(images, first)), second) ** 2).mean()


@model(
    gaussians((24, 48), (48, 48), (48, 48), (8, 48), (200, 8, 24), spread=0.15),
    3,
    "float32",
    True,
    on_gpu=gaussians((96, 192), (192, 192), (192, 192), (128, 192), (200, 128, 96), spread=0.07),
)
def gated_recurrence(m, reading, mixing, gating, start, sequence):
    def step(h, x):
        gate = 1 / (1 + m.exp(-h @ gating))
        return gate * h + (1 - gate) * m.tanh(x @ reading + h @ mixing)

    return (m.fold(step, start, sequence) ** 2).sum()


@model(gaussians(*[(16, 200, 48)] * 3, spread=0.4), 3, "float32")
def self_attention(m, queries, keys, values):
    scores = queries @ keys.mT
    weights = m.exp(scores - m.logsumexp(scores, axis=2)[:, :, None])
    return ((weights @ values) ** 2).mean()


@model(lambda r: [r.normal(size=(3000, 10, 10)) + 8 * np.eye(10), r.normal(size=(3000, 10, 1))], 2)
def small_systems(m, matrices, sides):
    return (m.solve(matrices, sides) ** 2).sum()


@model(gaussians((40, 3000), (40, 3000)), 1)
def matched_quantiles(m, draws, observed):
    return ((m.sort(draws) - m.sort(observed)) ** 2).mean()


@model(network(8000, 120_000), 2, "float32")
def graph_layer(m, weights, features, tails, heads):
    return (m.tanh(m.add_at(features, heads, features[tails]) @ weights) ** 2).mean()


@model(None, 2, has_loop=True, on_gpu=gaussians(200_000, 200_000, 300, spread=0.5))
def rotor_ensemble(m, log_stiffness, start, torques):
    stiffness = m.exp(log_stiffness)

    def step(angles, torque):
        return angles + 0.01 * (torque - stiffness * m.sin(angles))

    return (m.fold(step, start, torques) ** 2).sum()

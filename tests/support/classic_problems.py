"""Residuals of Moré, Garbow and Hillstrom's test problems, for NumPy or symcomp as `xp`."""

import numpy as np


def rosenbrock(x, xp):
    return xp.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def powell_singular(x, xp):
    a, b, c, d = (x[k] for k in range(4))
    return xp.stack([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def brown_almost_linear(x, xp):
    return xp.concatenate([x[:-1] + x.sum() - 11, x.prod()[None] - 1])


def brown_badly_scaled(x, xp):
    return xp.stack([x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2])


def brown_dennis(x, xp):
    t = np.arange(1, 21) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


STARTS = {
    rosenbrock: [-1.2, 1],
    powell_singular: [3, -1, 0, 1],
    brown_almost_linear: [0.5] * 10,
    brown_badly_scaled: [1, 1],
    brown_dennis: [25, 5, -5, -1],
}

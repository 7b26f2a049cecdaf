"""Fits the noise of a noisy, damped oscillator by maximizing a Kalman filter's likelihood."""

import argparse

import numpy as np
import scipy.optimize
from matplotlib.figure import Figure
from tqdm import tqdm

import symcomp as sc
import symcomp.tensor as st

# The state turns by an angle and shrinks at each step; only its first coordinate is measured.
TRUTH = {"angle": 0.3, "damping": 0.97, "process noise": 0.2, "measurement noise": 0.5}


def simulate(steps, seed=0):
    """The hidden signal and its measurements."""
    rng, (angle, damping, process, measurement) = np.random.default_rng(seed), TRUTH.values()
    state, signal = 0j, np.empty(steps)
    for t in range(steps):
        state = damping * np.exp(1j * angle) * state + process * complex(*rng.normal(size=2))
        signal[t] = state.real
    return signal, signal + measurement * rng.normal(size=steps)


def constrained(free):
    """The quantities in TRUTH, from four numbers that may have any value."""
    return free[0], st.sigmoid(free[1]), st.exp(free[2]), st.exp(free[3])


def kalman_filter(measurements, angle, damping, process, measurement):
    """The filtered states, and the negative log-likelihood of each measurement."""
    cos, sin = st.cos(angle), st.sin(angle)
    motion = damping * st.as_tensor([[cos, -sin], [sin, cos]])

    def step(y, mean, covariance):
        mean = motion @ mean
        covariance = motion @ covariance @ motion.T + process**2 * np.eye(2)
        surprise, variance = y - mean[0], covariance[0, 0] + measurement**2
        gain = covariance[:, 0] / variance
        cost = (st.log(2 * np.pi * variance) + surprise**2 / variance) / 2
        return mean + gain * surprise, covariance - variance * st.outer(gain, gain), cost

    (means, _, costs), _ = sc.scan(step, measurements, [np.zeros(2), np.eye(2), None])
    return means, costs


def fit(measurements, target="cpu"):
    """The estimates of the quantities in TRUTH, and the signal filtered with them."""
    free, y = st.vector("free", shape=(4,)), st.vector("y")
    means, costs = kalman_filter(y, *constrained(free))
    cost = costs.mean()
    objective = sc.function([free, y], [cost, sc.grad(cost, free)], target=target)
    with tqdm(unit="iteration", disable=None) as progress:
        start, tick = [0.5, 1.0, 0.0, 0.0], lambda _: progress.update()
        best = scipy.optimize.minimize(objective, start, (measurements,), jac=True, callback=tick)
    report = sc.function([free, y], [st.stack(constrained(free)), means[:, 0]], target=target)
    return report(best.x, measurements)


def plot(path, signal, measurements, filtered):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(measurements[-150:], ".", color="gray", label="measured")
    axes.plot(signal[-150:], label="hidden signal")
    axes.plot(filtered[-150:], label="filtered")
    axes.set(xlabel="the last 150 steps")
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fit 2,000 steps, not 100,000")
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda", "numpy"])
    parser.add_argument("--plot", metavar="FILE", help="draw the signal into this image file")
    options = parser.parse_args()

    signal, measurements = simulate(2_000 if options.quick else 100_000)
    estimates, filtered = fit(measurements, options.target)
    for (name, true), estimate in zip(TRUTH.items(), estimates):
        print(f"{name:>17} {estimate:.3f} (true: {true})")
    if options.plot:
        plot(options.plot, signal, measurements, filtered)


if __name__ == "__main__":
    main()

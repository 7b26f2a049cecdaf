"""Samples Rubin's eight schools by Hamiltonian Monte Carlo, with whole chains compiled as loops."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import symcomp as sc
import symcomp.tensor as st

# The effect of coaching that each school measured, and its standard error (Rubin, 1981).
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
NAMES = [*(f"theta[{k}]" for k in range(1, 9)), "mu", "tau"]
DIMENSIONS, LEAPS, STEP, BLOCK = 10, 12, 0.25, 500


def parameters(q):
    """Each school's true effect, and their mean and spread. Every entry of `q` is about 1 wide."""
    mu, tau = 3 * q[8], st.exp(q[9])
    return mu + tau * q[:8], mu, tau


def log_density(q):
    theta, mu, tau = parameters(q)
    prior = -(q[:8] ** 2).sum() / 2 - (mu / 5) ** 2 / 2 - st.log1p((tau / 5) ** 2)
    jacobian = q[9]  # of tau by its logarithm
    return prior + jacobian - (((EFFECTS - theta) / ERRORS) ** 2).sum() / 2


def transition(q, rng):
    """The next point of the chain, and whether the proposal was accepted."""
    momentum = rng.normal(size=DIMENSIONS)
    step = STEP * rng.uniform(0.5, 1.5)  # so that no orbit keeps returning to its start

    def leap(state, _):
        position, p = state
        position = position + step / 2 * p
        p = p + step * sc.grad(log_density(position), position)
        return (position + step / 2 * p, p), None

    def energy(position, p):
        return (p**2).sum() / 2 - log_density(position)

    (proposal, p), _ = sc.loop(leap, (q, momentum), length=LEAPS)
    accepted = st.log(rng.uniform()) < energy(q, momentum) - energy(proposal, p)
    return st.where(accepted, proposal, q), accepted


def sample(blocks, target="cpu", seed=0):
    """Draws of the quantities in NAMES, as (blocks, BLOCK, 10), and the rate of acceptance."""
    rng = st.random.RandomStream(seed)
    point = sc.shared(np.zeros(DIMENSIONS), "point", shape=(DIMENSIONS,))

    def draw(q, _):
        q, accepted = transition(q, rng)
        return q, (st.hstack(parameters(q)), accepted)

    last, (draws, accepted) = sc.loop(draw, point, length=BLOCK)
    advance = sc.function([], [draws, accepted.mean()], updates={point: last}, target=target)
    advance()  # the warm-up
    draws, rates = zip(*(advance() for _ in trange(blocks, unit="block", disable=None)))
    return np.array(draws), np.mean(rates)


def summarize(draws):
    """Each quantity's mean, and its Monte Carlo error from the spread of the blocks' means."""
    means = draws.mean(axis=1)
    return means.mean(axis=0), means.std(axis=0, ddof=1) / np.sqrt(len(means))


def plot(path, draws):
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes, schools = figure.subplots(), np.arange(1, 9)
    axes.violinplot(draws[..., :8].reshape(-1, 8), schools, showextrema=False)
    axes.errorbar(schools, EFFECTS, ERRORS, fmt="o", label="measured, with its standard error")
    axes.set(xlabel="school", ylabel="effect", title="Posterior of each school's true effect")
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="take 10,000 draws, not 200,000")
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda", "numpy"])
    parser.add_argument("--plot", metavar="FILE", help="draw the posteriors into this image file")
    options = parser.parse_args()

    draws, rate = sample(20 if options.quick else 400, options.target)
    print(f"{rate:.0%} of the proposals were accepted")
    for name, mean, error in zip(NAMES, *summarize(draws)):
        print(f"{name:>8} {mean:6.3f} +- {error:.3f}")
    if options.plot:
        plot(options.plot, draws)


if __name__ == "__main__":
    main()

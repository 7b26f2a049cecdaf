"""Finds the thicknesses of a stack of thin films from the light that it reflects.

SymPy states the optics, in complex numbers. symcomp compiles them, with their derivatives.
"""

import argparse

import numpy as np
import sympy as sp
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import symcomp as sc
import symcomp.tensor as st

wavelength = sp.Symbol("wavelength", positive=True)  # in nanometers, as are the thicknesses
# Made-up materials, from the top down: the refractive index, and the true thickness.
LAYERS = {
    "high index": (2.2 + 4e4 / wavelength**2, 95.0),
    "low index": (1.45 + 4e3 / wavelength**2, 260.0),
    "absorbing": (3.5 + 300 * sp.I / wavelength, 40.0),
}
GLASS, NOISE, THICKEST = 1.52, 0.005, 400.0
thicknesses = sp.symbols(f"d:{len(LAYERS)}", positive=True)


def reflectance():
    """At normal incidence from air. Each layer's matrix carries the two fields across it."""
    fields = sp.Matrix([1, GLASS])
    for (n, _), d in reversed(list(zip(LAYERS.values(), thicknesses))):
        phase = 2 * sp.pi * n * d / wavelength
        cos, sin = sp.cos(phase), sp.sin(phase)
        fields = sp.Matrix([[cos, -sp.I * sin / n], [-sp.I * n * sin, cos]]) @ fields
    electric, magnetic = fields
    return sp.Abs((electric - magnetic) / (electric + magnetic), evaluate=False) ** 2


def fit(formula, wavelengths, measured, guesses, target):
    """The best thicknesses, and their standard errors."""
    d, many = st.vector("d", shape=(len(LAYERS),)), st.matrix("many")
    misfit = sc.from_sympy(formula, {wavelength: wavelengths, thicknesses: d}) - measured
    residuals = sc.function([d], misfit, target=target)
    jacobian = sc.function([d], sc.gradient.jacobian(misfit, d), target=target)
    # Interference makes many local minima, so the fits start from the best of many guesses.
    costs = sc.function([many], sc.vectorize((misfit**2).sum(), {d: many}), target=target)
    starts = guesses[np.argsort(costs(guesses))[:10]]
    fits = (least_squares(residuals, start, jacobian, (0, THICKEST)) for start in starts)
    best = min(fits, key=lambda found: found.cost)
    return best.x, NOISE * np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))


def plot(path, wavelengths, measured, fitted):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(wavelengths, measured, ".", color="gray", label="measured")
    axes.plot(wavelengths, fitted, label="fitted")
    axes.set(xlabel="wavelength (nm)", ylabel="reflectance")
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="try 1,000 guesses, not 100,000")
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda", "numpy"])
    parser.add_argument("--plot", metavar="FILE", help="draw the spectrum into this image file")
    options = parser.parse_args()

    rng, formula = np.random.default_rng(0), reflectance()
    spectrum = sc.lambdify([wavelength, thicknesses], formula, target=options.target)
    wavelengths, truth = np.linspace(400, 900, 200), [d for _, d in LAYERS.values()]
    measured = spectrum(wavelengths, truth) + rng.normal(0, NOISE, wavelengths.shape)
    guesses = rng.uniform(0, THICKEST, (1_000 if options.quick else 100_000, len(LAYERS)))
    estimates, errors = fit(formula, wavelengths, measured, guesses, options.target)
    for name, estimate, error, true in zip(LAYERS, estimates, errors, truth):
        print(f"{name:>10} {estimate:6.2f} +- {error:.2f} nm (true: {true})")
    if options.plot:
        plot(options.plot, wavelengths, measured, spectrum(wavelengths, estimates))


if __name__ == "__main__":
    main()

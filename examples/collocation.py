"""Swings a pendulum upright with the least effort, by collocation and SciPy's trust-constr.

The angle, speed and torque at each time are all unknowns, and the motion is a constraint between
neighbours. symcomp finds the sparse Jacobian of that constraint, and both sparse Hessians.
"""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import NonlinearConstraint, minimize

import symcomp as sc

DURATION, GRAVITY, FRICTION = 4.0, 9.81, 0.1


def rates(angle, speed, torque):
    return speed, torque - GRAVITY * np.sin(angle) - FRICTION * speed


def integrals(values):
    """Over each interval, by the trapezoidal rule."""
    return DURATION / (values.shape[0] - 1) * (values[1:] + values[:-1]) / 2


@sc.jit
def effort(unknowns):
    return integrals(unknowns.reshape(3, -1)[2] ** 2).sum()


@sc.jit
def defects(unknowns):
    """Zero if the path obeys the motion, and goes from hanging at rest to standing at rest."""
    angle, speed, torque = unknowns.reshape(3, -1)
    turning, accelerating = map(integrals, rates(angle, speed, torque))
    ends = np.stack([angle[0], speed[0], angle[-1] - np.pi, speed[-1]])
    return np.concatenate([np.diff(angle) - turning, np.diff(speed) - accelerating, ends])


def solve(count):
    motion = NonlinearConstraint(
        defects,
        0,
        0,
        jac=sc.jacobian(defects, sparse=True),
        hess=sc.hessian(lambda x, multipliers: multipliers @ defects(x), sparse=True),
    )
    guess = np.concatenate([np.linspace(0, np.pi, count), np.zeros(2 * count)])
    result = minimize(
        effort,
        guess,
        method="trust-constr",
        jac=sc.grad(effort),
        hess=sc.hessian(effort, sparse=True),
        constraints=motion,
    )
    if not result.success:
        raise SystemExit(result.message)
    return result


def plot(times, angle, torque, simulated, file):
    figure = Figure(figsize=(7, 5), layout="constrained")
    swing, drive = figure.subplots(2, sharex=True)
    swing.plot(times, np.degrees(angle), label="planned")
    swing.plot(times[::20], np.degrees(simulated[::20]), ".", label="simulated with that torque")
    swing.set(ylabel="angle (degrees)")
    swing.legend()
    drive.plot(times, torque)
    drive.set(xlabel="time (s)", ylabel="torque per inertia (1/s²)")
    figure.savefig(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="plan 200 times, not 1,000")
    parser.add_argument("--plot", metavar="FILE", help="draw the swing into this image file")
    options = parser.parse_args()
    times = np.linspace(0, DURATION, 200 if options.quick else 1000)

    began = time.perf_counter()
    result = solve(len(times))
    [jacobian], seconds = result.jac, time.perf_counter() - began
    print(f"{result.x.size} unknowns: {result.nit} iterations, {seconds:.1f} s with compiling")
    print(f"the Jacobian stores {jacobian.nnz:,} of {np.prod(jacobian.shape):,} elements")
    print(f"effort {result.fun:.3f}, largest defect {result.constr_violation:.1e}")

    angle, _, torque = result.x.reshape(3, -1)

    def driven(t, state):
        return rates(*state, np.interp(t, times, torque))

    simulated = solve_ivp(driven, (0, DURATION), [0, 0], t_eval=times, rtol=1e-8, atol=1e-8).y[0]
    print(f"simulated with that torque, it ends at {np.degrees(simulated[-1]):.1f} degrees")
    if options.plot:
        plot(times, angle, torque, simulated, options.plot)


if __name__ == "__main__":
    main()

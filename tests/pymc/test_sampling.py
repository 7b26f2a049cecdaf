"""`sample` and `logp_and_grad` on whole models."""

import _thread
import json
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("pymc", reason="needs the pymc extra, and so Python 3.12")

import arviz as az
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import symcomp as sc
from symcomp.pymc import logp_and_grad, sample, sampling

DATA = Path(__file__).parents[3] / "shared" / "data"
QUICK = {"chains": 2, "cores": 2, "random_seed": 0, "quiet": True}


@pytest.fixture(scope="module")
def regression():
    with pm.Model(coords={"term": ["level", "slope"], "row": range(3)}) as model:
        x, y = pm.Data("x", [0.0, 1, 2], dims="row"), pm.Data("y", [1.0, 3, 5], dims="row")
        b = pm.Normal("b", 0, 10, dims="term")
        line = pm.Deterministic("line", b[0] + b[1] * x, dims="row")
        pm.Normal("seen", line, pm.Uniform("noise", 0.1, 0.2), observed=y, dims="row")
    return model


def set_line(model, slope, rows):
    x = np.arange(float(rows))
    pm.set_data({"x": x, "y": 1 + slope * x}, model, coords={"row": range(rows)})


def test_eight_schools_match_the_reference():
    if not DATA.exists():
        pytest.skip(f"the reference is not in {DATA}")
    data = json.loads((DATA / "eight_schools.json").read_text())
    reference = json.loads((DATA / "eight_schools_noncentered.reference.json").read_text())
    with pm.Model() as model:
        model.add_coord("school", length=8)
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"))
        pm.Normal("y", theta, data["sigma"], observed=data["y"])
        trace = sample(5000, target_accept=0.95, **QUICK)
    names = ["theta", "mu", "tau"]
    draws = np.dstack([trace.posterior[name] for name in names])
    errors = np.hstack([az.mcse(trace, var_names=names)[name] for name in names])
    allowed = 4 * np.hypot(errors, reference["mcse_mean"])
    assert errors.max() < 0.1 and (abs(draws.mean((0, 1)) - reference["mean"]) < allowed).all()
    np.testing.assert_allclose(draws.std((0, 1)), reference["sd"], rtol=0.08)


def test_the_result_is_ready_for_arviz(regression):
    set_line(regression, 2, 3)
    trace = sample(200, model=regression, idata_kwargs={"log_likelihood": True}, **QUICK)
    draws = trace.posterior
    assert {*draws} == {"b", "line", "noise"} and draws["line"].dims == ("chain", "draw", "row")
    assert draws["b"].shape == (2, 200, 2) and [*draws["term"].values] == ["level", "slope"]
    assert 0.1 < draws["noise"].min() < draws["noise"].max() < 0.2
    np.testing.assert_allclose(draws["line"].sel(row=1), draws["b"].sum("term"))
    assert {"diverging", "energy", "step_size"} <= {*trace.sample_stats}
    assert trace.observed_data["seen"].values.tolist() == [1, 3, 5] and "x" in trace.constant_data
    assert trace.log_likelihood["seen"].shape == (2, 200, 3)
    assert az.rhat(trace)["b"].max() < 1.1
    assert sample(200, model=regression, **QUICK).posterior["b"].equals(draws["b"])

    options = {"model": regression, "backend": "SYMCOMP", "random_seed": 0}
    later = pm.sample_posterior_predictive(trace, progressbar=False, **options)
    seen = later.posterior_predictive["seen"]
    np.testing.assert_allclose(seen.mean(["chain", "draw"]), [1, 3, 5], atol=0.1)
    assert 0.1 < (seen - draws["line"]).std() < 0.2
    assert 8 < pm.sample_prior_predictive(300, **options).prior["b"].std() < 12


def test_new_data_needs_no_compiling(regression, monkeypatch):
    set_line(regression, 2, 3)
    sample(10, tune=10, model=regression, **QUICK)
    density = logp_and_grad(regression)
    set_line(regression, -3, 5)
    point = {"b": [1.0, 2.0], "noise_interval__": 0.3}
    expected = regression.compile_logp(mode="FAST_COMPILE")(point)
    monkeypatch.setattr(sc, "function", None)
    assert np.isclose(density([1, 2, 0.3])[0], expected)
    draws = sample(200, model=regression, **QUICK).posterior
    assert draws["line"].shape == (2, 200, 5)
    np.testing.assert_allclose(draws["b"].mean(["chain", "draw"]), [1, -3], atol=0.05)


def test_ctrl_c_returns_the_draws_so_far(regression, monkeypatch):
    update, sent = sampling.NutpieProgressBarManager.update, []

    def interrupt(self, chains):
        update(self, chains)
        if not sent and min(chain.finished_draws for chain in chains) > 300:
            sent.append(_thread.interrupt_main())

    monkeypatch.setattr(sampling.NutpieProgressBarManager, "update", interrupt)
    trace = sample(10**6, tune=100, model=regression, chains=2, cores=2, random_seed=0)
    assert 100 < trace.posterior.sizes["draw"] < 10**6


def test_a_failed_factorization_rejects_the_point():
    with pm.Model():
        r = pm.Normal("r")
        pm.Potential("shrink", pt.linalg.cholesky(pt.stack([[1, r], [r, 1]]))[1, 1])
        draws = sample(200, tune=200, **QUICK).posterior["r"]
    assert abs(draws).max() < 1 and draws.std() > 0.3


def test_a_differential_equation_may_be_stiff():
    times = np.array([0.5, 1.0])
    decay = pm.ode.DifferentialEquation(
        lambda y, t, p: [-p[0] * y[0], -y[1]], times, n_states=2, n_theta=1
    )
    with pm.Model() as model:
        start, rate = pm.Flat("start"), pm.Flat("rate")
        pm.Potential("total", decay(y0=[1.0, start], theta=[rate]).sum())
    density = logp_and_grad(model)
    assert "perform of" not in density.explain()
    for k in (0.7, 1e6):
        fast, slow = np.exp(-k * times), np.exp(-times).sum()
        expected = [fast.sum() + 2 * slow, slow, -times @ fast]
        np.testing.assert_allclose(np.hstack(density([2, k])), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("define", "error", "message"),
    [
        (lambda: pm.Poisson("n", 3), ValueError, "the discrete n"),
        (lambda: None, pm.exceptions.SamplingError, "no free variables"),
        (
            lambda: pm.Normal("y", pm.Normal("m"), observed=pm.Minibatch(np.ones(9), batch_size=3)),
            ValueError,
            "draws random numbers",
        ),
        (
            lambda: pm.HalfNormal("y", pm.HalfNormal("s"), observed=-1.0),
            pm.exceptions.SamplingError,
            "the log density is -inf",
        ),
        (
            lambda: pm.Normal("y", pm.Normal("m", shape=2)[pm.Data("k", [2])], observed=[0.0]),
            IndexError,
            "2",
        ),
    ],
)
def test_a_model_that_cannot_be_sampled(define, error, message):
    with pm.Model(), pytest.raises(error, match=message):
        define()
        sample(**QUICK)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"step": object()}, TypeError),
        ({"nuts_sampler": "numpyro"}, TypeError),
        ({"initvals": [{}, {}]}, TypeError),
        ({"target_accept": 1.0}, ValueError),
        ({"chains": 0}, ValueError),
        ({"var_names": ["typo"]}, ValueError),
    ],
)
def test_arguments_that_are_refused(options, error, regression):
    with pytest.raises(error, match="typo" if "var_names" in options else next(iter(options))):
        sample(model=regression, **options)


@pytest.mark.parametrize(
    "labels", [pd.date_range("2020", periods=2, tz="CET"), pd.period_range("2020", periods=2)]
)
def test_coordinates_keep_their_labels(labels, regression):
    pm.set_data({"x": [0.0, 1], "y": [1.0, 3]}, regression, coords={"row": labels})
    trace = sample(2, tune=5, model=regression, discard_tuned_samples=False, **QUICK)
    for group in ("posterior", "warmup_posterior", "observed_data"):
        assert [*trace[group].indexes["row"]] == [*labels]


def test_tuples_as_labels_are_refused_before_sampling():
    with pm.Model(coords={"pair": [("a", 1), ("b", 2)]}):
        pm.Normal("z", dims="pair")
        with pytest.raises(ValueError, match="tuples as the labels of pair"):
            sample(**QUICK)


def test_an_axis_may_have_no_name():
    with pm.Model(coords={"term": ["level", "slope"]}):
        pm.Deterministic("b", pm.Normal("z", shape=(2, 3)), dims=("term", None))
        draws = sample(2, tune=5, **QUICK).posterior["b"]
    assert draws.sizes == {"chain": 2, "draw": 2, "term": 2, "b_dim_1": 3}


def test_initvals_cannot_resize_a_variable():
    with pm.Model(), pytest.raises(ValueError, match="initvals must have the shapes"):
        pm.Normal("z", shape=pm.Data("x", [1.0, 2]).shape)
        sample(initvals={"z": np.zeros(3)}, **QUICK)


def test_a_draw_that_cannot_be_recorded_raises():
    with pm.Model():
        z = pm.Normal("z", shape=3)
        pm.Deterministic("above", z[z > 0])
        pm.Deterministic("below", z[z <= 0])  # so that the sum of the lengths never changes
        pm.Deterministic("looked_up", pt.arange(2.0)[(z[0] > 1).astype("int64") * 7])
        with pytest.raises(ValueError, match="changes its shape"):
            sample(50, tune=50, var_names=["above", "below"], **QUICK)
        with pytest.raises(IndexError, match="7"):
            sample(50, tune=50, var_names=["looked_up"], **QUICK)


def test_quotients_of_data_are_exact():
    with pm.Model() as model:
        periods = pt.floor(pm.Data("days", [49.0, 98.0]) / pm.Data("period", 49.0))
        pm.Potential("trend", pm.Flat("slope") * periods)
    assert np.hstack(logp_and_grad(model)([1.0])).tolist() == [3, 3]


def test_building_leaves_the_settings_alone(regression, monkeypatch):
    seen, grad = [], sc.grad

    def watched(*args, **options):
        seen.append(sc.config.stabilize)
        return grad(*args, **options)

    monkeypatch.setattr(sc, "grad", watched)
    logp_and_grad(regression)
    assert seen == [True]

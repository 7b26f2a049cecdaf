"""`sample`: NUTS by nutpie, on a log density that symcomp compiles."""

from __future__ import annotations

import inspect
import itertools
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.backends.arviz import coords_and_dims_for_inferencedata, patch_nutpie_idata
from pymc.progress_bar import NutpieProgressBarManager
from pymc.stats.convergence import log_warnings, run_convergence_checks
from pymc.util import get_random_generator
from threadpoolctl import threadpool_limits

import symcomp.tensor as st
from symcomp.pymc import density, native

_STARTS = 100  # jittered points to try before a model is refused
_compiled: weakref.WeakKeyDictionary[Any, tuple[Any, Compiled]] = weakref.WeakKeyDictionary()


def sample(
    draws: int = 1000,
    *,
    model: Any = None,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    target_accept: float | None = None,
    max_treedepth: int | None = None,
    initvals: dict[Any, Any] | None = None,
    var_names: Sequence[str] | None = None,
    progressbar: bool | str = True,
    progressbar_theme: Any = None,
    quiet: bool = False,
    discard_tuned_samples: bool = True,
    compute_convergence_checks: bool = True,
    idata_kwargs: dict[str, Any] | None = None,
    nuts: dict[str, Any] | None = None,
    blas_cores: int | str | None = "auto",
    **others: Any,
) -> Any:
    """Draws from a PyMC model's posterior by NUTS, with the arguments and result of ``pm.sample``.

    `nuts` holds options of ``nutpie.sample``, and `idata_kwargs` may ask for `log_likelihood` and
    `include_transformed`. Ctrl-C ends the chains, and returns the draws so far. Arguments that
    ask for another sampler, such as `step`, are refused.
    """
    model, nuts, extras = pm.modelcontext(model), dict(nuts or {}), dict(idata_kwargs or {})
    nuts |= others.pop("nuts_sampler_kwargs", None) or {}
    likelihood = extras.pop("log_likelihood", False)
    transformed = extras.pop("include_transformed", False)
    _refuse_others(others | extras, initvals)
    if target_accept is not None:
        nuts["target_accept"] = target_accept
    if not 0 < nuts.get("target_accept", 0.8) < 1:
        raise ValueError(f"target_accept must lie between 0 and 1, not {nuts['target_accept']}")
    if (depth := nuts.pop("max_treedepth", max_treedepth)) is not None:
        nuts["maxdepth"] = depth
    cores = min(4, os.cpu_count() or 1) if cores is None else cores
    chains = max(2, cores) if chains is None else chains
    if min(chains, cores) < 1 or min(draws, tune or 0) < 0:
        raise ValueError("chains and cores must be positive, and draws and tune not negative")
    threads = cores if blas_cores == "auto" else blas_cores
    cores, rng = min(cores, chains), get_random_generator(random_seed)
    coords = _coordinates(model)
    target, require_recorded = _target(model, initvals, var_names, rng)
    bars = NutpieProgressBarManager(
        chains=chains, draws=draws, progressbar=not quiet and progressbar,
        progressbar_theme=progressbar_theme,
    )  # fmt: skip
    began = time.time()
    with bars, threadpool_limits(threads and max(1, int(threads) // cores)):
        trace = nutpie.sample(
            target, draws=draws, tune=1 if tune == 0 else tune, chains=chains, cores=cores,
            seed=int(rng.integers(2**30)), save_warmup=not discard_tuned_samples,
            store_unconstrained=transformed, progress_bar=False, progress_callback=bars.update,
            **nuts,
        )  # fmt: skip
    require_recorded()
    for group in trace.children.values():  # nutpie would refuse periods, and drop time zones
        labels = {dim: coords[dim] for dim in group.dims if dim in coords}
        group.dataset = group.to_dataset().assign_coords(labels)
    patch_nutpie_idata(trace, model, sampling_time=time.time() - began)
    if likelihood:
        names = None if likelihood is True else likelihood
        pm.compute_log_likelihood(
            trace, var_names=names, model=model, progressbar=False, backend="SYMCOMP"
        )
    if compute_convergence_checks and not quiet:
        log_warnings(run_convergence_checks(trace, model))
    return trace


def _refuse_others(others: dict[str, Any], initvals: Any) -> None:
    usual = [(name, x.default) for name, x in inspect.signature(pm.sample).parameters.items()]
    usual += [("nuts_sampler", "nutpie"), ("init", "jitter+adapt_diag")]
    refused = [name for name, x in others.items() if (name, x) not in usual]
    refused += ["initvals for each chain"] * isinstance(initvals, list | tuple)
    if refused:
        raise TypeError(
            f"symcomp.pymc.sample runs nutpie's NUTS, which does not take {', '.join(refused)}. "
            'For the samplers of PyMC itself, use pm.sample(backend="SYMCOMP")'
        )


class Compiled:
    """What a model keeps from one `sample` to the next, whatever its data."""

    def __init__(self, model: Any, shapes: Sequence[Any], var_names: Sequence[str] | None) -> None:
        recorded = {v.name: v for v in model.unobserved_value_vars}
        if unknown := set(var_names or ()) - recorded.keys():
            raise ValueError(f"the model has no unobserved variable {', '.join(sorted(unknown))}")
        transformed = (rv for rv in model.free_RVs if model.rvs_to_transforms[rv])
        self.hidden = [model.rvs_to_values[rv].name for rv in transformed]
        wanted = recorded if var_names is None else {*var_names, *self.hidden}
        recorded = {name: v for name, v in recorded.items() if name in wanted}
        self.flat = density.Flattened(model, shapes, [*recorded.values()])
        inputs, values = [self.flat.point, tuple(self.flat.data)], self.flat.others
        self.ranks = {name: x.ndim for name, x in zip(recorded, values)}
        sizes = st.stack([*(n for x in values for n in x.shape), 0])
        joined = st.concatenate([x.ravel().astype("float64") for x in values])
        self.density = density.compiled(inputs, self.flat.density, name="logp_and_grad")
        self.record = density.compiled(inputs, [joined, sizes], name="record")
        self.density_pointer = native.density_pointer(self.density, self.flat.data)
        self.record_pointer = native.record_pointer(self.record, self.flat.data)


def _target(model: Any, initvals: Any, var_names: Any, rng: np.random.Generator) -> Any:
    """The model with its present data, as nutpie samples it, and a check to make afterwards."""
    density.require_continuous(model)
    point_of = density.initial_points(model, initvals)
    start = point_of(seed := int(rng.integers(2**30)))
    parts = model.named_vars, model.rvs_to_values, model.rvs_to_transforms
    sized = [start[v.name].shape for v in model.value_vars]
    if initvals and sized != density.shapes_of(model):
        raise ValueError("initvals must have the shapes of their variables")
    key = [dict(part) for part in parts], sized, model.check_bounds, var_names and [*var_names]
    if model not in _compiled or _compiled[model][0] != key:
        _compiled[model] = key, Compiled(model, sized, var_names)
    compiled, lock = _compiled[model][1], threading.Lock()
    data = tuple(compiled.flat.present_data())

    def jittered(seed: int) -> np.ndarray:
        with lock:
            values = point_of(seed)
        point = np.concatenate([values[v.name].ravel() for v in model.value_vars], dtype=float)
        return point + np.random.default_rng(seed).uniform(-1, 1, len(point))

    point = _finite_start(lambda x: compiled.density(x, data), jittered, seed)
    values, sizes = compiled.record(point, data)
    rest = iter(sizes.tolist())
    shapes = {name: (*itertools.islice(rest, rank),) for name, rank in compiled.ranks.items()}
    dims = {
        name: [dim or f"{name}_dim_{k}" for k, dim in enumerate(axes)]
        for name, axes in model.named_vars_to_dims.items()
        if name in shapes
    }
    lengths = {dim: n for name in dims for dim, n in zip(dims[name], shapes[name])}
    lengths |= {dim: len(labels) for dim, labels in model.coords.items() if labels is not None}
    unrecorded = np.full(len(point), math.nan)
    arrays = *data, np.array(sizes), unrecorded

    def require_recorded() -> None:
        if not np.isnan(unrecorded).all():
            compiled.record(unrecorded, data)  # raises what it did in the chain, if anything
            raise ValueError("a deterministic changes its shape; leave it out of var_names")

    target = CompiledPyMCModel(
        compiled_logp_func=compiled.density_pointer,
        compiled_expand_func=compiled.record_pointer,
        initial_point_func=jittered,
        user_data=native.table_of(arrays),
        shared_data=dict(enumerate(arrays)),
        shared_var_keys={},
        logp_func=compiled.density,
        expand_func=compiled.record,
        n_expanded=len(values),
        shape_info=([*shapes], None, [*shapes.values()]),
        reparameterized_names=compiled.hidden,
        dims=dims,
        _coords={dim: pd.RangeIndex(n) for dim, n in lengths.items()},
        _n_dim=len(point),
        _shapes=shapes,
    )
    return target, require_recorded


def _coordinates(model: Any) -> dict[str, Any]:
    """The labels as PyMC's other groups have them. Those would fail on tuples, after sampling."""
    coords, _ = coords_and_dims_for_inferencedata(model)
    if nested := ", ".join(dim for dim, labels in coords.items() if np.ndim(labels) > 1):
        raise ValueError(f"a trace cannot have tuples as the labels of {nested}; use strings")
    return coords


def _finite_start(function: Callable[..., Any], jittered: Callable[..., Any], seed: int) -> Any:
    """A point where NUTS can begin. Errors show here, since a chain takes them for rejections."""
    for attempt in range(_STARTS):
        logp, gradient = function(point := jittered(seed + attempt))
        if math.isfinite(logp) and np.isfinite(gradient).all():
            return point
    fault = "its gradient is not finite" if math.isfinite(logp) else f"the log density is {logp}"
    raise pm.exceptions.SamplingError(
        f"NUTS cannot start: at {_STARTS} points around the initial one, {fault}. "
        "model.debug() shows which variable is the cause"
    )

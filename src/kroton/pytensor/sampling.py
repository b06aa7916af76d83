"""NUTS by nutpie, on a log density that kroton computes.

Each chain runs in a process of its own, since nutpie calls the density through Python.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import FunctionGraph, graph_inputs
from pytensor.graph.replace import clone_replace
from rich.progress import Progress

import kroton as kt
from kroton.errors import ArgumentError, CheckError
from kroton.extend.system import import_extra
from kroton.pytensor._loading import blaming_versions
from kroton.pytensor.linker import KROTON, compiled

_SECONDS_BETWEEN_UPDATES = 0.1
_CHECKS = {True: "local_check_parameter_to_ninf_switch", False: "local_remove_check_parameter"}


@dataclass
class _Posterior:
    """What a chain needs. Both functions take the free variables as one unconstrained vector."""

    density: kt.Function  # The log density and its gradient.
    expand: kt.Function  # The variables that are recorded.
    start: Callable[[int], np.ndarray]
    names: list[str]
    coords: dict[str, Any]
    dims: dict[str, tuple[str, ...]]
    options: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is not forked gets closures, which plain pickles cannot hold."""
        return _unpickled, (cloudpickle.dumps(vars(self)),)

    def chain(self, seed: int, report: Callable[[int], None]) -> Any:
        nutpie = import_extra("nutpie")
        density, expand, names = self.density, self.expand, self.names

        def log_density(x: np.ndarray) -> tuple[float, np.ndarray]:
            try:
                value, gradient = density(x)
            except CheckError:  # NUTS rejects the point, as it does under nutpie's own back end.
                return -math.inf, np.zeros_like(x)
            return float(value), gradient

        def in_new_thread() -> Callable[..., Any]:
            """Python would otherwise make and unmap a state for nutpie's thread at every call."""
            ctypes.pythonapi.PyGILState_Ensure()
            return log_density

        def recorded(x: np.ndarray) -> dict[str, np.ndarray]:
            return dict(zip(names, expand(x), strict=True))

        first = self.start(seed)
        examples = expand(first)
        # nutpie wants a name and labels for every axis. These are the ones that ArviZ would give.
        coords, dims = dict(self.coords), {}
        for name, x in zip(names, examples, strict=True):
            given = [*self.dims.get(name, ()), *[None] * x.ndim]
            dims[name] = tuple(given[i] or f"{name}_dim_{i}" for i in range(x.ndim))
            for axis, size in zip(dims[name], x.shape, strict=True):
                coords.setdefault(axis, range(size))
        model = import_extra("nutpie.compiled_pyfunc").from_pyfunc(
            first.size,
            in_new_thread,
            lambda *seeds: recorded,
            [x.dtype for x in examples],
            [x.shape for x in examples],
            names,
            coords={axis: import_extra("pandas").Index(labels) for axis, labels in coords.items()},
            dims=dims,
            make_initial_point_fn=self.start,
        )
        trace = nutpie.sample(
            model,
            chains=1,
            seed=seed,
            progress_bar=False,
            progress_callback=lambda chains: report(chains[0].finished_draws),
            **self.options,
        )
        return trace.to_dict()


def _unpickled(state: bytes) -> _Posterior:
    return _Posterior(**cloudpickle.loads(state))


def _function(inputs: Sequence[Any], outputs: Sequence[Any], mode: Any, name: str) -> kt.Function:
    """Data do not change while chains run, so they become constants."""
    shared = [x for x in graph_inputs(outputs) if isinstance(x, SharedVariable)]
    frozen = {x: x.type.make_constant(x.get_value()) for x in shared}
    graph = FunctionGraph(inputs, clone_replace(outputs, frozen), clone=True)
    mode.optimizer.rewrite(graph)
    return compiled(graph.inputs, graph.outputs, name)


def _initial_points(model: Any, initvals: Any) -> Callable[[int], dict[str, np.ndarray]]:
    """PyMC's jittered points, by seed.

    Its own function for them draws in place, which takes a time to plan that is quadratic in the
    number of variables. It also waits for a C compiler, though it runs only a few times.
    """
    pm = import_extra("pymc")
    chosen = pm.initial_point.convert_str_to_rv_dict(model, initvals or {})
    values = pm.initial_point.make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values | chosen,
        jitter_rvs=set(model.free_RVs),
        return_transformed=True,
    )
    values = pm.pytensorf.replace_rng_nodes(values)
    generators = pm.pytensorf.find_rng_nodes(values)
    names = [model.rvs_to_values[x].name for x in model.free_RVs]
    with pytensor.config.change_flags(cxx=""):
        draw = pytensor.function([], values, mode="FAST_COMPILE")

    def point_for(seed: int) -> dict[str, np.ndarray]:
        pm.pytensorf.reseed_rngs(generators, seed)
        return dict(zip(names, draw(), strict=True))

    return point_for


def _posterior(model: Any, var_names: Any, initvals: Any, options: dict[str, Any]) -> _Posterior:
    pm = import_extra("pymc")
    free = model.value_vars
    point_for = _initial_points(model, initvals)
    point = point_for(0)

    def start(seed: int) -> np.ndarray:
        values = point_for(seed)
        return np.concatenate([values[x.name].ravel() for x in free], dtype="float64")

    density = pm.pytensorf.rewrite_pregrad(model.logp())
    slopes = pt.grad(density, free, disconnected_inputs="ignore")
    gradient = pt.concatenate(
        [pt.as_tensor(g, allow_xtensor_conversion=True).ravel() for g in slopes]
    )
    wanted = {x.name for x in model.unobserved_RVs} if var_names is None else set(var_names)
    kept = [x for x in model.unobserved_value_vars if x.name in wanted]
    if unknown := wanted - {x.name for x in kept}:
        raise ArgumentError(f"the model has no unobserved variables called {sorted(unknown)}")
    recorded = [pt.as_tensor(x, allow_xtensor_conversion=True) for x in kept]

    joined = pt.vector("point", shape=(sum(point[x.name].size for x in free),), dtype="float64")
    parts, offset = {}, 0
    for x in free:
        value = point[x.name]
        part = joined[offset : offset + value.size].reshape(value.shape).astype(x.dtype)
        parts[x], offset = x.type.filter_variable(part), offset + value.size
    mode = KROTON.including(_CHECKS[model.check_bounds])
    outputs = clone_replace([density, gradient.astype("float64"), *recorded], parts)
    coords, dims = pm.backends.arviz.coords_and_dims_for_inferencedata(model)
    return _Posterior(
        _function([joined], outputs[:2], mode, "the log density"),
        _function([joined], outputs[2:], mode, "the recorded variables"),
        start,
        [x.name for x in kept],
        coords,
        dims,
        options,
    )


_worker: dict[str, Any] = {}


def _begin_worker(posterior: _Posterior, finished: Any) -> None:
    _worker.update(posterior=posterior, finished=finished)


def _run_chain(number: int, seed: int) -> Any:
    return _worker["posterior"].chain(seed, lambda n: _worker["finished"].__setitem__(number, n))


def _run_chains(posterior: _Posterior, seeds: list[int], cores: int, shown: bool) -> list[Any]:
    finished = multiprocessing.RawArray("q", len(seeds))
    total = len(seeds) * (posterior.options["tune"] + posterior.options["draws"])
    with ProcessPoolExecutor(cores, None, _begin_worker, (posterior, finished)) as pool:
        chains = [pool.submit(_run_chain, number, seed) for number, seed in enumerate(seeds)]
        try:
            with Progress(disable=not shown) as progress:
                bar = progress.add_task(f"Sampling {len(seeds)} chains", total=total)
                while wait(chains, _SECONDS_BETWEEN_UPDATES).not_done:
                    progress.update(bar, completed=sum(finished))
                progress.update(bar, completed=total)
        finally:
            pool.shutdown(cancel_futures=True)
    return [chain.result() for chain in chains]


def _joined(chains: list[dict[str, Any]]) -> Any:
    xarray = import_extra("xarray")
    groups = {
        path: xarray.concat([chain[path] for chain in chains], "chain").assign_coords(
            chain=np.arange(len(chains))
        )
        for path, group in chains[0].items()
        if "chain" in group.dims
    }
    return xarray.DataTree.from_dict(groups)


def sample(
    model: Any = None,
    draws: int = 1000,
    *,
    tune: int = 400,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Any = None,
    initvals: dict[Any, Any] | None = None,
    var_names: Sequence[str] | None = None,
    discard_tuned_samples: bool = True,
    progressbar: bool = True,
    **nuts: Any,
) -> Any:
    """Draw from the posterior of a PyMC model by NUTS, and give what `pm.sample` gives.

    The model is by default that of the enclosing `with`. The arguments mean what they do in
    `pm.sample`, and any others go to `nutpie.sample`, such as `target_accept` and `maxdepth`.
    The draws depend on `random_seed`, and not on `cores`.
    """
    pm = import_extra("pymc")
    import_extra("nutpie")
    model = pm.modelcontext(model)
    if discrete := [x.name for x in model.discrete_value_vars]:
        raise ArgumentError(
            f"NUTS cannot sample the discrete variables {discrete}; "
            'use pm.sample(backend="KROTON"), or marginalise them'
        )
    if not model.free_RVs or chains < 1:
        raise ArgumentError("sampling needs at least one free variable and one chain")
    options = {"draws": draws, "tune": max(tune, 1), "save_warmup": not discard_tuned_samples}
    cores = min(chains, cores or kt.config.num_threads)
    seeds = np.random.default_rng(random_seed).integers(2**30, size=chains).tolist()
    with blaming_versions("pytensor", "pymc", "nutpie"):
        with kt.config.change(num_threads=1):
            posterior = _posterior(model, var_names, initvals, options | nuts)
        # The first calls compile, so the chains do not each have to.
        first = posterior.start(seeds[0])
        posterior.expand(first)
        with contextlib.suppress(CheckError):
            posterior.density(first)
        began = time.perf_counter()
        trace = _joined(_run_chains(posterior, seeds, cores, progressbar))
        pm.backends.arviz.patch_nutpie_idata(trace, model, time.perf_counter() - began)
    return trace

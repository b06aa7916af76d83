"""Load networks into the current scope, with the optimisers, monitors and executors for them."""

from __future__ import annotations

import functools
import os
import re
from types import SimpleNamespace
from typing import Any

import numpy as np

from kroton.errors import DataError, UnsupportedError

from .. import _files, _io, _schema, functions, parameter, solvers
from .._variable import Variable
from ..context import Context, set_default_context
from ..ext_utils import get_extension_context
from ..parameter import assign, check
from . import learning_rate_scheduler as schedulers
from ._network import Network, Value, generator
from .data_iterator import data_iterator_cache, data_iterator_csv_dataset

__all__ = ["load"]


def _create_dataset(
    uri: str,
    batch_size: int,
    shuffle: bool,
    no_image_normalization: bool,
    cache_dir: str | None,
    overwrite_cache: bool,
    create_cache_explicitly: bool,
    prepare_data_iterator: bool,
    dataset_index: int,
) -> SimpleNamespace:
    """nnabla-nas calls it by this name. A cache is always made by the first iterator."""
    normalize, cache = not no_image_normalization, cache_dir or None
    options: dict[str, Any] = {"shuffle": shuffle, "rng": np.random.RandomState(dataset_index)}
    from_table = functools.partial(
        data_iterator_csv_dataset, uri, batch_size, cache_dir=cache, **options
    )

    def iterator() -> Any:
        if cache is None:
            return from_table(normalize=normalize)
        if overwrite_cache or not (os.path.isdir(cache) and os.listdir(cache)):
            from_table(normalize=False, with_memory_cache=False).close()
        return data_iterator_cache(cache, batch_size, normalize=normalize, **options)

    return SimpleNamespace(
        uri=uri,
        cache_dir=cache_dir,
        normalize=normalize,
        data_iterator=iterator if prepare_data_iterator else None,
    )


def _dataset(proto: Any, index: int, prepare: bool) -> SimpleNamespace:
    source = proto.uri, proto.batch_size, proto.shuffle, proto.no_image_normalization
    return _create_dataset(*source, proto.cache_dir, proto.overwrite_cache, False, prepare, index)


def _scheduler(solver: Any, rate: float) -> Any:
    kind = solver.lr_scheduler_type
    if kind not in ("", "Cosine", "Exponential", "Polynomial", "Step"):
        raise UnsupportedError(f"kroton has no learning rate scheduler {kind!r}")
    arguments = _schema.get_arguments(solver, f"{kind}Scheduler") or {
        "gamma": solver.lr_decay or 1.0,
        "iter_interval": solver.lr_decay_interval,
    }
    if arguments.get("iter_interval") == 0:
        arguments["iter_interval"] = 1
    scheduler = getattr(schedulers, f"{kind or 'Exponential'}Scheduler")(rate, **arguments)
    if solver.lr_warmup_scheduler_type != "Linear":
        return scheduler
    warmup = solver.linear_warmup_scheduler_param.warmup_iter
    return schedulers.LinearWarmupScheduler(scheduler, warmup)


def _sink(values: Any, **options: Any) -> Variable | None:
    return functions.sink(*(value.variable for value in values), **options) if values else None


class _User:
    """What optimisers, monitors and executors share. Variables are the network's `Value`s."""

    def __init__(self, proto: Any, info: SimpleNamespace) -> None:
        self.proto, self.name = proto, proto.name
        self.network = self._named(info.networks, proto.network_name)
        self._values = self.network.variables | self.network.parameters
        self.dataset_assign = {self._value(e): e.data_name for e in proto.data_variable}
        self.generator_assign = {self._value(e): generator(e) for e in proto.generator_variable}
        self.loss_variables = [self._value(e) for e in getattr(proto, "loss_variable", ())]
        self.data_iterators = {
            name: self._named(info.datasets, name).data_iterator
            for name in getattr(proto, "dataset_name", ())
        }
        self.parameter_learning_rate_multipliers = {
            value: entry.learning_rate_multiplier
            for entry in getattr(proto, "parameter_variable", ())
            for value in self._matching(entry.variable_name)
        }

    def _named(self, known: dict[str, Any], name: str) -> Any:
        if name not in known:
            raise DataError(f"{self.name!r} refers to {name!r}, which the file does not have")
        return known[name]

    def _value(self, entry: Any) -> Value:
        return self._named(self._values, entry.variable_name)

    def _matching(self, name: str) -> list[Value]:
        """A name with `{loop}` in it stands for those of all the turns."""
        if name in self._values:
            return [self._values[name]]
        pattern = r"\[\d+\]".join(map(re.escape, re.split(r"\{[^}]*\}", name))) + r"(_.*\[\d+\])?"
        found = [value for key, value in self._values.items() if re.fullmatch(pattern, key)]
        return found or [self._named(self._values, name)]


class Optimizer(_User):
    def __init__(self, proto: Any, info: SimpleNamespace, states: _files.States) -> None:
        super().__init__(proto, info)
        settings = proto.solver
        self.comm, self.order, self.update_interval = None, proto.order, proto.update_interval or 1
        self.start_iter, self.end_iter = proto.start_iter, proto.end_iter
        self.weight_decay, self.lr_decay = settings.weight_decay, settings.lr_decay or 1.0
        self.lr_decay_interval = settings.lr_decay_interval or 1
        kind = {"SGD": "Sgd"}.get(settings.type, settings.type)
        if _schema.arguments(settings) is None or not hasattr(solvers, kind):
            raise UnsupportedError(f"kroton has no solver {settings.type!r}")
        self.solver = getattr(solvers, kind)(**_schema.get_arguments(settings))
        self.scheduler = _scheduler(settings, self.solver.learning_rate())
        rates = self.parameter_learning_rate_multipliers
        for value in (value for value, rate in rates.items() if rate <= 0):
            value.variable.need_grad = False
        trained = {value.name: value.variable for value, rate in rates.items() if rate > 0}
        self.solver.set_parameters(trained)
        self.parameters = dict(sorted(trained.items()))
        if states:
            held = self.solver.get_states()
            for name in held.keys() & states.keys():
                held[name].t, arrays = states[name]
                held[name].pstate = {k: Variable.from_numpy_array(v) for k, v in arrays.items()}
            self.solver.set_states(held)
        losses = self.loss_variables
        for value in losses:
            value.variable.grad.fill(1 / value.variable.size)
        self.target = (
            losses[0].variable if len(losses) == 1 else _sink(losses, one_input_grad=False)
        )


class Monitor(_User):
    def __init__(self, proto: Any, info: SimpleNamespace) -> None:
        super().__init__(proto, info)
        self.monitor_variables = [self._value(entry) for entry in proto.monitor_variable]
        self.target = _sink(self.monitor_variables)


class Executor(_User):
    def __init__(self, proto: Any, info: SimpleNamespace) -> None:
        super().__init__(proto, info)
        self.num_evaluations = proto.num_evaluations or 1
        self.repeat_evaluation_type = proto.repeat_evaluation_type
        self.need_back_propagation = proto.need_back_propagation
        self.no_image_normalization = proto.no_image_normalization
        self.output_assign = {self._value(e): [e.type, e.data_name] for e in proto.output_variable}
        self.parameters = {value: value.name for value in self.parameter_learning_rate_multipliers}
        self.forward_target = _sink(self.output_assign)
        self.backward_target = _sink(self.loss_variables)


def _context(proto: Any, asked: str | None) -> Context:
    if asked:
        name, _, device = asked.partition(":")
        return get_extension_context(name, device_id=device or "0")
    stored = proto.global_config.default_context
    return Context(stored.backends or None, stored.array_class, stored.device_id or "0")


def load(
    filenames: Any,
    prepare_data_iterator: bool | None = True,
    batch_size: int | None = None,
    exclude_parameter: bool = False,
    parameter_only: bool = False,
    extension: str = ".nntxt",
    context: str | None = None,
) -> SimpleNamespace:
    """Give `networks`, `datasets`, `optimizers`, `monitors` and `executors`, each by name.

    Parameters change only once all of these have been built.
    """
    contents = _files.read(filenames, extension)
    source = ", ".join(map(_io.label, filenames if isinstance(filenames, list) else [filenames]))
    proto = _files.Contents().message() if parameter_only else contents.message()
    stored = {} if exclude_parameter else contents.parameters
    check(stored, source)
    params = {k: Variable.from_numpy_array(v, need_grad=on) for k, (v, on) in stored.items()}
    params |= parameter.get_parameters(grad_only=False)

    info = SimpleNamespace(proto=proto, batch_size=batch_size, renamed_variables={})
    info.default_context = _context(proto, context)
    info.global_config = SimpleNamespace(default_context=info.default_context)
    training = proto.training_config
    if proto.HasField("training_config"):
        info.training_config = training
        training.monitor_interval = training.monitor_interval or 10
    prepare = training.max_epoch > 0 if prepare_data_iterator is None else prepare_data_iterator
    info.datasets = {d.name: _dataset(d, i, prepare) for i, d in enumerate(proto.dataset)}
    info.networks = {network.name: Network(network) for network in proto.network}
    rng = np.random.RandomState(0)
    for network in info.networks.values():
        network.build(params, batch_size, rng)
    info.optimizers = {
        o.name: Optimizer(o, info, contents.states.get(o.name, {})) for o in proto.optimizer
    }
    info.monitors = {monitor.name: Monitor(monitor, info) for monitor in proto.monitor}
    info.executors = {executor.name: Executor(executor, info) for executor in proto.executor}

    if proto.HasField("global_config"):
        set_default_context(info.default_context)
    for name, variable in params.items():
        parameter.set_parameter(name, variable)
    assign(stored, source)
    return info

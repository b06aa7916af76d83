"""Write networks, with what trains and runs them, as `.nnp`, `.nntxt` or `.protobuf`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kroton.errors import DataError

from .. import _files, _io, _schema, parameter
from ..logger import logger
from ..parameter import arrays_of
from ._describing import describe, with_any_batch
from ._network import Network

__all__ = ["create_proto", "save"]

Entry = Mapping[str, Any]


def _given(entry: Entry, names: str) -> dict[str, Any]:
    return {name: entry[name] for name in names.split() if entry.get(name) is not None}


def _among(name: str, known: Any, what: str) -> str:
    if name not in known:
        raise DataError(
            f"there is no {what} {name!r}, only {', '.join(map(repr, known)) or 'none'}"
        )
    return name


def _states(solver: Any) -> _files.States:
    return {
        name: (int(state.t), {key: v.data.get_data("r") for key, v in state.pstate.items()})
        for name, state in solver.get_states().items()
    }


def _add_user(into: Any, entry: Entry, networks: dict[str, Network]) -> tuple[Any, Any]:
    """Begin an optimiser, a monitor or an executor. Gives its message and its network."""
    proto = into.add(name=entry["name"], network_name=entry["network"] if networks else "None")
    for name in entry.get("generator_variables", ()):
        proto.generator_variable.add(variable_name=name, type="Constant")
    for name, data in entry.get("data_variables", {}).items():
        proto.data_variable.add(variable_name=name, data_name=data)
    return proto, networks[_among(entry["network"], networks, "network")] if networks else None


def _datasets(entry: Entry, whole: Any) -> list[str]:
    wanted, known = entry.get("dataset") or [], [dataset.name for dataset in whole.dataset]
    if isinstance(wanted, str):
        return [wanted] if wanted in known else []
    return [_among(name, known, "dataset") for name in wanted]


def _add_optimizer(whole: Any, entry: Entry, networks: dict[str, Network], states: bool) -> None:
    (proto, network), solver = _add_user(whole.optimizer, entry, networks), entry["solver"]
    proto.dataset_name[:] = _datasets(entry, whole)
    proto.update_interval = entry.get("update_interval", 1)
    proto.solver.type = solver.name
    for name, value in _given(entry, "weight_decay lr_decay lr_decay_interval").items():
        setattr(proto.solver, name, value)
    _schema.set_arguments(proto.solver, solver.info)
    for name in entry.get("loss_variables", network.outputs) if network else ():
        proto.loss_variable.add(variable_name=name)
    trained = solver.get_parameters()
    for name in network.parameters if network else parameter.get_parameters():
        rate = float(name in trained)
        proto.parameter_variable.add(variable_name=name, learning_rate_multiplier=rate)
    if states:
        _files.add_states(proto, _states(solver))


def _add_monitor(whole: Any, entry: Entry, networks: dict[str, Network]) -> None:
    _among(entry["network"], networks, "network")
    proto, network = _add_user(whole.monitor, entry, networks)
    proto.dataset_name[:] = _datasets(entry, whole)
    for name in entry.get("monitor_variables", network.outputs):
        proto.monitor_variable.add(variable_name=name, type="Error")


def _add_executor(whole: Any, entry: Entry, networks: dict[str, Network]) -> None:
    _among(entry["network"], networks, "network")
    proto, network = _add_user(whole.executor, entry, networks)
    options = "no_image_normalization num_evaluations repeat_evaluation_type need_back_propagation"
    for name, value in _given(entry, options).items():
        setattr(proto, name, value)
    for into, names in (
        (proto.data_variable, entry.get("data", network.inputs)),
        (proto.output_variable, entry.get("output", network.outputs)),
    ):
        for name in names:
            _among(name, network.variables, f"variable of {network.name!r} named")
            into.add(variable_name=name, data_name=entry.get("remp", {}).get(name, name))
    for name in network.parameters:
        proto.parameter_variable.add(variable_name=name)


def create_proto(
    contents: Entry,
    include_params: bool = False,
    variable_batch_size: bool = True,
    save_solver_in_proto: bool = False,
    parameters: Entry | None = None,
) -> Any:
    """The message for `contents`, which lists `networks`, `executors` and so on by name."""
    whole = _schema.message("NNablaProtoBuf")()
    params = {**parameter.get_parameters(grad_only=False), **(parameters or {})}
    if "global_config" in contents:
        context, proto = contents["global_config"]["default_context"], whole.global_config
        proto.default_context.backends[:] = context.backend
        proto.default_context.array_class = context.array_class
        proto.default_context.device_id = context.device_id
    training = contents.get("training_config", {})
    for name, value in _given(training, "max_epoch iter_per_epoch save_best").items():
        setattr(whole.training_config, name, value)
    for entry in contents.get("networks", ()):
        names = {**entry.get("names", {}), **entry["outputs"]}
        network = describe(entry["name"], list(entry["outputs"].values()), names, params)
        network.batch_size = entry["batch_size"]
        if variable_batch_size:
            network = with_any_batch(network, list(names), entry["batch_size"], params)
        whole.network.append(network)
    networks = {network.name: Network(network) for network in whole.network}
    for entry in contents.get("datasets", ()):
        options = _given(entry, "name uri cache_dir shuffle batch_size no_image_normalization")
        whole.dataset.add(variable=entry.get("variables"), **options)
    for entry in contents.get("optimizers", ()):
        _add_optimizer(whole, entry, networks, save_solver_in_proto)
    for entry in contents.get("monitors", ()):
        _add_monitor(whole, entry, networks)
    for entry in contents.get("executors", ()):
        _add_executor(whole, entry, networks)
    if include_params:
        _files.add_parameters(whole, arrays_of(parameters))
    return whole


def _state_members(optimizers: list[Entry], extension: str) -> dict[str, bytes]:
    if extension == ".h5":
        return {
            f"{entry['name']}_{entry['solver'].name}_optimizer.h5.optimizer": _files.encode_states(
                _states(entry["solver"]), extension
            )
            for entry in optimizers
        }
    whole = _schema.message("NNablaProtoBuf")()
    for entry in optimizers:
        proto = whole.optimizer.add(name=entry["name"], solver={"type": entry["solver"].name})
        _files.add_states(proto, _states(entry["solver"]))
    return {"optimizer.protobuf.optimizer": whole.SerializeToString()}


def save(
    filename: Any,
    contents: Entry,
    include_params: bool = False,
    variable_batch_size: bool = True,
    extension: str = ".nnp",
    parameters: Entry | None = None,
    parameter_format: str = ".h5",
    include_solver_state: bool = False,
    solver_state_format: str = ".h5",
) -> None:
    """Write `contents`. An `.nnp` always holds the `parameters`, by default the current ones."""
    extension = _files.format_of(filename, extension, (".nnp", ".protobuf", *_files.TEXT))
    inline = extension != ".nnp"
    with_params, with_states = inline and include_params, inline and include_solver_state
    whole = create_proto(contents, with_params, variable_batch_size, with_states, parameters)
    data = _files.as_binary(whole) if extension == ".protobuf" else _files.as_text(whole)
    if not inline:
        kind = _files.format_of(f"parameter{parameter_format}", None)
        encoded = _files.encode_parameters(arrays_of(parameters), kind)
        members = {"network.nntxt": data, f"parameter{kind}": encoded}
        if include_solver_state:
            if "optimizers" not in contents:
                raise KeyError("include_solver_state needs 'optimizers' among the contents")
            kind = _files.format_of(f"optimizer{solver_state_format}", None)
            members |= _state_members(contents["optimizers"], kind)
        data = _files.encode_archive(members)
    _io.write(filename, data)
    logger.info("Model file is saved as (%s): %s", extension, _io.label(filename))

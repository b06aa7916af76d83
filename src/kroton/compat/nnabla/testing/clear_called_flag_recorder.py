"""Record which arrays are cleared once each function of a pass has run."""

from typing import Any

from ..callback import after_clearing

Flags = list[list[list[bool]]]  # For each function and variable: are data and gradient cleared?

_inputs: Flags = []
_outputs: Flags = []


def _record(function: Any) -> None:
    for flags, variables in ((_inputs, function.inputs), (_outputs, function.outputs)):
        flags.append([[x.data.clear_called, x.grad.clear_called] for x in variables])


def activate_clear_called_flag_recorder() -> None:
    after_clearing.set(__name__, _record)


def deactivate_clear_called_flag_recorder() -> None:
    after_clearing.unset(__name__)
    _inputs.clear()
    _outputs.clear()


def get_input_clear_called_flags() -> Flags:
    return list(_inputs)


def get_output_clear_called_flags() -> Flags:
    return list(_outputs)

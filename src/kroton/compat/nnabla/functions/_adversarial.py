"""The noise of virtual adversarial training, whose backward pass writes into an input."""

from __future__ import annotations

from typing import Any

from .._declare import require
from .._python_function import PythonFunction
from ._common import axis_of
from ._reductions import sum


class VATNoise(PythonFunction):
    name = "VATNoise"

    def __init__(self, base_axis: int, eps: float) -> None:
        super().__init__()
        self.args: dict[str, Any] = {"base_axis": base_axis, "eps": eps}

    def min_outputs(self) -> int:
        return 1

    def setup_impl(self, inputs: list[Any], outputs: list[Any]) -> None:
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs: list[Any], outputs: list[Any]) -> None:
        x = inputs[0].data
        axes = range(axis_of(x, self.args["base_axis"]), x.ndim)
        outputs[0].data.copy_from(x * self.args["eps"] / (sum(x * x, axes, True) + 1e-8) ** 0.5)

    def backward_impl(self, inputs: list[Any], outputs: list[Any], *flags: Any) -> None:
        inputs[1].data.copy_from(outputs[0].grad * self.args["eps"])


def vat_noise(
    x: Any, w: Any, base_axis: int = 1, eps: float = 1.0, n_outputs: int = -1, outputs: Any = None
) -> Any:
    """Each sample of `x` at the length `eps`. Backward stores `eps` times its gradient in `w`."""
    require(x.shape == w.shape, f"VATNoise needs equal shapes, not {x.shape} and {w.shape}")
    return VATNoise(base_axis, eps)(x, w, n_outputs=n_outputs, outputs=outputs)

"""``llama_decode`` with dense weights in int8, and inputs that are rounded to it at each call."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from . import llama_decode
from ._common import Problem, Step
from .llama_decode import Sizes

LEFT_OUT = ("torch-compile",)  # It cannot trace the packed weights.

exported = llama_decode.exported


def make(s: Sizes) -> Problem[Sizes]:
    return replace(llama_decode.make(s), rtol=0.3)


def native(problem: Problem[Sizes]) -> Step:
    return llama_decode.native(problem, "int8")


def torch(problem: Problem[Sizes], compiled: bool) -> Step:
    from . import _torch as nn

    model = nn.in_int8(llama_decode.torch_model(problem), ["embedding"])
    return problem.inference_step(nn.predictor(model, compiled))


def onnxruntime(problem: Problem[Sizes], model: Path) -> Step:
    from . import _onnxruntime as nn

    return llama_decode.onnxruntime(problem, nn.quantized(model))

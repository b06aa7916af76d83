"""``bert_infer`` with dense weights in int8, and inputs that are rounded to it at each call."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from . import bert_infer
from ._common import Problem, Step
from .bert_infer import Sizes

LEFT_OUT = ("torch-compile",)  # It cannot trace the packed weights.

exported = bert_infer.exported


def make(s: Sizes) -> Problem[Sizes]:
    return replace(bert_infer.make(s), rtol=0.3)


def native(problem: Problem[Sizes]) -> Step:
    return bert_infer.native(problem, "int8")


def torch(problem: Problem[Sizes], compiled: bool) -> Step:
    from . import _torch as nn

    model = nn.in_int8(bert_infer.exported(problem)[0])
    return problem.inference_step(nn.predictor(model, compiled))


def onnxruntime(problem: Problem[Sizes], model: Path) -> Step:
    from . import _onnxruntime as nn

    return bert_infer.onnxruntime(problem, nn.quantized(model))

"""``bert_infer`` with products in bfloat16. ONNX Runtime has none for x86 processors."""

from __future__ import annotations

from dataclasses import replace

from . import bert_infer
from ._common import Problem, Step
from .bert_infer import Sizes


def make(s: Sizes) -> Problem[Sizes]:
    return replace(bert_infer.make(s), rtol=0.1)


def native(problem: Problem[Sizes]) -> Step:
    return bert_infer.native(problem, "bfloat16")


def torch(problem: Problem[Sizes], compiled: bool) -> Step:
    import torch

    from . import _torch as nn

    model = bert_infer.exported(problem)[0].to(torch.bfloat16)
    return problem.inference_step(nn.predictor(model, compiled))

"""``llama_decode`` with products in bfloat16. ONNX Runtime has none for x86 processors."""

from __future__ import annotations

from dataclasses import replace

from . import llama_decode
from ._common import Problem, Step
from .llama_decode import Sizes


def make(s: Sizes) -> Problem[Sizes]:
    return replace(llama_decode.make(s), rtol=0.1)


def native(problem: Problem[Sizes]) -> Step:
    return llama_decode.native(problem, "bfloat16")


def torch(problem: Problem[Sizes], compiled: bool) -> Step:
    import torch

    from . import _torch as nn

    model = llama_decode.torch_model(problem, torch.bfloat16)
    return problem.inference_step(nn.predictor(model, compiled))

"""The routines of attention, which read their operands in place, through any strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.steps import View
from kroton.compiler.plan.target import AddRoutine
from kroton.targets.cpu.attention.backward import add_backward
from kroton.targets.cpu.attention.decoding import add_decoding, suits_decoding
from kroton.targets.cpu.attention.forward import add_forward
from kroton.targets.cpu.attention.steps import Problem
from kroton.transforms.attention.primitives import Attention, AttentionGradient


def _add_attention(
    builder: StepBuilder, op: Attention, operands: Sequence[View], results: Sequence[Any]
) -> None:
    problem, (out, statistics) = Problem.of(builder, op, operands), results
    # A gradient must find the very scores that the statistics came from, and these round otherwise.
    if statistics is None and suits_decoding(builder, problem):
        add_decoding(builder, problem, out)
    else:
        add_forward(builder, problem, out, statistics)


ROUTINES: dict[type, AddRoutine] = {Attention: _add_attention, AttentionGradient: add_backward}

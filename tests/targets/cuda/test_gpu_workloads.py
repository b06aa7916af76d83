"""The benchmark's workloads, small, must give the CPU's results with no step on the host."""

import importlib
import json
import sys
from unittest import mock

import numpy as np
import pytest

import kroton as kt
from folders import ROOT
from kroton.compiler.program.host import RunNode
from kroton.targets.cuda import parts
from theano_dialect import _theano_dialect  # noqa: F401

with mock.patch.object(sys, "path", [str(ROOT / "benchmarks"), *sys.path]):
    workloads = importlib.import_module("workloads")

SIZES = json.loads((ROOT / "benchmarks/tiny-sizes.json").read_text())


def three_steps(name, device):
    module = importlib.import_module(f"workloads.{name}")
    problem = module.make(module.Sizes(**SIZES[name]))
    with kt.config.change(device=device, theano_float="float32"):
        step = module.theano(problem)
        return [[step(i), *problem.gradients] for i in range(3)]


@pytest.mark.parametrize("name", workloads.FOR_THEANO)
def test_workload(name, gpu, compile_all, monkeypatch):
    monkeypatch.setattr(parts, "_LARGE", 64)  # So that they use vector loads, as at full size.
    with mock.patch.object(RunNode, "__call__", side_effect=AssertionError("a step on the host")):
        found = three_steps(name, "cuda")
    for ours, theirs in zip(found, three_steps(name, "cpu"), strict=True):
        for a, b in zip(ours, theirs, strict=True):
            assert np.linalg.norm(a - b) <= 1e-4 * np.linalg.norm(b)
    # Its decoder's hoisted work can fail, so the host looks at whether the loop takes any step.
    segments = 2 if name == "attention_gru" else 1
    assert not gpu or gpu.events["graphs"] == 3 * segments
    compile_all()

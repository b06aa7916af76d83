"""Run the comparisons with PyTorch itself, and store its results for the runs that lack it.

Use a Python that has PyTorch, kroton and the `test` extra. Nothing is stored unless all pass.
"""

import importlib
import os
import sys
from pathlib import Path

import pytest
from safetensors.numpy import save_file


def main():
    os.environ["KROTON_RECORD_PYTORCH"] = "1"
    modules = sorted(Path(__file__).parent.rglob("test_*.py"))
    comparing = [str(path) for path in modules if "pytorch_values" in path.read_text("utf-8")]
    if status := pytest.main(["-q", "-k", "torch", *comparing]):
        sys.exit(status)
    values = importlib.import_module("pytorch_values")
    save_file(values.stored(), values.FILE, {"torch": str(values.torch.__version__)})


if __name__ == "__main__":
    main()

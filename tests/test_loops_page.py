"""The examples in docs/loops.md run."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "loops.md"


def test_the_native_examples():
    failed, attempted = doctest.testfile(str(PAGE), module_relative=False)
    assert attempted and not failed


def test_the_theano_example():
    (code,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=240)
    assert run.returncode == 0, run.stderr

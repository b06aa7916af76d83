"""The examples in the README and in the manual run."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def printed_by_example(number):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    return float(subprocess.check_output([sys.executable, "-c", examples[number]], timeout=240))


def test_the_readme_model_learns():
    assert printed_by_example(0) > 0.95


def test_the_readme_runs_theano_code():
    assert printed_by_example(1) == 0.75


@pytest.mark.parametrize("page", ["api.md", "debugging.md", "linalg.md"])
def test_a_page(page):
    failed, attempted = doctest.testfile(
        str(ROOT / "docs" / page), module_relative=False, optionflags=doctest.ELLIPSIS
    )
    assert attempted and not failed

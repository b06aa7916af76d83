"""Small programs, and what Python 2.7 printed with NumPy 1.11, SciPy 0.18 and scikit-learn 0.17.

Each file of `python2/` holds cases: `### name`, a program, `---`, and its output. To check the
outputs themselves, set LEGACY_PY2 to such a Python, with pandas 0.18.
"""

import os
import re
from pathlib import Path

import pytest

from launching import Folder

pytest.importorskip("fissix")

CASES = {
    f"{file.stem}_{name}": (program, printed)
    for file in sorted(Path(__file__).with_name("python2").glob("*.txt"))
    for name, program, printed in re.findall(
        r"(?ms)^### (\w+)\n(.*?)^---\n(.*?)(?=^###|\Z)", file.read_text("utf-8")
    )
}
RUN_ALL = """
    import sys, traceback
    for name in sys.argv[1:]:
        print "###", name
        try:
            __import__(name)
        except Exception:
            traceback.print_exc(file=sys.stdout)
"""


def run_cases(folder, original):
    folder.write({f"{name}.py": "# coding: utf-8\n" + text for name, (text, _) in CASES.items()})
    folder.write({"run_all.py": RUN_ALL})
    if original:
        result = folder.python("run_all.py", *CASES, program=original)
    else:
        result = folder.kroton("run", "--py2", "run_all.py", *CASES)
    return dict(re.findall(r"(?ms)^### (\w+)\n(.*?)(?=^###|\Z)", result.stdout))


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    return run_cases(Folder(tmp_path_factory.mktemp("cases")), os.environ.get("LEGACY_PY2"))


@pytest.mark.parametrize("name", CASES)
def test_a_program_prints_what_it_did(outputs, name):
    assert outputs[name].strip("\n") == CASES[name][1].strip("\n")

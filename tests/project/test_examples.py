"""Every example runs with --quick and no other argument, and reports as the others do."""

import math
import re
import subprocess
import sys

import pytest

from folders import ROOT

EXAMPLES = ROOT / "examples"
TESTED_ELSEWHERE = {"chat", "g2p"}
NAMES = sorted({path.stem for path in EXAMPLES.glob("[!_]*.py")} - TESTED_ELSEWHERE)
# What an example says when this machine lacks its data, or PyMC, which needs Python 3.12.
ABSENT = ("fashion-mnist: no such directory", "cannot download ", "No module named 'pymc'")


def run_example(name, folder, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("name", NAMES)
def test_a_quick_run(name, tmp_path):
    done = run_example(name, tmp_path, "--quick")
    if done.returncode and any(cause in done.stderr for cause in ABSENT):
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    closing = re.fullmatch(r".+ (\S+) \(baseline, .+: (\S+)\)", done.stdout.splitlines()[-1])
    assert closing, done.stdout
    assert all(math.isfinite(float(number)) for number in closing.groups())
    pictures = re.findall(r"^saved (.+\.png)$", done.stdout, re.MULTILINE)
    assert sorted(pictures) == sorted(path.name for path in tmp_path.glob("*.png"))
    assert all((tmp_path / picture).read_bytes().startswith(b"\x89PNG") for picture in pictures)

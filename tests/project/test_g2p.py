"""The pronunciation example."""

import re
import subprocess
import sys

from folders import ROOT

EXAMPLE = ROOT / "examples" / "g2p.py"


def test_the_quick_run_learns_and_draws(tmp_path):
    picture = tmp_path / "attention.png"
    command = [sys.executable, EXAMPLE, "--quick", "--picture", picture]
    printed = subprocess.check_output(command, text=True, timeout=600)
    rate = re.fullmatch(r"word error rate (\d\.\d{3})", printed.splitlines()[-1])
    assert float(rate[1]) < 0.65
    assert picture.read_bytes().startswith(b"\x89PNG")

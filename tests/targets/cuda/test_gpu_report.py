"""The one command for a machine with a GPU leaves a report, however its parts end."""

import importlib
import sys
from unittest import mock

import pytest

from folders import ROOT

with mock.patch.object(sys, "path", [str(ROOT / "benchmarks"), *sys.path]):
    gpu_report = importlib.import_module("gpu_report")

pytestmark = pytest.mark.posix


def shell(title, script, share=1):
    return gpu_report.Part(title, share, lambda seconds: ["sh", "-c", script])


def test_a_part_that_hangs_or_fails_stops_no_other(tmp_path):
    path = tmp_path / "report.md"
    parts = [
        shell("Hangs", "trap '' INT; echo so far; sleep 300", share=0.005),
        shell("Fails", "echo the reason >&2; exit 3"),
        gpu_report.Part("Is missing", 1, lambda seconds: [str(tmp_path / "absent")]),
        shell("Passes", "head -c 1000000 /dev/zero | tr '\\0' x; echo the end"),
    ]
    gpu_report.run_parts(parts, 600, "# Heading", path)
    outcomes = ["ran out of time", "failed with status 3", "did not start", "passed"]
    report = path.read_text()
    for part, outcome in zip(parts, outcomes, strict=True):
        assert f"| {part.title} | {outcome}" in report
    assert all(f"{line}\n````" in report for line in ("so far", "the reason", "xthe end"))
    assert len(report) < 1.1 * gpu_report.LONGEST_OUTPUT


def test_the_report_is_there_while_a_part_runs(tmp_path):
    path = tmp_path / "report.md"
    reader = gpu_report.Part("Reads", 1, lambda seconds: ["cat", str(path)])
    gpu_report.run_parts([shell("First", "true"), reader, shell("Last", "true")], 600, "", path)
    for row in ("First | passed", "Reads | did not end", "Last | not reached"):
        assert row in reader.details

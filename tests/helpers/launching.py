"""Runs the `kroton` command in a folder of a test's own files."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import kroton


class Folder:
    def __init__(self, path):
        self.path = path

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def contents(self, name):
        return {p: p.is_file() and p.read_bytes() for p in (self.path / name).rglob("*")}

    def python(self, *arguments, program=sys.executable, stdin="", **variables):
        search_path = [str(Path(kroton.__file__).parents[1]), variables.pop("PYTHONPATH", "")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
        return subprocess.run(
            [program, *arguments],
            cwd=self.path,
            env=os.environ | variables,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def kroton(self, *arguments, **options):
        return self.python("-m", "kroton", *arguments, **options)

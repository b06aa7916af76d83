"""One build of the executor serves every Python, whichever version's headers made it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kroton
from support import python

PACKAGE = Path(kroton.__file__).parent
SOURCES = sorted(Path(__file__).parents[2].glob("src/kroton/runtime/executor/*.c"))  # In no wheel.
SCRIPT = """
    import gc, sys, numpy as np, kroton as kt

    w, x = kt.shared(np.zeros(2, "float32")), kt.vector()
    f = kt.function([x], [x[3]], updates={w: w + 1})

    def exercise():
        f([1, 2, 3, 4]), f(np.ones(4, "float32")), kt._executor.run_first(f._programs.loaded, ())
        w.storage.put(w.get_value())
        try:
            f([1])
        except IndexError:
            return
        raise AssertionError

    def references():
        for _ in range(300):
            exercise()
        gc.collect()
        return np.array([sys.getrefcount(x) for x in (None, True, False, NotImplemented, ())])

    print(kt.__file__, abs(references() - references()).max() < 100)
"""


def newest_headers():
    """Those of the newest Python, if the system or pyenv has one that is newer than this."""
    found = [*Path("/usr/include").glob("python3.*/Python.h")]
    found += Path.home().glob(".pyenv/versions/*/include/python3.*/Python.h")
    by_version = {x.parent.name.removeprefix("python3."): x.parent for x in found}
    newer = [int(v) for v in by_version if v.isdecimal() and int(v) > sys.version_info.minor]
    return by_version[str(max(newer))] if newer else pytest.skip("no newer Python is installed")


def test_no_format_takes_a_length():
    """The compiler refuses the macros that differ between versions, but cannot see into formats."""
    assert SOURCES
    assert not [path.name for path in SOURCES if re.search(r'"[^"\n]*#', path.read_text())]


@pytest.mark.posix
def test_an_executor_built_with_newer_headers_keeps_its_references(tmp_path):
    includes = [f"-I{path}" for path in (newest_headers(), np.get_include())]
    output = shutil.copytree(PACKAGE, tmp_path / "kroton") / "_executor.abi3.so"
    flags = ["-shared", "-fPIC", "-pthread", "-DPy_LIMITED_API=0x030B0000", *includes]
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    subprocess.run(["cc", *flags, *SOURCES, "-o", output], check=True)
    result = python(SCRIPT, PYTHONPATH=tmp_path)
    assert result.stdout == f"{output.with_name('__init__.py')} True\n", result.stderr

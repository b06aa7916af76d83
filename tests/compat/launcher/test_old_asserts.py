"""The assertions of old test files, which the launcher rewrites in pytest's place."""

import pytest

from kroton.compat.launcher.old_tests import OldCodeLoader
from kroton.compat.launcher.sources import compile_text

SOURCE = """
import weakref

def check(expected):
    held = set()
    watcher = weakref.ref(held)
    assert held == expected
    del held
    return watcher()
"""


def test_a_comparison_shows_its_operands_and_keeps_none_alive(tmp_path):
    path, names = tmp_path / "test_old.py", {}
    path.write_text(SOURCE)
    exec(OldCodeLoader("test_old", str(path), compile_text).get_code("test_old"), names)
    assert names["check"](set()) is None
    with pytest.raises(AssertionError, match=r"assert set\(\) == 3"):
        names["check"](3)

"""These tests need PyMC, and so Python 3.12. `make test-pymc` runs them."""

import importlib.util
import os

os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")  # The oracle would wait for a C compiler.

if importlib.util.find_spec("pymc") is None:
    collect_ignore_glob = ["test_*.py"]

"""The import hook, and what happens when theano is first imported."""

import importlib
import os
import subprocess
import sys

import pytest

import kroton.compat
import theano

INSTALL = "import kroton.compat; kroton.compat.install()\n"


@pytest.fixture
def python(tmp_path):
    """Run a script in a fresh interpreter, in an empty folder and with no flags of the user's."""

    def run(script, **variables):
        kept = {
            k: v for k, v in os.environ.items() if k not in ("THEANO_FLAGS", "KROTON_CACHE_DIR")
        }
        kept["THEANORC"] = str(tmp_path / "theanorc")
        command = [sys.executable, "-c", script]
        return subprocess.run(
            command, env=kept | variables, cwd=tmp_path, capture_output=True, text=True, timeout=120
        )

    return run


def test_installing_again_changes_nothing():
    before = list(sys.meta_path)
    kroton.compat.install()
    assert sys.meta_path == before
    assert importlib.import_module("theano") is theano is theano.theano
    assert theano.__version__ == "1.0.5"


def test_modules_have_only_their_theano_names():
    with pytest.raises(ImportError, match="install"):
        importlib.import_module("kroton.compat.theano")
    assert not [name for name in sys.modules if name.startswith("kroton.compat.theano")]
    assert theano.tensor.TensorType.__module__ == "theano.tensor.type"
    assert theano.tensor.elemwise is sys.modules["theano.tensor.elemwise"]


def test_a_missing_name_says_so():
    with pytest.raises(AttributeError, match=r"kroton does not provide theano\.tensor\.nothing"):
        _ = theano.tensor.nothing
    with pytest.raises(ImportError, match=r"kroton does not provide the module theano\.nothing"):
        importlib.import_module("theano.nothing")


def test_the_hook_wins_over_an_installed_theano_unless_it_is_late(python, tmp_path):
    (tmp_path / "theano").mkdir()
    (tmp_path / "theano" / "__init__.py").write_text("__version__ = 'original'")
    assert python(INSTALL + "import theano; print(theano.__version__)").stdout == "1.0.5\n"
    assert "already been imported" in python("import theano\n" + INSTALL).stderr


def test_the_import_is_lazy_and_adds_nothing_to_numpy(python):
    script = """
import sys, numpy
names = set(vars(numpy))
print("theano" in sys.modules)
import theano
print("scipy" in sys.modules, set(vars(numpy)) - names - {"random"})
"""
    assert python(INSTALL + script).stdout == "False\nFalse set()\n"


def test_flags_come_from_the_environment_and_then_the_file(python, tmp_path):
    (tmp_path / "theanorc").write_text(
        "[global]\nfloatX = float64\nmode = FAST_COMPILE\n[dnn.conv]\nalgo_fwd = time_once\n"
    )
    script = """
from theano import config, tensor
print(tensor.vector().dtype, config.mode, config.dnn.conv.algo_fwd, config.allow_gc)
print(config.blas.ldflags, kroton.config.cache_dir)
"""
    flags = "floatX=float32, allow_gc=False,blas.ldflags='-la,b',base_compiledir=built,,lib.cnmem=1"
    result = python(INSTALL + script, THEANO_FLAGS=flags)
    assert result.stdout == "float32 FAST_COMPILE time_once False\n-la,b built\n"
    assert not result.stderr
    result = python(INSTALL + script, THEANO_FLAGS=flags, KROTON_CACHE_DIR="own")
    assert result.stdout.endswith(" own\n")


@pytest.mark.parametrize(
    "flags, message, status",
    [
        ("flaotX=float32", "'flaotX', which is not one of Theano's flags", 0),
        ("floatX", "has no value", 0),
        ("device=cuda0", "will run on the CPU", 0),
        ("floatX=float8", "floatX cannot be 'float8'", 1),
        ("cast_policy=numpy", "cast_policy cannot be 'numpy'", 1),
    ],
)
def test_a_flag_that_cannot_be_followed_is_reported(python, flags, message, status):
    result = python(INSTALL + "import theano", THEANO_FLAGS=flags)
    assert message in result.stderr
    assert result.returncode == status

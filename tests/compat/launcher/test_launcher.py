"""The `kroton` commands that run other programs, and the shims that they install."""

import ast
import os
import signal
import sysconfig
import venv

import numpy as np
import pytest

from kroton.cli import main
from kroton.compat.launcher import old_pkg_resources
from kroton.compat.launcher.eras import is_current
from launching import Folder

# Each passes only with the shims. The key names the library that it needs.
SHIMS = {
    "collections": """
        from collections import Iterable, Mapping, MutableSequence, Sized, ValuesView
        import inspect, time, fractions
        assert isinstance([], Iterable) and time.clock() > 0 and fractions.gcd(4, -6) == -2
        assert inspect.getargspec(lambda a, b=1, **k: 0) == (["a", "b"], None, "k", (1,))
    """,
    "numpy": """
        import numpy as np
        from numpy import *
        from numpy.testing import Tester
        assert (np.int, np.float, np.complex) == (int, float, complex)
        assert (np.object, np.str) == (object, str)
        assert (np.string_, np.unicode_, np.float_) == (np.bytes_, np.str_, np.float64)
        assert np.cast["float32"](1).dtype == "float32" and np.asscalar(np.ones(1)) == 1
        assert product([2, 3]) == 6 and Inf > 0 and np.MachAr().eps == 2 ** -52
        assert np.in1d([[1], [2]], [2]).tolist() == [False, True] and callable(Tester().test)
        assert np.fromstring(np.arange(2.).tostring()).tolist() == [0, 1]
        square = np.arange(4).reshape((2, 2), order="fortran")
        assert square.tolist() == [[0, 2], [1, 3]] and square.ravel("Fortran")[1] == 1
        assert np.zeros((2, 3), order="fortran").flags.f_contiguous
        assert np.sort(np.array([(2,), (1,)], [("age", int)]), order="age")["age"][0] == 1
    """,
    "numpy.random": """
        import numpy as np
        half, rng = 4 / 2, np.random.RandomState(0)
        assert rng.uniform(0, 1, (half, 3)).shape == np.zeros((half, 3)).shape == (2, 3)
        assert len(np.linspace(0, 1, np.sqrt(9))) == len(rng.normal(size=6 / 2)) == 3
        x = np.arange(4).reshape(half, -1)
        index = [slice(None)] * 2
        index[1] = slice(None, None, -1)
        assert x[index].tolist() == [[1, 0], [3, 2]] and x[[0, None]].shape == (1, 2)
        x[index] += 1
        assert x[half - 1, :half / 2] == 3 and x[[1, 0]].tolist() == [[3, 4], [1, 2]]
        assert {0.5: "kept"}[1 / half] == "kept" and x[[[0], [1]]].shape == (2, 1, 2)
        assert range(2) + ["x"] == [0] + range(1, 2) + ["x"] == [0, 1, "x"]
        assert x[: np.ones(1).sum()].shape == (1, 2) and (x == None).shape == (2, 2)
        assert x != None and not (x == None or None != None) and (0 if x == None else 1)
        def whole():
            return [Ellipsis]
        assert x[whole()].shape == (2, 2) and int(np.ones(1)) == float(np.ones((1, 1))) == int("1")
        np.savez("ragged", rows=[[1], [1, 2]])
        assert np.load("ragged.npz")["rows"].tolist() == np.array([[1], [1, 2]]).tolist()
        assert np.vstack(row for row in x).shape == (2, 2) and np.array([1], copy=False) == 1
    """,
    "os": """
        import cgi, imp, pipes, pkg_resources
        assert pipes.quote("a b") == "'a b'" and cgi.escape("<") == "&lt;" and imp.reload
        assert pkg_resources.get_distribution("numpy").version >= "2"
    """,
    "joblib": """
        from joblib.pool import MemmapingPool
        from sklearn.externals.joblib import Memory
        assert Memory(cachedir="memory", verbose=0).cache(sorted)([2, 1]) == [1, 2]
    """,
    "scipy": """
        import scipy.signal
        from scipy.misc import comb, logsumexp
        assert comb(4, 2) == 6 and scipy.signal.hann(3)[1] == 1 and scipy.zeros(2).sum() == 0
    """,
    "PIL": """
        import numpy as np
        from scipy.misc import imread, imresize, imsave
        imsave("ramp.png", np.array([[0, .5, 2]]))
        import contextlib
        with contextlib.suppress(OSError):  # JPEG has no alpha, so the old file must stay.
            imsave("ramp.png", np.zeros((2, 2, 4)), "JPEG")
        assert imread("ramp.png").tolist() == [[0, 64, 255]]
        import Image, ImageOps
        assert ImageOps.mirror(Image.open("ramp.png")).getpixel((0, 0)) == 255
        assert imread("ramp.png", mode="RGB").shape == (1, 3, 3)
        sizes = [imresize(np.eye(4), size).shape for size in (50, 2., (3, 5))]
        assert sizes == [(2, 2), (8, 8), (3, 5)]
    """,
    "yaml": """
        import yaml
        yaml.add_constructor("!twice", lambda loader, node: 2 * node.value)
        assert yaml.load("a: !twice b") == {"a": "bb"} and list(yaml.load_all("1")) == [1]
    """,
    "h5py": """
        import h5py, numpy as np
        with h5py.File("model.h5") as file:
            file.attrs.update(name=b"dense", names=[b"a", b"bc"], text="\\xe9", size=3, none=[])
            assert file.attrs["none"].dtype.kind == "S"
            file["w"] = [1]
            assert file.attrs["name"] == b"dense" and file.attrs["names"].dtype == "S2"
            assert (file.attrs["text"], file.attrs["size"], file["w"].value) == ("\\xe9", 3, [1])
    """,
    "matplotlib": """
        import matplotlib.style
        assert "classic" in matplotlib.style.core.library
    """,
}

# A subscript that gets rewritten takes a script through the launcher's own loader.
either_way = pytest.mark.parametrize("rewritten", ["", "def unused(x): return x[1 / 2]\n"])
REPORT = """
import sys
print(sys.argv, sys.path[0], __name__, __doc__, globals().get("__file__"), __package__)
print(__spec__ and __spec__.name, "numpy" in sys.modules, len(sys.path), sys.stdin.read())
def fail():
    raise KeyError("gone")
fail()
"""


@pytest.fixture(scope="module")
def shimmed(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("shims"))
    folder.write({f"uses{i}.py": text for i, text in enumerate(SHIMS.values())})
    script = """
import sys, traceback
for i, name in enumerate(sys.argv[1:]):
    try:
        __import__(f"uses{i}"), print(name)
    except Exception:
        traceback.print_exc()
"""
    return folder.kroton("run", "-c", script, *SHIMS)


@pytest.mark.parametrize("library", SHIMS)
def test_old_names_and_habits_are_restored(shimmed, library):
    pytest.importorskip(library)
    assert library in shimmed.stdout.split(), shimmed.stderr


@either_way
@pytest.mark.parametrize("start", [["sub/../sub/main.py"], ["-u", "-m", "sub.main"], ["-c", None]])
def test_it_acts_like_python(folder, start, rewritten):
    source = '"Words."\n' + rewritten + REPORT
    folder.write({"sub/main.py": source})
    arguments = [*(word or source for word in start), "--py2", "-h", "a b"]
    ours = folder.kroton("run", *arguments, stdin="typed")
    plain = folder.python(*arguments, stdin="typed")
    assert (ours.stdout, ours.stderr, ours.returncode) == (plain.stdout, plain.stderr, 1)


INTERRUPTED = -signal.SIGINT if os.name == "posix" else 0xC000013A


@pytest.mark.parametrize(
    "ending, status",
    [("raise SystemExit(7)", 7), ("raise KeyboardInterrupt", INTERRUPTED), ("pass", 0)],
)
def test_the_exit_status_is_the_scripts(folder, ending, status):
    folder.write({"main.py": f"def unused(x): return x[1 / 2]\n{ending}"})
    assert folder.kroton("run", "main.py").returncode == status


def test_mistakes_are_explained(folder):
    folder.write({"old.py": "print 'old'"})
    assert "kroton run --py2" in folder.kroton("run", "old.py").stderr
    assert "would switch the drop-ins off" in folder.kroton("run", "-uI", "old.py").stderr
    assert folder.kroton("run", "absent.py").returncode == 2
    error = folder.kroton("run", "-c", "from theano.gradient import nothing").stderr
    assert error.endswith("ImportError: kroton does not provide theano.gradient.nothing\n")
    assert "hook.py" not in error


def test_children_inherit_it_and_the_users_startup_file_still_runs(folder):
    folder.write(
        {
            "own/sitecustomize.py": "import builtins; builtins.customised = True",
            "main.py": """
                import multiprocessing, subprocess, sys, numpy as np
                def work(n):
                    return len(np.zeros(n / 2, np.float))
                if __name__ == "__main__":
                    with multiprocessing.get_context("spawn").Pool(1) as pool:
                        print(pool.map(work, [4]), customised, flush=True)
                    child = "import theano; print(theano.__version__)"
                    subprocess.run([sys.executable, "-c", child])
            """,
        }
    )
    result = folder.kroton("run", "main.py", PYTHONPATH="own")
    assert (result.stdout, result.stderr) == ("[2] True\n1.0.5\n", "")


def pytest_summary(run, *arguments):
    """Python writes and reads bytecode, as it does by default."""
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": ""}
    return run(*arguments, "-m", "pytest", "-q", **variables).stdout


def test_cached_tests_of_plain_and_launched_runs_never_mix(folder):
    pytest.importorskip("fissix")
    folder.write(
        {
            "conftest.py": "import pytest\n@pytest.fixture\ndef half(): return 1 / 2",
            "helper.py": "half = 1 / 2",
            "test_old.py": """
                import numpy as np, helper
                def test_index(): assert np.eye(2)[[0, slice(1)]] == 1
                def test_division(half): assert 1 / 2 == half == helper.half == 0
            """,
        }
    )
    for _ in range(2):
        assert "1 failed, 1 passed" in pytest_summary(folder.kroton, "run")
        assert "2 failed" in pytest_summary(folder.python)
        assert "\n2 passed" in pytest_summary(folder.kroton, "run", "--py2")
    assert list(folder.path.glob("__pycache__/test_old*pytest*.pyc"))


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_failing_assertions_show_their_values(folder, mode):
    folder.write(
        {
            "pytest.ini": f"[pytest]\naddopts = --import-mode={mode}",
            "test_old.py": "import numpy as np\ndef test_it(): assert len(np.ones(6 / 2)) == 2 + 2",
            "test_new.py": "def test_it() -> None: assert len([int(0.5)]) == 2",
        }
    )
    report = pytest_summary(folder.kroton, "run")
    assert "assert 3 == 4" in report
    assert "where 1 = len([0])" in report


CURRENT = """
from __future__ import annotations
import dataclasses
from itertools import product
from numpy import *
import numpy as np, typing

@dataclasses.dataclass
class Options:
    shared: typing.ClassVar[float] = 1.0
    rates: list[float]

class Table(np.ndarray):
    def __getitem__(self, place):
        return np.interp(place, range(len(self)), np.asarray(self))

match np.ptp:
    case np.ptp:
        print(Options([]), Options.__annotations__, list(product("a", "b")))
rng, grown = np.random.RandomState(0), np.zeros(1)
grown.resize(2)
print(rng.permutation([0.5, 1.5]), rng.gamma(shape=2.5, size=2), np.split(np.ones(15), 15 / 6))
print(np.arange(2.0).view(Table)[1 / 2], np.ma.array([1, 2, 9], mask=[0, 0, 1]).ptp(), grown)
"""


@pytest.mark.parametrize("flags", [[], ["--py2"]])
def test_current_code_that_works_keeps_its_results(folder, flags):
    if flags:
        pytest.importorskip("fissix")
    folder.write({"main.py": CURRENT})
    plain, ours = folder.python("main.py"), folder.kroton("run", *flags, "main.py")
    assert (ours.stdout, ours.returncode) == (plain.stdout, 0), ours.stderr


@pytest.mark.parametrize(
    "source, current",
    [
        *[(text, True) for text in ("f''", "x: int", "1_000", "rb''", "x = ...", "f(*a, b)")],
        *[(text, True) for text in ("{*a}", "f(**a, **b)", "print(1, end='')", "\xe9 = 1")],
        ("def f():\n yield\n return 1", True),
        ("try: pass\nexcept* E: pass", True),
        *[(text, False) for text in ("x[..., 0]", "f(a, *b, c=1, **d)", "x = 1; a_b = br'_'")],
        ("def f():\n def g(): yield\n return 1", False),
        ("from __future__ import print_function\nprint(*a, end='')", False),
    ],
)
def test_syntax_that_python2_lacks_marks_current_code(source, current):
    assert is_current(ast.parse(source), source) == current


def test_h5py_changes_only_for_old_code(folder):
    h5py = pytest.importorskip("h5py")
    with h5py.File(folder.path / "d.h5", "w") as file:
        file.attrs.create("split", "train", dtype=h5py.string_dtype("ascii"))
        file.attrs["none"] = []
    reader = """
        import h5py
        def read():
            with h5py.File("d.h5") as file:
                values = file.attrs["split"], file.attrs.get("split"), dict(file.attrs)["split"]
                return file.mode, set(values), file.attrs["none"].dtype.kind
    """
    main = """
        import h5py, new, old
        with h5py.File("d.h5") as file:
            print(f"{file.mode} {file.attrs['split'] == 'train'}")
        print(new.read(), old.read())
    """
    folder.write({"old.py": reader, "new.py": reader.replace("():", "() -> 0:"), "main.py": main})
    current = "r True\n('r', {'train'}, 'f')"
    assert folder.python("main.py").stdout.startswith(current)
    assert folder.kroton("run", "main.py").stdout == current + " ('r+', {b'train'}, 'S')\n"
    shims_only = "from kroton.compat.launcher import shims; shims.install_shims(); import main"
    assert folder.python("-c", shims_only).stdout == current + " ('r+', {b'train'}, 'S')\n"


def test_the_convnet_drop_in_replaces_nothing_else_of_a_checkout(folder):
    folder.write(
        {
            "checkout/pylearn2/__init__.py": "",
            "checkout/pylearn2/sandbox/__init__.py": "own = True",
            "checkout/pylearn2/sandbox/cuda_convnet/__init__.py": "raise RuntimeError",
        }
    )
    script = """
import pylearn2.sandbox.cuda_convnet.filter_acts
print(hasattr(pylearn2.sandbox, "own"))
import pylearn2.models
"""
    assert folder.kroton("run", "-c", script, PYTHONPATH="checkout").stdout == "True\n"
    alone = folder.kroton("run", "-c", script)
    assert alone.stdout == "False\n"
    assert "put a checkout of Pylearn2 on PYTHONPATH" in alone.stderr


@pytest.mark.posix
def test_enable_and_disable_switch_one_environment(folder):
    venv.create(folder.path / "env", symlinks=True)
    options = {
        "program": str(folder.path / "env/bin/python"),
        "PYTHONPATH": sysconfig.get_path("purelib"),
    }
    probe = """
import sys, importlib.util, collections
found = bool(importlib.util.find_spec("theano"))
print(found, hasattr(collections, "Sized"), "numpy" in sys.modules)
"""
    for command, expected in [
        (["enable"], "True False False\n"),
        (["enable", "--shims"], "True True False\n"),
        (["disable"], "False False False\n"),
    ]:
        assert folder.kroton(*command, **options).returncode == 0
        assert folder.python("-c", probe, **options).stdout == expected
    assert "were not on" in folder.kroton("disable", **options).stdout


def test_an_environment_that_cannot_be_written_is_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path / "absent"))
    assert main(["enable"]) == 1
    assert "cannot write" in capsys.readouterr().err


def test_profile_doctor_and_cache(folder):
    own = {"KROTON_CACHE_DIR": str(folder.path / "cache")}
    script = "import kroton as kt; x = kt.vector(); kt.function([x], kt.tanh(x))([1])"
    assert "tanh" in folder.kroton("run", "--profile", "-c", script, **own).stderr
    assert " 0 entries" not in folder.kroton("cache", **own).stdout
    assert " 0 entries" in folder.kroton("cache", "clear", **own).stdout
    report = folder.kroton("doctor").stdout
    assert report.endswith("self-check passed\n") and "py2 (ready)" in report


def test_pytest_runs_when_python_may_write_bytecode(folder):
    folder.write({"test_one.py": "def test_one():\n    assert 1 + 1 == 2\n"})
    assert "1 passed" in pytest_summary(folder.kroton, "run")


def test_only_old_code_for_theano_has_numpy1s_scalars(folder):
    scaled = "import numpy as np\ndtype = (np.ones(2, 'float32') * np.sqrt(2.)).dtype\n"
    folder.write(
        {
            "old.py": scaled + "if 0: import theano",
            "new.py": scaled + "if f'': import theano",
            "unrelated.py": scaled,
            "main.py": "import old, new, unrelated; print(old.dtype, new.dtype, unrelated.dtype)",
        }
    )
    assert folder.kroton("run", "main.py").stdout == "float32 float64 float64\n"


def test_current_code_keeps_the_results_of_scipy_and_pandas(folder):
    pytest.importorskip("pandas")
    source = """
        import numpy as np, pandas as pd, scipy.sparse.linalg as linalg
        frame = pd.DataFrame({"sort": [1]})
        probe = eval(compile("lambda x: hasattr(x, 'append')", pd.__file__, "eval"))
        print(f"{linalg.LinearOperator((2, 2), matvec=np.abs).dtype}", frame.sort[0], probe(frame))
        print(hasattr(pd.DataFrame, "iteritems"), linalg.cg(np.eye(2), np.ones(2), np.zeros(2)))
    """
    folder.write({"main.py": source})
    plain = folder.python("main.py")
    assert (folder.kroton("run", "main.py").stdout, plain.returncode) == (plain.stdout, 0)


def test_pkg_resources_is_served_if_it_is_missing():
    assert old_pkg_resources.require("numpy>=1")[0].version == np.__version__
    assert old_pkg_resources.resource_filename("numpy", "__init__.py") == np.__file__
    with pytest.raises(old_pkg_resources.DistributionNotFound):
        old_pkg_resources.get_distribution("no-such-distribution")


def test_fuel_keeps_a_batch_float32_beside_a_python_2_programs_scalar(folder):
    pytest.importorskip("fissix")
    folder.write(
        {
            "libraries/fuel/__init__.py": "",
            "libraries/fuel/scaling.py": "import fuel\ndef scaled(x, by): return x * by",
            "paper/main.py": """
                import numpy as np
                from fuel.scaling import scaled
                x = np.ones(3, "float32")
                print scaled(x, 1. / np.sqrt(x.mean())).dtype
            """,
        }
    )
    libraries = str(folder.path / "libraries")
    run = folder.kroton("run", "--py2", "paper/main.py", PYTHONPATH=libraries)
    assert run.stdout == "float32\n", run.stderr

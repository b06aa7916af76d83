"""What libraries have removed since Theano's time. The text `module:name` is imported on demand."""

from __future__ import annotations

import collections.abc
import functools
import os
import time
from collections.abc import Callable
from typing import Any

_PACKAGE = __name__.rpartition(".")[0]


def same(module: str, names: str) -> dict[str, Any]:
    """Names that `module` has, from text such as "kept old=new"."""
    pairs = (entry.partition("=") for entry in names.split())
    return {old: f"{module}:{new or old}" for old, _, new in pairs}


def _decorator(function: Any = True, *_: Any) -> Any:
    return function if callable(function) else lambda decorated: decorated


_NUMPY = {
    **same(
        "numpy",
        """float_=float64 complex_=complex128 cfloat=complex128 longfloat=longdouble int0=intp
        singlecomplex=complex64 clongfloat=clongdouble longcomplex=clongdouble uint0=uintp
        string_=bytes_ bytes0=bytes_ unicode_=str_ str0=str_ bool8=bool_ object0=object_
        Inf=inf Infinity=inf infty=inf PINF=inf NaN=nan NAN=nan product=prod cumproduct=cumprod
        alltrue=all sometrue=any round_=round row_stack=vstack trapz=trapezoid mat=asmatrix
        rank=ndim""",
    ),
    **same(
        "numpy.exceptions",
        "AxisError ComplexWarning RankWarning TooHardError VisibleDeprecationWarning",
    ),
    **same(
        f"{_PACKAGE}.old_numpy",
        """MachAr alen asfarray asscalar cast find_common_type in1d issubclass_ issubsctype msort
        obj2sctype sctypes""",
    ),
    "NINF": -float("inf"),
    "NZERO": -0.0,
    "PZERO": 0.0,
    "typeDict": "numpy:sctypeDict",
}
_BUILTINS = {"complex": complex, "float": float, "int": int, "object": object, "str": str}
_IMAGES = same(f"{_PACKAGE}.old_images", "bytescale fromimage imread imresize imrotate imsave")
_IMAGES["toimage"] = f"{_PACKAGE}.old_images:toimage"
_MISC = _IMAGES | same("scipy.special", "comb factorial factorial2 logsumexp")
_TEST_MARKS = {"slow": _decorator, "setastest": _decorator, "skipif": "unittest:skipIf"}

NAMES: dict[str, dict[str, Any]] = {
    "base64": same("base64", "decodestring=decodebytes encodestring=encodebytes"),
    "cgi": same("html", "escape"),
    "collections": same("collections.abc", " ".join(collections.abc.__all__)),
    "configparser": same("configparser", "SafeConfigParser=ConfigParser"),
    "fractions": same(f"{_PACKAGE}.old_library", "gcd"),
    "inspect": same(f"{_PACKAGE}.old_library", "ArgSpec getargspec"),
    "time": {"clock": time.perf_counter if os.name == "nt" else time.process_time},
    "numpy": _NUMPY | _BUILTINS | {"unicode": str, "math": "math:", "warnings": "warnings:"},
    "numpy.testing": {
        "Tester": f"{_PACKAGE}.old_numpy:Tester",
        "dec": "numpy.testing.decorators:",
    },
    "scipy": {"misc": "scipy.misc:", "random": "numpy.random:"}
    | same(
        "numpy",
        """absolute arange argmax argmin argsort array asarray ceil concatenate cos cumsum diag dot
        e empty exp eye float32 float64 floor hstack inf int32 int64 isinf isnan linspace log log2
        log10 maximum mean minimum nan ndarray newaxis ones outer pi prod reshape shape sign sin
        sqrt std sum tanh tile transpose vstack where zeros""",
    )
    | same("numpy.random", "rand randn"),
    "scipy.integrate": same(
        "scipy.integrate", "cumtrapz=cumulative_trapezoid simps=simpson trapz=trapezoid"
    ),
    "scipy.linalg": same("numpy", "kron tri tril triu") | {"pinv2": "scipy.linalg:pinv"},
    "scipy.misc": _MISC,
    "scipy.ndimage": {"imread": _IMAGES["imread"]},
    "scipy.signal": same(
        "scipy.signal.windows",
        "bartlett blackman boxcar gaussian hamming hann hanning=hann kaiser triang tukey",
    ),
    "matplotlib.cm": {"get_cmap": "matplotlib.pyplot:get_cmap"},
    "matplotlib.style": {"core": "matplotlib.style.core:"},
    "PIL.Image": {"ANTIALIAS": "PIL.Image:LANCZOS"}
    | same("PIL.Image", "CUBIC=BICUBIC LINEAR=BILINEAR fromstring=frombytes"),
    "sklearn.externals": {"joblib": "joblib:", "six": "six:"},
}

# Modules that are served only if they are missing: those that they draw on, and their own names.
MODULES: dict[str, tuple[list[str], dict[str, Any]]] = {
    "imp": ([], same(f"{_PACKAGE}.old_library", "load_source") | same("importlib", "reload")),
    "matplotlib.style.core": (["matplotlib.style"], {}),
    "numpy.testing.decorators": ([], _TEST_MARKS),
    "numpy.testing.utils": (["numpy.testing"], {}),
    "scipy.misc": ([], {}),
    "sklearn.externals.joblib": (["joblib"], {}),
    "sklearn.externals.six": (["six"], {}),
    "sklearn.cross_validation": (
        [],
        same("sklearn.model_selection", "cross_val_score train_test_split"),
    ),
    "sklearn.grid_search": (
        [],
        same("sklearn.model_selection", "GridSearchCV ParameterGrid RandomizedSearchCV"),
    ),
}


def _repair_numpy(np: Any) -> None:
    """`fromstring` read binary data when it was given no separator."""
    parse = np.fromstring

    @functools.wraps(parse)
    def fromstring(
        string: Any, dtype: Any = float, count: int = -1, sep: str = "", **options: Any
    ) -> Any:
        if sep:
            return parse(string, dtype, count, sep=sep, **options)
        data = string.encode(errors="surrogateescape") if isinstance(string, str) else string
        return np.frombuffer(data, dtype, count, **options).copy()

    np.fromstring = fromstring


def _repair_unittest(unittest: Any) -> None:
    renamed = {
        "assert_": "assertTrue",
        "assertAlmostEquals": "assertAlmostEqual",
        "assertEquals": "assertEqual",
        "assertItemsEqual": "assertCountEqual",
        "assertNotEquals": "assertNotEqual",
        "assertRaisesRegexp": "assertRaisesRegex",
    }
    for old, new in renamed.items():
        if not hasattr(unittest.TestCase, old):
            setattr(unittest.TestCase, old, getattr(unittest.TestCase, new))


def _repair_sparse(sparse: Any) -> None:
    if not hasattr(sparse.spmatrix, "A"):
        sparse.spmatrix.A = property(lambda matrix: matrix.toarray())


# A repair serves every caller, so it may change only what is an error today, unless it asks
# `eras.caller_is_old`.
REPAIRS: dict[str, str | Callable[[Any], None]] = {
    "h5py": f"{_PACKAGE}.old_h5py:repair",
    "numpy": _repair_numpy,
    "scipy.sparse": _repair_sparse,
    "unittest": _repair_unittest,
    "yaml": f"{_PACKAGE}.old_yaml:repair",
}

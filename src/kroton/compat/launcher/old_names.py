"""The table of what libraries have removed or changed since Theano's time.

The text `module:name` is imported on demand.
"""

from __future__ import annotations

import collections.abc
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

_PACKAGE = __name__.rpartition(".")[0]


class Old(NamedTuple):
    """What one module had. Only a repair that asks `eras` may change what is not an error today."""

    # Its lost names.
    names: Mapping[str, Any] = {}
    # For a function or a method, its lost keywords, as in "old=new dropped=".
    keywords: Mapping[str, str] = {}
    # For a function or a method, the parameters that could be given by position.
    positions: Mapping[str, str] = {}
    # A function that is given the module, once it is imported.
    repair: str = ""
    # If the module itself may be missing: those that then supply its other names.
    beneath: tuple[str, ...] | None = None
    # What to tell someone whose program stops for want of it, or of something in it.
    remedy: str = ""


def same(module: str, names: str) -> dict[str, Any]:
    """Names that `module` has, from text such as "kept old=new"."""
    pairs = (entry.partition("=") for entry in names.split())
    return {old: f"{module}:{new or old}" for old, _, new in pairs}


def _own(module: str, names: str) -> dict[str, Any]:
    return same(f"{_PACKAGE}.{module}", names)


def _moved(*modules: str, **names: Any) -> Old:
    return Old(names, beneath=modules)


def _install(package: str) -> Old:
    return Old(remedy=f"run `pip install {package}`")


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
    **_own(
        "old_numpy",
        """MachAr alen asfarray asscalar cast find_common_type in1d issubclass_ issubsctype msort
        obj2sctype sctypes""",
    ),
    "NINF": -float("inf"),
    "NZERO": -0.0,
    "PZERO": 0.0,
    "typeDict": "numpy:sctypeDict",
}
_BUILTINS = {"complex": complex, "float": float, "int": int, "object": object, "str": str}
_IMAGES = _own("old_images", "bytescale fromimage imread imresize imrotate imsave toimage")
_TEST_MARKS = {"slow": _decorator, "setastest": _decorator, "skipif": "unittest:skipIf"}

_SCIPY = """absolute arange argmax argmin argsort array asarray ceil concatenate cos cumsum diag dot
    e empty exp eye float32 float64 floor hstack inf int32 int64 isinf isnan linspace log log2 log10
    maximum mean minimum nan ndarray newaxis ones outer pi prod reshape shape sign sin sqrt std sum
    tanh tile transpose vstack where zeros"""
_SOLVERS = ("bicg", "bicgstab", "cg", "cgs", "gmres", "lgmres", "minres", "qmr")
_SPLITTERS = """KFold LabelKFold LeaveOneLabelOut LeaveOneOut LeavePOut PredefinedSplit ShuffleSplit
    StratifiedKFold StratifiedShuffleSplit check_cv cross_val_predict cross_val_score"""
_BACKPORT = 'run `pip install {}`, or `pip install ".[py2]"` in your clone of kroton'

LIBRARIES: dict[str, Old] = {
    # The standard library
    "_ast": Old(same("ast", "Num Str")),
    "base64": Old(same("base64", "decodestring=decodebytes encodestring=encodebytes")),
    "cgi": Old(
        same("html", "escape") | same("urllib.parse", "parse_qs parse_qsl"),
        beneath=(),
        remedy=_BACKPORT.format("legacy-cgi"),
    ),
    "collections": Old(same("collections.abc", " ".join(collections.abc.__all__))),
    "configparser": Old(
        same("configparser", "SafeConfigParser=ConfigParser"),
        repair=f"{_PACKAGE}.old_library:repair_configparser",
    ),
    "distutils": Old(remedy=_BACKPORT.format("setuptools")),
    "fractions": Old(_own("old_library", "gcd")),
    "imghdr": Old(remedy=_BACKPORT.format("standard-imghdr")),
    "imp": Old(
        _own("old_library", "load_source") | same("importlib", "reload"),
        beneath=(),
        remedy=_BACKPORT.format("zombie-imp"),
    ),
    "inspect": Old(_own("old_library", "ArgSpec getargspec")),
    "pipes": Old(same("shlex", "quote"), beneath=(), remedy=_BACKPORT.format("standard-pipes")),
    "pkg_resources": Old(
        beneath=(f"{_PACKAGE}.old_pkg_resources",), remedy='run `pip install "setuptools<81"`'
    ),
    "time": Old({"clock": time.perf_counter if os.name == "nt" else time.process_time}),
    "unittest": Old(repair=f"{_PACKAGE}.old_library:repair_unittest"),
    # NumPy
    "numpy": Old(
        _NUMPY | _BUILTINS | {"unicode": str, "math": "math:", "warnings": "warnings:"},
        repair=f"{_PACKAGE}.old_numpy:repair",
    ),
    "numpy.testing": Old(_own("old_numpy", "Tester") | {"dec": "numpy.testing.decorators:"}),
    "numpy.testing.decorators": _moved(**_TEST_MARKS),
    "numpy.testing.utils": _moved("numpy.testing"),
    # SciPy
    "scipy": Old(
        {"misc": "scipy.misc:", "random": "numpy.random:"}
        | same("numpy", _SCIPY)
        | same("numpy.random", "rand randn")
    ),
    "scipy.integrate": Old(
        same("scipy.integrate", "cumtrapz=cumulative_trapezoid simps=simpson trapz=trapezoid")
    ),
    "scipy.linalg": Old(
        same("numpy", "kron tri tril triu") | same("scipy.linalg", "pinv2=pinv"),
        keywords={
            "eigh": "eigvals=subset_by_index turbo=",
            "eigvalsh": "eigvals=subset_by_index turbo=",
            "pinv": "cond=rtol rcond=rtol",
            "solve": "debug= sym_pos=",
        },
    ),
    "scipy.misc": Old(
        _IMAGES | same("scipy.special", "comb factorial factorial2 logsumexp"), beneath=()
    ),
    "scipy.ndimage": Old({"imread": _IMAGES["imread"]}),
    "scipy.signal": Old(
        same(
            "scipy.signal.windows",
            "bartlett blackman boxcar gaussian hamming hann hanning=hann kaiser triang tukey",
        )
    ),
    "scipy.sparse": Old(repair=f"{_PACKAGE}.old_scipy:repair_sparse"),
    "scipy.sparse.linalg": Old(
        keywords=dict.fromkeys(_SOLVERS, "restrt=restart tol=rtol xtype="),
        positions=dict.fromkeys(_SOLVERS, "A b x0 tol maxiter")
        | {"gmres": "A b x0 tol restart maxiter", "minres": "A b x0 shift tol maxiter"},
        repair=f"{_PACKAGE}.old_scipy:repair_operators",
    ),
    "scipy.stats": Old(
        _own("old_scipy", "itemfreq") | same("numpy", "nanmean nanmedian"),
        repair=f"{_PACKAGE}.old_scipy:repair_mode",
    ),
    "scipy.weave": Old(remedy="it ran only on Python 2, so its C code must be ported"),
    # scikit-learn and joblib
    "joblib": Old(keywords={"Memory.__init__": "bytes_limit= cachedir=location"}),
    "joblib.pool": Old(same("joblib.pool", "MemmapingPool=MemmappingPool")),
    "sklearn": Old(
        {name: f"sklearn.{name}:" for name in ("cross_validation", "grid_search")},
        remedy="run `pip install scikit-learn`",
    ),
    "sklearn.base": Old(repair=f"{_PACKAGE}.old_estimators:repair"),
    "sklearn.cross_validation": _moved(
        **_own("old_sklearn", _SPLITTERS), **same("sklearn.model_selection", "train_test_split")
    ),
    "sklearn.datasets": Old(_own("old_sklearn", "fetch_mldata")),
    "sklearn.externals": Old({"joblib": "joblib:", "six": "six:"}),
    "sklearn.externals.joblib": _moved("joblib"),
    "sklearn.externals.six": _moved("six"),
    "sklearn.grid_search": _moved(
        **_own("old_sklearn", "GridSearchCV RandomizedSearchCV"),
        **same("sklearn.model_selection", "ParameterGrid ParameterSampler"),
    ),
    "sklearn.lda": _moved(LDA="sklearn.discriminant_analysis:LinearDiscriminantAnalysis"),
    "sklearn.manifold": Old(keywords={"TSNE.__init__": "n_iter=max_iter"}),
    "sklearn.preprocessing": Old(keywords={"OneHotEncoder.__init__": "sparse=sparse_output"}),
    "sklearn.utils.linear_assignment_": _moved(**_own("old_scipy", "linear_assignment")),
    # pandas
    "pandas": Old(
        {"np": "numpy:"} | _own("old_pandas", "ewma rolling_mean rolling_std rolling_sum"),
        positions={
            "concat": "objs axis join",
            "read_csv": "filepath_or_buffer sep",
            "DataFrame.drop": "labels axis",
            "DataFrame.dropna": "axis how",
            "DataFrame.sort_values": "by axis ascending inplace",
            "DataFrame.to_csv": "path_or_buf sep",
            "DataFrame.to_hdf": "path_or_buf key",
            "Series.to_hdf": "path_or_buf key",
        },
        repair=f"{_PACKAGE}.old_pandas:repair",
    ),
    # Others
    "h5py": Old(repair=f"{_PACKAGE}.old_h5py:repair"),
    "matplotlib.cm": Old(same("matplotlib.pyplot", "get_cmap")),
    "matplotlib.style": Old({"core": "matplotlib.style.core:"}),
    "matplotlib.style.core": _moved("matplotlib.style"),
    "PIL": _install("pillow"),
    **{f"Image{part}": _moved(f"PIL.Image{part}") for part in ("", "Draw", "Filter", "Ops")},
    "PIL.Image": Old(
        same("PIL.Image", "ANTIALIAS=LANCZOS CUBIC=BICUBIC LINEAR=BILINEAR fromstring=frombytes")
    ),
    "yaml": Old(repair=f"{_PACKAGE}.old_yaml:repair", remedy="run `pip install PyYAML`"),
    # The libraries that were built on Theano
    "blocks": Old(remedy="put a checkout of mila-iqia/blocks on PYTHONPATH"),
    "fuel": _install("--no-deps fuel picklable-itertools"),
    "keras": _install("Keras==2.2.4"),
    "lasagne": _install("--no-deps Lasagne"),
    "pymc3": _install("--no-deps pymc3==3.8"),
}

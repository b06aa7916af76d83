"""The names, signatures and values of the Python Array API standard, version 2025.12."""

import inspect
from functools import partial

import numpy as np
import pytest

import kroton as kt
from kroton import errors
from op_tables.array_api_table import CASES
from support import assert_same, compile_for, differentiable, evaluate

UNARY = """abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh exp expm1 floor
    imag isfinite isinf isnan log log1p log2 log10 logical_not negative positive real reciprocal
    round sign signbit sin sinh sqrt square tan tanh trunc finfo iinfo matrix_transpose nonzero
    unique_all unique_counts unique_inverse unique_values linalg.det linalg.eig linalg.eigh
    linalg.eigvals linalg.eigvalsh linalg.inv linalg.matrix_transpose linalg.slogdet
    linalg.svdvals"""
BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    copysign divide equal floor_divide greater greater_equal hypot less less_equal logaddexp
    logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal pow remainder
    subtract matmul can_cast broadcast_arrays broadcast_shapes result_type tile linalg.matmul
    linalg.matrix_power linalg.outer linalg.solve"""
# Names; how many arguments only go by position; those that go either way; those that go by name.
SIGNATURES = [
    (UNARY, 1, "", ""),
    (BINARY, 2, "", ""),
    ("where moveaxis", 3, "", ""),
    ("arange", 1, "stop step", "dtype device"),
    ("asarray", 1, "", "dtype device copy"),
    ("empty ones zeros", 0, "shape", "dtype device"),
    ("empty_like ones_like zeros_like", 1, "", "dtype device"),
    ("eye", 2, "", "k dtype device"),
    ("from_dlpack", 1, "", "device copy"),
    ("full", 0, "shape fill_value", "dtype device"),
    ("full_like", 1, "fill_value", "dtype device"),
    ("linspace", 2, "num", "dtype device endpoint"),
    ("meshgrid", 2, "", "indexing"),
    ("tril triu", 1, "", "k"),
    ("astype", 2, "", "copy device"),
    ("isdtype", 0, "dtype kind", ""),
    ("clip", 1, "min max", ""),
    ("take take_along_axis repeat vecdot linalg.vecdot linalg.cross", 2, "", "axis"),
    ("tensordot linalg.tensordot", 2, "", "axes"),
    ("broadcast_to", 1, "shape", ""),
    ("concat flip stack unstack", 1, "", "axis"),
    ("expand_dims squeeze", 1, "axis", ""),
    ("permute_dims", 1, "axes", ""),
    ("reshape", 1, "shape", "copy"),
    ("roll", 1, "shift", "axis"),
    ("all any argmax argmin count_nonzero max mean min", 1, "", "axis keepdims"),
    ("searchsorted", 2, "", "side sorter"),
    ("isin", 2, "", "invert"),
    ("argsort sort", 1, "", "axis descending stable"),
    ("cumulative_prod cumulative_sum", 1, "", "axis dtype include_initial"),
    ("prod sum", 1, "", "axis dtype keepdims"),
    ("std var", 1, "", "axis correction keepdims"),
    ("diff", 1, "", "axis n prepend append"),
    ("linalg.cholesky", 1, "", "upper"),
    ("linalg.diagonal", 1, "", "offset"),
    ("linalg.matrix_norm", 1, "", "keepdims ord"),
    ("linalg.matrix_rank linalg.pinv", 1, "", "rtol"),
    ("linalg.qr", 1, "", "mode"),
    ("linalg.svd", 1, "", "full_matrices"),
    ("linalg.trace", 1, "", "offset dtype"),
    ("linalg.vector_norm", 1, "", "axis keepdims ord"),
    ("fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft", 1, "", "n axis norm"),
    ("fft.fftn fft.ifftn fft.rfftn fft.irfftn", 1, "", "s axes norm"),
    ("fft.fftfreq fft.rfftfreq", 1, "", "d dtype device"),
    ("fft.fftshift fft.ifftshift", 1, "", "axes"),
]
DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
    float32 float64 complex64 complex128"""
OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
ATTRIBUTES = """dtype device mT ndim shape size T to_device __abs__ __neg__ __pos__ __invert__
    __lt__ __le__ __gt__ __ge__ __getitem__ __array_namespace__"""


def test_every_function_takes_the_standards_arguments():
    for names, positional, either, named in SIGNATURES:
        for name in names.split():
            module, _, last = name.rpartition(".")
            owner = getattr(kt, module) if module else kt
            assert last in owner.__all__
            signature = inspect.signature(getattr(owner, last))
            leading, options = [None] * positional, dict.fromkeys(named.split())
            by_name = signature.bind(*leading, **{n: n for n in either.split()}, **options)
            by_position = signature.bind(*leading, *either.split(), **options)
            assert by_name.arguments == by_position.arguments, name


def test_constants_and_attributes():
    x = kt.matrix()
    assert_same(np.array([kt.e, kt.inf, kt.nan, kt.pi]), np.array([np.e, np.inf, np.nan, np.pi]))
    assert x[kt.newaxis].static_shape == (1, None, None)
    for name in DTYPES.split():
        assert kt.zeros(1, dtype=getattr(kt, name)).dtype == getattr(kt, name) == np.dtype(name)
    operators = [f"__{side}{name}__" for name in OPERATORS.split() for side in ("", "r")]
    assert all(hasattr(x, name) for name in ATTRIBUTES.split() + operators)
    assert (
        x.__array_namespace__() is x.__array_namespace__(api_version=kt.__array_api_version__) is kt
    )
    assert x.to_device(x.device) is x


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case, backend):
    case.check_values([(3, 2, 17), (0, 3, 2), (1, 1, 2)])


@pytest.mark.parametrize("case", differentiable(CASES), ids=str)
def test_derivatives(case):
    case.check_derivatives((2, 2, 3))


@pytest.mark.parametrize("name", ["unique_all", "unique_counts", "unique_inverse"])
def test_sets_keep_each_nan(name, backend):
    a = np.array([[2, np.nan, 0], [2, -1, np.nan]])
    want = getattr(np, name)(a)
    assert getattr(kt, name)(a)._fields == want._fields
    assert_same(evaluate(getattr(kt, name), [a]), want)


def test_special_values(backend):
    a = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1], "float32")
    for build in (
        lambda m, x: [m.signbit(x), m.signbit(x > 0), m.isin(x, x[1:4]), m.isin(x, x[:0])],
        lambda m, x: m.nextafter(x, 2),
    ):
        assert_same(evaluate(partial(build, kt), [a]), build(np, a), tolerance=0)


def test_creation():
    assert_same(kt.from_dlpack(np.arange(3, dtype="int8")).eval(), np.arange(3, dtype="int8"))
    assert_same(kt.linspace(1, 2j, num=3).eval(), np.linspace(1, 2j, 3, dtype="complex64"))
    assert_same(kt.fft.fftfreq(3, dtype=None, device="cpu").eval(), np.float32([0, 1, -1]) / 3)


def test_broadcasting_shapes(backend):
    assert kt.broadcast_shapes((5, 1, 0), (4, 1), ()) == (5, 4, 0)
    assert kt.broadcast_shapes((None, None, 1), (3, 1, 1)) == (3, None, 1)
    assert kt.broadcast_shapes() == ()
    ones = compile_for(lambda x: kt.ones(kt.broadcast_shapes(x.shape, (2, 3))), [np.ones(3)])
    assert ones(np.ones(3)).shape == (2, 3)
    with pytest.raises(errors.ShapeError, match="both 4 and 3"):
        ones(np.ones(4))


def test_finfo_gives_python_floats():
    assert isinstance(kt.finfo(kt.float32).eps, float)
    for dtype in (kt.float32, kt.float64, kt.complex64, "float16"):
        ours, numpys = kt.finfo(dtype), np.finfo(dtype)
        for name in ("eps", "max", "min", "smallest_normal", "tiny"):
            assert type(getattr(ours, name)) is float
            assert getattr(ours, name) == getattr(numpys, name)
        assert (ours.bits, ours.dtype) == (numpys.bits, numpys.dtype.name)
    assert (kt.vector() + kt.finfo(kt.float64).eps).dtype == "float32"
    limits = kt.iinfo(kt.uint64)
    assert {type(n) for n in (limits.bits, limits.min, limits.max)} == {int}


def test_questions_about_dtypes():
    info, names = kt.__array_namespace_info__(), DTYPES.split()
    assert sorted(info.dtypes(device=info.default_device())) == sorted(names)
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]
    assert info.default_dtypes()["real floating"] == kt.zeros(1).dtype
    assert info.capabilities()["boolean indexing"] and info.devices() == (kt.scalar().device,)
    for a in names:
        for kind in ("signed integer", "unsigned integer", "integral", "numeric", "bool"):
            assert kt.isdtype(a, kind) == np.isdtype(np.dtype(a), kind)
        for b in (*names, 1, 0.5):
            other = kt.scalar(dtype=b) if isinstance(b, str) else b
            assert kt.result_type(a, b) == (kt.scalar(dtype=a) + other).dtype
    assert kt.finfo(kt.complex64).eps == 2.0**-23 and kt.iinfo(np.zeros(1, "uint8")).max == 255
    assert kt.can_cast(kt.vector(dtype="uint8"), np.int16) and not kt.can_cast("int8", "uint64")


@pytest.mark.parametrize(
    ("build", "error", "text"),
    [
        (lambda x: kt.zeros(2, device="cuda"), NotImplementedError, "config.device"),
        (lambda x: x.to_device("gpu"), NotImplementedError, "config.device"),
        (lambda x: kt.asarray(np.ones(2), copy=False), ValueError, "holds a copy"),
        (lambda x: kt.asarray(x, dtype="int8", copy=False), ValueError, "same dtype"),
        (lambda x: kt.from_dlpack([1]), TypeError, "no __dlpack__"),
        (lambda x: kt.unstack(x), ValueError, "no fixed size"),
        (lambda x: kt.cumulative_sum(x), ValueError, "axis="),
        (lambda x: kt.var(x, ddof=1, correction=1), TypeError, "only one"),
        (lambda x: kt.broadcast_shapes((2,), (3,)), ValueError, r"\[2, 3\]"),
        (lambda x: kt.signbit(x * 1j), TypeError, "complex"),
        (lambda x: kt.finfo(kt.int8), TypeError, "iinfo"),
        (lambda x: kt.iinfo(x), TypeError, "finfo"),
        (lambda x: kt.isdtype(x.dtype, "floaty"), TypeError, "real floating"),
        (lambda x: kt.result_type(1.0), TypeError, "at least one"),
        (lambda x: x.__array_namespace__(api_version="1999.12"), ValueError, "2025.12"),
    ],
)
def test_refusals(build, error, text):
    with pytest.raises(error, match=text) as caught:
        build(kt.matrix("x"))
    assert isinstance(caught.value, errors.KrotonError)

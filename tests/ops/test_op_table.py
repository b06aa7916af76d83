"""Every primitive and elementwise function has each rule, or is listed here as going without."""

import dataclasses

import kroton.io.onnx.translation  # noqa: F401 (it registers the export rules)
from kroton.core.kernel import complexes
from kroton.core.kernel.legalization import OF_REALS
from kroton.core.op import Opaque, Operation, Primitive
from kroton.core.serial import CLASSES
from kroton.io.onnx import elementwise
from kroton.io.onnx.rules import rule_for
from kroton.ops.broadcast import Reduce
from kroton.ops.elemwise import SCALARS
from kroton.ops.lowering import Assembly, CustomCall, Fold, Lowered, Map, Sweep, Trapping
from kroton.targets.cpu import scalars
from kroton.targets.cuda import printer

PRIMITIVES = {
    name: kind
    for name, kind in CLASSES.items()
    if issubclass(kind, Primitive) and kind.__module__.startswith("kroton.")
    if not issubclass(kind, Opaque)
    if dataclasses.is_dataclass(kind) and not name.startswith("_") and kind is not Reduce
}
LOWERINGS = {Map: "element", Trapping: "fault", Fold: "term", Sweep: "step", Assembly: "writes"}
DECOMPOSED = {
    *("ByMinors", "CheckPivots", "CholeskyFactor", "LUFactors", "PermuteRows"),
    *("FourierPass", "ReverseCholesky", "Substitution", "CheckStatus", "WithStatus"),
    *("ArgExtremumOfLines", "BisectLines", "CountedNonzero", "RankLines", "SortLines"),
    *("CompressedProduct", "IntegerProduct", "WideningProduct"),
}
ONLY_IN_FROZEN_GRAPHS = {"After", "NextState", "Row", "SizeValue", "Sound"} | DECOMPOSED
FACTORIZATIONS = {"Eig", "Eigh", "Exponential", "PseudoInverse", "QR", "SVD"}


def defines(kind, method, base=Primitive):
    return getattr(kind, method) is not getattr(base, method)


def lacking(has_rule):
    return {name for name, kind in PRIMITIVES.items() if not has_rule(kind)}


def test_the_engine_has_no_operation_that_is_not_a_primitive():
    own = {kind for kind in CLASSES.values() if kind.__module__.partition(".")[0] == "kroton"}
    others = {kind for kind in own if issubclass(kind, Operation) - issubclass(kind, Primitive)}
    assert {kind.__name__ for kind in others} == {"Operation", "Op", "FromFunctionOp"}


def test_every_primitive_has_a_shape_rule_and_a_reference():
    assert lacking(lambda kind: defines(kind, "infer")) == set()
    assert lacking(lambda kind: defines(kind, "reference")) == {"SizeValue"}


def test_every_primitive_has_a_derivative():
    not_by_vjp = {"Fill", "IfElse", "Peak"}  # Disconnected; by its sides; only in expansions.
    not_by_vjp |= {"Attention", "AttentionGradient"}  # Their rule must know what is wanted.
    assert lacking(lambda kind: defines(kind, "vjp")) - ONLY_IN_FROZEN_GRAPHS == not_by_vjp


def test_every_lowering_is_complete():
    def is_complete(kind):
        pairs = LOWERINGS.items()
        return all(defines(kind, name, base) for base, name in pairs if issubclass(kind, base))

    assert lacking(is_complete) == set()
    several = [kind for kind in PRIMITIVES.values() if kind.multiple_results]
    assert all(issubclass(kind, CustomCall) for kind in several if issubclass(kind, Lowered))


def test_only_these_primitives_are_host_steps():
    def is_native(kind):
        return issubclass(kind, Lowered) or not object.__new__(kind).runs_on_host

    assert lacking(is_native) == {
        *("Nonzero", "SliceRanks"),
        *("ComplexFFT", "InverseRealFFT", "RealFFT"),
        *("Cholesky", "Cofactors", "Determinant", "Inverse", "LogDeterminant"),
        *("Solve", "SolveTriangular"),
        *FACTORIZATIONS,
    }


def test_every_primitive_batches():
    """`vmap` treats a branch itself, `Iota` has no tensor, and `SliceRanks` takes a loop."""
    missing = lacking(lambda kind: defines(kind, "batch") or defines(kind, "expand"))
    assert missing - ONLY_IN_FROZEN_GRAPHS == {"IfElse", "Iota", "SliceRanks"}
    assert (
        lacking(lambda kind: defines(kind, "batch") or not defines(kind, "batches_steps")) == set()
    )


def test_every_primitive_exports():
    def exports(kind):
        by_elements = issubclass(kind, Map) and not issubclass(kind, Trapping)
        return rule_for(object.__new__(kind)) or defines(kind, "expand") or by_elements

    refused = {"Cofactors", "RunningSuccesses", "ScatterExtremum", *FACTORIZATIONS}
    refused |= {"CustomAccumulate", "CustomReduce"}
    assert lacking(exports) - ONLY_IN_FROZEN_GRAPHS == {"IfElse", *refused}  # That is an `If`.


def test_every_native_function_has_code_on_each_target():
    native = {name for name, function in SCALARS.items() if function.cost is not None}
    assert native - scalars.SCALARS.keys() - OF_REALS.keys() == set()
    assert native - printer.function_names() == {  # On CUDA, these are host steps.
        *("angle", "complex", "conj", "imag", "real"),
        *("bessel_i", "bessel_j", "betainc", "betainc_slope", "digamma", "erfcinv", "erfcx"),
        *(
            "erfinv",
            "gammainc",
            "gammainc_slope",
            "gammaincc",
            "binomial_count",
            "log_ndtr",
            "nextafter",
            "polygamma",
        ),
    }


def test_every_function_exports():
    tables = (elementwise._FLOATS, elementwise._INTEGERS, complexes.FUNCTIONS)
    assert SCALARS.keys() - {"where", "complex"}.union(*tables) == {
        *("bessel_i", "bessel_j", "erfcinv", "erfinv", "gammainc", "gammaincc"),
        *("gammainc_slope", "nextafter", "philox", "polygamma", "betainc", "betainc_slope"),
        "binomial_count",
    }

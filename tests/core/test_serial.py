"""Pickles hold registered names and public paths, which do not change when modules move."""

import importlib
import inspect
import io
import pickle
import typing

import numpy as np
import pytest

import kroton as kt
from kroton.compat.launcher import array_files
from kroton.core import serial
from kroton.core.op import Operation
from kroton.core.types import Type
from kroton.extend.overrides import Redefined
from pickle_samples import results, samples
from pickle_support import (
    PUBLIC_PACKAGES,
    check_fixture,
    check_results,
    check_stored_forms,
    globals_in,
    objects_in,
    private_globals_in,
    subclasses,
)
from support import python

# Only the compiler makes these, for graphs that it keeps to itself.
NEVER_STORED = """
    Begin Carried Current End Entry Exit Final HostOp Row SizeValue Sound Stack
    ByMinors CheckPivots CholeskyFactor LUFactors PermuteRows ReverseCholesky Substitution
    CheckStatus WithStatus FourierPass
    ArgExtremumOfLines BisectLines CountedNonzero RankLines SortLines
    CompressedProduct StoredArrays IntegerProduct WideningProduct
"""


@pytest.fixture(scope="module")
def made():
    return samples()


def engine_classes(*bases):
    found = set().union(*map(subclasses, bases))
    return {kind for kind in found if kind.__module__.partition(".")[0] == "kroton"}


def test_every_op_and_type_is_stored_under_its_name():
    for kind in engine_classes(Operation, Type):
        blank = object.__new__(kind)
        vars(blank)["fn"] = None  # What `as_op` makes looks at its function.
        assert globals_in(blank) == {("kroton", "_unpickle")}, kind
        assert type(pickle.loads(pickle.dumps(blank))) is kind


def test_the_samples_reach_every_op_type_and_variable(made):
    kinds = engine_classes(Operation, Type, kt.Variable)
    reached = set(map(type, objects_in(made)))
    concrete = {kind for kind in kinds if not kinds.intersection(kind.__subclasses__())}
    concrete.discard(Redefined)  # The Theano door's samples hold it.
    assert set(map(serial.name_of, concrete - reached)) <= set(NEVER_STORED.split())


def test_the_samples_reach_every_layer_and_optimiser(made):
    public = {getattr(package, name) for package in (kt.nn, kt.optim) for name in package.__all__}
    missed = set(filter(inspect.isclass, public)) - set(map(type, objects_in(made)))
    assert missed == {kt.nn.Module, kt.nn.TorchTensor, kt.optim.Optimizer}


def test_the_samples_name_nothing_private(made):
    assert not private_globals_in(made)


@pytest.mark.parametrize("path", PUBLIC_PACKAGES)
def test_public_functions_and_classes_go_by_their_public_paths(path):
    package = importlib.import_module(path)
    values = [x for name in package.__all__ if not inspect.ismodule(x := getattr(package, name))]
    assert not private_globals_in(values)


def test_a_published_class_keeps_its_type_hints():
    assert typing.get_type_hints(kt.In)["variable"] is kt.Variable
    assert typing.get_type_hints(kt.optim.SGD)["rate"] == float | kt.Variable


def test_results_of_functions_name_nothing_private():
    x = kt.constant(np.eye(2))
    linalg = kt.linalg
    tuples = [linalg.eig(x), linalg.qr(x), linalg.slogdet(x), kt.unique_inverse(x)]
    tuples.append(kt.batch_norm(x, x[0], x[1]))
    values = kt.function([], tuples, backend="reference")()
    assert not private_globals_in(values)
    assert list(map(type, pickle.loads(pickle.dumps(values)))) == list(map(type, tuples))


def test_names_and_fields_do_not_change_unnoticed(made):
    check_stored_forms(made, "serial_forms.txt", lambda name: True)


def test_the_samples_work_after_a_round_trip(made):
    expected = {key: results(key[0], sample) for key, sample in made.items()}
    check_results(pickle.loads(pickle.dumps(made)), expected, results)


@pytest.mark.parametrize("version", range(1, serial.FORMAT + 1))
def test_each_formats_samples_compute_what_they_did(version):
    check_fixture(f"samples_v{version}.pkl", results)


def test_loading_imports_the_package_that_a_name_needs():
    data = pickle.dumps(kt.data.Batches(np.arange(3), 2)._recipe)
    done = python(f"import pickle; assert pickle.loads({data!r}).size == 2")
    assert done.returncode == 0, done.stderr


def test_two_classes_cannot_share_a_name():
    with pytest.raises(TypeError, match="both be stored as 'Sum'"):
        serial.registered("Sum")(type("Other", (), {}))


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_guarded_load_takes_shared_variables_but_no_operations(protocol):
    def loaded(item):
        return array_files.load(np.load, (io.BytesIO(pickle.dumps(item, protocol)),), {})

    w = kt.shared([1.0, 2.0], "w")
    assert loaded(w).get_value().tolist() == [1, 2]
    for item in (-w, kt.tanh, kt.Print()):
        with pytest.raises(ValueError, match=r"no part of a shared variable.*allow_pickle"):
            loaded(item)

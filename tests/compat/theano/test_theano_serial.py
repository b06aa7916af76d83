"""The doors' pickles hold registered names, and the paths that their originals have."""

import importlib
import pickle
from pathlib import Path

import numpy as np
import pytest

import kroton as kt
from kroton.core import serial
from pickle_support import (
    check_fixture,
    check_stored_forms,
    format_1_globals,
    globals_in,
    is_private,
    load_global,
    private_globals_in,
    subclasses,
)
from support import python
from theano_pickle_samples import results, samples


def test_every_global_of_format_1_is_found():
    for module, name in format_1_globals("theano", "nnabla", "cudarray", "pylearn2"):
        assert load_global(module, name) is not None


def test_every_private_op_has_a_name_that_a_new_process_finds():
    for module in {module for module, _ in format_1_globals("theano")}:
        importlib.import_module(module)
    kinds = [kind for kind in subclasses(kt.Op) if kind.__module__.startswith("theano.")]
    names = [serial.name_of(x) for x in kinds if is_private(x.__module__, x.__name__)]
    assert names and all(names)
    done = python(f"""
        import kroton as kt, kroton.compat
        kroton.compat.install()
        for name in {sorted(names)}:
            assert isinstance(kt._unpickle(2, name), kt.Op)
    """)
    assert done.returncode == 0, done.stderr


def test_the_samples_name_nothing_private_and_keep_their_fields():
    made = samples()
    assert not private_globals_in(made)
    check_stored_forms(made, "theano_serial_forms.txt", lambda name: name.startswith("theano"))


@pytest.mark.parametrize("version", range(1, serial.FORMAT + 1))
def test_each_formats_samples_compute_what_they_did(version):
    check_fixture(f"theano_samples_v{version}.pkl", results)


@pytest.mark.parametrize("name", ["python2_model.pkl", "theano105_function.pkl"])
def test_what_theano_wrote_is_stored_again_without_private_names(name):
    data = (Path(__file__).with_name("pickles") / name).read_bytes()
    assert not private_globals_in(pickle.loads(data, encoding="latin1"))


def test_the_eager_doors_name_only_their_originals_paths():
    cudarray, nnabla = map(importlib.import_module, ("cudarray", "nnabla"))
    layers = [cudarray.nnet.ConvBC01((0, 0), (1, 1)), cudarray.nnet.PoolB01((2, 2), (0, 0), (2, 2))]
    assert not private_globals_in([cudarray.ones(2), layers])
    named = globals_in(nnabla.NdArray.from_numpy_array(np.ones(2)))
    assert {x for x in named if x[0].startswith(("nnabla", "kroton"))} == {
        ("nnabla._nd_array", "NdArray")
    }

"""Every name that the surveyed code bases use can be reached."""

import csv
import functools
import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import theano.tensor as T

import theano

with Path(__file__).with_name("names.tsv").open(encoding="utf-8", newline="") as table:
    NAMES = [row["name"] for row in csv.DictReader(table, delimiter="\t")]

INSTANCES = {  # What a dotted path cannot reach: instances, and a module that a function hides.
    "theano.tensor.TensorVariable.": lambda: T.matrix() + 1,
    "theano.compile.SharedVariable.": lambda: theano.shared(np.ones(2)),
    "theano.tensor.var.": lambda: importlib.import_module("theano.tensor.var"),
}


@pytest.mark.parametrize("name", NAMES)
def test_name_resolves(name):
    prefix = next(filter(name.startswith, INSTANCES), "")
    root = INSTANCES[prefix]() if prefix else SimpleNamespace(theano=theano)
    found = functools.reduce(getattr, name.removeprefix(prefix).split("."), root)
    assert found is not None or name.endswith(".default_update")

"""Looking into pickles: what they name, what they store, and whether stored ones still work."""

import io
import os
import pickle
import pickletools
import pkgutil
from collections import defaultdict

from numpy.testing import assert_allclose

import kroton as kt
from folders import FIXTURES, GOLDEN
from kroton.core import serial

PUBLIC = "- .data .distributed .errors .fft .io .linalg .nn .nn.init .optim .random .sparse .train"
PUBLIC_PACKAGES = [f"kroton{path.strip('-')}" for path in PUBLIC.split()]


def globals_in(item):
    """Protocol 2 gives each module and name in one instruction."""
    instructions = pickletools.genops(pickle.dumps(item, 2))
    return {tuple(text.split()) for code, text, _ in instructions if code.name == "GLOBAL"}


def is_private(module, name):
    """Whether a pickle that named this would break if kroton's own files moved."""
    package = module.partition(".")[0]
    if package == "kroton":
        exported = pkgutil.resolve_name(module).__all__ if module in PUBLIC_PACKAGES else []
        return name not in exported and (module, name) != ("kroton", "_unpickle")
    return package in ("theano", "cudarray") and "._" in f"{module}.{name}"


def private_globals_in(item):
    return {path for path in globals_in(item) if is_private(*path)}


def format_1_globals(*packages):
    lines = (FIXTURES / "globals_v1.txt").read_text().splitlines()
    rows = (line.split() for line in lines if line.startswith(packages))
    return [(module, name) for module, *names in rows for name in names]


def load_global(module, name):
    return pickle.Unpickler(io.BytesIO()).find_class(module, name)


def subclasses(kind):
    return {kind}.union(*map(subclasses, kind.__subclasses__()))


def objects_in(item):
    found = []

    class Spy(pickle.Pickler):
        def reducer_override(self, obj):
            found.append(obj)
            return NotImplemented

    Spy(io.BytesIO()).dump(item)
    return found


def _stored_form(item):
    kind = type(item)
    if isinstance(item, kt.Function):
        return "function", item.__reduce__()[1][-1]
    if name := serial.name_of(kind):
        return name, serial.fields_of(item)
    path = kind.__module__, kind.__qualname__
    if path[0].startswith(("kroton", "theano")) and not is_private(*path):
        state = item.__getstate__() if not isinstance(item, type) else None
        return ".".join(path), state if isinstance(state, dict) else {}
    return None, {}


def check_stored_forms(item, golden, wanted):
    """Compare the names and fields in a pickle of `item`, if `wanted(name)`, with a file."""
    forms = defaultdict(set)
    for name, fields in map(_stored_form, objects_in(item)):
        if name and wanted(name):
            forms[name].update(fields)
    text = "".join(" ".join([f"{name}:", *sorted(forms[name])]) + "\n" for name in sorted(forms))
    path = GOLDEN / golden
    if os.environ.get("KROTON_UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text(), (
        "Users' files hold these names and fields. A new field needs a default, and any other "
        "change a row in the migration. Then run this test with KROTON_UPDATE_GOLDEN=1."
    )


def check_results(made, expected, results):
    for key, sample in made.items():
        for got, want in zip(results(key[0], sample), expected[key], strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), key
            assert_allclose(got, want, rtol=1e-5, atol=1e-6, err_msg=str(key))


def check_fixture(name, results):
    """It computes what its writer did, and is stored again with no trace of its old paths."""
    made, expected = pickle.loads((FIXTURES / name).read_bytes())
    assert not private_globals_in(made)
    check_results(made, expected, results)

"""Old pickles load, whatever has moved or merged since they were written."""

import pickle

import pytest

import kroton as kt
from folders import FIXTURES
from kroton.core import migration, serial
from kroton.linalg.primitives import Solve
from pickle_support import format_1_globals, load_global
from support import python


def run(script):
    done = python(script)
    assert done.returncode == 0, done.stderr


def test_every_global_of_format_1_is_found():
    missing = []
    for module, name in format_1_globals("kroton"):
        try:
            load_global(module, name)
        except (ImportError, AttributeError):
            missing.append(f"{module}:{name}")
    assert not missing, "Give each of these, or its module, a row in the migration."


def test_format_1_loads_before_kroton_is_imported():
    run(f"import pickle; pickle.load(open({str(FIXTURES / 'samples_v1.pkl')!r}, 'rb'))")


def test_every_row_leads_somewhere():
    for path in migration.MOVED:
        if path.startswith("kroton") and ":" in path:
            assert load_global(*path.split(":")) is not None
    assert {successor for successor, _ in migration.REPLACED.values()} <= set(serial.LOADERS)


def test_a_function_that_moved_loads_by_its_old_name():
    assert pickle.loads(b"ckroton.linalg.products\nvecdot\n.") is kt.vecdot


def test_a_class_that_was_merged_loads_as_its_successor():
    assert pickle.loads(b"\x80\x02ckroton.linalg.primitives\nComplexSolve\n)\x81.") == Solve()
    assert serial.LOADERS["ComplexSolve"]() == Solve()


def test_a_module_that_moved_leaves_its_package_as_it_is():
    run("""
        import pickle, kroton as kt
        from kroton.core import migration
        grad = kt.grad
        migration.MOVED |= {"kroton.grad": "kroton.gone.away", "kroton.gone.away": "kroton.nn"}
        migration.MOVED["kroton.grad:Old"] = "kroton.gone.away:Dropout"
        migration.keep_old_paths("kroton")
        assert pickle.loads(b"ckroton.grad\\nLinear\\n.") is kt.nn.Linear
        assert pickle.loads(b"ckroton.grad\\nOld\\n.") is kt.nn.Dropout
        assert kt.grad is grad and not hasattr(kt, "gone")
    """)


@pytest.mark.parametrize("format", [1, 2])
def test_merged_ops_load_with_every_protocol(format):
    run(f"""
        import pickle, sys, types, numpy as np, kroton as kt
        from kroton.core import migration, serial

        old = sys.modules["kroton.old"] = types.ModuleType("kroton.old")
        for name in ("SumOver", "SumOfRows"):
            setattr(old, name, type(name, (kt.Op,), {{"__module__": "kroton.old"}}))
        over = old.SumOver()
        over.axis = 1
        x = kt.matrix("x")
        ys = [kt.Apply(op, [x], [kt.vector()]).outputs[0] for op in (over, old.SumOfRows())]
        if {format} == 1:
            old.SumOver.__reduce_ex__ = old.SumOfRows.__reduce_ex__ = object.__reduce_ex__
            serial.LOADERS["graph"] = migration._restore_format_1
        files = [pickle.dumps((x, ys), n) for n in range(pickle.HIGHEST_PROTOCOL + 1)]
        del sys.modules["kroton.old"], serial.LOADERS["SumOver"], serial.LOADERS["SumOfRows"]

        migration.REPLACED["kroton.old:SumOver"] = "Sum", lambda axis: {{"axes": (axis,)}}
        migration.REPLACED["kroton.old:SumOfRows"] = "SumOver", lambda: {{"axis": 0}}
        migration.keep_old_paths("kroton")
        for file in files:
            x, ys = pickle.loads(file)
            assert [y.producer for y in ys] == [x.sum(1).producer, x.sum(0).producer]
        sums = kt.function([x], ys, backend="reference")([[1, 2], [3, 4]])
        assert np.array_equal(sums, [[3, 7], [4, 6]])
    """)

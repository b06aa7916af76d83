"""What `import kroton` leaves until it is used."""

import pickle

import numpy as np
import pytest

import kroton as kt
from support import python


def test_subpackages_are_imported_on_first_use():
    run = python("""
        import sys
        import kroton as kt

        assert not {"kroton.train", "kroton.io", "mpi4py", "safetensors"} & set(sys.modules)
        for name in ("data", "distributed", "io", "train"):
            assert getattr(kt, name) is sys.modules[f"kroton.{name}"] and name in dir(kt)
        assert not hasattr(kt, "absent")
        from kroton import *
        assert bool(1) is True and "io" not in globals()
    """)
    assert run.returncode == 0, run.stderr


def test_ml_dtypes_waits_for_bfloat16(tmp_path):
    run = python(f"""
        import sys
        import kroton as kt

        layer = kt.nn.Linear(3, 2, rng=0)
        assert kt.jit(layer)(kt.ones((4, 3)).eval()).shape == (4, 2)
        kt.io.save({str(tmp_path / "layer")!r}, model=layer)
        kt.io.load({str(tmp_path / "layer")!r}, model=layer)
        assert kt.finfo("float16").bits == 16
        assert "ml_dtypes" not in sys.modules
    """)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    "first_use",
    [
        "kt.constant(1.5, dtype='bfloat16').eval()",
        "kt.constant(1.5).astype('bfloat16').eval()",
        "kt.full((), 1.5, dtype='bfloat16').eval()",
        "kt.finfo('bfloat16').eps * 192",
        "pickle.loads((folder / 'function').read_bytes())(1.5)",
        "kt.io.load(folder / 'tensors')['w']",
    ],
)
def test_bfloat16_may_be_met_first_in_any_way(first_use, tmp_path):
    x = kt.scalar()
    (tmp_path / "function").write_bytes(pickle.dumps(kt.function([x], x.astype("bfloat16"))))
    kt.io.save(tmp_path / "tensors", w=np.array(1.5, "bfloat16"))
    run = python(f"""
        import pathlib, pickle
        import kroton as kt

        folder = pathlib.Path({str(tmp_path)!r})
        assert float({first_use}) == 1.5
    """)
    assert run.returncode == 0, run.stderr

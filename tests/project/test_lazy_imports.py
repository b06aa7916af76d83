"""What `import kroton` leaves until it is used."""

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

import sys

import pytest

import kroton as kt
from kroton.errors import UnsupportedError
from kroton.system.extras import import_extra


def test_a_missing_library_names_its_distribution_and_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match=r'pip install pillow.*"\.\[nnabla\]"'):
        import_extra("PIL.Image")


def test_a_picture_without_graphviz_writes_nothing(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(UnsupportedError, match=r"\[viz\]"):
        kt.draw(kt.vector() + 1).save(tmp_path / "graph.svg")
    assert not list(tmp_path.iterdir())

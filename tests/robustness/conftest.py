import pytest

from theano_dialect import _theano_dialect  # noqa: F401


@pytest.fixture(autouse=True)
def _own_cache(request, monkeypatch):
    """A case with a folder names its cache in THEANO_FLAGS, over which the variable would win."""
    if "tmp_path" in request.fixturenames:
        monkeypatch.delenv("KROTON_CACHE_DIR")

import pytest

from launching import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)

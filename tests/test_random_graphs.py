import pytest

from random_graphs import compare


@pytest.mark.parametrize("seed", range(120))
def test_native_code_matches_the_reference(seed):
    compare(seed)

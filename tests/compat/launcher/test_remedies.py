"""The line that the launcher adds when a program stops on something of the old world."""

import pytest

from kroton.compat.launcher.remedies import remedy_for

FLAG = "this looks like Python 2. Use `kroton run --py2`"


@pytest.mark.parametrize(
    "source, remedy",
    [
        *[
            (text, FLAG)
            for text in ("xrange(1)", "import cPickle", "{}.iteritems()", "import near")
        ],
        *[(text, FLAG) for text in ("from itertools import izip", "import sys; sys.maxint")],
        *[(text, FLAG) for text in ("{}.keys()[0]", "range(1).pop()", "'a'.decode()")],
        ("raise ModuleNotFoundError(name='lasagne')", "`pip install --no-deps Lasagne`"),
        ("raise ModuleNotFoundError(name='imghdr')", "`pip install standard-imghdr`"),
        ("from scipy import weave", "its C code must be ported"),
        *[(text, None) for text in ("1 / 0", "misspelt", "[].iteritems", "import os; os.nothing")],
        *[(text, None) for text in ("import no_such_module", "from json import nothing")],
    ],
)
def test_a_known_cause_has_its_remedy(folder, source, remedy):
    folder.write({"near.py": ""})
    with pytest.raises(Exception) as caught:
        exec(source, {})
    found = remedy_for(caught.value, str(folder.path / "main.py"))
    assert found is None if remedy is None else remedy in found


def test_the_remedy_is_the_last_line(folder):
    assert folder.kroton("run", "-c", "xrange").stderr.endswith(f"\nkroton: {FLAG}.\n")
    pytest.importorskip("fissix")
    error = folder.kroton("run", "--py2", "-c", "xrange, f''").stderr
    assert "<string> was not translated" in error.splitlines()[-1]

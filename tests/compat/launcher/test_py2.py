"""`kroton run --py2`. Each program asserts what Python 2.7 did."""

import gzip
import textwrap

import pytest

from kroton.compat.launcher.py2 import pickles
from launching import Folder

pytest.importorskip("fissix")

PROGRAMS = {
    "syntax": r"""
        import sys, StringIO
        out = StringIO.StringIO()
        print >>out, "a", 1,
        print >>out, `int(2L)`
        assert out.getvalue() == "a 1 2\n" and 010 == 8 and 1 <> 2
        def add((a, b), c):
            return a + b + c
        assert add((1, 2), 3) == 6 and (lambda (a, b): a - b)((5, 2)) == 3
        try:
            raise ValueError, "bad"
        except ValueError, error:
            pass
        assert error.message == "bad"
        def late():
            from math import *
            count = floor(1.5)
            global count
        late()
        assert count == 1
        exec "made = 4"
        async = [x for x in 1, 2]
        assert made == 4 and async == [1, 2] and ur"\d" == "\\d" and len("C:\users") == 8
    """,
    "python3": """
        show = print
        assert 1 / 2 == .5
    """,
    "division": """
        import numpy as np
        assert 7 / 2 == 3 and -7 / 2 == -4 and 7 / 2. == 3.5 and np.int32(7) / 2 == 3
        assert list(np.array([7, 9]) / 2) == [3, 4] and list(np.array([7.]) / 2) == [3.5]
        n = 9; n /= 2
        calls, values = [], np.array([[9, 9]])
        def row():
            calls.append(1)
            return 0
        values[row(), 1:] /= 2
        class Box: pass
        box = Box(); box.size = 5.; box.size /= 2
        assert (n, values.tolist(), calls, box.size) == (4, [[9, 4]], [1], 2.5)
    """,
    "indices": """
        import numpy as np
        a, pairs = np.arange(6).reshape(2, 3), [(0, 1), (1, 0)]
        assert a[zip(*pairs)].tolist() == [1, 3] and a[[1, 0]].shape == (2, 3)
        index = [np.arange(2), [0, 1]]
        a[index] += 10
        assert a.tolist() == [[10, 1, 2], [3, 14, 5]]
    """,
    "symbolic_division": """
        import theano.tensor as T
        x = T.vector()
        assert (x.shape[0] / 2).eval({x: [1., 2., 3.]}) == 1 and (x / 2).eval({x: [1.]}) == .5
    """,
    "future_division": """
        from __future__ import division, print_function
        n = 7; n /= 2
        assert 7 / 2 == n == 3.5 and range(2) == [0, 1]
        print("", end="")
    """,
    "builtins": """
        assert range(2) + map(abs, [-2]) + filter(None, [0, 3]) == [0, 1, 2, 3]
        assert zip("a", [1])[0] == ("a", 1) and map(None, [1], [2, 3]) == [(1, 2), (None, 3)]
        assert filter(str.isalpha, "a1") == "a" and reduce(max, xrange(3)) == 2
        assert repr([round(2.5), round(-.5), round(.125, 2), round(25, -1)]) == (
            "[3.0, -1.0, 0.13, 30.0]")
        assert isinstance("a", basestring) and type(u"a") == unicode and unicode(3) == "3"
        assert sorted([1, 3, 2], lambda a, b: cmp(b, a)) == [3, 2, 1]
        items = ["bb", "a"]; items.sort(cmp=cmp, key=len)
        best = None
        assert items == ["a", "bb"] and -5 > best
        def pairs(items):
            while True:
                yield items.next(), items.next()
        assert list(pairs(iter("abc"))) == [("a", "b")]
        def shadowed(range): return range
        assert shadowed(1) == 1
    """,
    "dictionaries": """
        from collections import OrderedDict
        d = OrderedDict(a=1)
        assert d.keys() + d.values() + d.items() == ["a", 1, ("a", 1)] and d.has_key("a")
        assert d.iteritems().next() == ("a", 1) and list(d.itervalues()) == [1]
        for key in d.keys():
            del d[key]
        class Own(dict):
            def iteritems(self): return "own"
            def keys(self): return super(Own, self).keys() + ["more"]
        assert Own().iteritems() == "own" and Own(a=1).keys() == ["a", "more"]
    """,
    "classes": """
        class Meta(type): pass
        class Count(object):
            __metaclass__ = Meta
            def __init__(self, n): self.n = n
            def __iter__(self): return self
            def next(self):
                self.n -= 1
                if self.n < 0: raise StopIteration
                return self.n
            def __nonzero__(self): return max(self.n, 0)
            def __div__(self, other): return "divided"
            def __cmp__(self, other): return cmp(self.n, other.n)
        class Equal(object):
            def __eq__(self, other): return True
        assert type(Count) is Meta and list(Count(2)) == [1, 0] and not Count(0)
        assert Count(1) / 2 == "divided" and Count(1) < Count(2) and {Equal(): 1}
    """,
    "modules": """
        import Queue, ConfigParser, urllib, urllib2, sys, string, __builtin__
        from itertools import izip
        from cStringIO import StringIO
        import os, random
        assert random.Random(0).sample({1: 2}, 1) == random.sample({1}, 1) == [1]
        os.fdopen(os.dup(1), "w", 0).write("\\n"), sys.stdout.write(u"\\n".encode("utf8"))
        reload(sys); sys.setdefaultencoding("utf8")
        assert sys.maxint > 2 ** 30 and string.letters[0] == "a" and urllib.quote(" ") == "%20"
        sys.stdout, kept = StringIO(), sys.stdout
        print "caught"
        sys.stdout, caught = kept, sys.stdout
        assert caught.getvalue() == "caught\\n" and list(izip("a", "b")) == [("a", "b")]
    """,
    "files": r"""
        import cPickle, csv, json, struct, hashlib, numpy as np
        cPickle.dump({"w": np.arange(3.)}, open("text.pkl", "w"))
        assert cPickle.load(open("text.pkl"))["w"][2] == 2
        assert cPickle.loads(open("text.pkl").read())["w"][2] == 2
        with open("mixed", "wb") as f:
            f.write("2 1\n" + u"\xe9".encode("utf8") + " " + struct.pack("<f", -1.5))
        with open("mixed", "rb") as f:
            assert map(int, f.readline().split()) == [2, 1]
            word = []
            while " " not in word:
                word.append(f.read(1))
            assert "".join(word).decode("utf8") == u"\xe9 "
            assert np.fromstring(f.read(4), "float32") == -1.5
        csv.writer(file("rows", "wb")).writerow(["a", 1])
        assert list(csv.reader(open("rows", "rb"))) == [["a", "1"]]
        json.dump([1], open("list", "wb"))
        np.save(open("array", "w"), np.eye(2))
        assert json.load(open("list")) == [1] and np.load(open("array")).trace() == 2
        assert np.fromfile(open("rows"), "uint8")[0] == 97 and hashlib.md5("a".encode())
    """,
    "python2_data": r"""
        import cPickle as pkl, gzip
        words, weights = pkl.load(open("old.pkl"))
        assert [words[w] for w in gzip.open("text.gz", "r").readline().split()] == [7]
        assert weights.tolist() == [195, 169, 255]
        reader = pkl.Unpickler(open("twice.pkl"))
        assert reader.load()[1].tolist() == reader.load()[1].tolist() == [195, 169, 255]
        try:
            reader.load()
            assert False
        except EOFError:
            pass
    """,
}

# ({"\xc3\xa9": 7}, np.array([195, 169, 255], "uint8")), as protocol 0 had it in Python 2.
OLD_PICKLE = (
    b"((dS'\\xc3\\xa9'\nI7\nscnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
    b"(I1\n(I3\ntcnumpy\ndtype\n(S'u1'\nI0\nI1\ntR(I3\nS'|'\nNNNI-1\nI-1\nI0\ntb"
    b"I00\nS'\\xc3\\xa9\\xff'\ntbt."
)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("programs"))
    folder.write({f"p_{name}.py": text for name, text in PROGRAMS.items()})
    (folder.path / "old.pkl").write_bytes(OLD_PICKLE)
    (folder.path / "twice.pkl").write_bytes(2 * OLD_PICKLE)
    (folder.path / "text.gz").write_bytes(gzip.compress("\xe9\n".encode()))
    folder.write(
        {
            "all.py": """
                import sys, traceback
                for name in sys.argv[1:]:
                    try:
                        __import__("p_" + name)
                        print name
                    except Exception:
                        traceback.print_exc()
            """
        }
    )
    return folder.kroton("run", "--py2", "all.py", *PROGRAMS)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_means_what_it_did(outcomes, name):
    assert name in outcomes.stdout.split(), outcomes.stderr


def test_packages_children_and_libraries(folder):
    half = "def half(n): return n / 2\n"
    folder.write(
        {
            "project/main.py": """
                import multiprocessing, subprocess, sys
                import pack.user, modern, library, old_library
                if __name__ == "__main__":
                    print pack.user.results, modern.half(1), library.half(1), old_library.half(1)
                    pool = multiprocessing.get_context("spawn").Pool(1)
                    print pool.map(pack.user.helper.half, [3])
                    sys.stdout.flush()
                    subprocess.check_call([sys.executable, "project/pack/script.py"])
            """,
            "project/modern.py": "def half(n: int): return n / 2\n",
            "project/pack/__init__.py": "",
            "project/pack/helper.py": half,
            "project/pack/inner/__init__.py": "",
            "project/pack/inner/deep.py": "value = 5\n",
            "project/pack/script.py": "import helper\nif 1:\n\tn = 9\n        print helper.half(n)",
            "project/pack/user.py": """
                import helper, inner.deep
                from inner.deep import value
                results = helper.half(7), inner.deep.value, value
            """,
            "libraries/library.py": half,
            "libraries/old_library.py": half + "xrange(1)\n",
        }
    )
    before = folder.contents("project")
    for _ in range(2):
        result = folder.kroton("run", "--py2", "project/main.py", PYTHONPATH="libraries")
        assert result.stdout == "(3, 5, 5) 0.5 0.5 0\n[1]\n4\n", result.stderr
    assert folder.contents("project") == before


@pytest.mark.parametrize("start, newline", [("", "\n"), ("\ufeff", "\r\n")])
def test_a_traceback_names_the_lines_of_the_file(folder, start, newline):
    source = """\
        def ratio((a, b)):
            '''Two
            lines.'''
            print "dividing", \\
                a
            return a / b
        print ratio((1, 0))"""
    text = start + textwrap.dedent(source).replace("\n", newline)
    (folder.path / "bad.py").write_bytes(text.encode())
    result = folder.kroton("run", "--py2", "bad.py")
    frames = [line.split(", ", 1)[1] for line in result.stderr.splitlines() if "File" in line]
    assert frames == ["line 7, in <module>", "line 6, in ratio"]
    assert "    return a / b\n" in result.stderr
    assert (result.stdout, result.returncode) == ("dividing 1\n", 1)


def test_an_edit_is_seen_and_a_syntax_error_is_placed(folder):
    folder.write({"main.py": "print 1 / 2"})
    assert folder.kroton("run", "--py2", "-m", "main").stdout == "0\n"
    folder.write({"main.py": "print 1\nprint 1 +* 2"})
    error = folder.kroton("run", "--py2", "main.py").stderr
    assert 'main.py", line 2' in error
    assert error.endswith("SyntaxError: not valid Python 2: invalid syntax\n")


def test_a_source_loaded_by_its_path_is_translated(folder):
    main = "import imp\nprint imp.load_source('net', 'my-net.py').half"
    folder.write({"main.py": main, "my-net.py": "half = `3 / 2`"})
    assert folder.kroton("run", "--py2", "main.py").stdout == "1\n"


def test_strings_of_hdf5_files_are_text(folder):
    pytest.importorskip("h5py")
    source = """
        import h5py, numpy as np
        with h5py.File("words.h5") as f:
            f["words"] = np.array(["the", "\\xc3\\xa9"])
            f.attrs["name"] = np.string_("cat")
            print f["words"].dtype, {"\\xc3\\xa9": 1}[f["words"][1]], {"cat": 2}[f.attrs["name"]],
            print f.keys()[0], list(f["words"][:1])
    """
    folder.write({"main.py": source})
    assert folder.kroton("run", "--py2", "main.py").stdout == "|S3 1 2 words ['the']\n"


def test_pickled_arrays_of_words_hold_text():
    words = pickles.loads(OLD_PICKLE.replace(b"S'u1'", b"S'S1'").replace(b"I-1\nI-1", b"I1\nI1"))[1]
    assert words.tolist() == ["\udcc3", "\udca9", "\udcff"]

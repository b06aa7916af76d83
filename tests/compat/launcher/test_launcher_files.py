"""What `np.load` and `yaml.load` do with a file under `kroton run`."""

import json
import os
import pickle

import numpy as np
import pytest

from folders import ROOT

pytest.importorskip("yaml")

OWN = """
    import collections, enum, os, subprocess
    from os import mkdir
    class Vocabulary(object):
        def __init__(self, words): self.words = words
    class Job(subprocess.Popen): pass
    class Split(enum.Enum): train = 1
    Pair = collections.namedtuple("Pair", "a b")
    def make(name): os.mkdir(name)
"""
# Each would make the folder "ran" if it were called with the argument beside it.
CALLS = [
    ("os", "mkdir", "ran"),
    ("builtins", "eval", "__import__('os').mkdir('ran')"),
    ("subprocess", "Popen", ["mkdir", "ran"]),
    ("own", "make", "ran"),
    ("own", "mkdir", "ran"),
    ("own", "os.mkdir", "ran"),
    ("own", "subprocess.Popen", ["mkdir", "ran"]),
    ("own", "Job", ["mkdir", "ran"]),
    ("script", "anything", ""),
    ("script.inner", "Anything", ""),
]
REFUSING = """
    import io, multiprocessing, os, sys, numpy as np, own, yaml
    READERS = {
        "npy": [lambda name: np.load(name), lambda name: np.load(open(name, "rb"))],
        "npz": [lambda name: np.load(name)["x"], lambda name: dict(np.load(name))],
        "pkl": [lambda name: np.load(name, encoding="bytes")],
        "yaml": [
            lambda name: yaml.load(open(name)), lambda name: list(yaml.load_all(open(name)))
        ],
    }
    def accepted():
        for name in os.listdir("data"):
            for read in READERS[name.split(".")[1]]:
                try:
                    read("data/" + name)
                    return name
                except (ValueError, yaml.YAMLError) as error:
                    assert "If you trust" in str(error), (name, error)
    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            sys.stdout.write(str([accepted(), pool.apply(accepted)]))
"""
LOADING = """
    import collections, datetime, gzip, pickle, numpy as np, scipy.sparse, theano, own, yaml
    def same(a, b):
        assert type(a) is type(b) and repr(a) == repr(b), (a, b)
    plain = {
        "array": np.arange(3.0), "scalar": np.float32(1), "ordered": collections.OrderedDict(a=1),
        "counts": collections.defaultdict(list), "day": datetime.date(2015, 1, 2), "set": {1j},
        "masked": np.ma.array([1, 2], mask=[0, 1]), "sparse": scipy.sparse.csr_matrix((2, 2)),
        "own": [own.Pair(1, b"\\xff"), own.Split.train, own.Vocabulary], "type": np.float32,
    }
    rich = [own.Vocabulary(["a"]), theano.shared(np.ones(2), "w"), np.random.RandomState(1)]
    np.save("a.npy", {"plain": plain, "rich": rich})
    np.savez_compressed("a.npz", plain=plain, numbers=np.eye(2))
    same(np.load("a.npy").item()["plain"], plain)
    words, w, rng = np.load("a.npy").item()["rich"]
    assert (words.words, w.get_value().sum(), rng.rand()) == (["a"], 2, rich[2].rand())
    with np.load("a.npz") as archive:
        same(dict(archive)["plain"].item(), plain)
        assert archive["numbers"].trace() == 2
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        with open("a.pkl", "wb") as file:
            pickle.dump(plain, file, protocol)
        same(np.load("a.pkl"), plain)
    with open("two.npy", "wb") as file:
        np.save(file, [[1], [2, 3]]), np.save(file, [None])
    with open("two.npy", "rb") as file:
        assert [np.load(file).tolist() for _ in "ab"] == [[[1], [2, 3]], [None]]
    assert np.load("theano.pkl").get_value().ndim == 2
    assert np.load("member.pkl") is own.Split.train
    assert type(np.load("later.pkl")).__name__ == "Later"
    try:
        np.load("a.npy", allow_pickle=False)
        raise SystemExit("the program had said no")
    except ValueError:
        pass
    settings = [(1, 2), np.arange(2), np.float64(3), collections.OrderedDict(a=1), own.Pair(1, 2)]
    same(yaml.load(yaml.dump(settings)), settings)
    assert yaml.load(yaml.dump(own.Vocabulary(["a"]))).words == ["a"]
"""


@pytest.fixture(params=[[], ["--py2"]], ids=["python3", "python2"])
def launch(request, folder):
    if request.param:
        pytest.importorskip("fissix")

    def run(source):
        folder.write({"main.py": source, "own.py": OWN})
        result = folder.kroton("run", *request.param, "main.py")
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_file_cannot_call_a_function(folder, launch):
    folder.write(
        {"script.py": "import os; os.mkdir('ran')", "data/m.yaml": "!!python/module:script"}
    )
    data = folder.path / "data"
    np.save(data / "array.npy", np.array([MakesAFolder()], object))
    np.savez(data / "archive.npz", x=np.array([(MakesAFolder(),)], [("field", object)]))
    for i, (module, name, argument) in enumerate(CALLS):
        call = f"c{module}\n{name}\n".encode() + pickle.dumps((argument,), 0)[:-1] + b"R."
        (data / f"{i}.pkl").write_bytes(pickle.PROTO + b"\4" + call)
        for kind in ("apply", "new"):
            text = f"a: !!python/object/{kind}:{module}.{name} {json.dumps([argument])}"
            (data / f"{kind}{i}.yaml").write_text(text)
        (data / f"name{i}.yaml").write_text(f"!!python/name:{module}.{name}")
    (data / "attribute.pkl").write_bytes(b"\x80\x02cbuiltins\ngetattr\n(cown\nSplit\nVmro\ntR.")
    assert launch(REFUSING) == "[None, None]"
    assert not (folder.path / "ran").exists()


def test_data_and_the_programs_own_classes_load(folder, launch):
    folder.write({"models/__init__.py": "", "models/later.py": "class Later(object): pass"})
    (folder.path / "later.pkl").write_bytes(b"\x80\x02cmodels.later\nLater\n)\x81.")
    by_getattr = b"\x80\x02cbuiltins\ngetattr\n(cown\nSplit\nVtrain\ntR."
    (folder.path / "member.pkl").write_bytes(by_getattr)
    (folder.path / "theano.pkl").symlink_to(ROOT / "tests/compat/theano/shared_matrix.pkl")
    launch(LOADING)


def test_a_program_can_say_that_it_trusts_a_file(folder, launch):
    np.save(folder.path / "data.npy", np.array([MakesAFolder()], object))
    launch("""
        import os, numpy as np, yaml
        np.load("data.npy", allow_pickle=True)
        yaml.load("!!python/object/apply:os.mkdir [unsafe]", Loader=yaml.UnsafeLoader)
        yaml.add_multi_constructor("!make:", lambda loader, name, node: os.mkdir(name))
        yaml.load("!make:registered")
    """)
    assert all((folder.path / name).is_dir() for name in ("ran", "unsafe", "registered"))

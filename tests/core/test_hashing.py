"""The structural hash is equal for graphs of one structure, and differs for any others."""

import copy
import pickle
import sys

import numpy as np
import pytest
import scipy.sparse

import kroton as kt
from kroton.core import hashing
from kroton.core.computation import Computation
from kroton.core.hashing import structural_hash
from kroton.core.trees import flatten
from pickle_samples import GRAPHS, MATRIX, layers
from support import python


def hashed(inputs, outputs, updates=()):
    return structural_hash(Computation(inputs, flatten(outputs)[0], updates))


def digest(build, name="x", dtype="float64", shape=(None, None)):
    x = kt.placeholder(name, shape=shape, dtype=dtype)
    found = hashed([x], build(x))
    assert found.digest, found.obstacle
    return found.digest


def digests(name):
    made = {key: digest(build, name) for key, build in GRAPHS.items()}
    for key, (layer, shape) in layers().items():
        made[key] = digest(layer, name, "float32", shape)
    return made


def test_every_sample_has_its_own_digest_whatever_its_names_and_process():
    here = digests("x")
    assert here == digests("other")
    assert len({here[key] for key in GRAPHS}) == len(GRAPHS)
    script = "import test_hashing; print(test_hashing.digests('far'))"
    done = python(f"import sys; sys.path[:0] = {sys.path!r}; {script}", PYTHONHASHSEED=1)
    assert done.stdout.strip() == str(here), done.stderr


@pytest.mark.parametrize("name", ["loops", "batches", "sparse", "indices"])
def test_use_and_copying_change_nothing(name):
    x = kt.matrix("x", dtype="float64")
    y = GRAPHS[name](x)
    f = kt.function([x], y, backend="reference")
    before = hashed([x], y).digest, structural_hash(f.computation).digest
    y.name, y.tag.note = "y", print
    f(MATRIX), kt.grad(y.sum(), x)
    for inputs, y2, g in (([x], y, f), pickle.loads(pickle.dumps(([x], y, f)))):
        assert (hashed(inputs, y2).digest, structural_hash(g.computation).digest) == before


def test_names_inside_loops_and_calls_do_not_count():
    def build(name):
        a, b, inner = (kt.matrix(name + end) for end in "abc")
        call = kt.OpFromGraph([inner], [inner * 2], name=name)
        looped = kt.scan(lambda h, xs: (h[::2] + xs[0] * xs[1], h), a[0], (call(a), b))
        return hashed([a, b], [looped, kt.vmap(lambda u, v: u * v)(a, b)]).digest

    assert build("first") == build("second") is not None


def spiked(position):
    array = np.zeros((40, 40))
    array[position] = 1
    return array


def sparse_product(matrix):
    return lambda x: kt.sparse.constant(matrix) @ x


DIFFERENT = [
    lambda x: x,
    lambda x: [x, x],
    lambda x: x - x.T,
    lambda x: x.T - x,
    lambda x: x + x.T,
    lambda x: x.sum(0),
    lambda x: x.sum(1),
    lambda x: x + 0.0,
    lambda x: x + -0.0,
    lambda x: x + spiked((20, 20)),
    lambda x: x + spiked((20, 21)),
    lambda x: x + spiked((20, 21)).T,
    lambda x: x + spiked((20, 20)).reshape(20, 80),
    lambda x: x[1:],
    lambda x: x[:1],
    lambda x: kt.linalg.qr(x)[0],
    lambda x: kt.linalg.qr(x)[1],
    lambda x: kt.grad_scale(x, 2),
    lambda x: kt.grad_scale(x, 3),
    lambda x: kt.scan(lambda h, row: (h + row, h), x[0], x),
    lambda x: kt.scan(lambda h, row: (h * row, h), x[0], x),
    lambda x: kt.scan(lambda h, row: (h * row, h), x[0], x, reverse=True),
    sparse_product(scipy.sparse.csr_matrix(np.eye(2))),
    sparse_product(scipy.sparse.csr_matrix(np.eye(2)[::-1])),
    sparse_product(scipy.sparse.csc_matrix(np.eye(2))),
]


def test_any_other_difference_changes_the_digest():
    found = [digest(build) for build in DIFFERENT]
    found += [digest(DIFFERENT[0], dtype="float32"), digest(DIFFERENT[0], shape=(None, 1))]
    found.append(digest(DIFFERENT[0], shape=(None, 3)))
    a, b = kt.scalar(), kt.scalar()
    found += [hashed(inputs, a - b).digest for inputs in ([a, b], [b, a])]
    assert len(set(found)) == len(found)


def test_shared_variables_count_by_position_and_type():
    v, w = kt.shared([1.0], "v"), kt.shared([2.0, 3.0], "w")
    first, second = hashed([], v - w, [(v, -v)]), hashed([], w - v, [(w, -w)])
    assert first.digest == second.digest
    assert [x.name for x in first.shared + second.shared] == ["v", "w", "w", "v"]
    wider = kt.shared(np.ones(1))
    others = [(v - v, v, -v), (v - w, w, -v), (v - wider, v, -v)]
    assert first.digest not in [hashed([], y, [(x, new)]).digest for y, x, new in others]


def test_the_order_in_which_state_moves_counts():
    def build(swapped):
        norm, xs = kt.nn.BatchNorm(2), [kt.matrix(), kt.matrix()]
        ys = {x: norm(x) for x in (xs[::-1] if swapped else xs)}
        return hashed(xs, [ys[x] for x in xs]).digest

    assert build(False) == build(False) != build(True)


class Scaled(kt.Op):
    __props__ = ()

    def make_node(self, x):
        return kt.Apply(self, [x], [x.type()])


class Quiet(kt.Print):
    pass


def test_it_does_not_vouch_for_users_code():
    x = kt.vector("x")
    own, patched = Scaled(), kt.Print()
    patched.perform = print
    looped = kt.scan(lambda h, row: (own(h) + row, h), x[0], x)
    wrapped = kt.as_op([x.type], [x.type])(np.sort)(x)
    for y, cause in [(own(x), own), (looped, own), (wrapped, np.sort), (patched(x), print)]:
        found = hashed([x], y)
        assert found.digest is None and found.obstacle is cause
    circular = kt.Print()
    circular.notes = [circular]
    for op in (Quiet(), kt.Print(global_fn=Scaled), circular):
        assert hashed([x], op(x)).digest is None
    assert hashed([x], kt.OpFromGraph([x], [-x], grad_overrides=lambda *_: [x])(x)).digest is None


def test_a_deep_graph_with_many_paths_takes_linear_work(monkeypatch):
    calls, text = [], hashing._Walk.text
    monkeypatch.setattr(hashing._Walk, "text", lambda *given: calls.append(0) or text(*given))
    x = y = kt.scalar("x")
    for _ in range(3000):
        y = y + y
    assert hashed([x], y).digest == hashed(*copy.deepcopy(([x], y))).digest
    assert len(calls) < 2 * 3000 * 20

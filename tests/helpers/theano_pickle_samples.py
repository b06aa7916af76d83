"""The Theano door's things to pickle. `pickle_samples.py` says what samples are for."""

import copy
import sys

import numpy as np

import theano_dialect  # noqa: F401

# isort: split
import theano.sparse
import theano.tensor as T
import theano.typed_list
from theano.sandbox.cuda import dnn
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor import nlinalg, raw_random, slinalg
from theano.tensor.nnet import abstract_conv
from theano.tensor.shared_randomstreams import RandomStreams
from theano.tensor.signal import pool

import kroton as kt
import theano
from kroton.core.trees import flatten
from kroton.core.variable import Origin, attributed_to
from pickle_samples import MATRIX, write


def taps(a):
    history = {"initial": a[:2], "taps": [-2, -1]}
    return theano.scan(lambda x, older, old: x + older * old, a, [history])[0]


def retyped(a):
    return T.Elemwise(theano.scalar.Add(theano.scalar.upcast_out))(a, a)


GRAPHS = {
    "arithmetic": lambda a: T.grad(T.nnet.softmax(T.dot(a, a) * 0.1).max(), a),
    "joins": lambda a: T.join(0, a, T.stack([a[0], a[1]])),
    "loops": taps,
    "scalars": lambda a: T.tensor_from_scalar(T.scalar_from_tensor(a[0, 0])),
    "retyped": retyped,
    "lists": lambda a: theano.typed_list.make_list([a, a])[1],
    "linear algebra": lambda a: nlinalg.matrix_inverse(slinalg.cholesky(a)),
    "sparse": lambda a: theano.sparse.dot(theano.sparse.csr_from_dense(a), a),
    "pooling": lambda a: pool.pool_2d(a, (2, 2), ignore_border=True),
    "calls": lambda a: theano.OpFromGraph([a], [T.sqr(a)])(a),
    "printing": lambda a: theano.printing.Print("", attrs=[])(a),
    "draws": lambda a: RandomStreams(1).normal((3,)) + MRG_RandomStreams(1).uniform((3,)),
    "raw draws": lambda a: raw_random.uniform(theano.shared(np.random.RandomState(1)), (2,))[1],
}


def samples():
    with attributed_to(Origin("model.py", 1)):
        a, w = T.dmatrix("a"), theano.shared(MATRIX, "w")
        x = theano.In(a, value=MATRIX)
        kinds = {
            "graph": {name: (a, build(a)) for name, build in GRAPHS.items()},
            "function": {"step": theano.function([x], T.dot(a, w), updates={w: w / 2})},
            "stream": {"NumPy": RandomStreams(1), "MRG": MRG_RandomStreams(1)},
            "activation": {
                "tanh": T.tanh,
                "sigmoid": T.nnet.sigmoid,
                "relu": T.nnet.relu,
                "softmax": T.nnet.softmax,
                "inverse": nlinalg.matrix_inverse,
            },
            "kept": {
                "options": [x, theano.Mode(), theano.OrderedUpdates({w: -w}), T.fmatrix],
                "operations": [pool.Pool(True), abstract_conv.AbstractConv2d(), T.nnet.conv2d],
                "descriptor": dnn.GpuDnnConvDesc("valid")(T.lvector(), T.lvector()),
            },
        }
    return {(kind, name): x for kind, made in kinds.items() for name, x in made.items()}


def _computed(kind, sample):
    if kind == "graph":
        return theano.function([sample[0]], sample[1], on_unused_input="ignore")(MATRIX)
    if kind == "function":
        return sample(), sample()
    if kind == "stream":
        return sample.normal((2,)).eval()
    return sample(T.constant(MATRIX)).eval() if kind == "activation" else []


def results(kind, sample):
    with kt.config.change(backend="reference"):
        return flatten(_computed(kind, copy.deepcopy(sample)))[0]


if __name__ == "__main__":
    kt.config.backend = "reference"
    write(sys.argv[1], samples(), results)

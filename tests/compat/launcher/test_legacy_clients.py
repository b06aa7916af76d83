"""Idioms of old repositories that need both the launcher and a door."""

import pytest

from launching import Folder

PROGRAMS = {
    # IWAE's step had 162 products where Theano's has 30.
    "work_on_equal_minibatch_slices_is_shared": (
        """
        import numpy as np, theano, theano.tensor as T
        index, weight = T.lscalar(), T.fscalar()
        data = theano.shared(np.ones((12, 3), "float32"))
        w = theano.shared(np.ones((3, 3), "float32"))
        y = T.tanh(data[index * 4:(index + 1) * 4].dot(w)) * weight
        copies = [theano.clone(y, {weight: T.constant(np.float32(k))}) for k in (2, 3, 4)]
        nodes = theano.function([index], copies).maker.fgraph.toposort()
        names = [str(node.op).lower() for node in nodes]
        print(sum("dot" in name or "matmul" in name for name in names))
        """,
        "1",
    ),
    "getargspec_sees_the_parameters_of_function_and_scan": (
        """
        import inspect, theano
        print "mode" in inspect.getargspec(theano.function)[0],
        print "truncate_gradient" in inspect.getargspec(theano.scan)[0]
        """,
        "True True",
    ),
    "pycuda_is_reported_absent": (
        "from theano.misc.pycuda_init import pycuda_available\nprint pycuda_available",
        "False",
    ),
    "a_flag_can_be_patched_and_restored": (
        """
        import pytest, theano
        patch = pytest.MonkeyPatch()
        patch.setattr(theano.config, "compute_test_value", "raise")
        patch.undo()
        print(theano.config.compute_test_value)
        """,
        "off",
    ),
    "float32_times_a_numpy_scalar": (
        """
        import numpy as np, theano
        print theano.shared(np.ones((2, 2), 'float32') * np.sqrt(2. / 3)).dtype
        """,
        "float32",
    ),
    "create_dataset_imports": (
        "from nnabla.utils.load import _create_dataset\nprint(callable(_create_dataset))",
        "True",
    ),
    # It comes last, since its optimiser stays registered.
    "an_optimiser_that_tracks_elemwise_sees_a_users_scalar_op": (
        """
        import theano, theano.tensor as T
        class Slow(theano.scalar.UnaryScalarOp):
            def impl(self, x):
                return x + x
        @T.opt.register_canonicalize
        @theano.gof.local_optimizer([T.Elemwise])
        def replace_slow(node):
            if isinstance(getattr(node.op, "scalar_op", None), Slow):
                return [node.inputs[0] * 3]
        x, slow = T.dvector(), T.Elemwise(Slow(theano.scalar.same_out))
        print(theano.function([x], slow(x))([1.0]).tolist())
        """,
        "[3.0]",
    ),
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    pytest.importorskip("fissix")
    folder = Folder(tmp_path_factory.mktemp("clients"))
    folder.write({f"{name}.py": source for name, (source, _) in PROGRAMS.items()})
    main = "import sys\nfor name in sys.argv[1:]:\n print name,\n __import__(name)"
    return folder.kroton("run", "--py2", "-c", main, *PROGRAMS, THEANO_FLAGS="floatX=float32")


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_idiom_prints_what_it_did(result, name):
    assert f"{name} {PROGRAMS[name][1]}" in result.stdout.splitlines(), result.stderr

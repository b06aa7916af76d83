"""Flags, hooks and sandbox modules that few programs use."""

import numpy as np
import pytest
import scipy.fft
import theano.tensor as T
from theano.compile.nanguardmode import NanGuardMode
from theano.gpuarray import basic_ops, fp16_help, opt
from theano.gpuarray.subtensor import GpuAdvancedSubtensor1
from theano.gpuarray.type import GpuArrayType, gpu_context_type
from theano.sandbox import fourier, multinomial

import theano
from kroton.errors import ArgumentError, CheckError, UnsupportedError
from theano import compile, config, gof

A = np.random.RandomState(0).rand(3, 4)
x = T.dmatrix("x")
close = np.testing.assert_allclose


def test_output_subset_selects_results_and_still_updates():
    calls = theano.shared(0)
    f = theano.function([x], [x + 1, x * 2, x.sum()], updates={calls: calls + 1})
    f(A)
    total, more = f(A, output_subset=[2, 0])
    close(total, A.sum())
    close(more, A + 1)
    with pytest.raises(ArgumentError, match="output_subset"):
        f(A, output_subset=[3])
    assert calls.get_value() == 2
    assert list(theano.function([x], {"a": x, "b": -x})(A, output_subset=["b"])) == ["b"]
    close(theano.function([x], -x)(A, output_subset=[0]), [-A])


def test_the_shape_operations_of_compile():
    assert compile.Shape()(x).eval({x: A}).tolist() == [3, 4]
    assert compile.ops.Rebroadcast((0, True))(x).broadcastable == (True, False)
    close(compile.SpecifyShape()(x, (3, 4)).eval({x: A}), A)


def test_rebuild_collect_shared():
    a, b, c = (theano.shared(float(n)) for n in (1, 2, 3))
    a.default_update = a + c
    other = T.dmatrix()
    inputs, (y,), (_, updates, pairs, shared) = compile.rebuild_collect_shared(
        [x * a + b], [other], replace={x: other.T}, updates={b: b * 2}
    )
    close(theano.function(inputs, y, no_default_updates=True)(A), A.T + 2)
    assert shared == [a, b, c] and list(updates.items()) == pairs
    assert [(z, new.eval()) for z, new in pairs] == [(b, 4), (a, 4)]
    assert compile.rebuild_collect_shared(a + 1, no_default_updates=True)[2][3] == [a]


def test_the_nan_guard_can_warn_and_go_on():
    with theano.change_flags({"NanGuardMode.action": "warn"}):
        f = theano.function([x], T.log(x), mode=NanGuardMode())
    close(f(A), np.log(A))
    with pytest.warns(UserWarning, match="log made a NaN"):
        assert np.isnan(f(-A)).all()


def test_warn_float64():
    with theano.change_flags(warn_float64="raise"):
        single = T.fvector()
        assert theano.function([single], single.mean())([1, 3]) == 2
        with pytest.raises(TypeError, match="is float64"):
            theano.function([x], x + 1)
    with theano.change_flags(warn_float64="warn"), pytest.warns(UserWarning, match="is float64"):
        theano.function([x], x + 1)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("warn.sum_div_dimshuffle_bug", True),
        ("warn.subtensor_merge_bug", True),
        ("deterministic", "more"),
        ("dnn.conv.algo_bwd", "deterministic"),
    ],
)
def test_a_flag_that_is_only_stored_reads_back(flag, value):
    def read():
        found = config
        for part in flag.split("."):
            found = getattr(found, part)
        return found

    with theano.change_flags({flag: value}):
        assert read() == value
    assert read() != value


def test_compiledir_can_be_read():
    assert isinstance(config.compiledir, str) and config.compiledir


def test_a_make_thunk_may_be_listed_as_usual_for_debug_mode():
    class Twice(theano.Op):
        itypes = otypes = (T.dmatrix,)

        def make_thunk(self, node, storage_map, compute_map, no_recycling):
            def thunk():
                storage_map[node.outputs[0]][0] = 2 * storage_map[node.inputs[0]][0]

            return thunk

    usual = compile.debugmode.default_make_thunk
    usual.append(theano.compat.get_unbound_function(Twice.make_thunk))
    try:
        close(theano.function([x], Twice()(x), mode="DebugMode")(A), 2 * A)
    finally:
        usual.pop()


@pytest.mark.parametrize(
    "tool",
    [
        basic_ops.Kernel,
        basic_ops.gpuarray_helper_inc_dir,
        fp16_help.load_w,
        fp16_help.work_dtype,
        fp16_help.write_w,
        opt.gpu_optimizer2,
        opt.op_lifter,
        opt.register_opt2,
    ],
    ids=range(8),
)
def test_the_tools_of_gpu_kernels_say_that_they_are_unsupported(tool):
    with pytest.raises(UnsupportedError, match="GPU"):
        tool("float32")
    with pytest.raises(AttributeError, match="GPU"):
        tool.__db__  # noqa: B018


def test_gpuarray_names_outside_kernels():
    moved = basic_ops.as_gpuarray_variable(x, basic_ops.infer_context_name(x))
    assert isinstance(moved.type, GpuArrayType) and isinstance(gpu_context_type, gof.Type)
    close(GpuAdvancedSubtensor1()(moved, [2, 0]).eval({x: A}), A[[2, 0]])
    with pytest.raises(gof.utils.MethodNotDefined):
        basic_ops.HideC().c_code()
    for bases in [(theano.Op,), (GpuAdvancedSubtensor1,)]:
        with pytest.raises(UnsupportedError, match="GPU"):
            type("Mine", (basic_ops.GpuKernelBase, *bases), {})()(x)


def test_a_sparse_gradient_has_the_dense_ones_values():
    g = T.grad((theano.sparse_grad(x[[0, 0, 2]]) ** 2).sum(), x)
    close((x - g).eval({x: A}), A - 2 * A * [[2], [0], [1]])


def test_sandbox_fourier():
    close(fourier.fft(x, 6, 1).eval({x: A}), np.fft.fft(A, 6, 1), atol=1e-12)
    close(fourier.half_ifft(x, 4, 0).eval({x: A}), np.fft.ifft(A, 4, 0)[:2], atol=1e-12)
    close(fourier.dct_matrix(3, 5), scipy.fft.dct(np.eye(5), axis=0, norm="ortho")[:3], atol=1e-12)
    with pytest.raises(CheckError, match="even"):
        fourier.half_fft(x, 3, 0).eval({x: A})


def test_sandbox_multinomial():
    p, unis = {x: [[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]}, np.array([0.4, 0.9, 0.4, 0.15])
    counts = multinomial.MultinomialFromUniform("auto")(x, unis, 2)
    assert counts.eval(p).tolist() == [[2, 0, 0], [0, 1, 1]]
    assert not T.grad(counts.sum(), x).eval(p).any()
    assert multinomial.ChoiceFromUniform("auto")(x, unis, 2).eval(p).tolist() == [[0, 1], [2, 0]]
    again = multinomial.ChoiceFromUniform("auto", replace=True)(x, unis, 2)
    assert again.eval(p).tolist() == [[0, 0], [2, 1]]

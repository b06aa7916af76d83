"""Code that was written for a GPU, and the conv3D family."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import theano.tensor as T
from numpy.testing import assert_allclose
from theano.gpuarray import basic_ops, fft, fp16_help, opt
from theano.gpuarray.subtensor import GpuAdvancedSubtensor1
from theano.gpuarray.type import GpuArrayType, gpu_context_type
from theano.gradient import DisconnectedType
from theano.sandbox import cuda
from theano.sandbox.cuda import blas, dnn, fftconv
from theano.sandbox.cuda.basic_ops import gpu_alloc_empty, gpu_contiguous
from theano.tensor import nnet

import kroton as kt
import theano
from kroton.errors import UnsupportedError
from support import assert_same, evaluate, randn
from theano import gof, gpuarray


def windows(x, kernel, stride, pad=0, dilation=1):
    rank = len(kernel)
    x = np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * rank)
    spans = [(k - 1) * dilation + 1 for k in kernel]
    views = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    steps = [slice(None, None, s) for s in (*stride, *[dilation] * rank)]
    return views[:, :, *steps]


def correlate(x, w, stride, pad=0, dilation=1):
    seen = windows(x, w.shape[2:], stride, pad, dilation)
    summed = np.tensordot(seen, w, ([1, *range(x.ndim, seen.ndim)], list(range(1, w.ndim))))
    return np.moveaxis(summed, -1, 1)


def flipped(w):
    return np.flip(w, tuple(range(2, w.ndim)))


def transpose_of(linear, shape, top):
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([np.sum(linear(unit) * top) for unit in units]).reshape(shape)


def check(build, arrays, want):
    assert_same(evaluate(build, arrays), want)
    kt.check_grad(build, arrays, order=2, trials=1)


def roles(forward, x, w):
    """For the result, filters and images: the operands in cuDNN's order, and the value."""
    top = randn(*forward(x, w).shape, seed=1)
    return [
        ([x, w], forward(x, w)),
        ([x, top], transpose_of(lambda unit: forward(x, unit), w.shape, top)),
        ([w, top], transpose_of(lambda unit: forward(unit, w), x.shape, top)),
    ]


PLANAR = roles(
    lambda x, w: correlate(x, flipped(w), (2, 1), 1), randn(2, 2, 6, 4), randn(3, 2, 3, 2)
)
SOLID = roles(lambda x, w: correlate(x, w, (1, 2, 1)), randn(2, 2, 3, 5, 3), randn(2, 2, 2, 2, 2))
PLANAR_OPS = [dnn.GpuDnnConv, dnn.GpuDnnConvGradW, dnn.GpuDnnConvGradI]
SOLID_OPS = [dnn.GpuDnn3dConv, dnn.GpuDnn3dConvGradW, dnn.GpuDnn3dConvGradI]


def planar_descriptor():
    return dnn.GpuDnnConvDesc((1, 1), (2, 1), "conv")((2, 2, 6, 4), (3, 2, 3, 2))


@pytest.mark.parametrize("role", range(3))
@pytest.mark.parametrize("rank", [2, 3])
def test_cudnn_with_an_output_alpha_and_beta(rank, role):
    if rank == 2:
        op, (operands, want), desc = PLANAR_OPS[role](), PLANAR[role], planar_descriptor()
    else:
        op, (operands, want) = SOLID_OPS[role](), SOLID[role]
        desc = dnn.GpuDnn3dConvDesc("valid", (1, 2, 1), "cross")()
    old = randn(*want.shape, seed=2)
    check(lambda a, b, c: op(a, b, c, desc, 0.5, 3), [*operands, old], 0.5 * want + 3 * old)
    assert_same(op(*operands, gpu_alloc_empty(*want.shape), desc).eval(), want)
    assert_same(evaluate(lambda c: op(*operands, c, desc, 1, 0), [old * np.nan]), want)


@pytest.mark.parametrize("role", range(3))
def test_cudnn_with_sizes_in_place_of_an_output(role):
    operands, want = PLANAR[role]
    sizes = want.shape[2:] if role else ()
    check(lambda a, b: PLANAR_OPS[role]()(a, b, planar_descriptor(), *sizes), operands, want)


def test_the_functions_of_both_back_ends():
    (x, w), top = PLANAR[0]
    assert_same(dnn.dnn_conv(x, w, 1, (2, 1)).eval(), top)
    assert_same(dnn.dnn_conv(x, w, "valid", (1, 1), "cross").eval(), correlate(x, w, (1, 1)))
    dilated = gpuarray.dnn.dnn_conv(x, w, (1, 1), (1, 1), (2, 2), "cross")
    assert_same(dilated.eval(), correlate(x, w, (1, 1), 1, 2))
    check(lambda a, b: dnn.dnn_conv3d(a, b, "valid", (1, 2, 1), "cross"), *SOLID[0])
    for module in (dnn, gpuarray.dnn):
        functions = (module.dnn_gradweight, module.dnn_gradinput)
        for function, (operands, want) in zip(functions, PLANAR[1:], strict=True):
            assert_same(function(*operands, want.shape, 1, (2, 1)).eval(), want)
    assert_same(fftconv.conv2d_fft(x, w).eval(), correlate(x, flipped(w), (1, 1)))


def test_an_output_of_the_wrong_shape_and_a_missing_descriptor_are_errors():
    (x, w), top = PLANAR[0]
    with pytest.raises(ValueError):
        evaluate(lambda c: dnn.GpuDnnConv()(x, w, c, planar_descriptor()), [top[:, 1:]])
    with pytest.raises(TypeError, match="GpuDnnConvDesc"):
        dnn.GpuDnnConv()(x, w, top)


def test_a_descriptor_is_an_input_of_a_users_op():
    class Convolve(theano.Op):
        def make_node(self, img, kerns, desc):
            return theano.Apply(self, [img, kerns, desc], [img.type()])

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = correlate(inputs[0], flipped(inputs[1]), (2, 1), 1)

        def connection_pattern(self, node):
            return [[True], [True], [False]]

        def grad(self, inputs, grads):
            (img, kerns, desc), top = inputs, gpu_contiguous(grads[0])
            d_img = dnn.GpuDnnConvGradI()(kerns, top, gpuarray.basic_ops.empty_like(img), desc)
            d_kerns = dnn.GpuDnnConvGradW()(img, top, gpu_alloc_empty(*kerns.shape), desc)
            return [d_img, d_kerns, DisconnectedType()()]

    check(lambda a, b: Convolve()(a, b, planar_descriptor()), *PLANAR[0])
    x = T.dtensor4()
    f = theano.function([x], Convolve()(x, T.as_tensor(PLANAR[0][0][1]), planar_descriptor()))
    assert_same(f(PLANAR[0][0][0]), PLANAR[0][1])


@pytest.mark.parametrize(
    ("mode", "reduce"), [("max", np.max), ("sum", np.sum), ("average", np.mean)]
)
def test_cudnn_pooling(mode, reduce):
    x = randn(2, 2, 5, 4)
    want = reduce(windows(x, (3, 2), (1, 1)), (4, 5))
    check(lambda a: dnn.dnn_pool(a, (3, 2), mode=mode), [x], want)
    desc = dnn.GpuDnnPoolDesc((3, 2), (1, 1), mode)()
    top, a = randn(*want.shape), T.dtensor4()
    gradient = T.Lop(dnn.GpuDnnPool()(a, desc), a, T.as_tensor(top)).eval({a: x})
    assert_same(evaluate(lambda *t: dnn.GpuDnnPoolGrad()(*t, desc), [x, want, top]), gradient)


def test_cudnn_gives_the_gradient_to_one_of_tied_maxima():
    a, ones = T.dtensor4(), np.ones((1, 1, 2, 2))
    pooled = dnn.dnn_pool(a, (2, 2))
    explicit = dnn.GpuDnnPoolGrad()(a, pooled, T.ones_like(pooled), (2, 2), (1, 1), (0, 0))
    for gradient in T.grad(pooled.sum(), a), explicit:
        assert gradient.eval({a: ones}).ravel().tolist() == [1, 0, 0, 0]


def test_cudnn_softmax_and_batch_normalization():
    x, gamma = randn(3, 2, 2, 2), randn(1, 2, 1, 1)
    shares = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    check(dnn.GpuDnnSoftmax("bc01", "accurate", "channel"), [x], shares)
    logs = x - np.log(np.exp(x).sum((1, 2, 3), keepdims=True))
    check(gpuarray.dnn.GpuDnnSoftmax("log", "instance"), [x], logs)
    mean, var = (f(x, (0, 2, 3), keepdims=True) for f in (np.mean, np.var))
    want = (x - mean) / np.sqrt(var + 1e-4) * gamma + gamma
    check(lambda a: dnn.dnn_batch_normalization_train(a, gamma, gamma, "spatial")[0], [x], want)
    assert_same(
        dnn.dnn_batch_normalization_test(x, gamma, gamma, mean, var, "spatial").eval(), want
    )


def test_corrmm():
    x, w = randn(2, 2, 5, 4), randn(3, 2, 3, 2)
    kinds = (blas.GpuCorrMM, blas.GpuCorrMM_gradWeights, blas.GpuCorrMM_gradInputs)
    cases = roles(lambda a, b: correlate(a, b, (1, 1), 1), x, w)
    for kind, (operands, want) in zip(kinds, cases, strict=True):
        check(kind(pad=(1, 1)), operands, want)
    assert_same(blas.GpuCorr3dMM(subsample=(1, 2, 1))(*SOLID[0][0]).eval(), SOLID[0][1])
    with pytest.raises(ValueError, match="shape"):
        blas.GpuCorrMM_gradInputs(subsample=(2, 2))(*cases[2][0])


@pytest.mark.parametrize("strides", [tuple, lambda d: theano.shared(np.array(d))])
def test_the_conv3D_family(strides):
    (forward, filters, video), d = (
        [[np.moveaxis(a, 1, 4) for a in (*operands, want)] for operands, want in SOLID],
        strides((1, 2, 1)),
    )
    b, shape = randn(2), video[2].shape[1:4]
    check(lambda v, w, b: nnet.conv3D(v, w, b, d), [*forward[:2], b], forward[2] + b)
    check(lambda v, h: nnet.convGrad3D(v, d, filters[2].shape, h), filters[:2], filters[2])
    size = strides(shape)
    check(lambda w, h, b: nnet.convTransp3D(w, b, d, h, size), [*video[:2], b], video[2] + b)
    smallest = nnet.convTransp3D(video[0], b, d, video[1], strides((-1, -1, -1)))
    assert_same(smallest.eval(), video[2][:, :, :4] + b)


def pairs(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("width", [4, 5])
def test_fourier_transforms(width):
    x, s, count = randn(2, 3, width), (3, width), 3 * width
    half, z = pairs(np.fft.rfft2(x)), x + 1j * x[::-1]
    check(lambda a: fft.curfft_op(a, s), [x], half)
    check(lambda a: fft.cuirfft_op(a, s), [half], x * count)
    check(lambda a: fft.cufft_op(a, s), [pairs(z)], pairs(np.fft.fft2(z)))
    check(lambda a: fft.cuifft_op(a, s), [pairs(z)], pairs(np.fft.ifft2(z)) * count)
    assert_same(fft.cuirfft(fft.curfft(x, "ortho"), "ortho", width == 5).eval(), x)
    assert_same(fftconv.cufft(x).eval(), half)


def test_float32_types_count_as_gpu_types():
    assert isinstance(gpu_contiguous(T.fmatrix()).type, cuda.CudaNdarrayType)
    assert not isinstance(T.dmatrix().type, cuda.CudaNdarrayType)
    x = cuda.CudaNdarrayType((False, True))("x")
    assert x.type == T.fcol
    y = cuda.host_from_gpu(cuda.gpu_from_host(x) * 2)
    assert y.eval({x: cuda.CudaNdarray([[1], [2]])}).tolist() == [[2], [4]]
    w = pickle.loads(pickle.dumps(cuda.shared_constructor(np.ones(2, "float32"), "w")))
    assert (w.name, "Cuda" in str(type(w)), (w + 1).eval().tolist()) == ("w", True, [2, 2])


class Kernel(cuda.GpuOp):
    def make_node(self, x):
        return theano.Apply(self, [x], [x.type()])

    def c_code(self, *args):
        return "launch<<<1, 1>>>();"


@pytest.mark.parametrize(
    "use",
    [
        lambda: Kernel()(T.fvector()),
        lambda: Kernel().make_node(T.ones(2)).outputs[0].eval(),
        lambda: gpuarray.basic_ops.Kernel("", [], "k", {}),
        lambda: gpuarray.fp16_help.load_w("float16"),
        lambda: gpuarray.opt.register_opt("fast_compile"),
        lambda: gpuarray.opt.gpu_optimizer.register,
        lambda: cuda.nvcc_compiler.NVCC_compiler.compile_str,
    ],
)
def test_what_needs_a_real_gpu_is_refused(use):
    with pytest.raises(NotImplementedError, match="kroton"):
        use()


REPORT = """
import kroton.compat; kroton.compat.install()
import numpy as np, theano, theano.gpuarray as new, theano.sandbox.cuda as old
{}
kinds = ["Cuda" in str(type(theano.shared(np.ones(1, d)))) for d in "fd"]
print(*map(int, [old.cuda_available, old.cuda_enabled, old.dnn.dnn_available(),
                 new.dnn.dnn_present(), new.pygpu_activated, *kinds]), sep="")
"""


@pytest.mark.parametrize(
    ("device", "line", "report"),
    [
        ("cpu", "", "0000000"),
        ("gpu", "old.use('gpu0')", "1111010"),
        ("cuda0", "", "1111110"),
        ("cpu", "old.use('gpu'); new.use('cuda')", "1111110"),
    ],
)
def test_a_gpu_is_reported_only_if_asked_for_and_with_one_warning(device, line, report):
    env = {**os.environ, "THEANO_FLAGS": f"device={device}", "THEANORC": os.devnull}
    command = [sys.executable, "-c", REPORT.format(line)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == report
    assert done.stderr.count("run on the CPU") == int(report[0])


UNIT = np.random.RandomState(0).rand(3, 4)
x = T.dmatrix("x")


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
    assert_allclose(GpuAdvancedSubtensor1()(moved, [2, 0]).eval({x: UNIT}), UNIT[[2, 0]])
    with pytest.raises(gof.utils.MethodNotDefined):
        basic_ops.HideC().c_code()
    for bases in [(theano.Op,), (GpuAdvancedSubtensor1,)]:
        with pytest.raises(UnsupportedError, match="GPU"):
            type("Mine", (basic_ops.GpuKernelBase, *bases), {})()(x)

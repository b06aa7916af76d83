"""Convolved frames feeding a masked recurrence, the way Pylearn2's sequence layers compose."""

import numpy as np
import theano.tensor as T
from pylearn2.sandbox.cuda_convnet.filter_acts import FilterActs
from theano.sandbox.cuda.basic_ops import gpu_contiguous

import theano


def rand(*shape):
    return np.random.RandomState(shape).randn(*shape).astype(np.float32)


def test_masked_lstm_over_frames_with_a_clipped_gradient():
    frames, w, u = rand(3, 2, 1, 2, 2), rand(1, 2, 2, 16), rand(4, 16)
    mask = np.array([[1, 1], [1, 0], [1, 1]], np.float32)

    def reference(w):
        h, c, total = np.zeros((2, 4)), np.zeros((2, 4)), 0
        for drive, live in zip(np.tensordot(frames, w, 3), mask[:, :, None], strict=True):
            z = np.split(drive + h @ u, 4, axis=1)
            write, keep, show = (1 / (1 + np.exp(-part)) for part in z[:3])
            c = np.where(live, keep * c + write * np.tanh(z[3]), c)
            h = np.where(live, show * np.tanh(c), h)
            total += np.sum(live * h * h)
        return total

    def step(drive, live, before):
        z = drive + T.dot(before[:, :4], u)
        gate = T.nnet.sigmoid(z[:, :12])
        cell = gate[:, 4:8] * before[:, 4:] + gate[:, :4] * T.tanh(z[:, 12:])
        after = T.set_subtensor(before[:, 4:], cell)
        after = T.set_subtensor(after[:, :4], gate[:, 8:] * T.tanh(cell))
        return before + live[:, None] * (after - before)

    x, filters, live = T.TensorType("float32", (False,) * 5)(), T.ftensor4(), T.fmatrix()
    images = x.reshape([x.shape[0] * x.shape[1], x.shape[2], x.shape[3], x.shape[4]])
    maps = FilterActs()(gpu_contiguous(images.dimshuffle(1, 2, 3, 0)), gpu_contiguous(filters))
    drives = maps.dimshuffle(3, 0, 1, 2).reshape([x.shape[0], x.shape[1], 16])
    states, _ = theano.scan(step, [drives, live], T.zeros((x.shape[1], 8), "float32"))
    loss = (states[:, :, :4].reshape((-1, 4))[live.flatten().nonzero()] ** 2).sum()
    grad = T.grad(loss, filters)
    norm = T.sqrt(T.sqr(grad).sum())
    clipped = T.switch(norm > 0.1, grad * 0.1 / norm, grad)
    got = theano.function([x, filters, live], [loss, clipped])(frames, w, mask)

    steps = 1e-6 * np.eye(w.size).reshape(-1, *w.shape)
    slope = np.array([reference(w + s) - reference(w - s) for s in steps]).reshape(w.shape) / 2e-6
    assert np.linalg.norm(slope) > 0.1
    np.testing.assert_allclose(got[0], reference(w), rtol=1e-4)
    np.testing.assert_allclose(got[1], 0.1 * slope / np.linalg.norm(slope), atol=1e-5)

"""Making variables, and NumPy versions of layers to compare them with."""

import numpy as np

import door_support
import nnabla as nn


def var(values, need_grad=True):
    v = nn.Variable.from_numpy_array(np.array(values, np.float32), need_grad=need_grad)
    v.grad.zero()
    return v


def const(values):
    return var(values, need_grad=False)


def value(v):
    v.forward()
    return v.d.copy()


def close(got, want, tol=1e-4):
    door_support.close(got, want, tol)


def slope(f, x, h=1e-5):
    """Central differences of the scalar f() in the float64 array x, which f reads."""
    out = np.zeros(x.shape)
    for i in np.ndindex(*x.shape):
        keep = x[i]
        x[i] = keep + h
        up = f()
        x[i] = keep - h
        out[i] = (up - f()) / (2 * h)
        x[i] = keep
    return out


def check(build, ref, *arrays, tol=5e-4):
    """Compare the value, and the gradient of every input, with a NumPy function."""
    arrays = [np.array(a, np.float64) for a in arrays]
    inputs = [var(a) for a in arrays]
    y = build(*inputs)
    close(value(y), ref(*arrays), tol)
    dy = np.cos(np.arange(y.size)).reshape(y.shape)
    y.backward(dy)
    for v, a in zip(inputs, arrays, strict=True):
        close(v.g, slope(lambda: np.sum(ref(*arrays) * dy), a), tol)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def conv(x, w, b=None, pad=(0, 0), stride=(1, 1), dilation=(1, 1), group=1):
    x = np.pad(x, [(0, 0), (0, 0), (pad[0],) * 2, (pad[1],) * 2])
    span = [d * (k - 1) + 1 for d, k in zip(dilation, w.shape[2:], strict=True)]
    win = np.lib.stride_tricks.sliding_window_view(x, span, axis=(2, 3))
    win = win[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    parts = zip(np.split(win, group, 1), np.split(w, group), strict=True)
    y = np.concatenate([np.einsum("ncijkl,ockl->noij", a, k) for a, k in parts], 1)
    return y if b is None else y + b[:, None, None]


def dense(p, name, x):
    return x @ p[name + "/affine/W"] + p[name + "/affine/b"]


def adam(w, grads, alpha, beta1=0.9, beta2=0.999, eps=1e-8):
    m = v = 0
    for t, g in enumerate(grads, 1):
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
        w = w - alpha * np.sqrt(1 - beta2**t) / (1 - beta1**t) * m / (np.sqrt(v) + eps)
    return w

"""CUDArray programs in DeepPy's manner. `python cudarray_scripts.py NAME SECONDS` times one.

Outside `kroton run` they use NumPy, as CUDArray's own back end for the CPU does.
"""

import importlib.util
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from timing import Step, main


def numpy_softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def numpy_cross_entropy(y_pred: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    p = np.clip(y_pred, 1e-15, 1 - 1e-15)
    return -(y_true * np.log(p / p.sum(1, keepdims=True))).sum(1)


if importlib.util.find_spec("cudarray"):
    import cudarray as ca
    from cudarray import nnet
else:
    ca = np
    nnet = SimpleNamespace(
        relu=lambda x: np.maximum(x, 0),
        relu_d=lambda x: (x >= 0).astype(x.dtype),
        tanh_d=lambda x: 1 - np.tanh(x) ** 2,
        softmax=numpy_softmax,
        categorical_cross_entropy=numpy_cross_entropy,
    )

BATCHES = 4
rng = np.random.RandomState(0)


def momentum(param: ca.ndarray, grad: ca.ndarray) -> Callable[[], None]:
    velocity = ca.zeros_like(param)

    def update() -> None:
        nonlocal param, grad, velocity
        velocity *= 0.9
        grad *= -0.001
        velocity += grad
        param += velocity

    return update


def rmsprop(param: ca.ndarray, grad: ca.ndarray) -> Callable[[], None]:
    power = ca.zeros_like(param)

    def update() -> None:
        nonlocal param, power
        power *= 0.9
        work = grad**2
        work *= 0.1
        power += work
        ca.sqrt(power, work)
        work += 1e-8
        ca.divide(grad, work, work)
        work *= -0.001
        param += work

    return update


def classifier(batch: int, widths: list[int], rule: Callable, f: Callable, slope: Callable) -> Step:
    weights = [ca.array(rng.randn(n, m) / n**0.5) for n, m in zip(widths, widths[1:])]
    biases = [ca.zeros(m) for m in widths[1:]]
    grads = [[ca.zeros_like(p) for p in params] for params in (weights, biases)]
    updates = [rule(p, g) for p, g in zip(weights + biases, grads[0] + grads[1])]
    inputs = [ca.array(rng.randn(batch, widths[0])) for _ in range(BATCHES)]
    targets = [ca.array(np.eye(widths[-1])[rng.randint(widths[-1], size=batch)]) for _ in inputs]

    def step(i: int) -> float:
        hidden, sums, target = [inputs[i % BATCHES]], [], targets[i % BATCHES]
        for w, b in zip(weights, biases):
            sums.append(ca.dot(hidden[-1], w) + b)
            hidden.append((nnet.softmax if w is weights[-1] else f)(sums[-1]))
        loss = ca.mean(nnet.categorical_cross_entropy(hidden[-1], target))
        error = hidden[-1] - target
        for layer in reversed(range(len(weights))):
            ca.dot(hidden[layer].T, error, out=grads[0][layer])
            ca.sum(error, axis=0, out=grads[1][layer])
            if layer:
                error = ca.dot(error, weights[layer].T) * slope(sums[layer - 1])
        for update in updates:
            update()
        return float(loss)

    return step


def small_momentum() -> Step:
    return classifier(16, [20, 32, 32, 10], momentum, nnet.relu, nnet.relu_d)


def small_rmsprop() -> Step:
    return classifier(8, [10, 16, 4], rmsprop, ca.tanh, nnet.tanh_d)


def large_momentum() -> Step:
    return classifier(128, [784, 512, 512, 10], momentum, nnet.relu, nnet.relu_d)


if __name__ == "__main__":
    main(globals())

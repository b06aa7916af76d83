"""Small complete models, each compared with the same computation written in NumPy."""

import numpy as np
import pytest
import scipy.signal
import scipy.special as sp
import scipy.stats
import theano.tensor as T
from theano.ifelse import ifelse
from theano.tensor import nlinalg, nnet, slinalg
from theano.tensor.signal.pool import pool_2d

import theano
from door_support import close, rand
from theano import gradient, scan_module


def check_slopes(grads, cost, values):
    """Compare each named gradient with the slope of `cost(**values)` in a random direction."""
    for name, g in grads.items():
        v = rand(*values[name].shape, seed=9)
        up, down = (cost(**{**values, name: values[name] + h * v}) for h in (1e-6, -1e-6))
        close((g * v).sum(), (up - down) / 2e-6, 1e-5)


def share(values):
    return {name: theano.shared(value, name=name) for name, value in values.items()}


def test_gru_decoder_with_attention():
    size, words = 3, 5
    values = {
        "embed": rand(words, size),
        "query": rand(size, size),
        "score": rand(size),
        "gates": rand(3 * size, 2 * size),
        "cell": rand(3 * size, size),
    }
    source = np.array([[1, 4, 2, -1], [3, 0, -1, -1]])  # -1 pads a short sentence
    target = np.array([[0, 2, 2, 4], [0, 1, -1, -1]])

    def reference(embed, query, score, gates, cell):
        total = 0.0
        for src, tgt in zip(source, target, strict=True):
            memory, tgt, h = embed[src[src >= 0]], tgt[tgt >= 0], np.zeros(size)
            for t in range(len(tgt) - 1):
                context = sp.softmax(np.tanh(memory + h @ query) @ score) @ memory
                keep, reset = np.split(sp.expit(np.r_[h, context, embed[tgt[t]]] @ gates), 2)
                h = keep * h + (1 - keep) * np.tanh(np.r_[reset * h, context, embed[tgt[t]]] @ cell)
                total -= np.log(sp.softmax(embed @ h)[tgt[t + 1]])
        return total / len(source)

    p, src, tgt = share(values), T.lmatrix(), T.lmatrix()

    def step(word, h, memory, mask):
        n, length, d = memory.shape
        mixed = T.tanh(memory + T.dot(h, p["query"]).reshape((n, 1, d)))
        energy = T.dot(mixed.reshape((n * length, d)), p["score"]).reshape((n, length))
        weight = T.exp(energy - gradient.zero_grad(energy.max(axis=-1)).reshape((n, 1))) * mask
        weight /= weight.sum(axis=-1).reshape((n, 1))
        context = (weight.reshape((n, length, 1)) * memory).sum(axis=1)
        gate = nnet.sigmoid(T.concatenate([h, context, word], axis=-1).dot(p["gates"]))
        fresh = T.tanh(T.concatenate([gate[:, size:] * h, context, word], axis=1).dot(p["cell"]))
        h = gate[:, :size] * h + (1.0 - gate[:, :size]) * fresh
        return h, T.dot(h, p["embed"].T)

    (_, logits), _ = theano.scan(
        step,
        sequences=[p["embed"][tgt[:, :-1]].dimshuffle((1, 0, 2))],
        outputs_info=[T.zeros((src.shape[0], size)), None],
        non_sequences=[p["embed"][src], T.cast(T.gt(src, -1), "float32")],
    )
    wanted = tgt[:, 1:].T.flatten()
    chances = nnet.softmax(logits.reshape((-1, words)))[T.arange(wanted.size), wanted % words]
    cost = -T.sum(T.log(chances) * T.ge(wanted, 0)) / src.shape[0]
    value, *grads = theano.function([src, tgt], [cost, *T.grad(cost, list(p.values()))])(
        source, target
    )
    close(value, reference(**values))
    check_slopes(dict(zip(p, grads, strict=True)), reference, values)


@pytest.mark.parametrize("size", [1, 2])
def test_masked_lstm_with_packed_state(size):
    values = {"w": rand(size, 4 * size), "bias": rand(4 * size)}
    drive, mask = rand(4, 3, 4 * size), np.triu(np.ones((4, 3)), -1)

    def reference(w, bias):
        total = 0.0
        for column, length in enumerate(mask.sum(0).astype(int)):
            h = c = np.zeros(size)
            for x in drive[:length, column]:
                i, f, o, g = np.split(x + bias + h @ w, 4)
                c = sp.expit(f) * c + sp.expit(i) * np.tanh(g)
                h = sp.expit(o) * np.tanh(c)
            total += h.sum()
        return total

    def step(x, live, state, w):
        z = T.inc_subtensor(x[:, :], T.dot(state[:, :size], w))
        i, f, o = (nnet.sigmoid(z[:, k * size : (k + 1) * size]) for k in range(3))
        new = T.set_subtensor(state[:, size:], f * state[:, size:] + i * T.tanh(z[:, 3 * size :]))
        new = T.set_subtensor(new[:, :size], o * T.tanh(new[:, size:]))
        return live[:, None] * new + (1 - live[:, None]) * state

    p, xs, lives = share(values), T.tensor3(), T.matrix()
    start = T.alloc(0.0, xs.shape[1], 2 * size).astype(theano.config.floatX)
    states, _ = theano.scan(step, [xs + p["bias"], lives], [start], [p["w"]])
    cost, idle = states[-1, :, :size].sum(), theano.shared(np.ones(2))
    grads = T.grad(cost, [*p.values(), idle], disconnected_inputs="ignore")
    f = theano.function([xs, lives], [cost, *grads], allow_input_downcast=True)
    value, *grads = f(drive, mask)
    close(value, reference(**values))
    check_slopes(dict(zip(p, grads[:-1], strict=True)), reference, values)
    close(grads[-1], [0, 0])


def test_deepfool_attack():
    w1, w2, images, boost = rand(4, 5), rand(5, 3), rand(4, 1, 2, 2), 1.05

    def reference(image):
        x, shift = image.ravel(), np.zeros(4)
        label = np.argmax(np.tanh(x @ w1) @ w2)
        for _ in range(20):
            if np.argmax(np.tanh((x + boost * shift) @ w1) @ w2) != label:
                break
            h = np.tanh((x + shift) @ w1)
            normals = (w1 * (1 - h**2) @ (w2 - w2[:, [label]])).T
            lengths = np.linalg.norm(normals, axis=1)
            gaps = {k: abs(h @ (w2[:, k] - w2[:, label])) / lengths[k] for k in {0, 1, 2} - {label}}
            k = min(gaps, key=gaps.get)
            shift += min(gaps[k], 0.4) * normals[k] / lengths[k]
        return image + boost * shift.reshape(image.shape)

    def model(x):
        return T.dot(T.tanh(T.dot(x.flatten(2), w1)), w2)

    x = T.dtensor4()
    labels = gradient.zero_grad(model(x).argmax(axis=1))

    def step(shift):
        fooled = T.neq(model(x + boost * shift).argmax(axis=1), labels)
        todo = T.arange(x.shape[0])[(1 - fooled).nonzero()]
        point, own, rows = x[todo] + shift[todo], labels[todo], T.arange(todo.shape[0])
        scores = model(point)
        jac = gradient.jacobian(scores.sum(axis=0), point).dimshuffle(1, 0, 2, 3, 4)
        normals = jac - T.shape_padaxis(jac[rows, own], axis=1)
        gaps = T.abs_(scores - T.shape_padright(scores[rows, own]))
        gaps = T.set_subtensor(
            (gaps / normals.norm(2, axis=range(2, 5)))[rows, own], T.constant(np.inf)
        )
        nearest = T.argmin(gaps, axis=1)
        normal = normals[rows, nearest]
        length = T.clip(gaps[rows, nearest], 0, 0.4).dimshuffle(0, "x", "x", "x")
        move = length * normal / normal.norm(2, range(1, 4), keepdims=True)
        done = T.all(fooled)
        return ifelse(done, shift, T.inc_subtensor(shift[todo], move)), scan_module.until(done)

    shifts, _ = theano.scan(step, outputs_info=[T.zeros_like(x)], n_steps=20)
    attacked = gradient.disconnected_grad(x + boost * shifts[-1])
    got, steps, changed = theano.function(
        [x], [attacked, shifts.shape[0], T.neq(model(attacked).argmax(1), labels)]
    )(images)
    close(got, [reference(image) for image in images], 1e-7)
    assert changed.all()
    assert 1 < steps < 20


def test_tracker_that_trains_a_classifier_inside_its_loop():
    frames, goal = rand(3, 2, 1, 5, 5), 0.05
    values = {"kernel": rand(1, 1, 3, 3) / 3, "head": rand(6, 2)}

    def reference(kernel, head, frozen=None):
        box, w, seen, boxes, weights = np.zeros((2, 2)), np.zeros((2, 4)), [], [], []
        for t, frame in enumerate(frames):
            feat = np.tanh(
                [
                    scipy.signal.convolve2d(f[0], kernel[0, 0], "valid")[::2, ::2].ravel()
                    for f in frame
                ]
            )
            w = w if frozen is None or t == 0 else frozen[t - 1]
            box = np.tanh(np.c_[feat, box] @ head) * sp.expit((feat * w).sum(1, keepdims=True))
            box = np.c_[np.maximum(box[:, 0], -0.2), np.minimum(box[:, 1], 0.2)]
            seen.append(feat)
            memory = np.stack(seen, 1)
            for _ in range(30):
                p = sp.expit(np.einsum("bnk,bk->bn", memory, w))
                w = w - np.einsum("bn,bnk->bk", 2 * (p - 1) * p * (1 - p), memory) / p.size * 4
                if ((p - 1) ** 2).mean() < goal:
                    break
            boxes.append(box)
            weights.append(w)
        return np.array(boxes), np.array(weights)

    def confidence(samples, w):
        return nnet.sigmoid((samples.dimshuffle(0, 1, 2, "x") * w.dimshuffle(0, "x", 1, 2)).sum(2))

    def fit(w, samples, wanted):
        loss = ((confidence(samples, w) - wanted) ** 2).mean()
        return (w - 4 * T.grad(loss, w), loss), theano.scan_module.until(loss < goal)

    p, video = share(values), T.TensorType("float64", (False,) * 5)()

    def step(frame, box, w, memory, t):
        feat = T.reshape(T.tanh(nnet.conv2d(frame, p["kernel"], subsample=(2, 2))), (2, 1, -1))
        sure = T.patternbroadcast(confidence(feat, w)[:, 0], [False, True])
        box = T.tanh(T.dot(T.concatenate([feat[:, 0], box], axis=1), p["head"])) * sure
        box = T.stack([T.maximum(box[:, 0], -0.2), T.minimum(box[:, 1], 0.2)], axis=1)
        memory = gradient.disconnected_grad(T.set_subtensor(memory[:, t : t + 1], feat))
        (ws, _), _ = theano.scan(
            fit,
            outputs_info=[w, None],
            n_steps=30,
            non_sequences=[memory[:, : t + 1], T.ones((2, t + 1, 1))],
        )
        return box, gradient.disconnected_grad(ws[-1]), memory, t + 1

    start = [T.zeros((2, 2)), T.unbroadcast(T.zeros((2, 4, 1)), 2), T.zeros((2, 3, 4)), np.int64(0)]
    (boxes, ws, _, _), _ = theano.scan(step, sequences=video, outputs_info=start)
    f = theano.function([video], [boxes, ws, *T.grad((boxes**2).sum(), list(p.values()))])
    got_boxes, got_ws, *grads = f(frames)
    want_boxes, want_ws = reference(**values)
    close(got_boxes, want_boxes)
    close(got_ws[..., 0], want_ws)
    check_slopes(
        dict(zip(p, grads, strict=True)),
        lambda **v: (reference(**v, frozen=want_ws)[0] ** 2).sum(),
        values,
    )


TIMES, TARGETS = np.linspace(0, 2, 5), rand(5)
GAPS = np.subtract.outer(TIMES, TIMES) ** 2


def gp_reference(theta):
    cov = np.exp(theta[0] - GAPS * np.exp(theta[1])) + np.exp(theta[2]) * np.eye(5)
    return scipy.stats.multivariate_normal(np.zeros(5), cov).logpdf(TARGETS)


def gp_covariance(theta):
    return T.exp(theta[0] - GAPS * T.exp(theta[1])) + T.exp(theta[2]) * T.eye(5)


@pytest.mark.parametrize("route", ["cholesky", "inverse"])
def test_gaussian_process_likelihood(route):
    theta, a = T.dvector(), np.array([0.2, -0.3, -1.0])
    cov = gp_covariance(theta)
    if route == "cholesky":
        root = slinalg.cholesky(cov)
        fit = T.sqr(slinalg.solve_lower_triangular(root, TARGETS)).sum()
        volume = 2 * T.log(T.diag(root)).sum()
    else:
        fit = T.dot(TARGETS, nlinalg.matrix_inverse(cov)).dot(TARGETS)
        volume = T.log(nlinalg.det(cov))
    logp = -(fit + volume + 5 * np.log(2 * np.pi)) / 2
    value, g = theano.function([theta], [logp, T.grad(logp, theta)])(a)
    close(value, gp_reference(a))
    check_slopes({"theta": g}, gp_reference, {"theta": a})


def test_gaussian_process_as_an_op_whose_grad_calls_jacobian():
    class LogLikelihood(theano.Op):
        __props__ = ()

        def make_node(self, theta, y):
            return theano.Apply(self, [theta, T.as_tensor_variable(y)], [T.dscalar()])

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = np.asarray(gp_reference(inputs[0]))

        def connection_pattern(self, node):
            return [[True], [False]]

        def grad(self, inputs, output_grads):
            theta, y = inputs
            cov = gp_covariance(theta)
            precision = nlinalg.matrix_inverse(cov)
            pull = T.outer(precision.dot(y), precision.dot(y)) - precision
            chained = T.dot(pull.flatten(), theano.gradient.jacobian(cov.flatten(), theta))
            return [output_grads[0] * chained / 2, gradient.DisconnectedType()()]

    theta, a = T.dvector(), np.array([0.1, 0.2, -0.4])
    g = T.grad(3 * LogLikelihood()(2 * theta, TARGETS), theta).eval({theta: a})
    check_slopes({"a": g}, lambda a: 3 * gp_reference(2 * a), {"a": a})


def test_float32_convnet_learns_with_clipped_momentum():
    labels = np.arange(16) % 2
    images = rand(16, 1, 6, 6) / 4
    images[labels == 0, :, 2, :] += 1
    images[labels == 1, :, :, 2] += 1
    with theano.change_flags(floatX="float32"):
        data, answers = theano.shared(images.astype("float32")), theano.shared(labels)
        params = [theano.shared(rand(*s).astype("float32") / 3) for s in [(3, 1, 3, 3), (12, 2)]]
        x, y, batch = T.tensor4(), T.lvector(), T.lscalar()
        hidden = pool_2d(nnet.relu(nnet.conv2d(x, params[0])), (2, 2), ignore_border=True)
        chances = nnet.softmax(hidden.flatten(2).dot(params[1]))
        cost = nnet.categorical_crossentropy(chances, y).mean()
        grads = T.grad(cost, params)
        norm = T.sqrt(sum(T.sqr(g).sum() for g in grads))
        updates = []
        for p, g in zip(params, grads, strict=True):
            speed = theano.shared(np.zeros_like(p.get_value()))
            moved = 0.9 * speed - 0.1 * T.switch(T.ge(norm, 1), g / norm, g)
            updates += [(speed, moved), (p, p + moved)]
        train = theano.function(
            [batch], cost, updates=updates, givens={x: data[batch::4], y: answers[batch::4]}
        )
        predict = theano.function([x], chances.argmax(1), allow_input_downcast=True)
    losses = [train(i % 4) for i in range(60)]
    assert losses[0].dtype == "float32"
    assert max(losses[-4:]) < 0.05 < max(losses[:4])
    close(predict(images), labels)

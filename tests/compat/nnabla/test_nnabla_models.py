"""Small whole models: the loss and every parameter gradient against NumPy."""

import nnabla.functions as F
import nnabla.initializer as I
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
import pytest

import nnabla as nn
from door_support import rand
from nnabla_support import adam, close, const, conv, dense, sigmoid, slope, softmax, value

pytestmark = pytest.mark.usefixtures("clean_state")


def check_model(loss, ref, tol=1e-3):
    """Randomise the parameters, then compare the loss and their gradients with ref(p)."""
    params = nn.get_parameters()
    assert params
    p = {name: 0.5 * rand(*v.shape, seed=i) for i, (name, v) in enumerate(params.items())}
    for name, v in params.items():
        v.d = p[name].astype(np.float32)
        v.grad.zero()
    loss.forward(clear_no_need_grad=True)
    loss.backward(clear_buffer=True)
    close(loss.d, ref(p), tol)
    for name, v in params.items():
        close(v.g, slope(lambda: ref(p), p[name]), tol)
    return p


def test_dqn_step_with_a_frozen_target_network():
    def q_net(x, scope):
        with nn.parameter_scope(scope):
            return PF.affine(F.relu(PF.affine(x, 5, name="a")), 3, name="b")

    def q_ref(p, x, scope):
        return dense(p, scope + "/b", np.maximum(dense(p, scope + "/a", x), 0))

    now, after = rand(4, 2), rand(4, 2, seed=1)
    action, reward, done = np.array([0, 2, 1, 2]), 2 * rand(4), np.array([0, 1, 0, 0])
    pick = F.one_hot(F.reshape(const(action), (-1, 1), inplace=False), (3,))
    q = F.sum(q_net(const(now), "q") * pick, axis=1)
    future = q_net(const(after), "target")
    future.need_grad = False
    goal = F.clip_by_value(const(reward), -1, 1) + 0.9 * (1 - const(done)) * F.max(future, axis=1)
    td, loss = q - goal, F.mean(F.huber_loss(q, goal))
    params = nn.get_parameters()
    p = {name: rand(*v.shape, seed=i) for i, (name, v) in enumerate(params.items())}
    for name, v in params.items():
        v.d = p[name]
        v.grad.zero()

    def td_ref():
        best = q_ref(p, after, "target").max(1)
        return (
            q_ref(p, now, "q")[range(4), action] - np.clip(reward, -1, 1) - 0.9 * (1 - done) * best
        )

    def loss_ref():
        d = np.abs(td_ref())
        return np.where(d < 1, d * d, 2 * d - 1).mean()

    solver = S.RMSprop(0.01, 0.95, 1e-2)
    with nn.parameter_scope("q"):
        solver.set_parameters(nn.get_parameters())
    F.sink(td, loss).forward()
    loss.backward()
    solver.update()
    close(td.d, td_ref())
    for name, v in params.items():
        g = slope(loss_ref, p[name]) * name.startswith("q/")
        close(v.g, g)
        close(v.d, p[name] - 0.01 * g / (np.sqrt(0.05 * g * g) + 1e-2))


def test_siamese_towers_share_their_weights():
    def tower(x):
        h = F.max_pooling(F.tanh(PF.convolution(const(x), 2, (3, 3))), (2, 2))
        return PF.affine(h, 2, name="top")

    left, right, same = (rand(4, 1, 4, 4), rand(4, 1, 4, 4, seed=1), np.array([1, 0, 0, 1]))
    d = F.sum(F.squared_error(tower(left), tower(right)), axis=1)
    apart = F.maximum_scalar(2 - (d + 1e-4) ** 0.5, 0) ** 2
    loss = F.mean(const(same) * d + (1 - const(same)) * apart)

    def ref(p):
        a, b = (np.tanh(conv(x, p["conv/W"], p["conv/b"])).max((2, 3)) for x in (left, right))
        d = np.sum((dense(p, "top", a) - dense(p, "top", b)) ** 2, 1)
        return np.mean(np.where(same, d, np.maximum(2 - np.sqrt(d + 1e-4), 0) ** 2))

    assert len(nn.get_parameters()) == 4
    check_model(loss, ref)


def test_wgan_gradient_penalty():
    real, fake = rand(3, 2), rand(3, 2, seed=1)
    share = F.rand(shape=(3, 1)).apply(persistent=True)
    mix = share * const(real) + (1.0 - share) * const(fake)
    mix.need_grad = True
    score = PF.affine(F.tanh(PF.affine(mix, 4, name="a")), 1, name="b", with_bias=False)
    (g,) = nn.grad([score], [mix])
    loss = F.mean(score) + 10 * F.mean((F.sum(g**2.0, axis=1) ** 0.5 - 1.0) ** 2.0)

    def ref(p):
        s = share.d.astype(np.float64)
        h = np.tanh(dense(p, "a", s * real + (1 - s) * fake))
        g = ((1 - h * h) * p["b/affine/W"].T) @ p["a/affine/W"].T
        return np.mean(h @ p["b/affine/W"]) + 10 * np.mean((np.linalg.norm(g, axis=1) - 1) ** 2)

    check_model(loss, ref)
    check_model(loss, ref)


def test_word_embedding_training_then_lookup():
    word, context, label, query = (nn.Variable((n,)) for n in (6, 6, 6, 1))
    score = F.sum(PF.embed(word, 5, 3, name="e") * PF.embed(context, 5, 3, name="e"), axis=1)
    loss, vector = (F.mean(F.sigmoid_cross_entropy(score, label)), PF.embed(query, 5, 3, name="e"))
    table, want = nn.get_parameters()["e/embed/W"], rand(5, 3)
    table.d = want
    solver = S.Adam(0.05)
    solver.set_parameters(nn.get_parameters())
    rng, grads = np.random.RandomState(0), []
    for _ in range(5):
        a, b, t = rng.randint(5, size=6), rng.randint(5, size=6), rng.randint(2, size=6)

        def ref(w=want, a=a, b=b, t=t):
            s = np.sum(w[a] * w[b], 1)
            return np.mean(np.logaddexp(0, s) - t * s)

        solver.zero_grad()
        word.d, context.d, label.d = a, b, t
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        close(loss.d, ref())
        grads.append(slope(ref, want))
        want = adam(rand(5, 3), grads, 0.05)
    rows = table.d
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    query.d = 3
    vector.forward(clear_buffer=True)
    close(vector.d[0], want[3] / np.linalg.norm(want[3]))


def test_attention_seq2seq_with_padding():
    source, target = np.array([[1, 3, 2], [2, 2, 1]]), np.array([[1, 2, 3], [3, 1, 0]])
    h = c = F.constant(0, (2, 2))
    memory, losses = [], []
    for x in F.split(PF.embed(const(source), 4, 2, name="src"), axis=1):
        gate = PF.affine(F.concatenate(x, h, axis=1), (4, 2), name="cell")
        c = F.sigmoid(gate[:, 0]) * c + F.sigmoid(gate[:, 1]) * F.tanh(gate[:, 2])
        h = F.sigmoid(gate[:, 3]) * F.tanh(c)
        memory.append(h)
    memory, words = F.stack(*memory, axis=1), const(target)
    for t in range(2):
        x = PF.embed(words[:, t], 4, 2, name="dst")
        h = F.tanh(PF.affine(F.concatenate(x, h), 2, name="step"))
        focus = F.softmax(F.batch_matmul(memory, h.reshape((2, 2, 1))), axis=1)
        logits = PF.affine(F.sum(focus * memory, axis=1) + h, 4, name="out")
        losses.append(F.softmax_cross_entropy(logits, words[:, t + 1 : t + 2]))
    entropy, mask = F.concatenate(*losses), F.sign(words[:, 1:], alpha=0)
    entropy *= mask
    loss = F.mean(F.sum(entropy, axis=1) / F.sum(mask, axis=1))

    def ref(p):
        h = c = np.zeros((2, 2))
        memory, total = [], 0
        for x in p["src/embed/W"][source.T]:
            gate = np.tensordot(np.hstack([x, h]), p["cell/affine/W"], 1) + p["cell/affine/b"]
            c = sigmoid(gate[:, 0]) * c + sigmoid(gate[:, 1]) * np.tanh(gate[:, 2])
            h = sigmoid(gate[:, 3]) * np.tanh(c)
            memory.append(h)
        for now, following in zip(target.T, target.T[1:], strict=False):
            h = np.tanh(dense(p, "step", np.hstack([p["dst/embed/W"][now], h])))
            focus = softmax(np.einsum("tnd,nd->nt", memory, h))
            chance = softmax(dense(p, "out", np.einsum("nt,tnd->nd", focus, memory) + h))
            total = total - np.log(chance[[0, 1], following]) * (following > 0)
        return np.mean(total / [2, 1])

    check_model(loss, ref)


def test_soft_argmax_keypoints_and_the_jacobian_of_their_warp():
    image, theta = rand(2, 1, 3, 4), rand(2, 2)
    grid = np.stack(np.meshgrid(np.linspace(-1, 1, 4), np.linspace(-1, 1, 3)), -1)
    logits = PF.convolution(const(image), outmaps=3, kernel=(3, 3), pad=(1, 1))
    heat = F.softmax(F.reshape(logits, (2, 3, -1)) / 0.5, axis=2)
    heat = F.reshape(heat, (*logits.shape, 1), inplace=False)
    points = F.sum(heat * const(grid[None, None]), axis=(2, 3))
    warped = F.sin(F.affine(points, const(theta), base_axis=2))
    rows = []
    for i in (0, 1):
        part = F.slice(warped, start=(0, 0, i), stop=(2, 3, i + 1))
        rows.append(F.reshape(nn.grad([F.sum(part)], [points])[0], (2, 3, 1, 2)))
    jacobian = F.concatenate(*rows, axis=2).apply(persistent=True)

    def jacobian_ref(p):
        heat = softmax(conv(image, p["conv/W"], p["conv/b"], (1, 1)).reshape(2, 3, 12) / 0.5)
        return np.cos(heat @ grid.reshape(12, 2) @ theta)[..., None] * theta.T

    p = check_model(F.sum(jacobian**2), lambda p: np.sum(jacobian_ref(p) ** 2))
    close(jacobian.d, jacobian_ref(p))


def test_mixed_operation_for_architecture_search():
    a = rand(2, 2, 3, 3)
    x = const(a)
    alpha = nn.parameter.get_parameter_or_create("alpha", (3, 1, 1, 1, 1), I.ConstantInitializer(0))
    choices = [PF.convolution(x, 2, (3, 3), pad=(1, 1), group=2), F.identity(x), F.relu(x)]
    mixed = F.sum(F.mul2(F.stack(*choices, axis=0), F.softmax(alpha, axis=0)), axis=0)

    def ref(p):
        choices = [conv(a, p["conv/W"], p["conv/b"], (1, 1), group=2), a, np.maximum(a, 0)]
        return np.mean(np.sum(softmax(p["alpha"], 0) * choices, 0) ** 2)

    check_model(F.mean(mixed**2), ref)


def test_label_smoothing_and_an_error_count_on_a_persistent_prediction():
    x, label = rand(6, 3), np.array([[0], [3], [1], [1], [2], [0]])
    pred = PF.affine(const(x), 4, name="out")
    pred.persistent = True
    uniform = -F.mean(F.log_softmax(pred), axis=1, keepdims=True)
    loss = F.mean(0.9 * F.softmax_cross_entropy(pred, const(label)) + 0.1 * uniform)
    soft = 0.9 * np.eye(4)[label[:, 0]] + 0.025
    p = check_model(loss, lambda p: -np.sum(soft * np.log(softmax(dense(p, "out", x)))) / 6)
    errors = F.sum(F.top_n_error(pred.get_unlinked_variable(), const(label), n=1))
    close(value(errors), np.sum(dense(p, "out", x).argmax(1) != label[:, 0]))

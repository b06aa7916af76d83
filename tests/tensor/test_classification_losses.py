"""Cross-entropy and the elementwise losses, against their formulas."""

import numpy as np
import pytest
from scipy import special

import kroton as kt
from kroton.errors import BoundsError, ShapeError
from support import assert_same, compile_for, evaluate, randn


@pytest.mark.parametrize("axis", [-1, 1, 0])
def test_cross_entropy(axis, backend):
    def build(x, labels, soft):
        return [
            kt.cross_entropy(scores, targets, axis, from_logits=scores is x)
            for targets in (labels, soft)
            for scores in (x, kt.softmax(x, axis))
        ]

    a = randn(3, 4, 5)
    logs, soft = special.log_softmax(a, axis), special.softmax(randn(3, 4, 5, seed=1), axis)
    labels = soft.argmax(axis).astype("int32")
    hard = -np.take_along_axis(logs, np.expand_dims(labels, axis), axis).squeeze(axis)
    assert_same(evaluate(build, [a, labels, soft]), [hard] * 2 + [-(soft * logs).sum(axis)] * 2)
    kt.check_grad(build, [a, labels, soft], order=2, trials=1)


def test_cross_entropy_checks_its_labels(backend):
    f = compile_for(kt.cross_entropy, [randn(2, 3), np.array([0, 0])])
    with pytest.raises(BoundsError, match="label 3"):
        f(randn(2, 3), [0, 3])
    with pytest.raises(ShapeError, match="labels"):
        f(randn(2, 3), [0])


def test_elementwise_losses(backend):
    def build(x, t):
        chances = kt.binary_cross_entropy(kt.sigmoid(x), t, from_logits=False)
        return kt.binary_cross_entropy(x, t), chances, kt.squared_error(x, t), kt.huber(x, t, 0.7)

    a, t = randn(3, 17), special.expit(randn(3, 17, seed=1))
    binary = -t * special.log_expit(a) - (1 - t) * special.log_expit(-a)
    assert_same(evaluate(build, [a, t]), [binary, binary, (a - t) ** 2, special.huber(0.7, a - t)])
    kt.check_grad(build, [a, t], order=2)


def test_saturated_logits_with_integer_targets(backend):
    logits, targets = np.array([-900, 900, 900], "float32"), np.array([1, 0, 1])
    got = evaluate(kt.binary_cross_entropy, [logits, targets])
    assert_same(got, np.array([900, 900, 0], "float32"))

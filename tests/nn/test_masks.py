"""A mask is never mistaken for a bias, nor a bias for a mask."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kroton as kt
from kroton import nn
from kroton.errors import ArgumentError, CheckError
from support import assert_same, compile_for, evaluate, randn

f32 = np.float32
LOWEST = np.finfo("float32").min
X = randn(1, 2, 4, dtype="float32")
ATTENTION = {
    "function": lambda x, **given: kt.dot_product_attention(x, x, x, **given),
    "heads": nn.MultiHeadAttention(4, 2, rng=0),
    "additive": lambda x, **given: nn.AdditiveAttention(4, 4, 3, rng=0)(x[:, 0], x, **given)[0],
}
MASKED = ATTENTION | {"recurrent": lambda x, mask: nn.GRU(4, 3, rng=0)(x, mask)[0]}
ADDITIVE = [[0, -np.inf], [0, -1e4], [0, LOWEST], [0, 0], [1, 0.5], [1, np.nan]]


@pytest.mark.parametrize("name", MASKED)
def test_only_zeros_and_ones_are_a_mask(name, backend):
    def slope(x, mask):
        return kt.grad(MASKED[name](x, mask=mask[None]).sum(), x)

    compiled = compile_for(slope, [X, f32([1, 0])])
    assert_same(compiled(X, f32([1, 0])), evaluate(slope, [X, np.array([True, False])]))
    for mask in ADDITIVE:
        with pytest.raises(CheckError, match="a mask is true or 1") as caught:
            compiled(X, f32(mask))
        assert ("bias=" in str(caught.value)) == (name in ATTENTION)
        with pytest.raises(ArgumentError, match="a mask is true or 1"):
            MASKED[name](kt.asarray(X), mask=f32([mask]))


def test_masks_that_may_hide_everything(backend):
    def attend(x, mask):
        return kt.dot_product_attention(x, x, x, mask=mask)

    for dtype in "bool", "int64":
        assert not evaluate(attend, [X, np.zeros((2, 2), dtype)]).any()
    assert evaluate(attend, [X[:, :0], np.zeros((0, 0), f32)]).shape == (1, 0, 4)
    with pytest.raises(CheckError, match="bias="):
        evaluate(attend, [X, np.array([[0, -10_000]] * 2)])


def test_an_additive_mask_is_not_read_backwards():
    zeros, values = np.zeros((3, 1), f32), f32([[1], [10], [100]])
    causal = np.triu(np.full((3, 3), -np.inf, f32), 1)
    with pytest.raises(CheckError, match="bias="):
        evaluate(lambda m: kt.dot_product_attention(zeros, zeros, values, mask=m), [causal])
    mixed = evaluate(lambda m: kt.dot_product_attention(zeros, zeros, values, bias=m), [causal])
    assert_allclose(mixed.ravel(), [1, 5.5, 37], rtol=1e-6)


@pytest.mark.parametrize("attend", ATTENTION.values(), ids=ATTENTION)
def test_an_additive_mask_is_a_bias(attend):
    x = kt.asarray(X)
    wanted = attend(x, mask=[[True, False]]).eval()
    for hidden in -np.inf, LOWEST:
        assert_same(attend(x, bias=f32([[0, hidden]])).eval(), wanted)
    with pytest.raises(ArgumentError, match="mask="):
        attend(x, bias=np.array([[True, False]]))


def test_each_head_may_have_its_own_bias():
    layer, x, bias = ATTENTION["heads"], kt.asarray(X), randn(1, 2, 2, dtype="float32")
    wanted = layer(x, bias=bias).eval()
    assert_same(layer(x, bias=np.stack([bias, bias + 1], 1)).eval(), wanted)
    assert not np.allclose(layer(x, bias=np.stack([bias, -bias], 1)).eval(), wanted)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("hiding", [{"causal": True}, {"mask": [True, True, False, False]}, {}])
def test_weights_sum_to_one_under_the_lowest_bias(hiding, dtype, backend):
    zeros, lowest = np.zeros((4, 1), f32), np.finfo(dtype).min

    def attend(values, bias):
        return kt.dot_product_attention(zeros, zeros, values, bias=bias[None], **hiding)

    for bias in [lowest, lowest, 0, 0], [lowest] * 4:
        assert_same(evaluate(attend, [zeros + 1, np.array(bias, dtype)]), zeros + 1)

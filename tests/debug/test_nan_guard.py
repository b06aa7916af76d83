import numpy as np
import pytest

import kroton as kt
from kroton.errors import ArgumentError, NumericalError
from support import assert_same, randn


def test_the_first_operation_is_named_with_its_line_and_nothing_is_updated():
    x, calls = kt.vector("x"), kt.shared(0)
    root = kt.sqrt(kt.tanh(x) + 0.5)
    hidden = (kt.log(root - 5) * 2 > 0).sum()
    f = kt.function([x], hidden, updates={calls: calls + 1}, nan_guard=True)
    with pytest.raises(NumericalError, match=r"^sqrt made a NaN\n.*: root = kt.sqrt"):
        f([1] * 40 + [-3])
    with pytest.raises(NumericalError, match=r"^log made a NaN\n.*: hidden = "):
        f([1])
    with pytest.raises(NumericalError, match=r"^the input `x` holds an infinity$"):
        f([np.inf])
    assert calls.get_value() == 0


def test_in_a_loop_a_gradient_and_an_update():
    x, w = kt.vector("x"), kt.shared(1.0, "w")
    last, _ = kt.scan(lambda h, row: (kt.exp(h) + row, None), w, x)
    f = kt.function([x], last, nan_guard=True)
    assert np.isfinite(f([0, 0]))
    with pytest.raises(NumericalError, match=r"^exp made an infinity\n.*kt.exp\(h\)"):
        f([0] * 5)
    length = kt.sqrt((w * x).sum())
    step = kt.function([x], updates={w: w - kt.grad(length, w)}, nan_guard=True)
    with pytest.raises(NumericalError, match=r"^divide made an infinity\n.*length = "):
        step([0])
    assert w.get_value() == 1
    w.set_value(np.nan)
    with pytest.raises(NumericalError, match="the shared variable `w` holds a NaN"):
        step([1])


def test_sound_work_passes():
    """Stable forms, masks, padded pooling and branches not taken make nothing to report."""
    x, w = kt.placeholder(shape=(None,) * 4), kt.shared(randn(3, 2, 3, 3, dtype="float32"))
    maps = kt.max_pool(kt.conv(x, w), (3, 3), 2, 1)
    masked = kt.softmax(kt.where(maps >= maps.mean(-1, keepdims=True), maps, -np.inf))
    cost = kt.log(kt.sigmoid(200 * maps)).mean() + (masked**2).sum()
    cost = kt.ifelse(x.ndim > 0 * x.sum(), cost, kt.log(0 * x).sum())
    outputs, value = [cost, kt.grad(cost, w)], randn(2, 2, 9, 9, dtype="float32")
    guarded, plain = (kt.function([x], outputs, nan_guard=on)(value) for on in (True, False))
    assert_same(guarded, plain, 1e-4)


@pytest.mark.parametrize(
    ("faults", "passes", "fails"),
    [("nan", [np.inf, 1e20], np.nan), (["inf"], [np.nan, 1e20], -np.inf), ("big", [np.nan], 2e10)],
)
def test_choosing_what_to_look_for(faults, passes, fails):
    x = kt.vector()
    f = kt.function([x], -x, nan_guard=faults)
    assert_same(f(passes), -np.float32(passes))
    with pytest.raises(NumericalError):
        f([fails])


def test_the_setting_and_a_bad_choice():
    x = kt.scalar()
    with kt.config.change(nan_guard="on"), pytest.raises(FloatingPointError):
        kt.function([x], 1 / x)(0)
    with pytest.raises(ArgumentError, match="nan_guard is"):
        kt.function([x], x, nan_guard="huge")


@pytest.mark.parametrize("dtype", ["complex64", "float16"])
def test_values_that_the_host_computes_are_guarded(dtype):
    x, calls = kt.vector("x", dtype=dtype), kt.shared(0)
    f = kt.function([x], abs(x / x) > 0, updates={calls: calls + 1}, nan_guard=True)
    with pytest.raises(NumericalError, match=r"^divide made a NaN"):
        f(np.zeros(2, dtype))
    assert f(np.ones(2, dtype)).all() and calls.get_value() == 1

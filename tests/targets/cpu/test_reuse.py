"""A step that a model repeats is emitted once, and each repeat still uses its own buffers."""

from unittest import mock

import kroton as kt
from kroton.targets.cpu.kernel import KernelEmitter
from support import assert_same, randn


def kernels_emitted(layers):
    x = y = kt.tensor4("x", dtype="float64")
    for layer in range(layers):
        y = kt.tanh(kt.conv(y, kt.shared(randn(3, 3, 3, 3) / (3 + layer)), padding=1))
    images, finish = randn(2, 3, 5, 5), KernelEmitter.finish
    with mock.patch.object(KernelEmitter, "finish", autospec=True, side_effect=finish) as counted:
        found = kt.function([x], y)(images)
    assert_same(found, kt.function([x], y, backend="reference")(images))
    return counted.call_count


def test_more_layers_emit_no_more_kernels():
    assert kernels_emitted(8) == kernels_emitted(4)


def test_products_that_differ_only_in_which_operands_are_the_same():
    values = randn(2, 5, 5)
    a, b = map(kt.shared, values)
    found = kt.function([], [a @ a, a @ b, b @ a, b @ b, a.T @ b])()
    x, y = values
    for result, expected in zip(found, [x @ x, x @ y, y @ x, y @ y, x.T @ y], strict=True):
        assert_same(result, expected)

"""A large argument that is transposed or cut from another is read where it lies."""

import tracemalloc

import numpy as np
import pytest

import kroton as kt
from kroton.compiler.program.checking import fenced
from kroton.extend.inplace import in_place
from support import assert_same, floats, python_entered

IN_PLACE = {
    "Fortran": lambda whole: whole.T,
    "columns": lambda whole: whole[..., 3:],
    "every other row": lambda whole: whole[::-1][::2][::-1],
    "rows of a transpose": lambda whole: whole.T[5:],
}
COPIED = {
    "backwards": lambda whole: whole[::-1],
    "every other column": lambda whole: whole[..., ::2],
    "repeated": lambda whole: np.broadcast_to(whole[0], whole.shape),
    "windows": lambda whole: np.lib.stride_tricks.sliding_window_view(whole[0], 70),
}


def before_a_guard_page(*shape):
    whole = fenced(np.empty(shape, "float32"), "end")
    whole[...] = floats(*shape)
    return whole


class Contiguous(kt.Op):
    def make_node(self, x):
        return kt.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        assert inputs[0].flags.c_contiguous
        output_storage[0][0] = inputs[0] + 1


def readers(x):
    last, _ = kt.scan(lambda h, row: (kt.tanh(h + row), None), x[0], x)
    views = [x, x.T, x.reshape(-1), x[3], x[:, 2], x[np.array([4, 0])]]
    return [*views, kt.exp(x), x.sum(), x.max(0), x.T @ x, kt.sort(x), Contiguous()(x), last]


@pytest.mark.parametrize("name", [*IN_PLACE, *COPIED])
def test_every_kind_of_reader(name):
    x, cut = kt.matrix("x"), (IN_PLACE | COPIED)[name]
    native, reference = (
        kt.function([x], readers(x)),
        kt.function([x], readers(x), backend="reference"),
    )
    for shape in [(150, 170), (131, 190)]:
        value = cut(before_a_guard_page(*shape))
        found = native(value)
        assert_same(found, reference(np.ascontiguousarray(value)), 1e-4)
        assert all(result.flags.c_contiguous for result in found)
    assert bool(native._levels([value]).program.layouts.strided) == (name in IN_PLACE)


@pytest.mark.parametrize("shape", [(4, 12, 12, 16), (1, 24, 24, 16)])
def test_images_with_their_channels_last(shape):
    x, w = kt.placeholder("x", shape=(None,) * 4), kt.shared(floats(8, 16, 3, 3))
    y = kt.conv(x, w)
    native, reference = (
        kt.function([x], [y, kt.grad((y**2).mean(), w)], backend=name)
        for name in ("cpu", "reference")
    )
    images = before_a_guard_page(*shape).transpose(0, 3, 1, 2)
    for value in (images, images[:, :, 1:, 2:]):
        assert_same(native(value), reference(value), 1e-4)


def test_layouts_take_turns_with_no_copy_and_no_python():
    x, whole = kt.matrix("x"), floats(600, 600)
    f, values = kt.function([x], x.sum(0)), [whole, *(cut(whole) for cut in IN_PLACE.values())]
    expected = [f(value) for value in values]
    assert len(f._programs.loaded) == 4  # Any gap between rows is like any other.
    tracemalloc.start()
    try:
        for value, sums in zip(values, expected, strict=True):
            found, entered = python_entered(f, value)
            assert not entered and found.tobytes() == sums.tobytes()
        assert tracemalloc.get_traced_memory()[1] < whole.nbytes / 10
    finally:
        tracemalloc.stop()


def test_small_arguments_share_one_program():
    x, whole = kt.matrix("x"), floats(30, 30)
    f = kt.function([x], x * 2)
    for cut in IN_PLACE.values():
        assert_same(f(cut(whole)), cut(whole) * 2)
    assert len(f._programs.loaded) == 1


def test_a_function_that_writes_to_its_arguments_sees_their_old_contents():
    x, y, whole = kt.matrix("x"), kt.matrix("y"), floats(100, 100)
    expected = whole + whole.T
    in_place([x, y], writes={y: y + x})(whole.T, whole)
    assert_same(whole, expected)

"""SciPy's reading of an image between its elements, and a check against it."""

from scipy import ndimage

import kroton as kt
from support import assert_same, evaluate

BORDERS = {
    "constant": "grid-constant",
    "edge": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
}


def read(image, places, border="edge", order=1):
    return ndimage.map_coordinates(image, places, order=order, mode=BORDERS[border])


def agrees(build, arrays, want, differentiable=True):
    for backend in ("reference", None):
        assert_same(evaluate(build, arrays, backend), want, 1e-9)
    if differentiable:
        kt.check_grad(build, arrays, trials=1)

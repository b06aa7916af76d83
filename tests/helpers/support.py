"""Helpers shared by the tests."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pytest

import kroton as kt

BACKENDS = ("reference", "cpu")
IS_ROOT = os.name == "posix" and os.geteuid() == 0
_TOLERANCES = {"float32": 2e-5, "float64": 1e-11, "complex64": 2e-5, "complex128": 1e-11}
_TOLERANCES |= {"float16": 2e-3, "bfloat16": 2e-2}


def variables_like(arrays):
    """Inputs that take these arrays, with no size declared."""
    return [kt.placeholder(shape=(None,) * np.ndim(a), dtype=np.asarray(a).dtype) for a in arrays]


def compile_for(build, arrays, backend=None):
    """Compile `build` for arrays like these. Each call checks memory, and the declared types."""
    inputs = variables_like(arrays)
    built = build(*inputs)
    several = isinstance(built, list | tuple)
    outputs = list(built) if several else [built]
    with kt.config.change(check_memory=kt.config.check_memory.replace("off", "end")):
        compiled = kt.function(inputs, outputs, on_unused_input="ignore", backend=backend)

    def call(*values):
        results = compiled(*values)
        for output, result in zip(outputs, results, strict=True):
            assert result.dtype == output.dtype
            sizes = zip(output.static_shape, result.shape, strict=True)
            assert all(known in (None, found) for known, found in sizes)
        return results if several else results[0]

    return call


def evaluate(build, arrays, backend=None):
    return compile_for(build, arrays, backend)(*arrays)


def host_steps(build, arrays):
    """The operations that Python would run for `build` on the CPU."""
    inputs = variables_like(arrays)
    compiled = kt.function(inputs, build(*inputs), on_unused_input="ignore", backend="cpu")
    plan = compiled._levels(arrays).plan
    return [str(step.node.op) for stage in plan.stages for step in stage.host_steps]


def assert_same(got, want, tolerance=None):
    """Equal in dtype, shape and values: exactly, unless they are floats. Lists go item by item."""
    if isinstance(want, list | tuple):
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item, tolerance)
        return
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        tolerance = _TOLERANCES[want.dtype.name] if tolerance is None else tolerance
        if want.dtype == "bfloat16":
            got, want = got.astype("float32"), want.astype("float32")
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def randn(*shape, dtype="float64", seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).normal(size=shape), dtype)


def floats(*shape, seed=0):
    return randn(*shape, dtype="float32", seed=seed)


def whole(*shape, dtype="float32"):
    """Small whole numbers, whose sums are exact in any order."""
    low = -3 if np.dtype(dtype).kind in "if" else 0
    return np.random.default_rng(shape).integers(low, 4, shape).astype(dtype)


def uniform(low, high):
    return lambda rng, shape, dtype: np.asarray(rng.uniform(low, high, shape)).astype(dtype)


def normal(rng, shape, dtype):
    return np.asarray(rng.normal(size=shape) * (1 if "float" in dtype else 3)).astype(dtype)


@dataclass(frozen=True)
class Case:
    """A row of an op table. `numpy` never uses the op's own reference."""

    name: str
    op: Callable
    numpy: Callable
    arguments: Sequence[Callable] = (normal,)
    differentiable: bool = True

    def __str__(self):
        return self.name

    def draw(self, shape, dtype="float64"):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), *shape])
        return [make(rng, shape, dtype) for make in self.arguments]

    def check_values(self, shapes, dtype="float64", backend=None):
        """One compiled function must match NumPy on every shape."""
        compiled = compile_for(self.op, self.draw(shapes[0], dtype), backend)
        for shape in shapes:
            arrays = self.draw(shape, dtype)
            with np.errstate(all="ignore"):
                want = self.numpy(*arrays)
            assert_same(compiled(*arrays), want)

    def check_derivatives(self, shape):
        kt.check_grad(self.op, self.draw(shape), order=2, trials=1)


def same(name, *args, arguments=(normal,), differentiable=True, **options):
    """The row for a function that kroton and NumPy both have, called with the same options."""
    shown = [*map(str, args), *(f"{key}={value}" for key, value in options.items())]
    return Case(
        "-".join([name, *shown]).replace(" ", ""),
        lambda *xs: getattr(kt, name)(*xs, *args, **options),
        lambda *arrays: getattr(np, name)(*arrays, *args, **options),
        arguments,
        differentiable,
    )


def both(name, expression, arguments=(normal,), differentiable=True):
    """The row for `expression(module, *tensors)`, which reads the same in kroton and NumPy."""
    return Case(
        name,
        lambda *xs: expression(kt, *xs),
        lambda *arrays: expression(np, *arrays),
        arguments,
        differentiable,
    )


def differentiable(cases):
    return [case for case in cases if case.differentiable]


def python(script, **environment):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        timeout=240,
    )


def press_ctrl_c_after(seconds):
    """On Windows, Ctrl-C too arrives on another thread."""
    send, thread = signal.raise_signal, []
    if os.name == "posix":
        send, thread = signal.pthread_kill, [threading.get_ident()]
    threading.Timer(seconds, send, [*thread, signal.SIGINT]).start()


def assert_back_ends_agree(build, calls):
    """They give the same values, or raise the same class of error."""
    native, reference = (compile_for(build, calls[0], backend) for backend in BACKENDS[::-1])
    for arguments in calls:
        try:
            want = reference(*arguments)
        except kt.errors.KrotonError as error:
            with pytest.raises(type(error)):
                native(*arguments)
        else:
            assert_same(native(*arguments), want)


def with_slope(build):
    """The result of `build`, and the gradient of its sum for the first argument."""
    return lambda x, *rest: (y := build(x, *rest), kt.grad(y.sum(), x))


def reloaded(thing):
    return pickle.loads(pickle.dumps(thing))


def python_entered(function, *arguments, **keywords):
    """The result of a call, and the names of the Python functions that it entered."""
    entered = []

    def note(frame, event, argument):
        if event == "call":
            entered.append(frame.f_code.co_qualname)

    previous = sys.getprofile()
    gc.disable()  # A collection could run the finalisers of other tests' objects.
    sys.setprofile(note)
    try:
        result = function(*arguments, **keywords)
    finally:
        sys.setprofile(previous)
        gc.enable()
    return result, entered

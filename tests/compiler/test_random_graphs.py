"""A slice of `make fuzz`, and proof that it and the checking mode catch planted faults."""

import os
import signal
import sys
from functools import partial
from unittest import mock

import numpy as np
import pytest

import kroton as kt
from fuzz_oracle import assert_right
from fuzzer import compare, needs_no_bad_index
from kroton.compiler.rewrite.rules import RULES
from kroton.core.evaluation import evaluate
from kroton.core.kernel import complexes
from kroton.core.kernel.expr import literal, scalar
from kroton.core.patterns import Rules, X
from kroton.linalg import unrolled
from kroton.ops.broadcast import filled_like
from kroton.targets.cpu import screening
from kroton.targets.cpu.attention.steps import AttentionEmitter
from kroton.targets.cpu.emitter import Emitter
from kroton.targets.cpu.fourier import butterflies, steps
from kroton.targets.cpu.toom import Toom
from kroton.targets.cpu.winograd import PatchStep
from planted_faults import early_reuse
from random_graphs import IMAGES, MATRICES, SEQUENCES, SIGNALS
from support import python

SEEDS, IMAGE_SEEDS = range(240), range(1000, 1040)
SEQUENCE_SEEDS = range(4000, 4012)
MATRIX_SEEDS = range(2000, 2020)
SIGNAL_SEEDS, TANH_SEED = range(3000, 3016), 1855268480


@pytest.mark.parametrize("seed", SEEDS)
def test_native_code_matches_the_reference(seed):
    compare(seed)


@pytest.mark.parametrize("seed", IMAGE_SEEDS)
def test_convolutions_match_the_reference(seed):
    compare(seed, IMAGES)


@pytest.mark.parametrize("seed", MATRIX_SEEDS)
def test_factorisations_match_the_reference(seed):
    compare(seed, MATRICES)


@pytest.mark.parametrize("seed", SIGNAL_SEEDS)
def test_complex_numbers_and_transforms_match_the_reference(seed):
    compare(seed, SIGNALS)


def test_a_complex_product_that_is_slightly_off_is_caught():
    def off(*parts):
        real, imag = complexes.multiply(*parts)
        return real, imag * 1.001

    with mock.patch.dict(complexes.FUNCTIONS, multiply=off), pytest.raises(AssertionError):
        list(map(partial(compare, scale=SIGNALS), SIGNAL_SEEDS))


def test_a_complex_tanh_that_is_slightly_off_is_caught():
    sound = complexes.FUNCTIONS["tanh"]

    def off(*parts):
        real, imag = sound(*parts)
        return real * 1.001, imag

    with mock.patch.dict(complexes.FUNCTIONS, tanh=off), pytest.raises(AssertionError):
        compare(TANH_SEED, SIGNALS)


def test_tanh_of_a_huge_imaginary_part_is_judged_as_chaotic():
    compare(TANH_SEED, SIGNALS)


def test_a_transform_may_give_zero_only_for_what_rounding_leaves():
    compare(57603760, SIGNALS)
    x, value = kt.vector(dtype="float32"), np.float32([1, 0, 1e-4, 0])
    y = kt.sign(kt.fft.irfft(kt.fft.rfft(x))[2])
    run = lambda: [np.asarray(*evaluate([y], {x: value}))]  # noqa: E731
    with pytest.raises(AssertionError, match="is wrong in"):
        assert_right([np.zeros((), "float32")], run(), run)


def test_a_butterfly_that_is_slightly_off_is_caught():
    sound = butterflies._times_eighth_root
    off = mock.patch.object(butterflies, "_times_eighth_root", lambda *x: sound(*x).scaled(1.001))
    uncached = mock.patch.object(steps, "transform_text", steps.transform_text.__wrapped__)
    with off, uncached, pytest.raises(AssertionError):
        list(map(partial(compare, scale=SIGNALS), SIGNAL_SEEDS))


@pytest.mark.parametrize("seed", SEQUENCE_SEEDS)
def test_attention_matches_the_reference(seed):
    compare(seed, SEQUENCES)


def test_attention_that_is_slightly_off_is_caught():
    sound = AttentionEmitter.scale
    off = mock.patch.object(AttentionEmitter, "scale", lambda e: sound(e) * 1.0001)
    with off, pytest.raises(AssertionError, match="is wrong in"):
        list(map(partial(compare, scale=SEQUENCES), SEQUENCE_SEEDS))


def test_a_solver_that_is_slightly_off_is_caught():
    sound = unrolled.substitution

    def off(*operands):
        return [scalar("multiply", x, literal(1.0001, x.dtype)) for x in sound(*operands)]

    with mock.patch.object(unrolled, "substitution", off), pytest.raises(AssertionError):
        list(map(partial(compare, scale=MATRICES), MATRIX_SEEDS))


def test_only_work_that_no_result_needs_may_skip_its_checks():
    x, positions = kt.vector(), kt.vector(dtype="int64")
    given = {x: np.ones(3, x.dtype), positions: np.array([5])}
    picked = x[positions]
    assert needs_no_bad_index(lambda: evaluate([picked**0], given))
    assert not needs_no_bad_index(lambda: evaluate([picked**2], given))


def unsound_rewrite():
    rules = Rules()
    rules.on(X - X)(lambda x: filled_like(x, 0))  # Wrong only for NaN and infinity.
    sound = RULES.replacements
    return mock.patch.object(
        RULES, "replacements", lambda x: iter([*rules.replacements(x), *sound(x)])
    )


def short_vector_tail():
    sound = Emitter.first_lanes

    def all_but_the_third(e, count, lanes):
        return sound(e, count.equals(3).select(count - 1, count), lanes)

    return mock.patch.object(Emitter, "first_lanes", all_but_the_third)


@pytest.mark.parametrize("fault", [unsound_rewrite, short_vector_tail, early_reuse])
def test_the_slice_catches(fault):
    """In a child, since a faulty kernel may crash, and would stay in this process's caches."""
    script = f"""
        import sys
        sys.path[:0] = {sys.path!r}
        import test_random_graphs as tests
        with tests.{fault.__name__}():
            for seed in tests.SEEDS:
                tests.compare(seed)
    """
    result = python(script)
    is_wrong = "is wrong in" in result.stderr or "has the wrong shape" in result.stderr
    assert is_wrong or result.returncode == -signal.SIGSEGV, result.stderr


def inexact_winograd(role):
    """Results in this role are too large by one part in ten thousand."""
    sound, data = PatchStep.kernel, Toom.data.fget

    def kernel(step, *arguments):
        factor = np.sqrt(1 + 1e-4 * (step.op.role == role))
        with mock.patch.object(Toom, "data", property(lambda toom: factor * data(toom))):
            return sound(step, *arguments)

    return mock.patch.object(PatchStep, "kernel", kernel)


def smearing_winograd():
    """The screening lets through patches of any contrast."""
    uncached = screening.windows_text.__wrapped__
    return mock.patch.multiple(screening, CONTRAST=1e30, windows_text=uncached)


CONVOLUTION_FAULTS = {
    **{role: partial(inexact_winograd, role) for role in ("result", "images", "filters")},
    "smearing": smearing_winograd,
}


@pytest.mark.parametrize("fault", CONVOLUTION_FAULTS)
def test_the_slice_of_convolutions_catches(fault):
    with CONVOLUTION_FAULTS[fault](), pytest.raises(AssertionError, match="is wrong in"):
        for seed in IMAGE_SEEDS:
            compare(seed, IMAGES)


@pytest.mark.parametrize(("side", "step"), [("end", 1), ("start", -1)])
def test_the_checking_mode_stops_at_a_read_outside_a_buffer(side, step):
    script = f"""
        import ctypes, os, kroton as kt
        from kroton.ops.gather import Gather
        if os.name == "posix":
            import resource
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        else:
            ctypes.windll.kernel32.SetErrorMode(2)  # A crash then opens no window.
        x, i = kt.vector(), kt.vector(dtype="int64")
        f = kt.function([x, i], Gather(checked=True)(x, i))
        print(f([5], [0]), flush=True)
        f([5], [{step}])
    """
    result = python(script, KROTON_CHECK_MEMORY=side)
    faults = [-signal.SIGSEGV, -signal.SIGBUS] if os.name == "posix" else [0xC0000005]
    assert result.stdout == "[5.]\n" and result.returncode in faults


def test_a_choice_that_a_branch_has_made_keeps_its_other_side_lazy():
    x, i, c = kt.vector(), kt.vector(dtype="int64"), kt.scalar(dtype="bool")
    risky = x[i].sum()
    y = kt.ifelse(c, kt.ifelse(c, x.sum(), risky + 1), risky)
    assert y.eval({x: [1, 2], i: np.array([9]), c: True}) == 3

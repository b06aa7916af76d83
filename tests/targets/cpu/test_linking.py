"""A kernel whose symbols cannot all be found is never given an address to call."""

import ctypes
import sys

import pytest

from kroton.errors import UnsupportedError
from kroton.targets.cpu import jit
from kroton.targets.cpu.machine import host_machine
from support import python

MACHINE = host_machine("host")


def calling(name):
    return f"""
        declare double @{name}(double)
        define double {jit.Emitter.PLACEHOLDER}(double %x) {{
            %y = call double @{name}(double %x)
            ret double %y
        }}
    """


def test_an_unresolved_symbol_is_an_error_and_spoils_no_other_kernel():
    good, bad = calling("cbrt"), calling("defined_nowhere")
    for _ in range(2):  # The second time, the code comes from the cache.
        with pytest.raises(UnsupportedError, match="calls defined_nowhere, which"):
            jit.load([good, bad], MACHINE)
    kernel = jit.load([good], MACHINE)[good]
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(kernel.address)(8) == 2


def test_so_is_one_that_only_the_object_code_names():
    text = f"""
        @defined_nowhere = external global double
        define ptr {jit.Emitter.PLACEHOLDER}() {{ ret ptr @defined_nowhere }}
    """
    with pytest.raises(UnsupportedError, match="no library in this process defines"):
        jit.load([text], MACHINE)


@pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's prctl")
def test_a_process_that_may_not_make_memory_executable_gets_an_error():
    result = python("""
        import ctypes, kroton as kt
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE came with Linux 6.3.
            raise SystemExit("unavailable")
        x = kt.vector()
        kt.function([x], x + 1)([1])
    """)
    if result.stderr == "unavailable\n":
        pytest.skip("this Linux cannot forbid it")
    assert "UnsupportedError: this system's security policy" in result.stderr

"""With KROTON_DEVICE=cuda these tests use the real GPU, and otherwise the emulator."""

import importlib.util
import os
import shutil
import sys

import pytest

import kroton as kt
from emulator import emulated
from kroton.targets.cuda import nvrtc


@pytest.fixture
def is_real(request):
    """As a plugin, the emulator stands for a real GPU, at which tests cannot look."""
    is_named = os.environ.get("KROTON_DEVICE", "").startswith("cuda")
    return is_named or request.config.pluginmanager.has_plugin("emulator")


@pytest.fixture
def machine(is_real):
    """The emulated machine, for tests that look at what it is asked to do."""
    if is_real:
        pytest.skip("it needs the emulator")
    if sys.platform != "linux":
        pytest.skip("the back end and its emulator need Linux")
    if not shutil.which("c++"):
        pytest.skip("the emulator needs a C++ compiler")
    with emulated() as found, kt.config.change(device="cuda"):
        yield found


@pytest.fixture
def gpu(request, is_real):
    """Functions are made for the GPU, be it real or emulated."""
    return None if is_real else request.getfixturevalue("machine")


@pytest.fixture
def has_nvrtc():
    if not importlib.util.find_spec("cuda"):
        pytest.skip("NVIDIA has no wheels for this platform")


@pytest.fixture
def compile_all(gpu, has_nvrtc):
    """Have NVRTC compile all that the emulator has run. A real device has compiled it already."""

    def compile_all():
        for source in dict.fromkeys(gpu.sources) if gpu else ():
            for architecture in ("sm_80", "sm_90"):
                cubin = nvrtc.compile_source(source, architecture, [*nvrtc.OPTIONS, "-Ofc=max"])
                assert cubin.startswith(b"\x7fELF")

    return compile_all

"""Run the CUDA back end with no GPU.

The planner, the printer, the executor and the bindings are the real ones. The kernels' source is
compiled for the host under `shim.h`, and CuPy, cuBLAS and cuDNN are stand-ins. As a plugin, this
runs any tests that way: `PYTHONPATH=tests/helpers pytest -p emulator tests/transforms`.
"""

import ctypes
import functools
import hashlib
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import fake_cupy
import fake_nvidia
import kroton as kt
from kroton.system.files import replacing
from kroton.targets.cuda import cudnn, device, libraries, nvrtc

HERE = Path(__file__).parent
_OUTCOMES = [
    "",
    "a warp split at a shuffle",
    "a block split at a barrier",
    "a bad launch",
    "a race",
]
_CHECKS = ["-fsanitize=alignment,thread", "-fno-exceptions", "-fsanitize-undefined-trap-on-error"]


def _built(source, *flags, mode=ctypes.RTLD_LOCAL):
    """Code that is unchanged since an earlier run is not compiled again."""
    name = hashlib.sha256(repr((source, flags)).encode()).hexdigest()
    path = kt.config.cache_dir / "emulated" / f"{name}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, tempfile.NamedTemporaryFile("w", suffix=".cpp") as file:
            print(source, file=file, flush=True)
            command = ["c++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", *flags, file.name]
            done = subprocess.run([*command, "-o", draft], capture_output=True, text=True)
            assert not done.returncode, done.stderr[:4000]
    return ctypes.CDLL(str(path), mode)


@functools.cache
def _scheduler():
    source = (HERE / "shim.cpp").read_text()
    return _built(source, "-O1", "-fcf-protection=none", mode=ctypes.RTLD_GLOBAL)


def _load(cubin):
    """The "cubin" is the source. Each kernel gets an entry that takes its arguments as words."""
    source, entries, counts = cubin.decode(), [], {}
    for name, parameters in re.findall(r"__global__ .* (k\d+)\((.*)\) \{", source):
        types = [re.sub(r"(__restrict__ )?\w+$", "", text) for text in parameters.split(", ")]
        words = ", ".join(f"({kind})w[{number}]" for number, kind in enumerate(types))
        entries.append(f'extern "C" void run_{name}(const int64 *w) {{ {name}({words}); }}')
        counts[name] = len(types)
    scheduler, text = _scheduler(), "\n".join([(HERE / "shim.h").read_text(), source, *entries])
    library = _built(text, "-O0", "-ffp-contract=off", "-nostdlib", "-lm", *_CHECKS)

    def launch(name, words, blocks, threads):
        assert len(words) == counts[name]
        given = (ctypes.c_int64 * len(words))(*words)
        outcome = scheduler.shim_launch(getattr(library, f"run_{name}"), given, blocks, threads)
        assert not outcome, _OUTCOMES[outcome]

    return launch


@functools.cache
def _machine():
    gpu = fake_cupy.Gpu(_load)
    dlls = {"libcublas.so.13": fake_nvidia.Cublas(gpu), "libcudnn.so.9": fake_nvidia.Cudnn(gpu)}
    return gpu, fake_cupy.modules(gpu), lambda folder, file: dlls[file]


@contextmanager
def emulated():
    """Give the machine, whose `sources` are those compiled so far. Its `edit` plants faults."""
    gpu, modules, open_library = _machine()
    gpu.sources, gpu.edit, gpu.count, gpu.room = [], str, 2, float("inf")
    gpu.events.clear()

    def cubins(sources, architecture):
        gpu.sources += sources
        return [gpu.edit(source).encode() for source in sources]

    with ExitStack() as stack:
        for name, module in modules.items():
            stack.callback(sys.modules.pop, name)
            assert sys.modules.setdefault(name, module) is module, "the real CuPy is loaded"
        stack.callback(device.open_device.cache_clear)
        stack.enter_context(mock.patch.multiple(nvrtc, cubins=cubins, version=lambda: [13, 0]))
        for user in (libraries, cudnn):
            stack.enter_context(mock.patch.object(user, "open_library", open_library))
        yield gpu


def pytest_configure(config):
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(emulated())
    kt.config.device = "cuda"

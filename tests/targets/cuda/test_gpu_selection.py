"""Choosing a GPU, natively and through each front door, and the bindings against NVIDIA's own."""

import ctypes
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import kroton as kt
from kroton.errors import ConfigError, DeviceError
from kroton.targets import cache
from kroton.targets.cuda import cublas, cudnn, device, nvrtc
from support import python


def made_for(name):
    with kt.config.change(device=name):
        return str(kt.function([], kt.constant(1))._programs.provider._device)


@pytest.mark.parametrize("name", ["gpu", "cuda0", "cuda:", "cuda:-1", "cuda:1x", None])
def test_a_device_has_one_spelling(name):
    with pytest.raises(ConfigError, match="use cpu, cuda, or cuda:N"):
        kt.config.device = name


def test_what_is_missing_is_named(machine):
    with pytest.raises(DeviceError, match="no cuda:2: 2 GPUs are visible"):
        made_for("cuda:2")
    missing = pytest.raises(DeviceError, match="needs cuda-bindings and NVRTC")
    with mock.patch.object(nvrtc, "version", side_effect=ImportError), missing:
        made_for("cuda")
    machine.count = 0
    with pytest.raises(DeviceError, match=r"no NVIDIA GPU .* cudaErrorNoDevice"):
        made_for("cuda")
    with mock.patch.dict(sys.modules, cupy=None), pytest.raises(DeviceError, match=r"CuPy.*\[cuda"):
        made_for("cuda")
    assert kt.function([], kt.constant(1), backend="reference")() == 1


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"])
def test_each_rank_takes_its_own_gpu(variable, machine, monkeypatch):
    for rank, expected in enumerate(["cuda:0", "cuda:1", "cuda:0"]):
        monkeypatch.setenv(variable, str(rank))
        device.open_device.cache_clear()
        assert (made_for("cuda"), made_for("cuda:1")) == (expected, "cuda:1")


def test_a_second_gpu_leaves_the_first_alone(machine):
    def run():
        with kt.config.change(device="cuda:1", device_results=True):
            return kt.function([], kt.shared([1.0, 2.0]).sum())().get()

    for _ in range(2):  # A thread starts with no GPU.
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(run).result() == 3
    assert machine.events["uses of GPU 1"] and not machine.events["uses of GPU 0"]


DOORS = {
    "native": ({"KROTON_DEVICE": "cuda:1"}, "y = (kt.constant(X) * kt.shared(X)).eval()"),
    "theano": (
        {"THEANO_FLAGS": "device=gpu1"},
        "import theano; y = theano.function([], theano.shared(X) ** 2)()",
    ),
    "nnabla": (
        {},
        "import nnabla as nn; from nnabla.ext_utils import get_extension_context as context;"
        "nn.set_default_context(context('cudnn', device_id='1'));"
        "v = nn.Variable.from_numpy_array(X); v = v * v; v.forward(); y = v.d",
    ),
    "cudarray": (
        {"CUDARRAY_BACKEND": "cuda", "CUDARRAY_DEVICE": "1"},
        "import cudarray as ca; y = ca.array(X) * ca.array(X)",
    ),
}


@pytest.mark.parametrize(("environment", "line"), DOORS.values(), ids=DOORS)
def test_every_door_reaches_the_gpu(environment, line, machine):
    script = f"""
        import sys, warnings
        sys.path[:0] = {sys.path!r}
        import emulator, numpy as np, kroton as kt, kroton.compat
        kroton.compat.install()
        warnings.simplefilter("error", UserWarning)
        X = np.array([2, 3], "float32")
        with emulator.emulated() as machine:
            {line}
        print(kt.config.device, machine.events["kernels"], y)
    """
    done = python(script, **environment)
    assert done.stdout == "cuda:1 1 [4. 9.]\n", done.stderr


def test_cubins_are_cached_by_source_and_architecture(has_nvrtc, tmp_path):
    source = nvrtc.source_of(['extern "C" __global__ void @(float *x) { *x = op_sigmoid(*x); }'])
    with kt.config.change(cache_dir=tmp_path):
        made = [nvrtc.cubins([source], name) for name in ("sm_80", "sm_90")]
        with mock.patch.object(nvrtc, "compile_source", side_effect=AssertionError):
            assert nvrtc.cubins([source], "sm_80") == made[0] != made[1]
        assert len(cache.entries()) == 2
    with pytest.raises(DeviceError, match=r"(?s)cannot compile for sm_80.*op_missing"):
        nvrtc.compile_source(source.replace("op_sigmoid(*x)", "op_missing(*x)"), "sm_80")


@pytest.mark.parametrize(("binding", "prefix"), [(cublas, "cublas"), (cudnn, "cudnn")])
def test_the_bindings_match_the_headers(binding, prefix):
    folders = (Path(entry, "nvidia", binding.PLACE[0], "include") for entry in sys.path)
    headers = [path for folder in folders for path in folder.glob(f"{prefix}*.h")]
    if not headers:
        pytest.skip(f"{prefix}'s wheel is not installed")
    text = re.sub(r"(?s)/\*.*?\*/", "", "".join(path.read_text() for path in headers))

    def letter(parameter):
        kinds = {r"\*|\[|Handle_t|Descriptor_t|Stream_t": "p", "size_t": "z", "int64|long": "l"}
        return next((kinds[kind] for kind in kinds if re.search(kind, parameter)), "i")

    for name, letters in binding.PROTOTYPES.items():
        assert (
            "".join(map(letter, re.search(rf"\b{name}\((.*?)\)", text, re.S)[1].split(",")))
            == letters
        )
    for name in (name for name in vars(binding) if name.startswith(prefix.upper())):
        assert int(re.search(rf"\b{name}\s*= (\d+)", text)[1]) == getattr(binding, name)
    for fields in re.findall(r"\{([^{}]*)\} cudnnConvolution\w+AlgoPerf_t", text):
        assert re.findall(r"(\w+)(?:\[3\])?;", fields) == [name for name, _ in cudnn.Trial._fields_]
        assert ctypes.sizeof(cudnn.Trial) == 48

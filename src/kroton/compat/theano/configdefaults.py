"""The flags that Theano had. Most tuned machinery that kroton lacks, and are only stored."""

from __future__ import annotations

import os
import struct
from typing import Any

from kroton.compat._gpu import use_gpu
from kroton.config import config as settings
from kroton.extend.protocol import toolchain
from kroton.extend.system import warn_user

from .configparser import (
    THEANO_FLAGS_DICT,
    AddConfigVar,
    BoolParam,
    ConfigParam,
    EngineParam,
    EnumStr,
    FloatParam,
    IntParam,
    StrParam,
    config,
)

__all__ = ["config", "local_bitwidth", "python_int_bitwidth"]


def local_bitwidth() -> int:
    return 8 * struct.calcsize("P")


def python_int_bitwidth() -> int:
    return 8 * struct.calcsize("l")


class _CacheDir(EngineParam):
    def __set__(self, config: Any, value: Any) -> None:
        if not os.environ.get("KROTON_CACHE_DIR", "").strip():
            super().__set__(config, value)


class _TestValues(EngineParam):
    def __set__(self, config: Any, value: Any) -> None:
        """`pdb` raises the error, which a debugger can stop on."""
        super().__set__(config, "raise" if value == "pdb" else value)


class _Compiler(ConfigParam):
    def __get__(self, config: Any, owner: type | None = None) -> Any:
        return toolchain.command()

    def __set__(self, config: Any, value: Any) -> None:
        toolchain.compiler = str(value)


def _compiler_flags(flags: Any) -> str:
    toolchain.flags = str(flags)
    return toolchain.flags


def _is_device(name: str) -> bool:
    return name == "cpu" or name.startswith(("gpu", "cuda", "opencl"))


_HONOURED: dict[str, tuple[str, ConfigParam]] = {
    "floatX": ("The default float.", EngineParam("theano_float")),
    "compute_test_value": ("Whether graphs run as they are built.", _TestValues("test_values")),
    "base_compiledir": ("Where compiled kernels are kept.", _CacheDir("cache_dir")),
    "compiledir": ("The same as base_compiledir.", _CacheDir("cache_dir")),
    "device": ("Where the user would have functions run.", StrParam("cpu", _is_device)),
    "mode": ("The mode of a function that is given none.", ConfigParam("Mode")),
    "linker": ("The default mode's linker.", StrParam("cvm")),
    "optimizer": ("The default mode's optimizer.", StrParam("o4")),
    "optimizer_including": ("Rewrites that the default mode adds.", StrParam("")),
    "optimizer_excluding": ("Rewrites that the default mode leaves out.", StrParam("")),
    "on_unused_input": ("What an unused input causes.", EnumStr("raise", "warn", "ignore")),
    "on_opt_error": ("What a failing optimiser causes.", EnumStr("warn", "raise", "pdb", "ignore")),
    "optimizer_requiring": ("Tags that the default mode's optimisers must have.", StrParam("")),
    "optdb.max_use_ratio": ("How often an optimiser may act, per node.", FloatParam(8)),
    "optdb.position_cutoff": ("Later optimisers are left out.", FloatParam("inf")),
    "cxx": ("The compiler for users' C code, or nothing.", _Compiler(None)),
    "gcc.cxxflags": ("More options for that compiler.", ConfigParam("", _compiler_flags)),
    "openmp": ("Whether an OpenMPOp uses OpenMP.", BoolParam(False)),
    "profile": ("Whether every function is profiled.", EngineParam("profile")),
    "DebugMode.check_finite": ("Whether DebugMode refuses NaN and infinity.", BoolParam(True)),
    "NanGuardMode.action": ("What a fault causes.", EnumStr("raise", "warn", "pdb")),
    **{
        f"NanGuardMode.{fault}_is_error": ("Whether NanGuardMode looks for it.", BoolParam(True))
        for fault in ("nan", "inf", "big")
    },
    "warn_float64": (
        "What float64 around a function causes.",
        EnumStr("ignore", "warn", "raise", "pdb"),
    ),
    "cast_policy": ("The rules of promotion.", EnumStr("custom", "numpy+floatX")),
    "int_division": ("What `/` did with integers in Python 2.", EnumStr("int", "floatX", "raise")),
    "unittests.rseed": ("The seed of theano.tests.unittest_tools.", StrParam("666")),
}

# Flags by their default. Those that releases before 1.0 had are here too.
_STORED: list[tuple[Any, str]] = [
    (
        True,
        """allow_gc blas.check_openmp check_input DebugMode.check_py
        DebugMode.warn_input_not_reused experimental.local_alloc_elemwise
        experimental.local_alloc_elemwise_assert gpu.local_elemwise_fusion gpuarray.single_stream
        gpuelemwise.sync pickle_test_value print_active_device profiling.time_thunks
        scan.allow_output_prealloc tensor.local_elemwise_fusion unpickle_function
        warn.inc_subtensor1_opt""",
    ),
    (
        False,
        """cache_optimizations cmodule.compilation_warning cmodule.debug cmodule.preload_cache
        cmodule.remove_gxx_opt cmodule.warn_no_version conv.assert_shape DebugMode.check_c
        experimental.unpickle_gpu_on_cpu force_device gpuarray.sync lib.amdlibm magma.enabled
        nocleanup nvcc.fastmath optimizer_verbose print_global_stats print_test_value
        profile_memory profile_optimizer profiling.debugprint profiling.ignore_first_call
        profiling.min_peak_memory reoptimize_unpickled_function scan.allow_gc scan.debug
        warn.argmax_pushdown_bug warn.gpu_set_subtensor1 warn.gpusum_01_011_0111_bug
        warn.identify_1pexp_bug warn.inc_set_subtensor1 warn.reduce_join warn.round
        warn.signal_conv2d_interface warn.subtensor_merge_bug warn.sum_div_dimshuffle_bug
        warn.sum_sum_bug warn.vm_gc_bug""",
    ),
    (
        "",
        """blas.ldflags compiledir_format contexts ctc.root cuda.include_path cuda.root
        DebugMode.check_preallocated_output dnn.base_path dnn.bin_path dnn.conv.algo_bwd
        dnn.conv.workmem dnn.conv.workmem_bwd dnn.include_path dnn.library_path
        gpuarray.cache_path init_gpu_device magma.include_path magma.library_path
        metaopt.optimizer_excluding metaopt.optimizer_including nvcc.compiler_bindir nvcc.flags""",
    ),
    (0, "DebugMode.check_strides metaopt.verbose tensor.cmp_sloppy traceback.compile_limit"),
    (0.0, "gpuarray.preallocate lib.cnmem"),
    ("default", "deterministic gpuarray.sched"),
    ("ignore", "assert_no_cpu_op numpy.seterr_all"),
    ("None", "numpy.seterr_divide numpy.seterr_invalid numpy.seterr_over numpy.seterr_under"),
    ("none", "dnn.conv.algo_bwd_data dnn.conv.algo_bwd_filter"),
    ("off", "check_stack_trace compute_test_value_opt"),
    ("warn", "on_shape_error"),
    (20, "profiling.n_apply profiling.n_ops"),
    (2073600, "cmodule.age_thresh_use"),
    (120, "compile.timeout"),
    (5, "compile.wait"),
    ("regular", "cycle_detection"),
    (4, "DebugMode.check_preallocated_output_ndim"),
    (10, "DebugMode.patience"),
    ("small", "dnn.conv.algo_fwd"),
    ("as_input_f32", "dnn.conv.precision"),
    ("auto", "dnn.enabled"),
    ("low", "exception_verbosity"),
    (200000, "openmp_elemwise_minsize"),
    ("stderr", "profiling.destination"),
    (1024, "profiling.min_memory_size"),
    (512, "profiling.output_line_width"),
    (-1, "tensor.insert_inplace_optimizer_validate_nb"),
    (8, "traceback.limit"),
    (None, "vm.lazy"),
    ("0.9", "warn.ignore_bug_before"),
]


def _declare_flags() -> None:
    for name, (doc, flag) in _HONOURED.items():
        AddConfigVar(name, doc, flag)
    kinds: dict[type, Any] = {bool: BoolParam, int: IntParam, float: FloatParam, str: StrParam}
    for default, names in _STORED:
        for name in names.split():
            AddConfigVar(name, "It has no effect.", kinds.get(type(default), ConfigParam)(default))
    for name in THEANO_FLAGS_DICT:
        warn_user(f"THEANO_FLAGS sets {name!r}, which is not one of Theano's flags")
    if config.device != "cpu":
        use_gpu(config.device)


_declare_flags()

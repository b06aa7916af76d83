"""Run the op tables, the random programs and the acceptance suites on a GPU: `make test-gpu`.

Other arguments go to pytest. If they name tests, only those run.
"""

import argparse
import importlib
import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def modules(prefix, *names):
    return [f"{prefix}_{name}.py" for name in names]


TABLES = modules("targets/cuda/test_gpu", "tables", "programs")
SUITES = [
    "targets/cuda",
    "compat/cudarray",  # One of its tests is long, so it starts early.
    *modules("tensor/test", "elementwise", "reductions", "shapes", "indexing", "products"),
    *modules("tensor/test", "convolution", "pooling", "normalization", "resampling", "fft"),
    *modules("tensor/test", "classification_losses", "network_mistakes"),
    *modules("transforms/test", "control", "control_grad", "control_random", "grad"),
    *modules("tensor/test", "array_api", "conv_transpose", "norms", "segments"),
    *modules("transforms/test", "checkpoint", "solvers"),
    *modules("nn/test", "attention", "losses"),
    *modules("linalg/test", "linalg", "complex_linalg", "factorizations"),
    "random/test_random.py",
    "sparse/test_sparse.py",
    *modules("targets/cpu/test", "dtypes", "strides", "thin_tiles"),
    "compiler/test_size_arithmetic.py",
    "extend/test_inplace.py",
    "compiler/test_random_graphs.py::test_native_code_matches_the_reference",
    *modules("compat/theano/test_theano", "function", "grad", "models", "nnet", "ops"),
    *modules("compat/theano/test_theano", "random", "scan", "tensor", "linalg", "pickle"),
    *modules("compat/nnabla/test_nnabla", "core", "functions", "layers", "training"),
    *modules("compat/nnabla/test_nnabla", "grad", "models", "passes", "variables"),
    *modules("compat/theano/test_theano", "inputs", "special_values"),
    "compat/pylearn2_cuda_convnet",
]
ONLY_FOR_THE_CPU = [
    "test_a_gpu_context_warns_once_and_runs",
    "test_a_nan_in_a_factors_cotangent_reaches_only_what_that_element_depends_on",
    # These two watch which of the CPU's paths is taken.
    "test_a_repeated_call_is_not_resolved_again_and_keeps_no_reference",
    "test_products_that_stream_their_matrix",
    *(f"test_values[{name}]" for name in ("svd", "svd_of_one_side", "eigh")),  # LAPACK's signs.
]
NEEDS_REAL_CUBINS = "tests/targets/cuda/test_gpu_selection.py::test_cubins_are_cached"


def pytest_configure(config):
    if os.environ.get("KROTON_TEST_UNPOOLED"):  # The sanitizer then sees where each buffer ends.
        importlib.import_module("cupy").cuda.set_allocator(None)


def pytest_collection_modifyitems(items):
    def uses_the_gpu(item):
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        names = {item.name, item.name.partition("[")[0]}
        return backend != "reference" and names.isdisjoint(ONLY_FOR_THE_CPU)

    items[:] = filter(uses_the_gpu, items)


def pytest_runtest_logreport(report):
    """A run that is stopped may never reach its summary."""
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", file=sys.__stdout__, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--sanitize", metavar="TOOL", help="memcheck or racecheck, on the op tables")
    mode.add_argument("--emulated", action="store_true", help="with no GPU, and slowly")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count(), 16))
    options, rest = parser.parse_known_args()
    paths = [ROOT / "tests", ROOT / "tests/helpers", *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ.update(PYTHONPATH=os.pathsep.join(map(str, paths)), OPENBLAS_NUM_THREADS="1")
    command, tests = [sys.executable, "-m", "pytest", "-q", "-p", "on_gpu"], SUITES
    if options.emulated:
        command += ["-p", "emulator", f"--deselect={NEEDS_REAL_CUBINS}"]
    else:
        device = os.environ.setdefault("KROTON_DEVICE", "cuda")
        try:
            importlib.import_module("kroton.targets.cuda.device").open_device(device)
        except RuntimeError as error:
            sys.exit(f"{error}\nWith no GPU, try --emulated.")
    if options.sanitize:
        os.environ["KROTON_TEST_UNPOOLED"], tests = "1", TABLES
        checks = ["--tool", options.sanitize, "--error-exitcode=1", "--report-api-errors=no"]
        command = ["compute-sanitizer", *checks, *command]
    if options.jobs > 1:
        command += ["--numprocesses", str(options.jobs), "--dist", "worksteal"]
    if not any((ROOT / argument.partition("::")[0]).exists() for argument in rest):
        rest += [f"tests/{name}" for name in tests]
    os.chdir(ROOT)
    os.execvp(command[0], [*command, *rest])  # Ctrl-C then lets pytest print what it has found.


if __name__ == "__main__":
    main()

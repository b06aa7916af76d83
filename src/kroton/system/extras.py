"""Importing the libraries that only an extra installs."""

from __future__ import annotations

import importlib
from typing import Any

from kroton.errors import UnsupportedError

_PROVIDERS = {  # A top-level module, its distribution, and the extra that holds it.
    "PIL": ("pillow", "nnabla"),
    "fissix": ("fissix", "py2"),
    "google": ("protobuf", "nnabla"),
    "graphviz": ("graphviz", "viz"),
    "h5py": ("h5py", "nnabla"),
    "matplotlib": ("matplotlib", "examples"),
    "mpi4py": ("mpi4py", "mpi"),
    "nutpie": ("nutpie", "pymc"),
    "onnx": ("onnx", "onnx"),
    "pandas": ("pandas", "pymc"),
    "pymc": ("pymc", "pymc"),
    "pytensor": ("pytensor", "pymc"),
    "tensorboardX": ("tensorboardX", "tensorboard"),
    "xarray": ("xarray", "pymc"),
}


class MissingExtraError(UnsupportedError, ImportError):
    """An optional library is not installed."""


def missing_extra(module: str) -> MissingExtraError:
    distribution, extra = _PROVIDERS[module.partition(".")[0]]
    return MissingExtraError(
        f"this needs {distribution}: run `pip install {distribution}`, "
        f'or `pip install ".[{extra}]"` in your clone of kroton'
    )


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module) from error

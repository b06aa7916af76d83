"""Load weights that PyTorch saved as safetensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from kroton.errors import ArgumentError, DataError
from kroton.io.slots import assign, variable_slot
from kroton.io.tensors import FilePath, listed, read_tensors
from kroton.nn.module import Module

Renaming: TypeAlias = "Mapping[str, str | None] | Callable[[str], str | None]"


class Unmatched(NamedTuple):
    """The names that the module has and the file lacks, and those that only the file has."""

    missing: list[str]
    unexpected: list[str]


def _with_new_start(starts: Mapping[str, str | None], name: str) -> str | None:
    for old in sorted(starts, key=len, reverse=True):
        stem, new = old.rstrip("."), starts[old]
        if not stem or name == stem or name.startswith(f"{stem}."):
            rest = name.removeprefix(stem).lstrip(".")
            return None if new is None else f"{new.rstrip('.')}.{rest}".strip(".")
    return name


def _renamed(tensors: Mapping[str, np.ndarray], rename: Renaming) -> dict[str, str]:
    """The name in the file, by each new name."""
    convert = partial(_with_new_start, rename) if isinstance(rename, Mapping) else rename
    originals: dict[str, str] = {}
    for old in sorted(tensors):
        if old.rpartition(".")[2] == "num_batches_tracked" or (new := convert(old)) is None:
            continue
        if new in originals:
            raise ArgumentError(f"rename gives `{new}` for both `{originals[new]}` and `{old}`")
        originals[new] = old
    return originals


def _converted(label: str, array: np.ndarray, like: np.ndarray, transposed: bool) -> np.ndarray:
    wanted = like.T.shape if transposed else like.shape
    if array.shape != wanted:
        raise DataError(
            f"{label} has the shape {array.shape}, and the module needs {wanted}. To keep the "
            "module's own value, rename it to None and pass strict=False"
        )
    with np.errstate(over="ignore"):
        alike = array.dtype.kind == like.dtype.kind
        value = array.astype(like.dtype, copy=False) if alike else array
    if not alike or (value is not array and (np.isinf(value) != np.isinf(array)).any()):
        raise DataError(f"{label} is {array.dtype}, and does not fit the module's {like.dtype}")
    return value.T if transposed else value


def load_pytorch(
    module: Module, path: FilePath, *, rename: Renaming | None = None, strict: bool = True
) -> Unmatched:
    """Set a module from the safetensors file of a PyTorch module with the same attributes.

    Layers take PyTorch's names and layouts, as `Module.torch_layout` lists them. Floats of any
    width, bfloat16 too, are converted. `rename` changes the file's names first: it is a function
    of a name, or a dict from the dotted start of a name to a new start. None drops a tensor.

    Names on one side only are an error or, without `strict`, are returned. A wrong shape is always
    an error. An error changes nothing.

    >>> import safetensors.numpy, tempfile
    >>> layer = kt.nn.Linear(2, 1, rng=0)
    >>> with tempfile.NamedTemporaryFile() as file:
    ...     safetensors.numpy.save_file({"fc.weight": np.float16([[1, 2]])}, file.name)
    ...     load_pytorch(layer, file.name, rename={"fc": ""}, strict=False)
    Unmatched(missing=['bias'], unexpected=[])
    >>> layer.weight.get_value().tolist()
    [[1.0], [2.0]]
    """
    if not isinstance(module, Module):
        raise ArgumentError(f"load_pytorch takes a module and then a path, not {module!r} first")
    tensors, metadata = read_tensors(path)
    if "kroton" in metadata:
        raise DataError(f"{path}: a checkpoint of kroton's; use kroton.io.load")
    originals = _renamed(tensors, {} if rename is None else rename)
    layout, variables = module.torch_layout(), module.named_variables()
    wanted = dict.fromkeys(tensor.name for tensor in layout.values())
    missing = [name for name in wanted if name not in originals]
    unexpected = [name for name in originals if name not in wanted]
    if (strict and (missing or unexpected)) or len(missing) == len(wanted):
        faults = [f"the file lacks {listed(missing)}"] if missing else []
        faults += [f"nothing in the module takes {listed(unexpected)}"] if unexpected else []
        remedy = "`rename`, or strict=False" if len(missing) < len(wanted) else "`rename`"
        raise DataError(f"{path}: {', and '.join(faults) or 'nothing to load'}; use {remedy}")
    values = {}
    for own, tensor in layout.items():
        if (name := originals.get(tensor.name)) is not None:
            like = variables[own].get_value(borrow=True)
            values[own] = _converted(f"{path}: `{name}`", tensors[name], like, tensor.transposed)
    assign(path, {own: variable_slot(variables[own]) for own in values}, values)
    return Unmatched(missing, unexpected)

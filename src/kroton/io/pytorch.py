"""Load weights that PyTorch saved as safetensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from kroton.core.dtypes import kind_code
from kroton.core.shared import SharedVariable
from kroton.errors import ArgumentError, DataError
from kroton.io.shards import Stored, open_weights
from kroton.io.slots import assign, variable_slot
from kroton.io.tensors import listed
from kroton.nn.layers import Norm
from kroton.nn.module import Module, TorchTensor
from kroton.nn.norms import WeightNorm
from kroton.system.files import FilePath

Renaming: TypeAlias = "Mapping[str, str | None] | Callable[[str], str | None]"
Layout: TypeAlias = "list[tuple[SharedVariable, TorchTensor]]"

# The ends of names, and those of torch.nn.utils.weight_norm and spectral_norm.
_OLDER_ENDS = {
    "parametrizations.weight.original0": "weight_g",
    "parametrizations.weight.original1": "weight_v",
    "parametrizations.weight.original": "weight_orig",
    "parametrizations.weight.0._u": "weight_u",
    "parametrizations.weight.0._v": "weight_v",
}
_OLDER_NORM_ENDS = {"weight": "gamma", "bias": "beta"}  # As in the files of BERT.


class Unmatched(NamedTuple):
    """The names that the module has and the file lacks, and those that only the file has."""

    missing: list[str]
    unexpected: list[str]


class _Source(NamedTuple):
    """A tensor that a variable takes, and whether it is stored as the variable's transpose."""

    stored: Stored
    transposed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.stored.file.entries[self.stored.name].shape
        return shape[::-1] if self.transposed else shape


def _with_new_start(starts: Mapping[str, str | None], name: str) -> str | None:
    for old in sorted(starts, key=len, reverse=True):
        stem, new = old.rstrip("."), starts[old]
        if not stem or name == stem or name.startswith(f"{stem}."):
            rest = name.removeprefix(stem).lstrip(".")
            return None if new is None else f"{new.rstrip('.')}.{rest}".strip(".")
    return name


def _renamed(tensors: Mapping[str, Stored], rename: Renaming) -> dict[str, Stored]:
    convert = partial(_with_new_start, rename) if isinstance(rename, Mapping) else rename
    renamed: dict[str, Stored] = {}
    for old in sorted(tensors):
        if old.rpartition(".")[2] == "num_batches_tracked" or (new := convert(old)) is None:
            continue
        if renamed.setdefault(new, tensors[old]) != tensors[old]:
            raise ArgumentError(f"rename gives `{new}` for both `{renamed[new].name}` and `{old}`")
    return renamed


def _with_ties(tensors: dict[str, Stored], tied: Mapping[str, str]) -> dict[str, Stored]:
    for name, kept in tied.items():
        if kept not in tensors:
            raise ArgumentError(f"`{name}` is tied to `{kept}`, which the file lacks")
    return {name: tensors[kept] for name, kept in tied.items()} | tensors


def _layout(module: Module, inputs_first: bool | str | Collection[str]) -> Layout:
    tensors, listing = module.torch_tensors(), module.torch_layout()  # A subclass may override it.
    layout = [(x, listing.get(path, tensor)) for path, (x, tensor) in tensors.items()]
    if isinstance(inputs_first, bool):
        chosen = {tensor.name for _, tensor in layout if inputs_first}
    else:
        matrices, chosen = [tensor.name for _, tensor in layout if tensor.transposed], set()
        for part in [inputs_first] if isinstance(inputs_first, str) else inputs_first:
            if not (found := {name for name in matrices if f".{part}." in f".{name}."}):
                raise ArgumentError(f"inputs_first has `{part}`, but no linear layer has that name")
            chosen |= found
    return [
        (x, TorchTensor(name) if name in chosen else TorchTensor(name, transposed))
        for x, (name, transposed) in layout
    ]


def _spellings(name: str, older: Mapping[str, str]) -> list[str]:
    ends = [end for end in older if f".{name}".endswith(f".{end}")]
    return [name, *(name.removesuffix(end) + older[end] for end in ends)]


def _matched(
    module: Module, layout: Layout, tensors: Mapping[str, Stored]
) -> tuple[dict[SharedVariable, list[_Source]], Unmatched]:
    """A variable or a tensor with several names is matched if one of them is."""
    norms = [part for part in module.modules() if isinstance(part, Norm)]
    in_norms = {x for norm in norms for x in norm.named_variables().values()}
    sources: dict[SharedVariable, list[_Source]] = {}
    for x, tensor in layout:
        for name in _spellings(tensor.name, _OLDER_NORM_ENDS if x in in_norms else _OLDER_ENDS):
            if name in tensors:
                sources.setdefault(x, []).append(_Source(tensors[name], tensor.transposed))
    taken = {source.stored for found in sources.values() for source in found}
    missing = dict.fromkeys(tensor.name for x, tensor in layout if x not in sources)
    unexpected = [name for name, stored in tensors.items() if stored not in taken]
    return sources, Unmatched(list(missing), unexpected)


def _require_shape(source: _Source, shape: tuple[int, ...]) -> None:
    if source.shape != shape:
        order = slice(None, None, -1 if source.transposed else 1)
        remedy = "To keep the module's own value, rename it to None and pass strict=False"
        if source.transposed and source.shape[::-1] == shape:
            remedy = (
                "If the file holds weights as (inputs, outputs), as GPT-2's does, list all such "
                f"layers in `inputs_first`, the square ones too. {remedy}"
            )
        raise DataError(
            f"{source.stored} has the shape {source.shape[order]}, and the module needs "
            f"{shape[order]}. {remedy}"
        )


def _converted(source: _Source, dtype: str) -> np.ndarray:
    """A copy in the variable's dtype and order, so that nothing keeps the file mapped."""
    array = source.stored.file.mapped(source.stored.name)
    array = array.T if source.transposed else array
    if kind_code(array.dtype) == kind_code(dtype):
        with np.errstate(over="ignore"):
            value = array.astype(dtype, order="C")
        if np.can_cast(array.dtype, dtype):
            return value
        is_whole = array.dtype.kind in "iu"
        if (value == array if is_whole else np.isinf(value) == np.isinf(array)).all():
            return value
    raise DataError(f"{source.stored} is {array.dtype}, and does not fit the module's {dtype}")


def _value(sources: list[_Source], dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    first, *others = dict.fromkeys(sources)
    for source in sources:
        _require_shape(source, shape)
    value = _converted(first, dtype)
    for other in others:
        if not np.array_equal(value, _converted(other, dtype), equal_nan=True):
            raise DataError(
                f"{first.stored} and `{other.stored.name}` differ, but are one variable in the "
                "module. Give it two, or rename one of them to None"
            )
    return value


def _is_gain_for(shape: tuple[int, ...], weight: tuple[int, ...]) -> bool:
    """PyTorch's has the weight's size along the axis `dim`, or no axes for `dim=None`."""
    ones = (1,) * len(weight)
    return shape in [(), *((*ones[:i], n, *ones[i + 1 :]) for i, n in enumerate(weight))]


def _lengths(weight: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    axes = tuple(i for i, size in enumerate(shape or (1,) * weight.ndim) if size == 1)
    return np.sqrt(np.square(weight, dtype="float64").sum(axes, keepdims=True))


def _values(
    module: Module, sources: Mapping[SharedVariable, list[_Source]]
) -> dict[SharedVariable, np.ndarray]:
    shapes = {x: x.get_value(borrow=True).shape for x in sources}
    other_axis = []
    for norm in module.modules():
        if isinstance(norm, WeightNorm) and {norm.gain, norm.layer.weight} <= sources.keys():
            stored = sources[norm.gain][0].shape
            if stored != shapes[norm.gain] and _is_gain_for(stored, shapes[norm.layer.weight]):
                other_axis.append((norm.gain, norm.layer.weight, shapes[norm.gain]))
                shapes[norm.gain] = stored
    values = {x: _value(sources[x], x.dtype, shapes[x]) for x in sources}
    for gain, weight, shape in other_axis:
        # The weight that PyTorch computes is split anew, along the axis that WeightNorm uses.
        lengths = _lengths(values[weight], values[gain].shape)
        values[weight] *= values[gain] / np.where(lengths > 0, lengths, 1)
        values[gain] = _lengths(values[weight], shape).astype(gain.dtype)
    return values


def load_pytorch(
    module: Module,
    path: FilePath,
    *,
    rename: Renaming | None = None,
    strict: bool = True,
    inputs_first: bool | Collection[str] = False,
    tied: Mapping[str, str] | None = None,
) -> Unmatched:
    """Set a module from the safetensors weights of a PyTorch module with the same attributes.

    `path` is a file, an index of shards, or a folder that holds either. Layers take PyTorch's names
    and layouts, as `Module.torch_layout` lists them. Floats of any width, bfloat16 too, are
    converted. `rename` changes the file's names first: it is a function of a name, or a dict from
    the dotted start of a name to a new start. None drops a tensor.

    `inputs_first` names the linear layers, by any dotted part of their paths, whose weights are
    stored as (inputs, outputs), as GPT-2's are. True means all. `tied` maps a name that the file
    leaves out without a record to the one whose tensor it shares, after renaming.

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
    layout = _layout(module, inputs_first)
    with open_weights(path) as stored:
        tensors = _with_ties(_renamed(stored, {} if rename is None else rename), tied or {})
        sources, unmatched = _matched(module, layout, tensors)
        missing, unexpected = unmatched
        if (strict and (missing or unexpected)) or not sources:
            faults = [f"the file lacks {listed(missing)}"] if missing else []
            faults += [f"nothing in the module takes {listed(unexpected)}"] if unexpected else []
            remedy = "`rename`, `tied`, or strict=False" if sources else "`rename`"
            raise DataError(f"{path}: {', and '.join(faults) or 'nothing to load'}; use {remedy}")
        values = _values(module, sources)
    taken = {name: x for name, (x, _) in module.torch_tensors().items() if x in values}
    slots = {name: variable_slot(x) for name, x in taken.items()}
    assign(path, slots, {name: values[x] for name, x in taken.items()})
    return unmatched

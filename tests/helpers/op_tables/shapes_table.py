"""The table of operations on shapes."""

import numpy as np

import kroton as kt
from support import Case, both, same

SHAPES = [(3, 2, 17), (0, 3, 2), (1, 1, 1)]

CASES = [
    same("ravel"),
    same("transpose"),
    same("permute_dims", (1, -1, 0)),
    same("swapaxes", 0, -1),
    same("matrix_transpose"),
    same("moveaxis", (0, 1), (-1, 0)),
    same("expand_dims", (0, -1)),
    same("flip"),
    same("flip", 1),
    same("roll", 5, -1),
    same("roll", (-1, 4), (0, 2)),
    same("roll", 3),
    same("tile", 2),
    same("tile", (2, 1, 0, 3)),
    same("repeat", 3, 1),
    same("repeat", 2),
    same("tril", -1),
    same("triu", 1),
    same("diagonal"),
    same("diagonal", -1, 2, 0),
    same("trace", 1, 1, 2),
    same("pad", 1),
    same("pad", (2, 0), constant_values=-1.5),
    *(
        same("pad", ((0, 0), (1, 0), (4, 19)), mode)
        for mode in ("edge", "reflect", "symmetric", "wrap")
    ),
    same("split", [1, -2], -1),
    same("zeros_like"),
    same("ones_like", "int8", differentiable=False),
    same("full_like", 0.1),
    both("reshape", lambda m, x: x.reshape(x.shape[0], x.shape[1] * x.shape[2])),
    both("reshape_wildcard", lambda m, x: x.reshape((-1, 1, x.shape[-1]))),
    both("reshape_by_vector", lambda m, x: m.reshape(x, x.shape[::-1])),
    both("squeeze", lambda m, x: x[:, :1, None].squeeze((1, 2))),
    both("broadcast_to", lambda m, x: m.broadcast_to(x[:, None], (x.shape[0], 2, *x.shape[1:]))),
    both("broadcast_arrays", lambda m, x: m.broadcast_arrays(x[:, :, :1].sum(2), x[:, 0, 0, None])),
    both("concatenate", lambda m, x: m.concatenate([x, x[..., 1:], -x], -1)),
    both("concatenate_flat", lambda m, x: m.concat([x, x.T], axis=None)),
    both("stack", lambda m, x: m.stack([x, x * x], -2)),
    both("equal_parts", lambda m, x: m.split(m.concat([x, 2 * x], axis=1), 2, 1)),
    both("diag_of_vector", lambda m, x: m.diag(x[:, 0, 0], -2)),
    both("diag_of_matrix", lambda m, x: m.diag(x[:, 0], 1)),
    both("repeat_each", lambda m, x: m.repeat(x, m.arange(x.shape[2]) % 3, 2)),
    both("meshgrid", lambda m, x: m.meshgrid(x[:, 0, 0], x.sum((0, 1)), x.sum((0, 2)))),
    both("grid_ij", lambda m, x: m.meshgrid(x[:, 0, 0], x.sum((0, 1)), indexing="ij", sparse=True)),
    both("pad_symbolic", lambda m, x: m.pad(x, (1, x.shape[1]), constant_values=x.sum())),
    both("nested_lists", lambda m, x: m.asarray([[x.sum(), 1], [2, (x * x).sum()]])),
    Case("flatten", lambda x: x.flatten(2), lambda a: a.reshape(len(a), np.prod(a.shape[1:]))),
    Case(
        "dimshuffle", lambda x: x.dimshuffle(2, "x", 0, 1), lambda a: a.transpose(2, 0, 1)[:, None]
    ),
    Case(
        "split_sizes",
        lambda x: kt.split_sizes(x, [1, x.shape[2] - 1], 2),
        lambda a: np.split(a, [1], 2),
    ),
]

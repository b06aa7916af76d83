"""The table of products."""

from functools import partial

import numpy as np

import kroton as kt
from support import randn


def einsum(subscripts):
    return partial(np.einsum, subscripts)


PRODUCTS = [  # The operands' axes are letters, so that every row runs at several sizes.
    *(
        (kt.dot, np.dot, axes)
        for axes in ("k,k", "ik,k", "k,kj", "ik,kj", "bik,kj", "bik,k", "ik,bkj", "k,bkj", ",ij")
    ),
    *((kt.matmul, np.matmul, axes) for axes in ("bik,bkj", "ik,bkj", "cbik,bkj", "k,bkj")),
    (kt.outer, np.outer, "ib,j"),
    (kt.tensordot, np.tensordot, "ibk,bkj"),
    (partial(kt.tensordot, axes=0), partial(np.tensordot, axes=0), "ib,j"),
    (partial(kt.tensordot, axes=[[2, 0], [0, 1]]), einsum("bik,kbj->ij"), "bik,kbj"),
    (partial(kt.tensordot, axes=(1, 2), batch=1), einsum("bki,bjk->bij"), "bki,bjk"),
    *(
        (kt.batched_dot, einsum(spec), spec.partition("-")[0])
        for spec in ("bik,bkj->bij", "bik,bk->bi", "bk,bkj->bj", "bk,bk->b", "b,bj->bj")
    ),
    *(
        (partial(kt.einsum, spec), einsum(spec), axes)
        for spec, axes in [
            ("ij,jk", "ik,kj"),
            ("ji", "ij"),
            ("ii", "ii"),
            ("iji->ji", "iji"),
            ("...k,kj->j...", "bik,kj"),
            ("...ik,...kj", "cbik,bkj"),
            ("bi, ij, bj -> b", "bi,ij,bj"),
            ("ab,cd,bc,d->a", "ik,bj,kb,j"),
            (",i->i", ",i"),
            ("ij,jk,kl->li", "ij,jk,kb"),
            ("...i,oij,...j,->...o", "bi,cij,bj,"),
        ]
    ),
]
IDS = [f"{getattr(op, 'func', op).__name__}-{axes}" for op, _, axes in PRODUCTS]
SIZES = [(2, 3, 5, 17, 7), (1, 1, 1, 1, 1), (2, 2, 3, 2, 0), (2, 0, 0, 3, 2)]


def operands(axes, sizes, dtype="float64"):
    size = dict(zip("cbijk", sizes, strict=True))
    terms = enumerate(axes.split(","))
    return [randn(*map(size.get, term), dtype=dtype, seed=i) for i, term in terms]

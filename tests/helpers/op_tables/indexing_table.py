"""The table of subscripts."""

import numpy as np

S = np.s_
INDICES = [
    S[1],
    S[-1, 2, 3],
    S[:],
    S[:, None],
    S[::-1, :, ::2],
    S[5:],
    S[-9:9, None, :-1],
    S[1:, ..., 3:0:-2],
    S[[2, 0, 2]],
    S[[]],
    S[:, [3, -1]],
    S[[0, 1], [2, 3]],
    S[[0, 2], :, [1, 4]],
    S[1, :, [0, 2]],
    S[:, [1], ..., [0, 2]],
    S[None, 1:, [[0], [1]], [1, 2, 3]],
    np.array([[0, 1], [2, 2]], "uint8"),
    np.array([True, False, True]),
    S[1:, np.array([True, False, False, True]), 2],
    np.arange(12).reshape(3, 4) % 5 == 0,
    np.arange(60).reshape(3, 4, 5) % 7 == 0,
    True,
    False,
    S[1:, np.True_, ..., None],
    S[:, np.array(False), 2],
    S[1, :, True],
    S[True, :, [3, 0]],
    S[:, True, True, np.array([True, False, False, True])],
]

"""The numbers by which NNabla's functions and files name dtypes."""

import numpy as np

int_to_np_dtype = {
    **dict(enumerate([bool, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32])),
    **dict(enumerate([np.int64, np.uint64, np.float32, np.float64, np.longdouble], 9)),
}
np_dtpye_to_int = {  # Spelt as in NNabla.
    **{dtype: number for number, dtype in int_to_np_dtype.items()},
    np.longlong: 9,
    np.ulonglong: 10,
}

"""The constants of the Array API. A dtype is its name, as in `Variable.dtype`."""

import math

e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
newaxis = None

int8, int16, int32, int64 = "int8", "int16", "int32", "int64"
uint8, uint16, uint32, uint64 = "uint8", "uint16", "uint32", "uint64"
float32, float64 = "float32", "float64"
complex64, complex128 = "complex64", "complex128"

/* NumPy's sorts of unsigned integers, for kernels to call by address. No GIL needed. */
#include "executor.h"

static PyArray_SortFunc *sort_32, *sort_64;

static PyArray_SortFunc *sort_of(int type) {
    PyArray_Descr *dtype = PyArray_DescrFromType(type);
    PyArray_SortFunc *sort = dtype ? PyDataType_GetArrFuncs(dtype)->sort[NPY_QUICKSORT] : NULL;
    if (dtype && !sort) PyErr_SetString(PyExc_ImportError, "this NumPy exports no sort");
    Py_XDECREF((PyObject *)dtype);
    return sort;
}

int sorting_start(void) {
    return (sort_32 = sort_of(NPY_UINT32)) && (sort_64 = sort_of(NPY_UINT64)) ? 0 : -1;
}

void sort_uint32(uint32_t *keys, int64_t count) { sort_32(keys, count, NULL); }

void sort_uint64(uint64_t *keys, int64_t count) { sort_64(keys, count, NULL); }

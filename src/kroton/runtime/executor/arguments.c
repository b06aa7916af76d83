/* One argument of a call: the conversions that are common enough to need no Python, and its layout.
 * Each conversion gives what `TensorType.filter` would, and leaves every error to that. */
#include "executor.h"

#include <float.h>
#include <math.h>

#define LARGEST_WHOLE_FLOAT (1 << FLT_MANT_DIG)

static bool store_float(double number, int type, bool rounds, char *place) {
    if (type == NPY_DOUBLE) *(double *)place = number;
    else if (type == NPY_FLOAT && fabs(number) <= FLT_MAX && (rounds || (float)number == number))
        *(float *)place = (float)number;
    else return false;
    return true;
}

static bool store_integer(long long number, int type, char *place) {
#define IF_IT_FITS(code, Type, least, most)                     \
    if (type == code && number >= (least) && number <= (most)) { \
        *(Type *)place = (Type)number;                           \
        return true;                                             \
    }
    IF_IT_FITS(NPY_INT64, int64_t, -INT64_MAX, INT64_MAX)
    IF_IT_FITS(NPY_INT32, int32_t, INT32_MIN, INT32_MAX)
    IF_IT_FITS(NPY_INT16, int16_t, INT16_MIN, INT16_MAX)
    IF_IT_FITS(NPY_INT8, int8_t, INT8_MIN, INT8_MAX)
    IF_IT_FITS(NPY_UINT64, uint64_t, 0, INT64_MAX)
    IF_IT_FITS(NPY_UINT32, uint32_t, 0, UINT32_MAX)
    IF_IT_FITS(NPY_UINT16, uint16_t, 0, UINT16_MAX)
    IF_IT_FITS(NPY_UINT8, uint8_t, 0, UINT8_MAX)
    IF_IT_FITS(NPY_BOOL, npy_bool, 0, 1)
    IF_IT_FITS(NPY_DOUBLE, double, -INT64_MAX, INT64_MAX)
    IF_IT_FITS(NPY_FLOAT, float, -LARGEST_WHOLE_FLOAT, LARGEST_WHOLE_FLOAT)
    return false;
}

static bool store_number(PyObject *value, int type, bool rounds, char *place) {
    if (PyFloat_CheckExact(value))
        return store_float(PyFloat_AsDouble(value), type, rounds, place);
    if (!PyLong_CheckExact(value) && !PyBool_Check(value)) return false;
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow && store_integer(number, type, place);
}

Py_ssize_t sequence_length(PyObject *value) {
    if (PyList_CheckExact(value)) return PyList_Size(value);
    return PyTuple_Check(value) ? PyTuple_Size(value) : -1;
}

PyObject *sequence_item(PyObject *value, Py_ssize_t i) {
    return PyTuple_Check(value) ? PyTuple_GetItem(value, i) : PyList_GetItem(value, i);
}

static bool store_numbers(PyObject *value, PyArrayObject *array, int axis, bool rounds, char *at) {
    if (axis == PyArray_NDIM(array)) return store_number(value, PyArray_TYPE(array), rounds, at);
    if (sequence_length(value) != PyArray_DIM(array, axis)) return false;
    for (npy_intp i = 0; i < PyArray_DIM(array, axis); i++, at += PyArray_STRIDE(array, axis))
        if (!store_numbers(sequence_item(value, i), array, axis + 1, rounds, at)) return false;
    return true;
}

/* From a Python number, or from lists of them that are nested `rank` deep. */
static PyObject *from_numbers(PyObject *value, int type, int rank, bool rounds) {
    npy_intp sizes[NPY_MAXDIMS];
    PyObject *first = value;
    for (int axis = 0; axis < rank; axis++, first = sequence_item(first, 0))
        if ((sizes[axis] = sequence_length(first)) <= 0) return NULL;
    PyArrayObject *array = (PyArrayObject *)PyArray_SimpleNew(rank, sizes, type);
    if (array && !store_numbers(value, array, 0, rounds, PyArray_BYTES(array))) Py_CLEAR(array);
    return (PyObject *)array;
}

static PyObject *from_numpy_scalar(PyObject *value, int type) {
    PyArray_Descr *given = PyArray_DescrFromScalar(value);
    if (!given) return NULL;
    int given_type = given->type_num;
    Py_DECREF((PyObject *)given);
    if (given_type == type) return PyArray_FromScalar(value, NULL);
    if (!PyTypeNum_ISINTEGER(given_type) && given_type != NPY_FLOAT && given_type != NPY_DOUBLE)
        return NULL;
    bool is_integer = PyTypeNum_ISINTEGER(given_type);
    PyObject *number = is_integer ? PyNumber_Index(value) : PyNumber_Float(value);
    PyObject *array = number ? from_numbers(number, type, 0, false) : NULL;
    Py_XDECREF(number);
    return array;
}

static PyObject *cast_safely(PyArrayObject *array, int type) {
    if (!PyArray_CanCastSafely(PyArray_TYPE(array), type)) return NULL;
    PyObject *cast = PyArray_NewLikeArray(array, NPY_KEEPORDER, PyArray_DescrFromType(type), 0);
    if (cast && PyArray_CopyInto((PyArrayObject *)cast, array)) Py_CLEAR(cast);
    return cast;
}

bool argument_has_shape(PyObject *value, int rank, const int64_t *sizes) {
    if (!PyArray_Check(value) || PyArray_NDIM((PyArrayObject *)value) != rank) return false;
    for (int i = 0; i < rank; i++)
        if (sizes[i] >= 0 && sizes[i] != PyArray_DIM((PyArrayObject *)value, i)) return false;
    return true;
}

bool argument_has_type(PyArrayObject *array, int type) {
    int own = PyArray_TYPE(array);
    return PyArray_ISNOTSWAPPED(array) && (own == type || PyArray_EquivTypenums(own, type));
}

PyObject *argument_convert(PyObject *value, int type, int rank, int casting) {
    if (PyArray_CheckExact(value)) {
        if (argument_has_type((PyArrayObject *)value, type)) return Py_NewRef(value);
        return casting == CASTS_NOTHING ? NULL : cast_safely((PyArrayObject *)value, type);
    }
    if (casting == CASTS_NOTHING) return NULL;
    if (!rank && PyArray_CheckAnyScalarExact(value)) return from_numpy_scalar(value, type);
    return from_numbers(value, type, rank, casting == ROUNDS_NUMBERS);
}

/* An axis of size 1 may have any stride, so it counts as outermost. */
static npy_intp distance(PyArrayObject *array, int64_t axis) {
    return PyArray_DIM(array, axis) == 1 ? NPY_MAX_INTP : PyArray_STRIDE(array, axis);
}

bool argument_layout(PyArrayObject *array, int64_t *order, int64_t *padded) {
    if (PyArray_IS_C_CONTIGUOUS(array) || !PyArray_ISALIGNED(array)) return false;
    int rank = PyArray_NDIM(array);
    for (int axis = 0; axis < rank; axis++) {
        int at = axis;
        for (; at && distance(array, order[at - 1]) < distance(array, axis); at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
    npy_intp item = PyArray_ITEMSIZE(array), extent = item;
    *padded = 0;
    if (distance(array, order[rank - 1]) != item) return false;
    for (int at = rank - 1; at >= 0 && PyArray_DIM(array, order[at]) != 1; at--) {
        npy_intp stride = PyArray_STRIDE(array, order[at]);
        if (stride < extent || stride % item) return false;
        *padded |= (int64_t)(stride > extent) << order[at];
        extent = stride * PyArray_DIM(array, order[at]);
    }
    return true;
}

/* layout_of(array) is (order, padded), or None. */
PyObject *layout_of(PyObject *module, PyObject *value) {
    int64_t order[NPY_MAXDIMS], padded;
    if (!PyArray_CheckExact(value) || !argument_layout((PyArrayObject *)value, order, &padded))
        return Py_NewRef(Py_None);
    PyObject *axes = PyTuple_New(PyArray_NDIM((PyArrayObject *)value));
    for (Py_ssize_t i = 0; axes && i < PyTuple_Size(axes); i++)
        PyTuple_SetItem(axes, i, PyLong_FromLongLong(order[i])); /* Small ones always exist. */
    return Py_BuildValue("NL", axes, (long long)padded);
}

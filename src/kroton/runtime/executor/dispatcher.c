/* A function of arrays and numbers that finds its programs by a lookup in C.
 * `extend/dispatch.py` describes it. On small arrays, searching takes longer than the work. */
#include "executor.h"

#define KEY_WORDS 48
#define MOST_ROUTES 1024
#define LAYOUT_FLAGS (NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_F_CONTIGUOUS | NPY_ARRAY_WRITEABLE)

enum { KIND_NONE = -1, KIND_INT = -2, KIND_FLOAT = -3, KIND_TWO = -4 };
enum { ROUTE_PROGRAMS, ROUTE_POSITIONS, ROUTE_WRITTEN, ROUTE_FLAT };

typedef struct {
    PyObject_HEAD
    PyObject *general, *route, *array_type, *settings;
    PyObject *routes, *routed_under; /* A dict by key, and the settings that it holds for. */
} Dispatcher;

static PyObject *method_type;

static bool is_two(PyObject *integer) {
    int overflow;
    return PyLong_AsLongAndOverflow(integer, &overflow) == 2;
}

/* All that a route may depend on, or None if an argument is of some other type. */
static PyObject *key_of(const Dispatcher *self, PyObject *args) {
    int64_t key[KEY_WORDS], *word = key;
    for (Py_ssize_t i = 0, count = PyTuple_Size(args); i < count; i++) {
        PyObject *x = PyTuple_GetItem(args, i);
        bool is_array = (PyObject *)Py_TYPE(x) == self->array_type || PyArray_CheckExact(x);
        PyArrayObject *array = (PyArrayObject *)x;
        if (word + 1 + (is_array ? PyArray_NDIM(array) : 0) > key + KEY_WORDS) break;
        if (is_array && PyArray_ISNUMBER(array) && PyArray_ISNOTSWAPPED(array)) {
            Py_ssize_t first = 0;
            while (PyTuple_GetItem(args, first) != x) first++;
            /* Hashing the key takes much of a call's time, so these share one word. */
            *word++ = (int64_t)PyArray_TYPE(array) << 32 | first << 24 |
                      PyArray_NDIM(array) << 16 | (PyArray_FLAGS(array) & LAYOUT_FLAGS);
            for (int a = 0; a < PyArray_NDIM(array); a++) *word++ = PyArray_DIM(array, a);
        } else if (x == Py_None) *word++ = KIND_NONE;
        else if (PyLong_CheckExact(x)) *word++ = is_two(x) ? KIND_TWO : KIND_INT;
        else if (PyFloat_CheckExact(x) || Py_TYPE(x) == &PyDoubleArrType_Type) *word++ = KIND_FLOAT;
        else break;
        if (i == count - 1)
            return PyBytes_FromStringAndSize((char *)key, (word - key) * sizeof *key);
    }
    return Py_NewRef(Py_None);
}

/* With no strides, `array` must be in C order. */
static PyObject *view(PyArrayObject *array, PyTypeObject *type, int rank, const npy_intp *sizes,
                      const npy_intp *strides) {
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef((PyObject *)PyArray_DESCR(array));
    PyObject *made = PyArray_NewFromDescr(type, dtype, rank, sizes, strides, PyArray_DATA(array),
                                          PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE, NULL);
    if (made && PyArray_SetBaseObject((PyArrayObject *)made, Py_NewRef((PyObject *)array)))
        Py_CLEAR(made);
    return made;
}

/* Gives NULL with no exception for an integer that is too large. */
static PyObject *operand(PyObject *x, bool transposed, bool flat) {
    if (!PyArray_Check(x))
        return argument_convert(x, PyLong_CheckExact(x) ? NPY_INT64 : NPY_DOUBLE, 0, CASTS_SAFELY);
    PyArrayObject *array = (PyArrayObject *)x;
    if (!transposed && !flat) return Py_NewRef(x);
    int rank = PyArray_NDIM(array);
    npy_intp sizes[KEY_WORDS], strides[KEY_WORDS];
    if (flat) {
        sizes[0] = PyArray_SIZE(array);
        return view(array, &PyArray_Type, 1, sizes, NULL);
    }
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = PyArray_DIM(array, rank - 1 - axis);
        strides[axis] = PyArray_STRIDE(array, rank - 1 - axis);
    }
    return view(array, &PyArray_Type, rank, sizes, strides);
}

/* A program's result, in the shape of `like` if that is given. */
static PyObject *presented(const Dispatcher *self, PyObject *result, PyArrayObject *like) {
    PyArrayObject *array = (PyArrayObject *)result, *shaped = like ? like : array;
    if (!result) return NULL;
    if (!PyArray_NDIM(shaped)) return PyArray_ToScalar(PyArray_DATA(array), array);
    return view(array, (PyTypeObject *)self->array_type, PyArray_NDIM(shaped), PyArray_DIMS(shaped),
                like ? NULL : PyArray_STRIDES(array));
}

/* Gives NULL with no exception if no program takes the call, and has then changed nothing. */
static PyObject *follow(const Dispatcher *self, PyObject *route, PyObject *args) {
    PyObject *positions = PyTuple_GetItem(route, ROUTE_POSITIONS);
    PyObject *written = PyTuple_GetItem(route, ROUTE_WRITTEN);
    bool flat = PyTuple_GetItem(route, ROUTE_FLAT) == Py_True;
    PyArrayObject *like = NULL;
    Py_ssize_t count = PyTuple_Size(positions);
    PyObject *operands = PyTuple_New(count);
    for (Py_ssize_t i = 0; operands && i < count; i++) {
        Py_ssize_t position = PyLong_AsSsize_t(PyTuple_GetItem(positions, i));
        PyObject *x = PyTuple_GetItem(args, position < 0 ? ~position : position);
        if (x && flat && PyArray_Check(x)) like = (PyArrayObject *)x;
        if (x && (x = operand(x, position < 0, flat))) PyTuple_SetItem(operands, i, x);
        else Py_CLEAR(operands);
    }
    if (!operands) return NULL;
    PyObject *results = programs_run(PyTuple_GetItem(route, ROUTE_PROGRAMS), operands, false);
    Py_DECREF(operands);
    PyObject *result = NULL;
    if (results && results != Py_None)
        result = written == Py_None ? presented(self, PyList_GetItem(results, 0), like)
                                    : Py_XNewRef(PyTuple_GetItem(args, PyLong_AsSsize_t(written)));
    Py_XDECREF(results);
    return result;
}

/* Forgets the routes if the settings are not those that they were found under. */
static int follow_settings(Dispatcher *self) {
    PyObject *settings = PyObject_CallNoArgs(self->settings);
    if (!settings) return -1;
    int same = PyObject_RichCompareBool(settings, self->routed_under, Py_EQ);
    if (same <= 0) PyDict_Clear(self->routes);
    object_set(&self->routed_under, settings);
    return same < 0 ? -1 : 0;
}

/* The general function has just accepted these arguments, so a route need not check them. */
static int learn(Dispatcher *self, PyObject *key, PyObject *args) {
    PyObject *route = PyObject_Call(self->route, args, NULL);
    int status = route ? follow_settings(self) : -1; /* Another thread may have called meanwhile. */
    if (PyDict_Size(self->routes) >= MOST_ROUTES) PyDict_Clear(self->routes);
    if (!status) status = PyDict_SetItem(self->routes, key, route);
    Py_XDECREF(route);
    return status;
}

static PyObject *call(PyObject *object, PyObject *args, PyObject *kwargs) {
    Dispatcher *self = (Dispatcher *)object;
    if (follow_settings(self)) return NULL;
    PyObject *key = kwargs && PyDict_Size(kwargs) ? Py_NewRef(Py_None) : key_of(self, args);
    if (!key) return NULL;
    PyObject *route = Py_XNewRef(PyDict_GetItem(self->routes, key));
    PyObject *result = route && route != Py_None ? follow(self, route, args) : NULL;
    if (!result && !PyErr_Occurred()) result = PyObject_Call(self->general, args, kwargs);
    if (result && !route && key != Py_None && learn(self, key, args)) Py_CLEAR(result);
    Py_XDECREF(route);
    Py_DECREF(key);
    return result;
}

/* In a class it is a method, as a function would be. */
static PyObject *bind(PyObject *self, PyObject *instance, PyObject *type) {
    if (!instance || instance == Py_None) return Py_NewRef(self);
    return PyObject_CallFunctionObjArgs(method_type, self, instance, NULL);
}

static PyObject *new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Dispatcher given;
    if (!PyArg_ParseTuple(args, "OOO!O:Dispatcher", &given.general, &given.route, &PyType_Type,
                          &given.array_type, &given.settings))
        return NULL;
    if (!PyType_IsSubtype((PyTypeObject *)given.array_type, &PyArray_Type))
        return PyErr_Format(PyExc_TypeError, "a dispatcher gives arrays, not %R", given.array_type);
    if (!method_type) {
        PyObject *types = PyImport_ImportModule("types");
        method_type = types ? PyObject_GetAttrString(types, "MethodType") : NULL;
        Py_XDECREF(types);
        if (!method_type) return NULL;
    }
    Dispatcher *self = (Dispatcher *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->general = Py_NewRef(given.general);
    self->route = Py_NewRef(given.route);
    self->array_type = Py_NewRef(given.array_type);
    self->settings = Py_NewRef(given.settings);
    self->routed_under = Py_NewRef(Py_None);
    if (!(self->routes = PyDict_New())) Py_CLEAR(self);
    return (PyObject *)self;
}

#define OBJECTS(X) X(general) X(route) X(array_type) X(settings) X(routes) X(routed_under)

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT((PyObject *)Py_TYPE(self));
#define VISIT(name) Py_VISIT(((Dispatcher *)self)->name);
    OBJECTS(VISIT)
    return 0;
}

static int clear(PyObject *self) {
#define CLEAR(name) Py_CLEAR(((Dispatcher *)self)->name);
    OBJECTS(CLEAR)
    return 0;
}

static void dealloc(PyObject *self) { object_free(self, clear); }

static PyType_Slot slots[] = {
    {Py_tp_new, new},           {Py_tp_call, call},   {Py_tp_descr_get, bind},
    {Py_tp_traverse, traverse}, {Py_tp_clear, clear}, {Py_tp_dealloc, dealloc},
    {0, NULL},
};
PyType_Spec dispatcher_spec = {
    "kroton._executor.Dispatcher", sizeof(Dispatcher), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_METHOD_DESCRIPTOR, slots};

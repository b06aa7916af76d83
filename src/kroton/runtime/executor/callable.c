/* The base class of functions. In the common case a call enters no Python frame. */
#include "executor.h"

enum { FORM_SINGLE, FORM_LIST, FORM_TUPLE, FORM_OTHER };

typedef struct {
    PyObject_HEAD
    PyObject *programs; /* A list that Python fills. */
    int form;
} Callable;

static PyObject *in_form(Callable *self, PyObject *results) {
    if (self->form == FORM_LIST) return Py_NewRef(results);
    if (self->form == FORM_SINGLE) return Py_XNewRef(PyList_GetItem(results, 0));
    if (self->form == FORM_TUPLE) return PyList_AsTuple(results);
    return PyObject_CallMethod((PyObject *)self, "_rebuild", "(O)", results);
}

static PyObject *call(PyObject *object, PyObject *args, PyObject *kwargs) {
    Callable *self = (Callable *)object;
    if (self->programs && (!kwargs || !PyDict_Size(kwargs))) {
        PyObject *programs = Py_NewRef(self->programs);
        PyObject *results = programs_run(programs, args, false);
        Py_DECREF(programs);
        if (results != Py_None) {
            PyObject *formed = results ? in_form(self, results) : NULL;
            Py_XDECREF(results);
            return formed;
        }
        Py_DECREF(results);
    }
    return PyObject_CallMethod(object, "_call", "OO", args, kwargs ? kwargs : Py_None);
}

static PyObject *shortcut(PyObject *object, PyObject *args) {
    Callable *self = (Callable *)object;
    PyObject *programs;
    if (!PyArg_ParseTuple(args, "O!i", &PyList_Type, &programs, &self->form)) return NULL;
    object_set(&self->programs, Py_NewRef(programs));
    return Py_NewRef(Py_None);
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT((PyObject *)Py_TYPE(self));
    Py_VISIT(((Callable *)self)->programs);
    return 0;
}

static int clear(PyObject *self) {
    Py_CLEAR(((Callable *)self)->programs);
    return 0;
}

static void dealloc(PyObject *self) { object_free(self, clear); }

static PyMethodDef methods[] = {{"_shortcut", shortcut, METH_VARARGS, NULL}, {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_new, PyType_GenericNew}, {Py_tp_call, call},       {Py_tp_traverse, traverse},
    {Py_tp_clear, clear},           {Py_tp_dealloc, dealloc}, {Py_tp_methods, methods},
    {0, NULL},
};
PyType_Spec callable_spec = {"kroton._executor.Callable", sizeof(Callable), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, slots};

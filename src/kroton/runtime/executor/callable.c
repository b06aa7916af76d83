/* The base class of functions. It binds the arguments of a call and nests its results, so a call
 * commonly enters no Python frame. `runtime/binding.py` describes what it is told.
 *
 * Whatever is wrong with a call, it hands to `_call`, which finds the same and has words for it.
 */
#include "executor.h"

typedef struct {
    PyObject_HEAD
    PyObject *programs; /* A list that Python fills. */
    PyObject *parameters, *inputs, *forms, *returns;
} Callable;

#define OBJECTS(X) X(programs) X(parameters) X(inputs) X(forms) X(returns)

enum { PARAMETER_NAME, PARAMETER_TREE, PARAMETER_LEAVES };
enum { INPUT_ACCEPT, INPUT_DEFAULT };
enum { TREE_KIND, TREE_KEYS, TREE_CHILDREN };
enum { FORM_TYPE, FORM_CASTING, FORM_RANK, FORM_SIZES };

/* The values of the inputs, which are filled in order. */
typedef struct {
    PyObject *inputs, *values;
    const int64_t *form;
    Py_ssize_t filled;
} Binding;

static PyObject *of_next_input(const Binding *binding, int field) {
    return PyTuple_GetItem(PyTuple_GetItem(binding->inputs, binding->filled), field);
}

static bool fill(Binding *binding, PyObject *owned) {
    binding->form += FORM_SIZES + binding->form[FORM_RANK];
    return owned && !PyTuple_SetItem(binding->values, binding->filled++, owned);
}

static bool bind_leaf(Binding *binding, PyObject *value) {
    const int64_t *form = binding->form;
    int type = (int)form[FORM_TYPE], rank = (int)form[FORM_RANK];
    PyObject *array = type < 0 ? NULL : argument_convert(value, type, rank, form[FORM_CASTING]);
    if (array && !argument_has_shape(array, rank, form + FORM_SIZES)) Py_CLEAR(array);
    if (!array && !PyErr_Occurred())
        array = PyObject_CallFunctionObjArgs(of_next_input(binding, INPUT_ACCEPT), value, NULL);
    return fill(binding, array);
}

static bool bind_defaults(Binding *binding, Py_ssize_t count) {
    for (; count; count--) {
        PyObject *storage = of_next_input(binding, INPUT_DEFAULT);
        if (storage == Py_None || !fill(binding, storage_value(storage, NULL))) return false;
    }
    return true;
}

static bool is_dict_kind(PyObject *tree) {
    return PyType_IsSubtype((PyTypeObject *)PyTuple_GetItem(tree, TREE_KIND), &PyDict_Type);
}

static bool bind_tree(Binding *binding, PyObject *tree, PyObject *value) {
    if (tree == Py_None) return bind_leaf(binding, value);
    PyObject *keys = PyTuple_GetItem(tree, TREE_KEYS);
    PyObject *children = PyTuple_GetItem(tree, TREE_CHILDREN);
    Py_ssize_t count = PyTuple_Size(keys);
    bool is_dict = is_dict_kind(tree);
    if (is_dict && !PyDict_Check(value)) return false;
    if ((is_dict ? PyDict_Size(value) : sequence_length(value)) != count) return false;
    bool bound = true;
    for (Py_ssize_t i = 0; bound && i < count; i++) {
        PyObject *item = is_dict ? PyDict_GetItemWithError(value, PyTuple_GetItem(keys, i))
                                 : sequence_item(value, i);
        Py_XINCREF(item); /* Converting it may run Python code that empties its container. */
        bound = item && bind_tree(binding, PyTuple_GetItem(children, i), item);
        Py_XDECREF(item);
    }
    return bound;
}

/* Gives NULL, with or without an exception, if the call is not plainly right. */
static PyObject *bind(const Callable *self, PyObject *args, PyObject *kwargs) {
    Py_ssize_t count = PyTuple_Size(self->parameters), positional = PyTuple_Size(args);
    Py_ssize_t unused = kwargs ? PyDict_Size(kwargs) : 0;
    Binding binding = {self->inputs, PyTuple_New(PyTuple_Size(self->inputs)),
                       (const int64_t *)PyBytes_AsString(self->forms), 0};
    bool bound = binding.values && positional <= count;
    for (Py_ssize_t i = 0; bound && i < count; i++) {
        PyObject *parameter = PyTuple_GetItem(self->parameters, i);
        PyObject *value = i < positional ? PyTuple_GetItem(args, i) : NULL;
        if (!value && unused) {
            value = PyDict_GetItem(kwargs, PyTuple_GetItem(parameter, PARAMETER_NAME));
            unused -= value != NULL;
        }
        if (value) {
            Py_INCREF(value);
            bound = bind_tree(&binding, PyTuple_GetItem(parameter, PARAMETER_TREE), value);
            Py_DECREF(value);
        } else {
            PyObject *leaves = PyTuple_GetItem(parameter, PARAMETER_LEAVES);
            bound = bind_defaults(&binding, PyLong_AsSsize_t(leaves));
        }
    }
    if (!bound || unused) Py_CLEAR(binding.values);
    return binding.values;
}

/* The results from `*next` on, in the nesting of `tree`. */
static PyObject *nested(PyObject *tree, PyObject *results, Py_ssize_t *next) {
    if (tree == Py_None) return Py_XNewRef(PyList_GetItem(results, (*next)++));
    PyObject *kind = PyTuple_GetItem(tree, TREE_KIND), *keys = PyTuple_GetItem(tree, TREE_KEYS);
    PyObject *children = PyTuple_GetItem(tree, TREE_CHILDREN);
    Py_ssize_t count = PyTuple_Size(keys);
    bool is_dict = is_dict_kind(tree), is_list = kind == (PyObject *)&PyList_Type;
    PyObject *made = is_dict   ? PyObject_CallNoArgs(kind)
                     : is_list ? PyList_New(count)
                               : PyTuple_New(count);
    for (Py_ssize_t i = 0; made && i < count; i++) {
        PyObject *item = nested(PyTuple_GetItem(children, i), results, next);
        if (!item || (is_dict && PyObject_SetItem(made, PyTuple_GetItem(keys, i), item)))
            Py_CLEAR(made);
        else if (!is_dict) (is_list ? PyList_SetItem : PyTuple_SetItem)(made, i, Py_NewRef(item));
        Py_XDECREF(item);
    }
    if (made && !is_dict && !is_list && kind != (PyObject *)&PyTuple_Type)
        object_set(&made, PyObject_CallObject(kind, made)); /* A named tuple. */
    return made;
}

static PyObject *call(PyObject *object, PyObject *args, PyObject *kwargs) {
    Callable *self = (Callable *)object;
    PyObject *values = self->programs ? bind(self, args, kwargs) : NULL;
    if (!values) {
        if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
        PyErr_Clear();
        return PyObject_CallMethod(object, "_call", "OO", args, kwargs ? kwargs : Py_None);
    }
    PyObject *results = programs_run(self->programs, values, false);
    if (results == Py_None) object_set(&results, PyObject_CallMethod(object, "_run", "(O)", values));
    Py_DECREF(values);
    Py_ssize_t next = 0;
    if (results) object_set(&results, nested(self->returns, results, &next));
    return results;
}

/* It is called once, before any call, so a call may borrow what it sets. */
static PyObject *shortcut(PyObject *object, PyObject *args) {
    Callable *self = (Callable *)object, given;
    if (self->programs) return PyErr_Format(PyExc_RuntimeError, "a function is set up only once");
    if (!PyArg_ParseTuple(args, "O!O!O!SO", &PyList_Type, &given.programs, &PyTuple_Type,
                          &given.parameters, &PyTuple_Type, &given.inputs, &given.forms,
                          &given.returns))
        return NULL;
#define COPY(name) self->name = Py_NewRef(given.name);
    OBJECTS(COPY)
    return Py_NewRef(Py_None);
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT((PyObject *)Py_TYPE(self));
#define VISIT(name) Py_VISIT(((Callable *)self)->name);
    OBJECTS(VISIT)
    return 0;
}

static int clear(PyObject *self) {
#define CLEAR(name) Py_CLEAR(((Callable *)self)->name);
    OBJECTS(CLEAR)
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

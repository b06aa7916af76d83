#define KROTON_IMPORTS_NUMPY
#include "executor.h"

#include <stddef.h>

static void after_fork(void) {
    pool_after_fork();
    holds_after_fork();
}

static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && !PyModule_AddType(module, type) ? type : NULL;
}

/* Kernels find it so many words into their last parameter. */
#define ADD_FIELD(name, field) \
    PyModule_AddIntConstant(module, name, offsetof(Runtime, field) / sizeof(int64_t))

/* Kernels call it by address. */
static int add_c_function(PyObject *module, const char *name, void *function) {
    PyObject *capsule = PyCapsule_New(function, name, NULL);
    int status = PyModule_AddObjectRef(module, name, capsule);
    Py_XDECREF(capsule);
    return status;
}

static PyObject *limit_memory(PyObject *module, PyObject *args) {
    long long bytes;
    if (!PyArg_ParseTuple(args, "L", &bytes)) return NULL;
    largest_block = bytes;
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"limit_memory", limit_memory, METH_VARARGS, NULL},
    {"before_fork", before_fork, METH_NOARGS, NULL},
    {"after_fork_in_parent", after_fork_in_parent, METH_NOARGS, NULL},
    {"run_first", run_first, METH_VARARGS, NULL},
    {"layout_of", layout_of, METH_O, NULL},
    {"holding", holding, METH_VARARGS, NULL},
    {NULL},
};
static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "kroton._executor", "Runs compiled plans.", -1, functions,
};

PyMODINIT_FUNC PyInit__executor(void) {
    if (PyArray_ImportNumPyAPI() < 0 || sorting_start() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
#define ADD_NUMBER(name) PyModule_AddIntConstant(module, #name, name)
#define ADD_OPCODE(name) || PyModule_AddIntConstant(module, #name, OP_##name)
    if (!(storage_type = add_type(module, &storage_spec)) ||
        !(program_type = add_type(module, &program_spec)) ||
        !add_type(module, &dispatcher_spec) ||
        !add_type(module, &callable_spec) OPCODES(ADD_OPCODE) ||
        add_c_function(module, "pool_run", (void *)pool_run) ||
        add_c_function(module, "pool_park", (void *)pool_park) ||
        add_c_function(module, "sort_uint32", (void *)sort_uint32) ||
        add_c_function(module, "sort_uint64", (void *)sort_uint64) ||
        ADD_FIELD("RUNTIME_FUEL", fuel) || ADD_FIELD("RUNTIME_REGISTERS", registers) ||
        ADD_FIELD("RUNTIME_POLL", poll) || ADD_FIELD("RUNTIME_FLUSHING", flushing) ||
        ADD_NUMBER(USE_READ) || ADD_NUMBER(USE_REPLACE) || ADD_NUMBER(USE_OVERWRITE) ||
        ADD_NUMBER(CASTS_NOTHING) || ADD_NUMBER(CASTS_SAFELY) || ADD_NUMBER(ROUNDS_NUMBERS) ||
        ADD_NUMBER(LASTING_ARENA)) {
        Py_DECREF(module);
        return NULL;
    }
    after_every_fork(after_fork);
    return module;
}

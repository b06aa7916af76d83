/* The values of shared variables, and the locks that make a call's updates atomic.
 *
 * A call takes all its storages at once or waits holding none, so no order of calls can deadlock.
 * The list of holds is guarded by the GIL.
 */
#include "executor.h"

#include <pythread.h>
#include <time.h>

PyTypeObject *storage_type;
static Hold *holds;

enum { UNWANTED, TO_READ, TO_WRITE };
enum { FREE, BUSY, REENTERED };

static int find_conflict(const Hold *hold) {
    int found = FREE;
    for (Py_ssize_t i = 0; i < hold->count; i++)
        hold->storages[i]->wanted = hold->uses[i] == USE_READ ? TO_READ : TO_WRITE;
    for (const Hold *other = holds; other && found != REENTERED; other = other->next)
        for (Py_ssize_t i = 0; i < other->count; i++) {
            int wanted = other->storages[i]->wanted;
            if (other->thread == hold->thread) { /* A host step, so nothing is written yet. */
                if (wanted == TO_WRITE) found = REENTERED;
            } else if (wanted == TO_WRITE || (wanted == TO_READ && other->uses[i] != USE_READ)) {
                found = BUSY;
            }
        }
    for (Py_ssize_t i = 0; i < hold->count; i++) hold->storages[i]->wanted = UNWANTED;
    return found;
}

int hold_acquire(Hold *hold) {
    hold->thread = PyThread_get_thread_ident();
    for (int conflict; holds && (conflict = find_conflict(hold)) != FREE;) {
        if (conflict == REENTERED) {
            PyErr_SetString(PyExc_RuntimeError,
                            "an operation tried to change a shared variable that the running "
                            "function uses; return the value, and list it in updates");
            return -1;
        }
        Py_BEGIN_ALLOW_THREADS
        nanosleep(&(struct timespec){0, 20000}, NULL);
        Py_END_ALLOW_THREADS
        if (PyErr_CheckSignals()) return -1;
    }
    for (Py_ssize_t i = 0; i < hold->count; i++)
        hold->storages[i]->version += hold->uses[i] != USE_READ;
    hold->next = holds;
    holds = hold;
    return 0;
}

void hold_release(Hold *hold) {
    Hold **link = &holds;
    while (*link != hold) link = &(*link)->next;
    *link = hold->next;
}

void holds_after_fork(void) {
    unsigned long survivor = PyThread_get_thread_ident();
    for (Hold **link = &holds; *link;)
        if ((*link)->thread == survivor) link = &(*link)->next;
        else *link = (*link)->next;
}

/* holding(storages, uses, function, argument) is function(argument), called with them held. */
PyObject *holding(PyObject *module, PyObject *args) {
    PyObject *storages, *uses, *function, *argument, *result = NULL;
    if (!PyArg_ParseTuple(args, "O!SOO", &PyTuple_Type, &storages, &uses, &function, &argument))
        return NULL;
    Hold hold = {PyTuple_Size(storages), NULL, PyBytes_AsString(uses), 0, NULL};
    if (!(hold.storages = calloc(hold.count + 1, sizeof(Storage *)))) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < hold.count; i++)
        hold.storages[i] = (Storage *)PyTuple_GetItem(storages, i);
    if (!hold_acquire(&hold)) {
        result = PyObject_CallFunctionObjArgs(function, argument, NULL);
        hold_release(&hold);
    }
    free(hold.storages);
    return result;
}

/* Bring the contents back from a device. Another reader may get there first. */
int storage_recall(Storage *storage) {
    PyObject *value = PyObject_CallMethod(storage->mirror, "get", NULL);
    if (!value) return -1;
    if (storage->value) Py_DECREF(value);
    else storage->value = value;
    return 0;
}

/* Copy on write: an array that was lent out, or passed as an argument, keeps its contents. */
int storage_make_private(Storage *storage) {
    if (array_is_private(storage->value)) return 0;
    PyArrayObject *old = (PyArrayObject *)storage->value;
    PyObject *copy = array_new(PyArray_TYPE(old), PyArray_NDIM(old), PyArray_DIMS(old));
    if (!copy) return -1;
    memcpy(PyArray_DATA((PyArrayObject *)copy), PyArray_DATA(old), PyArray_NBYTES(old));
    object_set(&storage->value, copy);
    return 0;
}

static int wait_to_use(PyObject *self, char use) {
    Hold hold = {1, (Storage **)&self, &use, 0, NULL};
    if (hold_acquire(&hold)) return -1;
    hold_release(&hold);
    return 0;
}

static PyObject *get_value(PyObject *self, void *closure) {
    Storage *storage = (Storage *)self;
    char use = USE_READ;
    Hold hold = {1, &storage, &use, 0, NULL};
    if (hold_acquire(&hold)) return NULL;
    PyObject *value = storage->value || !storage_recall(storage) ? Py_NewRef(storage->value) : NULL;
    storage->version++; /* The caller may write to it. */
    hold_release(&hold);
    return value;
}

static PyObject *get_mirror(PyObject *self, void *only_if_current) {
    Storage *storage = (Storage *)self;
    bool none = !storage->mirror || (only_if_current && storage->value);
    return Py_NewRef(none ? Py_None : storage->mirror);
}

/* These two are for a caller that holds the storage, and do not wait. */
static PyObject *put(PyObject *self, PyObject *value) {
    ((Storage *)self)->version++;
    object_set(&((Storage *)self)->value, Py_NewRef(value));
    Py_RETURN_NONE;
}

static PyObject *put_mirror(PyObject *self, PyObject *mirror) {
    object_set(&((Storage *)self)->mirror, Py_NewRef(mirror));
    object_set(&((Storage *)self)->value, NULL);
    Py_RETURN_NONE;
}

static int set_value(PyObject *self, PyObject *value, void *closure) {
    if (!value) {
        PyErr_SetString(PyExc_AttributeError, "a storage's value cannot be deleted");
        return -1;
    }
    if (wait_to_use(self, USE_REPLACE)) return -1;
    object_set(&((Storage *)self)->value, Py_NewRef(value));
    return 0;
}

static PyObject *new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *value;
    if (!PyArg_ParseTuple(args, "O:Storage", &value)) return NULL;
    Storage *self = (Storage *)PyType_GenericAlloc(type, 0);
    if (self) self->value = Py_NewRef(value);
    return (PyObject *)self;
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT((PyObject *)Py_TYPE(self));
    Py_VISIT(((Storage *)self)->value);
    Py_VISIT(((Storage *)self)->mirror);
    return 0;
}

static int clear(PyObject *self) {
    Py_CLEAR(((Storage *)self)->value);
    Py_CLEAR(((Storage *)self)->mirror);
    return 0;
}

static void dealloc(PyObject *self) { object_free(self, clear); }

static PyGetSetDef members[] = {
    {"value", get_value, set_value, NULL, NULL},
    {"mirror", get_mirror, NULL, NULL, NULL},
    {"resident", get_mirror, NULL, NULL, "only if current"},
    {NULL},
};
static PyMethodDef methods[] = {
    {"put", put, METH_O, NULL}, {"put_mirror", put_mirror, METH_O, NULL}, {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_new, new},         {Py_tp_traverse, traverse}, {Py_tp_clear, clear},
    {Py_tp_dealloc, dealloc}, {Py_tp_getset, members},    {Py_tp_methods, methods},
    {0, NULL},
};
PyType_Spec storage_spec = {"kroton._executor.Storage", sizeof(Storage), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};

/* The values of shared variables, and the locks that make a call's updates atomic.
 *
 * A call takes all its storages at once or waits holding none, so no order of calls can deadlock.
 * Calls that conflict go in the order in which they came. The GIL guards the holds and the waiters.
 */
#include "executor.h"

#include <pythread.h>

#define MICROSECONDS_BETWEEN_POLLS 50000
#define STALLED_NANOSECONDS 1000000000
#define MOST_UNPACKED 3 /* A value that is wanted back so often stays beside its packings. */

typedef struct Waiter {
    const Hold *hold;
    uint64_t ticket;
    PyThread_type_lock wakeup; /* It is held, except to wake the waiter. */
    bool woken;
    struct Waiter *next;
} Waiter;

PyTypeObject *storage_type;
static Hold *holds;
static Waiter *waiters;
static uint64_t tickets;
static int forking_threads;
static _Thread_local bool is_forking;

enum { UNWANTED, TO_READ, TO_WRITE };
enum { FREE, BUSY, REENTERED };

/* Whether `hold` writes to a storage that `other` uses, or reads one that another thread writes.
 * A host step comes before its call has committed anything, so it may read what that call holds. */
static bool conflicts(const Hold *hold, const Hold *other) {
    bool found = false, is_own = hold->thread == other->thread;
    for (Py_ssize_t i = 0; i < hold->count; i++)
        hold->storages[i]->wanted = hold->uses[i] == USE_READ ? TO_READ : TO_WRITE;
    for (Py_ssize_t i = 0; i < other->count && !found; i++) {
        int wanted = other->storages[i]->wanted;
        found = wanted == TO_WRITE || (wanted == TO_READ && other->uses[i] != USE_READ && !is_own);
    }
    for (Py_ssize_t i = 0; i < hold->count; i++) hold->storages[i]->wanted = UNWANTED;
    return found;
}

/* A host step may be waiting for a thread that reads the same storages. Whoever has been behind
 * such a call for long lets others pass, or the three would wait for one another for ever. */
static bool is_stalled(const Waiter *waiter) {
    for (const Hold *other = holds; other; other = other->next)
        if (other->in_python_since &&
            nanoseconds() - other->in_python_since > STALLED_NANOSECONDS &&
            conflicts(waiter->hold, other))
            return true;
    return false;
}

static int find_conflict(const Hold *hold, uint64_t ticket) {
    bool busy = false, nested = false;
    for (const Hold *other = holds; other; other = other->next) {
        bool is_own = other->thread == hold->thread, found = conflicts(hold, other);
        if (is_own && found) return REENTERED;
        nested |= is_own;
        busy |= found;
    }
    /* A nested call does not queue: the waiters may be waiting for the call around it. */
    for (const Waiter *other = waiters; other && !nested && !busy; other = other->next)
        busy = other->ticket < ticket && conflicts(hold, other->hold) && !is_stalled(other);
    return busy ? BUSY : FREE;
}

static void wake_waiters(void) {
    for (Waiter *waiter = waiters; waiter; waiter = waiter->next) {
        if (!waiter->woken) PyThread_release_lock(waiter->wakeup);
        waiter->woken = true;
    }
}

/* The waiter is listed only while it sleeps, so nobody waits for one that runs a signal handler. */
static void sleep_in_line(Waiter *waiter) {
    PyLockStatus status;
    waiter->next = waiters;
    waiters = waiter;
    Py_BEGIN_ALLOW_THREADS
    status = PyThread_acquire_lock_timed(waiter->wakeup, MICROSECONDS_BETWEEN_POLLS, 1);
    Py_END_ALLOW_THREADS
    if (status == PY_LOCK_ACQUIRED) waiter->woken = false;
    Waiter **link = &waiters;
    while (*link != waiter) link = &(*link)->next;
    *link = waiter->next;
}

static int wait_for_turn(const Hold *hold) {
    Waiter waiter = {hold, ++tickets, NULL, false, NULL};
    int conflict;
    while ((conflict = find_conflict(hold, waiter.ticket)) == BUSY) {
        if (!waiter.wakeup) {
            if (!(waiter.wakeup = PyThread_allocate_lock())) {
                PyErr_NoMemory();
                break;
            }
            PyThread_acquire_lock(waiter.wakeup, NOWAIT_LOCK);
        }
        sleep_in_line(&waiter);
        if (PyErr_CheckSignals()) break;
    }
    if (waiter.wakeup) PyThread_free_lock(waiter.wakeup);
    if (conflict == FREE) return 0;
    if (conflict == REENTERED)
        PyErr_SetString(PyExc_RuntimeError,
                        "an operation tried to change a shared variable that the running "
                        "function uses; return the value, and list it in updates");
    wake_waiters();
    return -1;
}

int hold_acquire(Hold *hold) {
    hold->thread = PyThread_get_thread_ident();
    if ((holds || waiters) && wait_for_turn(hold)) return -1;
    for (Py_ssize_t i = 0; i < hold->count; i++)
        hold->storages[i]->version += hold->uses[i] != USE_READ;
    hold->next = holds;
    holds = hold;
    return 0;
}

/* For when the value may have changed. Without one, the packings are all that there is. */
static void forget_packings(Storage *storage) {
    if (storage->value) Py_CLEAR(storage->packings);
}

void hold_release(Hold *hold) {
    for (Py_ssize_t i = 0; i < hold->count; i++)
        if (hold->uses[i] != USE_READ) forget_packings(hold->storages[i]);
    Hold **link = &holds;
    while (*link != hold) link = &(*link)->next;
    *link = hold->next;
    wake_waiters();
}

int storage_log(Storage *storage, UndoLog log) {
    UndoLog *latest = malloc(sizeof(UndoLog));
    if (!latest) {
        PyErr_NoMemory();
        return -1;
    }
    *latest = log;
    latest->earlier = storage->undo;
    storage->undo = latest;
    return 0;
}

static void undo(const UndoLog *log, PyObject *array) {
    for (; log; log = log->earlier)
        for (int64_t i = 0, n = log->itemsize; i < log->count; i++)
            memcpy(PyArray_BYTES((PyArrayObject *)array) + log->places[i] * n, log->values + i * n, n);
}

void hold_close_logs(const Hold *hold, bool failed) {
    for (Py_ssize_t i = 0; i < hold->count; i++) {
        Storage *storage = hold->storages[i];
        if (hold->uses[i] != USE_OVERWRITE) continue;
        if (failed) undo(storage->undo, storage->value);
        for (UndoLog *log; (log = storage->undo); free(log)) storage->undo = log->earlier;
    }
}

static void nap(void) {
    Py_BEGIN_ALLOW_THREADS
    thread_nap();
    Py_END_ALLOW_THREADS
}

/* A child has only the thread that forked, so another's updates would stay half done in it. A fork
 * waits for those that have begun, which run no Python, and no more begin until it is over. */
void hold_commit(Hold *hold) {
    while (forking_threads && !is_forking) nap();
    hold->is_committing = true;
}

static bool another_thread_commits(void) {
    for (const Hold *hold = holds; hold; hold = hold->next)
        if (hold->is_committing && hold->thread != PyThread_get_thread_ident()) return true;
    return false;
}

PyObject *before_fork(PyObject *module, PyObject *unused) {
    forking_threads++;
    is_forking = true;
    while (another_thread_commits()) nap();
    return Py_NewRef(Py_None);
}

PyObject *after_fork_in_parent(PyObject *module, PyObject *unused) {
    forking_threads -= is_forking;
    is_forking = false;
    return Py_NewRef(Py_None);
}

void holds_after_fork(void) {
    unsigned long survivor = PyThread_get_thread_ident();
    waiters = NULL;
    forking_threads = 0;
    is_forking = false;
    for (Hold **link = &holds; *link;) {
        if ((*link)->thread == survivor) {
            link = &(*link)->next;
        } else {
            hold_close_logs(*link, true);
            *link = (*link)->next;
        }
    }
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
        hold.in_python_since = nanoseconds();
        result = PyObject_CallFunctionObjArgs(function, argument, NULL);
        hold_release(&hold);
    }
    free(hold.storages);
    return result;
}

/* The layout and the array of a packing that stands in for the value, or None. */
static PyObject *get_packing(PyObject *self, void *unused) {
    Storage *storage = (Storage *)self;
    PyObject *pair = PyTuple_New(2), *layout, *packed; /* First, since it may run the collector. */
    Py_ssize_t position = 0;
    if (!pair) return NULL;
    if (storage->value || !storage->packings) {
        Py_DECREF(pair);
        return Py_NewRef(Py_None);
    }
    PyDict_Next(storage->packings, &position, &layout, &packed);
    PyTuple_SetItem(pair, 0, Py_NewRef(layout));
    PyTuple_SetItem(pair, 1, Py_NewRef(packed));
    return pair;
}

static PyObject *unpacked(Storage *storage) {
    PyObject *layout, *packed;
    Py_ssize_t position = 0;
    PyDict_Next(storage->packings, &position, &layout, &packed);
    Py_INCREF(layout);
    Py_INCREF(packed);
    PyObject *value = PyObject_CallMethod(layout, "unpack", "O", packed);
    Py_DECREF(layout);
    Py_DECREF(packed);
    storage->unpacked += value && storage->unpacked < MOST_UNPACKED;
    return value;
}

/* Bring the value back from a packing or a device; if that fails, they still hold the contents.
 * Other readers run meanwhile. One may get there first, write to what it borrows, and pack that. */
int storage_recall(Storage *storage) {
    while (!storage->value) {
        int64_t version = storage->version;
        PyObject *value = storage->packings ? unpacked(storage)
                                            : PyObject_CallMethod(storage->mirror, "get", NULL);
        if (!value) return -1;
        if (storage->value || storage->version != version) Py_DECREF(value);
        else storage->value = value;
    }
    return 0;
}

/* `packed` was made from the value at this version, and replaces it if nobody else has it. */
int storage_keep(Storage *storage, PyObject *layout, PyObject *packed, int64_t version) {
    PyObject *packings = PyDict_New(); /* First, since it may run the collector. */
    if (!packings) return -1;
    if (storage->packings) object_set(&packings, Py_NewRef(storage->packings));
    bool is_current = storage->value && storage->version == version;
    if (!is_current || PyDict_SetItem(packings, layout, packed)) {
        Py_DECREF(packings);
        return is_current ? -1 : 0;
    }
    object_set(&storage->packings, packings);
    if (storage->unpacked < MOST_UNPACKED && array_is_unseen(storage->value)) {
        PyArrayObject *value = (PyArrayObject *)storage->value;
        discard_pages(PyArray_DATA(value), PyArray_NBYTES(value));
        Py_CLEAR(storage->value);
    }
    return 0;
}

static PyObject *copy_of(PyObject *array) {
    PyArrayObject *old = (PyArrayObject *)array;
    PyObject *copy = array_new(PyArray_TYPE(old), PyArray_NDIM(old), PyArray_DIMS(old));
    if (copy) memcpy(PyArray_DATA((PyArrayObject *)copy), PyArray_DATA(old), PyArray_NBYTES(old));
    return copy;
}

/* Copy on write: an array that was lent out, or passed as an argument, keeps its contents. */
int storage_make_private(Storage *storage) {
    if (array_is_private(storage->value)) return 0;
    PyObject *copy = copy_of(storage->value);
    if (!copy) return -1;
    object_set(&storage->value, copy);
    return 0;
}

/* A host step or a signal's handler must not see what its call has written so far. */
PyObject *storage_committed_value(Storage *storage) {
    if (!storage->undo) return Py_NewRef(storage->value);
    PyObject *copy = copy_of(storage->value);
    if (copy) undo(storage->undo, copy);
    return copy;
}

static int wait_to_use(PyObject *self, char use) {
    Hold hold = {1, (Storage **)&self, &use, 0, NULL};
    if (hold_acquire(&hold)) return -1;
    hold_release(&hold);
    return 0;
}

PyObject *storage_value(PyObject *self, void *unused) {
    Storage *storage = (Storage *)self;
    char use = USE_READ;
    Hold hold = {1, &storage, &use, 0, NULL};
    if (hold_acquire(&hold)) return NULL;
    bool is_here = storage->value || !storage_recall(storage);
    PyObject *value = is_here ? storage_committed_value(storage) : NULL;
    storage->version++; /* The caller may write to it. */
    forget_packings(storage);
    hold_release(&hold);
    return value;
}

static PyObject *get_mirror(PyObject *self, void *only_if_current) {
    Storage *storage = (Storage *)self;
    bool none = !storage->mirror || (only_if_current && (storage->value || storage->packings));
    return Py_NewRef(none ? Py_None : storage->mirror);
}

/* The old value goes last, since its destructor may look at the storage. */
static void replace_contents(Storage *storage, PyObject *value) {
    PyObject *old = storage->value;
    storage->value = Py_XNewRef(value);
    Py_CLEAR(storage->packings);
    Py_XDECREF(old);
}

/* These two are for a caller that holds the storage, and do not wait. */
static PyObject *put(PyObject *self, PyObject *value) {
    ((Storage *)self)->version++;
    replace_contents((Storage *)self, value);
    return Py_NewRef(Py_None);
}

static PyObject *put_mirror(PyObject *self, PyObject *mirror) {
    object_set(&((Storage *)self)->mirror, Py_NewRef(mirror));
    replace_contents((Storage *)self, NULL);
    return Py_NewRef(Py_None);
}

static int set_value(PyObject *self, PyObject *value, void *closure) {
    if (!value) {
        PyErr_SetString(PyExc_AttributeError, "a storage's value cannot be deleted");
        return -1;
    }
    if (wait_to_use(self, USE_REPLACE)) return -1;
    replace_contents((Storage *)self, value);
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
    Py_VISIT(((Storage *)self)->packings);
    return 0;
}

static int clear(PyObject *self) {
    Py_CLEAR(((Storage *)self)->value);
    Py_CLEAR(((Storage *)self)->mirror);
    Py_CLEAR(((Storage *)self)->packings);
    return 0;
}

static void dealloc(PyObject *self) { object_free(self, clear); }

static PyGetSetDef members[] = {
    {"value", storage_value, set_value, NULL, NULL},
    {"packing", get_packing, NULL, NULL, NULL},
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

/* The executor runs compiled plans. Unless noted, every function needs the GIL. */
#ifndef KROTON_EXECUTOR_H
#define KROTON_EXECUTOR_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL kroton_array_api
#ifndef KROTON_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "platform.h"

/* One build serves every Python from 3.11 on, whichever headers made it. Newer headers take None
 * and its kin for immortal and return them without a reference, which 3.11 needs. They also drop
 * PY_SSIZE_T_CLEAN, without which 3.11 refuses a format with `#`, so no format may have one. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#undef Py_RETURN_RICHCOMPARE
#pragma GCC poison Py_RETURN_NONE Py_RETURN_TRUE Py_RETURN_FALSE Py_RETURN_NOTIMPLEMENTED
#pragma GCC poison Py_RETURN_RICHCOMPARE

#define MAX_PARTITIONS 1024
#define LASTING_ARENA 0 /* The only one whose contents a program needs again at its next call. */

/* A size that overflowed. It spreads through arithmetic, and nothing can be allocated for it. */
#define TOO_LARGE INT64_MAX

/* Operands are register numbers unless noted. */
#define OPCODES(X)                                                                               \
    X(ADD)         /* result, a, b */                                                            \
    X(MULTIPLY)    /* result, a, b */                                                            \
    X(QUOTIENT)    /* result, a, b */                                                            \
    X(MINIMUM)     /* result, a, b */                                                            \
    X(MAXIMUM)     /* result, a, b */                                                            \
    X(IF_NEGATIVE) /* result, test, then, otherwise */                                           \
    X(RECALL)      /* a number of words to skip if no a has changed; a count; pairs (a, last a) */ \
    X(LOAD)        /* result, address of an int64 */                                             \
    X(GUARD)       /* a, then two numbers: outside them, the program refuses the call */         \
    X(EQUAL)       /* a, b, failure number */                                                    \
    X(AT_MOST)     /* a, b, failure number */                                                    \
    X(SKIP_UNLESS) /* a, then a number of words to skip unless it is positive */                 \
    X(REPEAT)      /* steps done, most steps, stop flag, then a number of words to go back */    \
    X(CLOCK)       /* address of an int64, which gains the nanoseconds since the last CLOCK */   \
    X(TALLY)       /* address of an int64, and what it gains */                                  \
    X(GROW)        /* as ARENA, but keeping the contents */                                      \
    X(FETCH)       /* slot, storage number */                                                    \
    X(VERSION)     /* result, storage number; before its FETCH */                                \
    X(FIND)        /* 1 if it is missing, slot, storage number, step number of a layout */       \
    X(KEEP)        /* version, then as FIND, then the slot of the value that was packed */       \
    X(INTEGER)     /* result, slot of an integer scalar */                                       \
    X(STRIDE)      /* result, slot of an argument, then the number of an axis */                 \
    X(UNPACK)      /* slot, address, then the rank and as many sizes */                          \
    X(ARENA)       /* address, arena number, bytes */                                            \
    X(ARRAY)       /* slot, address, NumPy type number, then the rank and as many sizes */       \
    X(REGION)      /* length of the rest in words, then see region.c */                          \
    X(WAVE)        /* likewise */                                                                \
    X(HOST)        /* step number, a count and input slots, a count and output slots */          \
    X(UNDO)        /* storage number, places, values, their count, then a number of bytes each */ \
    X(REPLACE)     /* storage number, slot */                                                    \
    X(RESULTS)     /* a count and slots; only what cannot fail may follow */                     \
    X(END)

#define OPCODE_ENUM(name) OP_##name,
enum { OPCODES(OPCODE_ENUM) };

enum { USE_READ, USE_REPLACE, USE_OVERWRITE };
enum { CASTS_NOTHING, CASTS_SAFELY, ROUNDS_NUMBERS };

/* The elements that a running call is about to overwrite before its commit point. */
typedef struct UndoLog {
    const int64_t *places;
    const char *values;
    int64_t count, itemsize;
    struct UndoLog *earlier;
} UndoLog;

typedef struct {
    PyObject_HEAD
    UndoLog *undo;    /* The latest, or NULL. */
    PyObject *value;  /* If NULL, the packings hold the contents or, without them, the mirror. */
    PyObject *mirror; /* Memory on a device, or NULL. It is kept when stale, for its address. */
    int64_t version;  /* It grows whenever the contents may change. */
    int wanted;       /* Scratch for the search for conflicts. */
    int unpacked;     /* How often the value was brought back from a packing. */
    /* NULL, or a dict with some arrays that are never written again. Each is a permutation of the
     * present contents, and its key is a layout, whose `unpack` gives them back. */
    PyObject *packings;
} Storage;

/* The storages that a running call holds. */
typedef struct Hold {
    Py_ssize_t count;
    Storage **storages;
    const char *uses;
    unsigned long thread;
    struct Hold *next;
    int64_t in_python_since; /* When the call first ran Python code, or 0. */
    bool is_committing;      /* Whether it has begun to apply its updates. */
} Hold;

typedef struct {
    void *start;
    size_t capacity;
} Block;

typedef struct Frame Frame;

typedef struct {
    PyObject_HEAD
    PyObject *words, *registers, *signature, *uses; /* bytes; uses of storages, then of inputs */
    PyObject *storage_tuple, *host_steps, *fail;
    int64_t *code, *asked;
    Storage **storages;
    Py_ssize_t inputs, slots, arenas;
    Frame *spare;
    bool writes_inputs;
} Program;

typedef struct {
    int64_t failure, reported; /* Failures are numbered from 1. */
} Fault;

#define INTERRUPTED (-1) /* The failure after a signal's handler has raised. */

/* A kernel's last parameter. Only a kernel that takes a whole loop looks beyond the fault. */
typedef struct Runtime {
    Fault fault;
    int64_t fuel;       /* The work that this thread may do before it calls `poll`. */
    int64_t *registers; /* For the symbols that a loop gives back. */
    void (*poll)(struct Runtime *runtime);
    /* Runs a kernel on some rows with denormals flushed. */
    void (*flushing)(const int64_t *arguments, int64_t begin, int64_t end, int64_t kernel,
                     struct Runtime *runtime);
    struct Region *region;
} Runtime;

/* The thread that made a call, which alone can run the handlers of signals. */
typedef struct {
    PyThreadState *released; /* NULL while it holds the GIL. */
    int64_t polled;          /* When it last looked for signals, or 0. */
} Caller;

extern PyType_Spec storage_spec, program_spec, callable_spec, dispatcher_spec;
extern PyTypeObject *storage_type, *program_type;

/* pool.c: no GIL needed. */
/* If the caller must wait for other threads, it calls `waiting(context)` every so often. */
void pool_run_waiting(void (*task)(void *, int64_t), void *context, int64_t partitions,
                      void (*waiting)(void *));
void pool_park(void);
void pool_after_fork(void);

/* region.c: no GIL needed. */
bool region_is_long(const int64_t *code, const int64_t *registers);
Fault region_run(const int64_t *code, int64_t *registers, Caller *caller);
Fault wave_run(const int64_t *code, int64_t *registers, Caller *caller);
/* For kernels. Other threads flush denormals if the caller does, so that their bits are the same. */
void pool_run(void (*task)(void *, int64_t), void *context, int64_t count);

/* arguments.c */
/* Gives NULL with no exception if Python must look at the value. */
PyObject *argument_convert(PyObject *value, int type, int rank, int casting);
bool argument_has_shape(PyObject *value, int rank, const int64_t *sizes);
bool argument_has_type(PyArrayObject *array, int type);
/* Whether an array that is not in C order can be read where it lies. If so, it gives the axes from
 * outermost to innermost, and a bit for each whose stride leaves a gap. */
bool argument_layout(PyArrayObject *array, int64_t *order, int64_t *padded);
PyObject *layout_of(PyObject *module, PyObject *value);
Py_ssize_t sequence_length(PyObject *value); /* It is -1 for all but lists and tuples. */
PyObject *sequence_item(PyObject *value, Py_ssize_t i);

/* memory.c */
extern int64_t largest_block;
int block_reserve(Block *block, int64_t bytes);
int block_grow(Block *block, int64_t bytes);
PyObject *array_new(int type, int rank, const npy_intp *sizes);
bool array_is_unseen(PyObject *array);
bool array_is_private(PyObject *array);

/* sorting.c */
int sorting_start(void);
void sort_uint32(uint32_t *keys, int64_t count, int64_t threads);
void sort_uint64(uint64_t *keys, int64_t count, int64_t threads);

/* storage.c */
int hold_acquire(Hold *hold);
void hold_release(Hold *hold);
void hold_commit(Hold *hold);
PyObject *before_fork(PyObject *module, PyObject *unused);
PyObject *after_fork_in_parent(PyObject *module, PyObject *unused);
void holds_after_fork(void);
PyObject *storage_value(PyObject *storage, void *unused);
int storage_recall(Storage *storage);
int storage_keep(Storage *storage, PyObject *layout, PyObject *packed, int64_t version);
int storage_make_private(Storage *storage);
int storage_log(Storage *storage, UndoLog log);
PyObject *storage_committed_value(Storage *storage);
void hold_close_logs(const Hold *hold, bool failed);
PyObject *holding(PyObject *module, PyObject *args);

/* program.c: no GIL needed. If a handler raises, it gives -1 and holds the GIL. */
int poll_signals(Caller *caller);
/* Runs the first in a list whose guards hold, and moves it to the front. If there is
 * none, it gives None, and has changed nothing. */
PyObject *programs_run(PyObject *programs, PyObject *values, bool checked);
PyObject *run_first(PyObject *module, PyObject *args);

static inline void tally(int64_t address, int64_t amount) {
    __atomic_fetch_add((int64_t *)(intptr_t)address, amount, __ATOMIC_RELAXED);
}

static inline void object_free(PyObject *self, inquiry clear) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    clear(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static inline void object_set(PyObject **place, PyObject *owned) {
    PyObject *old = *place;
    *place = owned;
    Py_XDECREF(old);
}

#endif

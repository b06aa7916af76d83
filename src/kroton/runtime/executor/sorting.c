/* NumPy's sorts of unsigned integers, for kernels to call by address. No GIL needed.
 *
 * A long run is first cut around pivots, level by level, into a part for each thread.
 */
#include "executor.h"

#define SHORTEST_PART 16384
#define MOST_PARTS 64
#define SAMPLES 127

typedef struct {
    void *keys;
    int64_t bounds[MOST_PARTS + 1];
    int64_t span; /* How many of the final parts each part of this level holds. */
} Parts;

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

/* Each task cuts its part in two or, at the last level, sorts it. */
#define DEFINE_SORT(BITS)                                                                  \
    static void advance_##BITS(void *context, int64_t part) {                              \
        Parts *parts = context;                                                            \
        int64_t *bounds = parts->bounds + part * parts->span;                              \
        int64_t count = bounds[parts->span] - bounds[0], below = 0;                        \
        uint##BITS##_t *keys = (uint##BITS##_t *)parts->keys + bounds[0], sample[SAMPLES]; \
        if (parts->span == 1) {                                                            \
            sort_##BITS(keys, count, NULL);                                                \
            return;                                                                        \
        }                                                                                  \
        if (count >= SAMPLES) {                                                            \
            for (int i = 0; i < SAMPLES; i++) sample[i] = keys[count / SAMPLES * i];       \
            sort_##BITS(sample, SAMPLES, NULL);                                            \
            uint##BITS##_t pivot = sample[SAMPLES / 2];                                    \
            for (int64_t i = 0; i < count; i++) {                                          \
                uint##BITS##_t key = keys[i];                                              \
                keys[i] = keys[below];                                                     \
                keys[below] = key;                                                         \
                below += key < pivot;                                                      \
            }                                                                              \
        }                                                                                  \
        bounds[parts->span / 2] = bounds[0] + below;                                       \
    }                                                                                      \
                                                                                           \
    void sort_uint##BITS(uint##BITS##_t *keys, int64_t count, int64_t threads) {           \
        if (threads < 2 || count < 2 * SHORTEST_PART) sort_##BITS(keys, count, NULL);      \
        else sort_in_parts(advance_##BITS, keys, count, threads);                          \
    }

static void sort_in_parts(void (*advance)(void *, int64_t), void *keys, int64_t count,
                          int64_t threads) {
    int64_t total = 2;
    while (2 * total <= threads && total < MOST_PARTS && 2 * total * SHORTEST_PART <= count)
        total *= 2;
    Parts parts = {keys, {0}, total};
    parts.bounds[total] = count;
    for (; parts.span; parts.span /= 2) pool_run(advance, &parts, total / parts.span);
}

DEFINE_SORT(32)
DEFINE_SORT(64)

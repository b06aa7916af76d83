/* Arenas, and arrays whose memory is recycled: a fresh page costs more than computing it does. */
#include "executor.h"

#define ALIGNMENT 64
#define HUGE_PAGE (2 << 20)
#define POOLED_BYTES (64 << 10)
#define POOL_BLOCKS 512
#define POOL_BYTES (256 << 20)

static const char capsule_name[] = "kroton.block";
static Block pool[POOL_BLOCKS]; /* Oldest first. */
static int pooled;
static size_t pooled_bytes;
int64_t largest_block = TOO_LARGE - 1; /* The system may grant more, and then kill the process. */

int block_reserve(Block *block, int64_t bytes) {
    if (block->start && (size_t)bytes <= block->capacity) return 0;
    aligned_free(block->start);
    bool huge = bytes >= HUGE_PAGE;
    size_t alignment = huge ? HUGE_PAGE : ALIGNMENT;
    block->start = bytes > largest_block ? NULL : aligned_new(alignment, (size_t)bytes + ALIGNMENT);
    if (!block->start) {
        PyErr_Format(PyExc_MemoryError,
                     "cannot allocate %lld bytes of the %lld that this process may use; use "
                     "smaller sizes",
                     (long long)bytes, (long long)largest_block);
        return -1;
    }
    block->capacity = bytes;
    if (huge) prefer_huge_pages(block->start, bytes);
    return 0;
}

int block_grow(Block *block, int64_t bytes) {
    Block larger = {NULL, 0};
    if (block_reserve(&larger, bytes < largest_block / 2 ? 2 * bytes : bytes)) return -1;
    if (block->start) memcpy(larger.start, block->start, block->capacity);
    aligned_free(block->start);
    *block = larger;
    return 0;
}

static Block pool_remove(int i) {
    Block block = pool[i];
    memmove(pool + i, pool + i + 1, (--pooled - i) * sizeof(Block));
    pooled_bytes -= block.capacity;
    return block;
}

static void recycle(PyObject *capsule) {
    Block block = {PyCapsule_GetPointer(capsule, capsule_name),
                   (size_t)PyCapsule_GetContext(capsule)};
    if (block.capacity > POOL_BYTES) {
        aligned_free(block.start);
        return;
    }
    while (pooled == POOL_BLOCKS || pooled_bytes + block.capacity > POOL_BYTES)
        aligned_free(pool_remove(0).start);
    pool[pooled++] = block;
    pooled_bytes += block.capacity;
}

static Block pool_take(size_t bytes) {
    for (int i = pooled - 1; i >= 0; i--)
        if (bytes <= pool[i].capacity && pool[i].capacity - bytes <= bytes / 4)
            return pool_remove(i);
    return (Block){NULL, 0};
}

PyObject *array_new(int type, int rank, const npy_intp *sizes) {
    PyArray_Descr *dtype = PyArray_DescrFromType(type);
    int64_t bytes = PyDataType_ELSIZE(dtype);
    bool overflows = false;
    for (int i = 0; i < rank; i++) overflows |= __builtin_mul_overflow(bytes, sizes[i], &bytes);
    if (overflows || bytes < POOLED_BYTES) /* NumPy explains an overflow. */
        return PyArray_NewFromDescr(&PyArray_Type, dtype, rank, sizes, NULL, NULL, 0, NULL);
    Block block = pool_take(bytes);
    PyObject *capsule = NULL;
    if (block_reserve(&block, bytes) ||
        !(capsule = PyCapsule_New(block.start, capsule_name, recycle))) {
        aligned_free(block.start);
        Py_DECREF((PyObject *)dtype);
        return NULL;
    }
    PyCapsule_SetContext(capsule, (void *)block.capacity);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, sizes, NULL, block.start,
                                           NPY_ARRAY_CARRAY, NULL);
    if (!array) Py_DECREF(capsule);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, capsule)) Py_CLEAR(array);
    return array;
}

/* Whether nobody else can see the array's memory. */
bool array_is_unseen(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (Py_REFCNT(object) != 1 || !PyArray_Check(object)) return false;
    return PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA) ||
           PyCapsule_IsValid(PyArray_BASE(array), capsule_name);
}

/* Whether it is also writable, and aligned as well as it could be. */
bool array_is_private(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!array_is_unseen(object) || !PyArray_ISWRITEABLE(array)) return false;
    return !PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA) || PyArray_NBYTES(array) < POOLED_BYTES;
}

/* A program is a plan as instructions over int64 registers (sizes and addresses) and slots
 * (Python objects). The first slots hold the arguments. */
#include "executor.h"

#define STEPS_BETWEEN_CLOCKS 64
#define NANOSECONDS_BETWEEN_POLLS 50000000

PyTypeObject *program_type;

/* What one call works in. A program keeps one; concurrent calls make their own. */
struct Frame {
    int64_t *registers;
    PyObject **slots;
    Block *arenas;
};

static void frame_free(const Program *program, Frame *frame) {
    for (Py_ssize_t i = 0; frame && i < program->arenas; i++) aligned_free(frame->arenas[i].start);
    free(frame);
}

static Frame *frame_take(Program *program) {
    Frame *frame = program->spare;
    program->spare = NULL;
    if (frame) return frame;
    size_t registers = PyBytes_Size(program->registers);
    frame = calloc(1, sizeof(Frame) + registers + program->slots * sizeof(PyObject *) +
                          program->arenas * sizeof(Block));
    if (!frame) return (Frame *)PyErr_NoMemory();
    frame->registers = memcpy(frame + 1, PyBytes_AsString(program->registers), registers);
    frame->slots = (PyObject **)((char *)frame->registers + registers);
    frame->arenas = (Block *)(frame->slots + program->slots);
    return frame;
}

static void frame_return(Program *program, Frame *frame) {
    for (Py_ssize_t i = 0; i < program->slots; i++) Py_CLEAR(frame->slots[i]);
    if (program->spare) frame_free(program, frame);
    else program->spare = frame;
}

/* What a program asks of an argument: a NumPy type number (-1 for any object); the most bytes that
 * it copies whatever their layout; the mask of the padded axes (-1 for C order); a rank; as many
 * sizes (-1 for any); and as many axes, from outermost to innermost. */
enum { ASKED_TYPE, ASKED_LARGEST_COPIED, ASKED_PADDED, ASKED_RANK, ASKED_SIZES };

static bool fits(PyObject *value, const int64_t *asked) {
    return asked[ASKED_TYPE] < 0 ||
           (argument_has_shape(value, (int)asked[ASKED_RANK], asked + ASKED_SIZES) &&
            argument_has_type((PyArrayObject *)value, (int)asked[ASKED_TYPE]));
}

/* The value or its copy in C order. Gives NULL with no exception if it is another program's. */
static PyObject *laid_out(PyObject *value, const int64_t *asked) {
    PyArrayObject *array = (PyArrayObject *)value;
    int64_t rank = asked[ASKED_RANK], order[NPY_MAXDIMS], padded;
    if (asked[ASKED_TYPE] < 0) return Py_NewRef(value);
    if (argument_layout(array, order, &padded) &&
        PyArray_NBYTES(array) > asked[ASKED_LARGEST_COPIED]) {
        bool is_alike = padded == asked[ASKED_PADDED] &&
                        !memcmp(order, asked + ASKED_SIZES + rank, rank * sizeof(int64_t));
        return is_alike ? Py_NewRef(value) : NULL;
    }
    if (asked[ASKED_PADDED] >= 0) return NULL;
    return PyArray_ISCARRAY_RO(array) ? Py_NewRef(value) : PyArray_NewCopy(array, NPY_CORDER);
}

static int64_t sum(int64_t a, int64_t b) {
    int64_t c;
    return a == TOO_LARGE || b == TOO_LARGE || __builtin_add_overflow(a, b, &c) ? TOO_LARGE : c;
}

static int64_t product(int64_t a, int64_t b) {
    int64_t c;
    if (a == TOO_LARGE || b == TOO_LARGE) return a && b ? TOO_LARGE : 0;
    return __builtin_mul_overflow(a, b, &c) ? TOO_LARGE : c;
}

static int64_t quotient(int64_t a, int64_t b) {
    if (a == TOO_LARGE) return a;
    if (b == 0 || b == -1) return b ? (int64_t)(0 - (uint64_t)a) : 0;
    return a / b - (a % b && (a < 0) != (b < 0));
}

static int run_host_step(const Program *program, PyObject **slots, const int64_t *word) {
    PyObject *step = PyTuple_GetItem(program->host_steps, *word++);
    PyObject *operands = PyTuple_New(*word++);
    if (!operands) return -1;
    for (Py_ssize_t i = 0; i < PyTuple_Size(operands); i++)
        PyTuple_SetItem(operands, i, Py_NewRef(slots[*word++]));
    pool_park();
    PyObject *results = PyObject_CallObject(step, operands);
    Py_DECREF(operands);
    if (!results) return -1;
    for (int64_t i = 0; i < word[0]; i++)
        object_set(&slots[word[1 + i]], Py_NewRef(PyList_GetItem(results, i)));
    Py_DECREF(results);
    return 0;
}

static void take_gil(Caller *caller) {
    if (caller->released) PyEval_RestoreThread(caller->released);
    caller->released = NULL;
}

int poll_signals(Caller *caller) {
    int64_t now = nanoseconds();
    if (now - caller->polled <= NANOSECONDS_BETWEEN_POLLS) return 0;
    bool is_long = caller->released || caller->polled;
    take_gil(caller);
    if (PyErr_CheckSignals()) return -1;
    if (is_long) caller->released = PyEval_SaveThread(); /* Let other threads run. */
    caller->polled = now;
    return 0;
}

/* A function's programs pass their working memory on, so it keeps no more than one of them would. */
static void take_arena(Block *block, const Program *previous, int64_t number) {
    if (number == LASTING_ARENA || number >= previous->arenas || !previous->spare) return;
    Block *other = &previous->spare->arenas[number];
    if (!other->start || (block->start && other->capacity <= block->capacity)) return;
    aligned_free(block->start);
    *block = *other;
    *other = (Block){NULL, 0};
}

static PyObject *interpret(Program *program, const Program *previous, Frame *frame, Hold *hold) {
    int64_t *r = frame->registers;
    PyObject **slots = frame->slots, *results = NULL;
    Caller caller = {NULL, 0};
    Fault fault = {0, 0};
    int64_t steps = 0, clocked = 0;
    for (const int64_t *w = program->code; !fault.failure;) {
        int64_t opcode = *w++;
        bool runs_kernels = opcode == OP_REGION || opcode == OP_WAVE;
        if (opcode >= OP_FETCH && !runs_kernels && opcode != OP_ARENA) take_gil(&caller);
        switch (opcode) {
        case OP_ADD:
            r[w[0]] = sum(r[w[1]], r[w[2]]);
            w += 3;
            break;
        case OP_MULTIPLY:
            r[w[0]] = product(r[w[1]], r[w[2]]);
            w += 3;
            break;
        case OP_QUOTIENT:
            r[w[0]] = quotient(r[w[1]], r[w[2]]);
            w += 3;
            break;
        case OP_MINIMUM:
        case OP_MAXIMUM:
            r[w[0]] = (r[w[1]] < r[w[2]]) == (opcode == OP_MINIMUM) ? r[w[1]] : r[w[2]];
            w += 3;
            break;
        case OP_IF_NEGATIVE:
            r[w[0]] = r[w[1]] < 0 ? r[w[2]] : r[w[3]];
            w += 4;
            break;
        case OP_RECALL: {
            int64_t skipped = w[0], count = w[1], changes = 0;
            for (w += 2; count; count--, w += 2) {
                changes |= r[w[0]] ^ r[w[1]];
                r[w[1]] = r[w[0]];
            }
            if (!changes) w += skipped;
            break;
        }
        case OP_LOAD:
            r[w[0]] = *(const int64_t *)(intptr_t)r[w[1]];
            w += 2;
            break;
        case OP_GUARD:
            if (r[w[0]] < w[1] || r[w[0]] > w[2]) return Py_NewRef(Py_None);
            w += 3;
            break;
        case OP_EQUAL:
        case OP_AT_MOST:
            if (opcode == OP_EQUAL ? r[w[0]] != r[w[1]] : r[w[0]] > r[w[1]]) fault.failure = w[2];
            w += 3;
            break;
        case OP_SKIP_UNLESS:
            w += 2 + (r[w[0]] > 0 ? 0 : w[1]);
            break;
        case OP_REPEAT:
            if ((caller.released || !(++steps % STEPS_BETWEEN_CLOCKS)) && poll_signals(&caller))
                return NULL;
            w += 4 - (r[w[0]] < r[w[1]] && !r[w[2]] ? w[3] : 0);
            break;
        case OP_CLOCK: {
            int64_t now = nanoseconds();
            if (clocked) tally(r[w[0]], now - clocked);
            clocked = now;
            w += 1;
            break;
        }
        case OP_TALLY:
            tally(r[w[0]], r[w[1]]);
            w += 2;
            break;
        case OP_FETCH: {
            Storage *storage = program->storages[w[1]];
            bool overwritten = PyBytes_AsString(program->uses)[w[1]] == USE_OVERWRITE;
            if (!storage->value && storage_recall(storage)) return NULL;
            if (overwritten && storage_make_private(storage)) return NULL;
            object_set(&slots[w[0]], storage_committed_value(storage));
            if (!slots[w[0]]) return NULL;
            w += 2;
            break;
        }
        case OP_VERSION: { /* Whoever else holds the array may write to it before the next call. */
            Storage *storage = program->storages[w[1]];
            r[w[0]] = storage->version;
            storage->version +=
                storage->value ? !array_is_unseen(storage->value) : !storage->packings;
            w += 2;
            break;
        }
        case OP_FIND: {
            PyObject *packings = program->storages[w[2]]->packings;
            PyObject *layout = PyTuple_GetItem(program->host_steps, w[3]);
            PyObject *packed = packings ? PyDict_GetItem(packings, layout) : NULL;
            object_set(&slots[w[1]], Py_XNewRef(packed));
            r[w[0]] = !slots[w[1]];
            w += 4;
            break;
        }
        case OP_KEEP: {
            PyObject *layout = PyTuple_GetItem(program->host_steps, w[3]);
            Py_CLEAR(slots[w[4]]);
            if (storage_keep(program->storages[w[2]], layout, slots[w[1]], r[w[0]])) return NULL;
            w += 5;
            break;
        }
        case OP_INTEGER: { /* It follows the slot's UNPACK, which has seen that it is an array. */
            PyArrayObject *array = (PyArrayObject *)slots[w[1]];
            PyObject *number = PyArray_GETITEM(array, PyArray_DATA(array));
            if (!number) return NULL;
            int overflow;
            long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
            Py_DECREF(number);
            if (PyErr_Occurred()) return NULL;
            r[w[0]] = overflow ? TOO_LARGE : value;
            w += 2;
            break;
        }
        case OP_STRIDE: { /* Likewise. */
            PyArrayObject *array = (PyArrayObject *)slots[w[1]];
            r[w[0]] = PyArray_STRIDE(array, (int)w[2]) / PyArray_ITEMSIZE(array);
            w += 3;
            break;
        }
        case OP_UNPACK: {
            PyArrayObject *array = (PyArrayObject *)slots[w[0]];
            if (!PyArray_Check(slots[w[0]]) || PyArray_NDIM(array) != w[2] ||
                (w[0] >= program->inputs && !PyArray_ISCARRAY_RO(array)))
                return PyErr_Format(PyExc_ValueError,
                                    "a borrowed array was reshaped; give it to set_value again");
            r[w[1]] = (intptr_t)PyArray_DATA(array);
            for (int i = 0; i < w[2]; i++) r[w[3 + i]] = PyArray_DIM(array, i);
            w += 3 + w[2];
            break;
        }
        case OP_GROW:
        case OP_ARENA: {
            Block *block = &frame->arenas[w[1]];
            if (!block->start || (size_t)r[w[2]] > block->capacity) {
                take_gil(&caller);
                if (opcode == OP_ARENA) take_arena(block, previous, w[1]);
                if ((opcode == OP_GROW ? block_grow : block_reserve)(block, r[w[2]])) return NULL;
            }
            r[w[0]] = (intptr_t)block->start;
            w += 3;
            break;
        }
        case OP_ARRAY: {
            npy_intp sizes[NPY_MAXDIMS];
            for (int i = 0; i < w[3]; i++) sizes[i] = r[w[4 + i]];
            object_set(&slots[w[0]], array_new((int)w[2], (int)w[3], sizes));
            if (!slots[w[0]]) return NULL;
            r[w[1]] = (intptr_t)PyArray_DATA((PyArrayObject *)slots[w[0]]);
            w += 4 + w[3];
            break;
        }
        case OP_REGION:
        case OP_WAVE:
            if (!caller.released && region_is_long(w + 1, r)) caller.released = PyEval_SaveThread();
            fault = (opcode == OP_WAVE ? wave_run : region_run)(w + 1, r, &caller);
            w += 1 + w[0];
            break;
        case OP_HOST:
            if (!hold->in_python_since) hold->in_python_since = nanoseconds();
            hold->is_committing = false; /* Python code may itself be waiting for a fork. */
            if (run_host_step(program, slots, w)) return NULL;
            w += 2 + w[1];
            w += 1 + w[0];
            break;
        case OP_UNDO: {
            UndoLog log = {(int64_t *)(intptr_t)r[w[1]], (char *)(intptr_t)r[w[2]], r[w[3]], w[4]};
            if (storage_log(program->storages[w[0]], log)) return NULL;
            w += 5;
            break;
        }
        case OP_REPLACE: /* The old value waits in the slot, so no destructor runs in between. */
        {
            PyObject *old = program->storages[w[0]]->value;
            program->storages[w[0]]->value = slots[w[1]];
            slots[w[1]] = old;
            w += 2;
            break;
        }
        case OP_RESULTS:
            if (!(results = PyList_New(w[0]))) return NULL;
            for (int64_t i = 0; i < w[0]; i++)
                PyList_SetItem(results, i, Py_NewRef(slots[w[1 + i]]));
            hold_commit(hold);
            w += 1 + w[0];
            break;
        default:
            return results;
        }
    }
    take_gil(&caller);
    Py_XDECREF(results);
    if (fault.failure == INTERRUPTED) return NULL;
    PyObject *registers = PyBytes_FromStringAndSize((char *)r, PyBytes_Size(program->registers));
    return PyObject_CallFunction(program->fail, "LLN", (long long)fault.failure,
                                 (long long)fault.reported, registers);
}

static bool overlap(PyArrayObject *a, PyArrayObject *b) {
    uintptr_t first = (uintptr_t)PyArray_DATA(a), second = (uintptr_t)PyArray_DATA(b);
    if (first > second) return overlap(b, a);
    return second - first < (uintptr_t)PyArray_NBYTES(a) && PyArray_SIZE(b);
}

/* Whether each input that is written is the caller's own array, and overlaps no other. */
static bool can_write_inputs(const Program *program, PyObject *values, PyObject **slots) {
    const char *uses = PyBytes_AsString(program->uses) + PyTuple_Size(program->storage_tuple);
    for (Py_ssize_t i = 0; i < program->inputs; i++) {
        if (uses[i] != USE_OVERWRITE) continue;
        PyArrayObject *array = (PyArrayObject *)slots[i];
        if (slots[i] != PyTuple_GetItem(values, i) || !PyArray_ISWRITEABLE(array)) return false;
        for (Py_ssize_t j = 0; j < program->inputs; j++)
            if (j != i && overlap(array, (PyArrayObject *)slots[j])) return false;
    }
    return true;
}

/* Gives None if a guard fails. Unless Python has `checked` the values, it also does so for those
 * that do not fit or cannot be written to. */
static PyObject *program_run(Program *program, const Program *previous, PyObject *values,
                             bool checked) {
    if (PyTuple_Size(values) != program->inputs) return Py_NewRef(Py_None);
    Frame *frame = frame_take(program);
    if (!frame) return NULL;
    PyObject *results = NULL;
    Py_ssize_t i = 0;
    for (const int64_t *asked = program->asked; i < program->inputs; i++) {
        PyObject *value = PyTuple_GetItem(values, i);
        if (fits(value, asked)) frame->slots[i] = laid_out(value, asked);
        else if (checked) PyErr_Format(PyExc_TypeError, "argument %zd does not fit its input", i);
        if (!frame->slots[i]) break;
        asked += ASKED_SIZES + 2 * asked[ASKED_RANK];
    }
    Hold hold = {PyTuple_Size(program->storage_tuple), program->storages,
                 PyBytes_AsString(program->uses), 0, NULL};
    if (i < program->inputs) {
        if (!PyErr_Occurred()) results = Py_NewRef(Py_None);
    } else if (program->writes_inputs && !checked &&
               !can_write_inputs(program, values, frame->slots)) {
        results = Py_NewRef(Py_None);
    } else if (!hold_acquire(&hold)) {
        results = interpret(program, previous, frame, &hold);
        hold_close_logs(&hold, !results || !PyList_Check(results));
        hold_release(&hold);
    }
    frame_return(program, frame);
    return results;
}

/* Another thread may have changed the list while the program ran. */
static void move_to_front(PyObject *programs, Py_ssize_t position, PyObject *program) {
    if (position >= PyList_Size(programs) || PyList_GetItem(programs, position) != program) return;
    for (; position; position--)
        PyList_SetItem(programs, position, Py_NewRef(PyList_GetItem(programs, position - 1)));
    PyList_SetItem(programs, 0, Py_NewRef(program));
}

PyObject *programs_run(PyObject *programs, PyObject *values, bool checked) {
    for (Py_ssize_t i = 0; i < PyList_Size(programs); i++) {
        PyObject *program = PyList_GetItem(programs, i), *first = PyList_GetItem(programs, 0);
        if (Py_TYPE(program) != program_type || Py_TYPE(first) != program_type)
            return PyErr_Format(PyExc_TypeError, "only programs can be run");
        Py_INCREF(program);
        Py_INCREF(first);
        PyObject *results = program_run((Program *)program, (Program *)first, values, checked);
        if (i && results && results != Py_None) move_to_front(programs, i, program);
        Py_DECREF(program);
        Py_DECREF(first);
        if (results != Py_None) return results;
        Py_DECREF(results);
    }
    return Py_NewRef(Py_None);
}

PyObject *run_first(PyObject *module, PyObject *args) {
    PyObject *programs, *values;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &programs, &PyTuple_Type, &values))
        return NULL;
    return programs_run(programs, values, true);
}

/* Gives back the memory that is kept between calls. The next call starts as the first did. */
static PyObject *release(PyObject *self, PyObject *unused) {
    Program *program = (Program *)self;
    frame_free(program, program->spare);
    program->spare = NULL;
    return Py_NewRef(Py_None);
}

#define OBJECTS(X) \
    X(words) X(registers) X(signature) X(uses) X(storage_tuple) X(host_steps) X(fail)

static PyObject *new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Program given;
    if (!PyArg_ParseTuple(args, "SSSSO!O!Onnn:Program", &given.words, &given.registers,
                          &given.signature, &given.uses, &PyTuple_Type, &given.storage_tuple,
                          &PyTuple_Type, &given.host_steps, &given.fail, &given.inputs,
                          &given.slots, &given.arenas))
        return NULL;
    Program *self = (Program *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
#define COPY(name) self->name = Py_NewRef(given.name);
    OBJECTS(COPY)
    self->inputs = given.inputs;
    self->slots = given.slots;
    self->arenas = given.arenas;
    self->code = (int64_t *)PyBytes_AsString(self->words);
    self->asked = (int64_t *)PyBytes_AsString(self->signature);
    Py_ssize_t count = PyTuple_Size(self->storage_tuple);
    self->writes_inputs = memchr(PyBytes_AsString(self->uses) + count, USE_OVERWRITE, self->inputs);
    if (!(self->storages = calloc(count + 1, sizeof(Storage *)))) {
        Py_DECREF((PyObject *)self);
        return PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; i < count; i++)
        self->storages[i] = (Storage *)PyTuple_GetItem(self->storage_tuple, i);
    return (PyObject *)self;
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT((PyObject *)Py_TYPE(self));
#define VISIT(name) Py_VISIT(((Program *)self)->name);
    OBJECTS(VISIT)
    return 0;
}

static int clear(PyObject *self) {
#define CLEAR(name) Py_CLEAR(((Program *)self)->name);
    OBJECTS(CLEAR)
    return 0;
}

static void dealloc(PyObject *self) {
    frame_free((Program *)self, ((Program *)self)->spare);
    free(((Program *)self)->storages);
    object_free(self, clear);
}

static PyMethodDef methods[] = {{"release", release, METH_NOARGS, NULL}, {NULL}};
static PyType_Slot slots[] = {
    {Py_tp_new, new},         {Py_tp_traverse, traverse}, {Py_tp_clear, clear},
    {Py_tp_dealloc, dealloc}, {Py_tp_methods, methods},   {0, NULL},
};
PyType_Spec program_spec = {"kroton._executor.Program", sizeof(Program), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};

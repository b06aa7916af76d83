/* The thread pool. Partition p goes to worker p, so its rows stay in that core's cache.
 *
 * Two edges order all plain memory, also on a weakly ordered processor: posting to a worker's
 * `state` before its claim, and its return to IDLE before the caller's last look. `busy` does the
 * same between callers. A sleeper sets `sleeping` and reads `state` while the caller does the
 * reverse, so those four accesses must stay sequentially consistent. The relaxed ones are hints.
 */
#include "executor.h"

#include <stdatomic.h>

#define SPIN_NANOSECONDS 1000000
#define SPINS_BETWEEN_YIELDS 512
#define NANOSECONDS_BETWEEN_MOVES 10000000

enum { IDLE, POSTED, TAKEN };

typedef struct {
    _Alignas(128) atomic_int state;
    atomic_bool sleeping;
    Monitor monitor;
    ThreadStart start;
    int64_t moved; /* When it last left the caller's core. */
} Worker;

static Worker workers[MAX_PARTITIONS]; /* The caller is number 0. */
static int64_t started = 1;
static atomic_bool busy, parked;
static void (*current_task)(void *, int64_t);
static void *current_context;

static atomic_int callers_core = -1;

static void note_callers_core(void) {
    int core = current_core();
    if (core != atomic_load_explicit(&callers_core, memory_order_relaxed))
        atomic_store_explicit(&callers_core, core, memory_order_relaxed);
}

/* Linux often wakes a thread on its waker's core, and is slow to move one that yields. */
static void leave_callers_core(Worker *self) {
    int core = atomic_load_explicit(&callers_core, memory_order_relaxed);
    if (core < 0 || core != current_core()) return;
    int64_t now = nanoseconds();
    if (now - self->moved < NANOSECONDS_BETWEEN_MOVES) return;
    self->moved = now;
    leave_core(core);
}

static bool spin_for_work(Worker *self) {
    int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    do {
        leave_callers_core(self);
        for (int i = 0; i < SPINS_BETWEEN_YIELDS; i++) {
            if (atomic_load_explicit(&self->state, memory_order_relaxed) == POSTED) return true;
            relax();
        }
        thread_yield();
    } while (!atomic_load(&parked) && nanoseconds() < deadline);
    return false;
}

static bool claim(Worker *worker, int next) {
    int posted = POSTED;
    return atomic_compare_exchange_strong(&worker->state, &posted, next);
}

static void work(void *argument) {
    Worker *self = argument;
    for (;;) {
        if (!spin_for_work(self)) {
            monitor_enter(&self->monitor);
            atomic_store(&self->sleeping, true);
            /* One wake-up is enough: after it, spinning catches the next region. */
            if (atomic_load(&self->state) != POSTED) monitor_wait(&self->monitor);
            atomic_store(&self->sleeping, false);
            monitor_leave(&self->monitor);
            leave_callers_core(self);
        }
        if (claim(self, TAKEN)) {
            current_task(current_context, self - workers);
            atomic_store(&self->state, IDLE);
        }
    }
}

/* If the system refuses a thread, the caller runs that partition itself. */
static void start_workers(int64_t wanted) {
    for (; started < wanted; started++) {
        Worker *worker = &workers[started];
        atomic_store(&worker->state, IDLE);
        atomic_store(&worker->sleeping, false);
        monitor_init(&worker->monitor);
        worker->start = (ThreadStart){work, worker};
        if (!thread_start(&worker->start)) break;
    }
}

void pool_run_waiting(void (*task)(void *, int64_t), void *context, int64_t partitions,
                      void (*waiting)(void *)) {
    if (partitions == 1 || atomic_exchange(&busy, true)) {
        for (int64_t p = 0; p < partitions; p++) task(context, p);
        return;
    }
    if (started < partitions) start_workers(partitions);
    int64_t helped = started < partitions ? started : partitions;
    note_callers_core();
    current_task = task;
    current_context = context;
    atomic_store_explicit(&parked, false, memory_order_relaxed);
    for (int64_t p = 1; p < helped; p++) {
        atomic_store(&workers[p].state, POSTED);
        if (atomic_load(&workers[p].sleeping)) {
            monitor_enter(&workers[p].monitor);
            monitor_signal(&workers[p].monitor);
            monitor_leave(&workers[p].monitor);
        }
    }
    task(context, 0);
    for (int64_t p = 1; p < partitions; p++)
        if (p >= helped || claim(&workers[p], IDLE)) task(context, p);
    for (int64_t p = 1; p < helped; p++)
        for (unsigned spins = 1; atomic_load(&workers[p].state) != IDLE; spins++) {
            if (spins % SPINS_BETWEEN_YIELDS) {
                relax();
                continue;
            }
            if (waiting) waiting(context);
            thread_yield();
        }
    atomic_store(&busy, false);
}

void pool_park(void) { atomic_store(&parked, true); }

void pool_after_fork(void) {
    started = 1;
    atomic_store(&busy, false);
}

/* The thread pool. Partition p goes to worker p, so its rows stay in that core's cache. */
#include "executor.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#define SPIN_NANOSECONDS 1000000
#define SPINS_BETWEEN_YIELDS 512
#define NANOSECONDS_BETWEEN_MOVES 10000000

enum { IDLE, POSTED, TAKEN };

typedef struct {
    _Alignas(128) atomic_int state;
    atomic_bool sleeping;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    int64_t moved; /* When it last left the caller's core. */
} Worker;

static Worker workers[MAX_PARTITIONS]; /* The caller is number 0. */
static int64_t started = 1;
static atomic_bool busy, parked;
static void (*current_task)(void *, int64_t);
static void *current_context;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

#ifdef __linux__
static atomic_int callers_core = -1;

static void note_callers_core(void) {
    int core = sched_getcpu();
    if (core != atomic_load_explicit(&callers_core, memory_order_relaxed))
        atomic_store_explicit(&callers_core, core, memory_order_relaxed);
}

/* Linux often wakes a thread on its waker's core, and is slow to move one that yields. Barring
 * that core for a moment moves it at once, and leaves it free to run anywhere afterwards. */
static void leave_callers_core(Worker *self) {
    int core = atomic_load_explicit(&callers_core, memory_order_relaxed);
    if (core < 0 || core != sched_getcpu()) return;
    int64_t now = nanoseconds();
    cpu_set_t allowed, others;
    if (now - self->moved < NANOSECONDS_BETWEEN_MOVES) return;
    self->moved = now;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(core, &others);
    if (!sched_setaffinity(0, sizeof others, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static void note_callers_core(void) {}
static void leave_callers_core(Worker *self) { (void)self; }
#endif

static bool spin_for_work(Worker *self) {
    int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    do {
        leave_callers_core(self);
        for (int i = 0; i < SPINS_BETWEEN_YIELDS; i++) {
            if (atomic_load_explicit(&self->state, memory_order_relaxed) == POSTED) return true;
            relax();
        }
        sched_yield();
    } while (!atomic_load(&parked) && nanoseconds() < deadline);
    return false;
}

static bool claim(Worker *worker, int next) {
    int posted = POSTED;
    return atomic_compare_exchange_strong(&worker->state, &posted, next);
}

static void *work(void *argument) {
    Worker *self = argument;
    for (;;) {
        if (!spin_for_work(self)) {
            pthread_mutex_lock(&self->mutex);
            atomic_store(&self->sleeping, true);
            /* One wake-up is enough: after it, spinning catches the next region. */
            if (atomic_load(&self->state) != POSTED) pthread_cond_wait(&self->wake, &self->mutex);
            atomic_store(&self->sleeping, false);
            pthread_mutex_unlock(&self->mutex);
            leave_callers_core(self);
        }
        if (claim(self, TAKEN)) {
            current_task(current_context, self - workers);
            atomic_store(&self->state, IDLE);
        }
    }
    return NULL;
}

/* If the system refuses a thread, the caller runs that partition itself. */
static void start_workers(int64_t wanted) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (; started < wanted; started++) {
        Worker *worker = &workers[started];
        pthread_t thread;
        atomic_store(&worker->state, IDLE);
        atomic_store(&worker->sleeping, false);
        pthread_mutex_init(&worker->mutex, NULL);
        pthread_cond_init(&worker->wake, NULL);
        if (pthread_create(&thread, NULL, work, worker)) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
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
            pthread_mutex_lock(&workers[p].mutex);
            pthread_cond_signal(&workers[p].wake);
            pthread_mutex_unlock(&workers[p].mutex);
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
            sched_yield();
        }
    atomic_store(&busy, false);
}

void pool_park(void) { atomic_store(&parked, true); }

void pool_after_fork(void) {
    started = 1;
    atomic_store(&busy, false);
}

/* All that the executor asks of the operating system and the processor. No GIL needed.
 *
 * The compiler is GCC or Clang everywhere. On Windows `long` has 32 bits, so no size is one.
 */
#ifndef KROTON_PLATFORM_H
#define KROTON_PLATFORM_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* Linux's usual size. A thread gets 512 KB on macOS, and what python.exe asks for on Windows. */
#define STACK_BYTES (8 << 20)

typedef void (*ThreadMain)(void *argument);

typedef struct {
    ThreadMain main;
    void *argument;
} ThreadStart;

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#include <malloc.h>
#include <process.h>
#include <windows.h>

typedef DWORD ThreadId;
typedef struct {
    SRWLOCK mutex;
    CONDITION_VARIABLE wake;
} Monitor;

static inline ThreadId thread_self(void) { return GetCurrentThreadId(); }
static inline bool thread_is(ThreadId thread) { return thread == GetCurrentThreadId(); }
static inline void thread_yield(void) { SwitchToThread(); }
static inline void thread_nap(void) { Sleep(1); }

static inline unsigned __stdcall thread_enter(void *start) {
    ((ThreadStart *)start)->main(((ThreadStart *)start)->argument);
    return 0;
}

/* Windows handles Ctrl-C on a thread of its own, so there are no signals to block. */
static inline bool thread_start(ThreadStart *start) {
    uintptr_t thread = _beginthreadex(NULL, STACK_BYTES, thread_enter, start,
                                      STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread) CloseHandle((HANDLE)thread);
    return thread;
}

static inline void after_every_fork(void (*in_child)(void)) { (void)in_child; }

static inline void monitor_init(Monitor *m) {
    InitializeSRWLock(&m->mutex);
    InitializeConditionVariable(&m->wake);
}
static inline void monitor_enter(Monitor *m) { AcquireSRWLockExclusive(&m->mutex); }
static inline void monitor_leave(Monitor *m) { ReleaseSRWLockExclusive(&m->mutex); }
static inline void monitor_signal(Monitor *m) { WakeConditionVariable(&m->wake); }
static inline void monitor_wait(Monitor *m) {
    SleepConditionVariableSRW(&m->wake, &m->mutex, INFINITE, 0);
}

static inline int64_t nanoseconds(void) {
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    int64_t seconds = now.QuadPart / rate.QuadPart, ticks = now.QuadPart % rate.QuadPart;
    return seconds * 1000000000 + ticks * 1000000000 / rate.QuadPart;
}

static inline void *aligned_new(size_t alignment, size_t bytes) {
    return _aligned_malloc(bytes, alignment);
}
static inline void aligned_free(void *start) { _aligned_free(start); }

#else

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

typedef pthread_t ThreadId;
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} Monitor;

static inline ThreadId thread_self(void) { return pthread_self(); }
static inline bool thread_is(ThreadId thread) { return pthread_equal(thread, pthread_self()); }
static inline void thread_yield(void) { sched_yield(); }
static inline void thread_nap(void) { nanosleep(&(struct timespec){0, 50000}, NULL); }

static inline void *thread_enter(void *start) {
    ((ThreadStart *)start)->main(((ThreadStart *)start)->argument);
    return NULL;
}

/* The thread runs for good, takes no signals, and keeps `start`. */
static inline bool thread_start(ThreadStart *start) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes)) return false;
    size_t stack = 0;
    pthread_attr_getstacksize(&attributes, &stack);
    if (stack < STACK_BYTES) pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    int refused = pthread_create(&thread, &attributes, thread_enter, start);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return !refused;
}

static inline void after_every_fork(void (*in_child)(void)) { pthread_atfork(NULL, NULL, in_child); }

static inline void monitor_init(Monitor *m) {
    pthread_mutex_init(&m->mutex, NULL);
    pthread_cond_init(&m->wake, NULL);
}
static inline void monitor_enter(Monitor *m) { pthread_mutex_lock(&m->mutex); }
static inline void monitor_leave(Monitor *m) { pthread_mutex_unlock(&m->mutex); }
static inline void monitor_signal(Monitor *m) { pthread_cond_signal(&m->wake); }
static inline void monitor_wait(Monitor *m) { pthread_cond_wait(&m->wake, &m->mutex); }

static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline void *aligned_new(size_t alignment, size_t bytes) {
    void *start;
    return posix_memalign(&start, alignment, bytes) ? NULL : start;
}
static inline void aligned_free(void *start) { free(start); }

#endif

#ifdef __linux__

static inline void prefer_huge_pages(void *start, size_t bytes) {
    madvise(start, bytes, MADV_HUGEPAGE);
}

/* For memory that is about to be freed: the allocator might keep its pages for long. */
static inline void discard_pages(void *start, size_t bytes) {
    uintptr_t page = sysconf(_SC_PAGESIZE), first = ((uintptr_t)start + page - 1) & -page;
    uintptr_t last = ((uintptr_t)start + bytes) & -page;
    if (first < last) madvise((void *)first, last - first, MADV_DONTNEED);
}

static inline int current_core(void) { return sched_getcpu(); }

/* Barring a core for a moment moves this thread at once, and leaves it free to run anywhere. */
static inline void leave_core(int core) {
    cpu_set_t allowed, others;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(core, &others);
    if (!sched_setaffinity(0, sizeof others, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

#else

static inline void prefer_huge_pages(void *start, size_t bytes) { (void)start, (void)bytes; }
static inline void discard_pages(void *start, size_t bytes) { (void)start, (void)bytes; }
static inline int current_core(void) { return -1; }
static inline void leave_core(int core) { (void)core; }

#endif

#if defined(__x86_64__)

#include <xmmintrin.h>

#define CACHE_LINE 64
#define FLUSH_DENORMALS 0x8040
static inline void relax(void) { _mm_pause(); }
static inline uint64_t get_float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }

#elif defined(__aarch64__)

#define CACHE_LINE 128 /* Apple's. */
#define FLUSH_DENORMALS (1 << 24)
static inline void relax(void) { __asm__ volatile("isb"); }
static inline uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else

#define CACHE_LINE 64
#define FLUSH_DENORMALS 0
static inline void relax(void) {}
static inline uint64_t get_float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }

#endif

#endif

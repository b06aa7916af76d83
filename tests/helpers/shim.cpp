// Runs a kernel's blocks one after another, with a coroutine for each thread. A thread runs until
// it meets a barrier or a shuffle. Blocks, warps and lanes go forwards in one launch and backwards
// in the next, so that code which relies on their order gives wrong results.
//
// Threads that take turns lose no update, so races are looked for apart. The kernels are compiled
// with -fsanitize=thread, and the hooks that it calls for each access are the ones below.
#undef _FORTIFY_SOURCE  // It forbids jumps between stacks.
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

struct Index3 { unsigned x; };
enum { WARP = 32, MOST_THREADS = 256, STACK_BYTES = 1 << 18 };
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
enum Outcome { FINE, DIVERGENT_SHUFFLE, DIVERGENT_BARRIER, BAD_LAUNCH, RACE };
enum Kind { READ, WRITE, ATOMIC };

static struct Thread {
    jmp_buf resume;
    State state;
    unsigned long long offered, received;
    int gap;
    bool started;
    alignas(16) char stack[STACK_BYTES];
} threads[MOST_THREADS];

static jmp_buf scheduler;
static void (*kernel)(const long long *);
static const long long *words;
static bool backwards;

extern "C" {
Index3 threadIdx, blockIdx;
unsigned long long shim_scratch[MOST_THREADS];
}

// An epoch ends at each barrier. A place that shares its cell with another may be forgotten.
enum { CELLS = 1 << 20, SEVERAL_THREADS = -1 };
struct Visit { unsigned epoch; int thread; };
static struct Cell { const char *place; Visit visits[3]; } cells[CELLS];
static unsigned epoch, first_of_launch, first_of_block;
static bool raced;

// Threads may all store the same value, and whether one does is known only after its hook.
static struct { const void *place; size_t size; char old[32]; } contested;

static void settle_contest() {
    if (contested.size) raced |= memcmp(contested.place, contested.old, contested.size) != 0;
    contested.size = 0;
}

static bool is_inside(const void *place, const void *start, size_t size) {
    return size_t(place) - size_t(start) < size;
}

static void visit(const void *start, size_t size, Kind kind) {
    if (is_inside(start, threads, sizeof threads)) return;
    settle_contest();
    if (is_inside(start, (const void *)words[0], 16)) return;  // The fault record is polled.
    const int thread = threadIdx.x;
    const bool shared = is_inside(start, shim_scratch, sizeof shim_scratch);
    auto is_unordered = [&](Visit other) {
        if (other.epoch < first_of_block) return !shared && other.epoch >= first_of_launch;
        return other.epoch == epoch && other.thread != thread;
    };
    for (const char *place = (const char *)start; is_inside(place, start, size); place += 4) {
        const size_t bits = size_t(place);
        Cell &cell = cells[((bits >> 2) + (bits >> 22) * 40503 + (bits << 18 & 3 << 18)) % CELLS];
        if (cell.place != place) cell = {place};
        for (Kind other : (Kind[]){READ, WRITE, ATOMIC})
            raced |= other != kind && is_unordered(cell.visits[other]);
        Visit &alike = cell.visits[kind];
        if (!is_unordered(alike)) {
            alike = {epoch, thread};
        } else {
            alike.thread = SEVERAL_THREADS;
            if (kind == WRITE) memcpy(contested.old, contested.place = start, contested.size = size);
        }
    }
}

static unsigned long long wait(State state, unsigned long long offered) {
    settle_contest();
    Thread &self = threads[threadIdx.x];
    self.state = state, self.offered = offered;
    if (!_setjmp(self.resume)) _longjmp(scheduler, 1);
    return threads[threadIdx.x].received;
}

static void thread_main() {
    for (;; wait(DONE, 0)) kernel(words);
}

static __attribute__((noinline)) void resume(int number) {
    Thread &thread = threads[threadIdx.x = number];
    if (_setjmp(scheduler)) return;
    if (thread.started) _longjmp(thread.resume, 1);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = thread.stack, context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, thread_main, 0);
    thread.started = true;
    setcontext(&context);
}

static int in_turn(int i, int count) { return backwards ? count - 1 - i : i; }

static int count(int first, int last, State state) {
    int found = 0;
    for (int i = first; i < last; i++) found += threads[i].state == state;
    return found;
}

static Outcome run_warp(int first) {
    for (int last = first + WARP;;) {
        for (int lane = 0; lane < WARP; lane++)
            if (int i = first + in_turn(lane, WARP); threads[i].state == READY) resume(i);
        if (count(first, last, READY)) continue;
        int shuffling = count(first, last, AT_SHUFFLE);
        if (shuffling < WARP) return shuffling ? DIVERGENT_SHUFFLE : FINE;
        for (int i = first; i < last; i++) {
            if (threads[i].gap < 0 || threads[i].gap >= WARP) return DIVERGENT_SHUFFLE;
            threads[i].received = threads[i ^ threads[i].gap].offered, threads[i].state = READY;
        }
    }
}

static Outcome run_block(int size) {
    memset(shim_scratch, 0xFF, sizeof shim_scratch);
    first_of_block = ++epoch;
    for (unsigned long long any = 0;; epoch++) {
        for (int i = 0; i < size; i++) threads[i].state = READY, threads[i].received = any;
        for (int warp = 0; warp < size / WARP; warp++)
            if (Outcome outcome = run_warp(WARP * in_turn(warp, size / WARP))) return outcome;
        if (int done = count(0, size, DONE)) return done == size ? FINE : DIVERGENT_BARRIER;
        any = 0;
        for (int i = 0; i < size; i++) any |= threads[i].offered;
    }
}

extern "C" {
int __syncthreads_or(int predicate) { return wait(AT_BARRIER, predicate != 0); }

void shim_preempt() { wait(READY, 0); }

void shim_atomic(void *place, size_t size) { visit(place, size, ATOMIC); }

#define HOOKS(size) \
    void __tsan_read##size(void *place) { visit(place, size, READ); } \
    void __tsan_write##size(void *place) { visit(place, size, WRITE); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *place, size_t size) { visit(place, size, READ); }
void __tsan_write_range(void *place, size_t size) { visit(place, size, WRITE); }
void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}

// Clang's hooks for whole structs.
void *__tsan_memset(void *target, int byte, size_t size) { return memset(target, byte, size); }
void *__tsan_memcpy(void *target, const void *source, size_t size) {
    visit(source, size, READ), visit(target, size, WRITE);
    return memcpy(target, source, size);
}

unsigned long long shim_shuffle_xor(unsigned mask, unsigned long long bits, int gap) {
    threads[threadIdx.x].gap = mask == ~0u ? gap : -1;
    return wait(AT_SHUFFLE, bits);
}

int shim_launch(void (*function)(const long long *), const long long *given, int blocks, int size) {
    if (size > MOST_THREADS || size % WARP) return BAD_LAUNCH;
    kernel = function, words = given, backwards = !backwards;
    first_of_launch = epoch + 1, raced = false;
    for (int block = 0; block < blocks; block++) {
        blockIdx.x = in_turn(block, blocks);
        if (Outcome outcome = run_block(size)) {
            for (Thread &thread : threads) thread.started = false;
            return outcome;
        }
    }
    return raced ? RACE : FINE;
}
}

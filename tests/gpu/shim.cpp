// Runs a kernel's blocks one after another, with a coroutine for each thread. A thread runs until
// it meets a barrier or a shuffle. Blocks, warps and lanes go forwards in one launch and backwards
// in the next, so that code which relies on their order gives wrong results.
#undef _FORTIFY_SOURCE  // It forbids jumps between stacks.
#include <setjmp.h>
#include <ucontext.h>

struct Index3 { unsigned x; };
enum { WARP = 32, MOST_THREADS = 256, STACK_BYTES = 1 << 18 };
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
enum Outcome { FINE, DIVERGENT_SHUFFLE, DIVERGENT_BARRIER, BAD_LAUNCH };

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
}

static unsigned long long wait(State state, unsigned long long offered) {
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
    for (unsigned long long any = 0;;) {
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

unsigned long long shim_shuffle_xor(unsigned mask, unsigned long long bits, int gap) {
    threads[threadIdx.x].gap = mask == ~0u ? gap : -1;
    return wait(AT_SHUFFLE, bits);
}

int shim_launch(void (*function)(const long long *), const long long *given, int blocks, int size) {
    if (size > MOST_THREADS || size % WARP) return BAD_LAUNCH;
    kernel = function, words = given, backwards = !backwards;
    for (int block = 0; block < blocks; block++) {
        blockIdx.x = in_turn(block, blocks);
        if (Outcome outcome = run_block(size)) {
            for (Thread &thread : threads) thread.started = false;
            return outcome;
        }
    }
    return FINE;
}
}

/* A region is a chain of kernels over the same rows. Each partition of the rows runs the whole
 * chain on one tile after another, so that what one kernel writes is in cache for the next.
 *
 * Its words: the registers of the amount of work, row count, partition count, rows per tile, rows
 * that partitions and tiles are a multiple of, and way of sharing it; the number of runs.
 * A run is some kernels that take a tile in strips: the register of the rows per strip, and the
 * number of kernels. Then for each kernel: its address, whether it flushes denormals, the address
 * of its timers or 0, a count and argument registers, and a count and (argument number, bytes per
 * copy, bytes per row, what a copy is for) for those that move.
 *
 * A wave is some regions that do not depend on one another. Each of their partitions is a task, and
 * the tasks are dealt to the threads in turn. Its words: the registers of the amount of work and of
 * the thread count; the number of regions; and their instructions.
 */
#include "executor.h"

#include <stdatomic.h>

#define LONG_WORK 20000
#define FIRST_FUEL (1 << 21)

enum { WORK, ROWS, PARTITIONS, TILE, GRAIN, SHARING, RUNS, HEADER };
enum { THREADS = WORK + 1, REGIONS, WAVE_HEADER };
/* In turns, the caller runs every partition. What is added to that says which goes first. */
enum { KEEPS_TILES, SHARES_TILES, TAKES_TURNS };
enum { FOR_A_TILE, FOR_A_STRIP, FOR_A_THREAD };

typedef void (*Kernel)(const int64_t *arguments, int64_t begin, int64_t end, int64_t first_tile,
                       Runtime *runtime);

typedef struct {
    _Alignas(CACHE_LINE) atomic_llong count;
} Progress;

typedef struct Region {
    const int64_t *code;
    int64_t *registers;
    Progress *taken; /* Of each partition, if one that is done may help the others. */
    Caller *caller;
    ThreadId calling_thread;
    atomic_bool locked, is_loop, interrupted;
    int64_t faulty_partition;
    Fault fault;
} Region;

static int64_t ceiling(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* Only loops may be interrupted: any other region may be applying updates. */
static void look_for_signals(void *context) {
    Region *region = context;
    if (atomic_load(&region->is_loop) && !atomic_load(&region->interrupted) &&
        poll_signals(region->caller))
        atomic_store(&region->interrupted, true);
}

static void poll(Runtime *runtime) {
    Region *region = runtime->region;
    if (!atomic_load(&region->is_loop)) atomic_store(&region->is_loop, true);
    if (thread_is(region->calling_thread)) look_for_signals(region);
    if (atomic_load(&region->interrupted)) runtime->fault.failure = INTERRUPTED;
}

static void flushing(const int64_t *arguments, int64_t begin, int64_t end, int64_t kernel,
                     Runtime *runtime) {
    uint64_t mode = get_float_mode();
    set_float_mode(mode | FLUSH_DENORMALS);
    ((Kernel)(intptr_t)kernel)(arguments, begin, end, true, runtime);
    set_float_mode(mode);
}

typedef struct {
    void (*task)(void *, int64_t);
    void *context;
    uint64_t mode;
} SharedTask;

static void run_in_callers_mode(void *context, int64_t number) {
    const SharedTask *shared = context;
    uint64_t mode = get_float_mode();
    set_float_mode(shared->mode);
    shared->task(shared->context, number);
    set_float_mode(mode);
}

void pool_run(void (*task)(void *, int64_t), void *context, int64_t count) {
    if (count == 1) {
        task(context, 0);
        return;
    }
    SharedTask shared = {task, context, get_float_mode()};
    pool_run_waiting(run_in_callers_mode, &shared, count, NULL);
}

/* Whose copies of the buffers a tile uses. */
typedef struct {
    int64_t partition, thread;
} Seat;

typedef struct {
    Seat seat;
    int64_t tile_begin, begin, end;
    bool is_first;
} Strip;

/* Calls the kernel whose words these are, and gives the next word. */
static const int64_t *call(const int64_t *word, const int64_t *r, const Strip *strip,
                           Runtime *runtime) {
    Kernel kernel = (Kernel)(intptr_t)*word++;
    bool flushes = *word++;
    int64_t timer = *word++, start = timer ? nanoseconds() : 0;
    int64_t count = *word++, arguments[count + 1];
    for (int64_t i = 0; i < count; i++) arguments[i] = r[*word++];
    for (count = *word++; count; count--, word += 4) {
        int64_t first_row = word[3] == FOR_A_STRIP ? strip->begin : strip->tile_begin;
        int64_t copy = word[3] == FOR_A_THREAD ? strip->seat.thread : strip->seat.partition;
        arguments[word[0]] += copy * r[word[1]] - first_row * r[word[2]];
    }
    uint64_t mode = flushes ? get_float_mode() : 0;
    if (flushes) set_float_mode(mode | FLUSH_DENORMALS);
    kernel(arguments, strip->begin, strip->end, strip->is_first, runtime);
    if (flushes) set_float_mode(mode);
    if (timer) tally(timer + 8 * strip->seat.partition, nanoseconds() - start);
    return word;
}

static void run_tile(const Region *region, Seat seat, int64_t begin, int64_t end, bool first_tile,
                     Runtime *runtime) {
    const int64_t *r = region->registers, *word = region->code + HEADER;
    for (int64_t runs = region->code[RUNS]; runs; runs--) {
        const int64_t rows = r[word[0]], kernels = word[1], *first = word + 2;
        Strip strip = {seat, begin, begin, begin, first_tile};
        do {
            strip.end = least(end, strip.begin + rows);
            word = first;
            for (int64_t left = kernels; left; left--) {
                word = call(word, r, &strip, runtime);
                if (runtime->fault.failure) return;
            }
            strip.begin = strip.end;
            strip.is_first = false;
        } while (strip.begin < end);
    }
}

static int64_t boundary(int64_t rows, int64_t grain, int64_t partitions, int64_t p) {
    int64_t grains = ceiling(rows, grain);
    return least(rows, (grains / partitions * p + least(p, grains % partitions)) * grain);
}

/* Runs tiles of partition `owner`'s rows, in the buffers of `seat`, until none is left. */
static void run_tiles(Region *region, int64_t owner, Seat seat, Runtime *runtime) {
    const int64_t *code = region->code, *r = region->registers;
    int64_t rows = r[code[ROWS]], partitions = r[code[PARTITIONS]], grain = r[code[GRAIN]];
    int64_t start = 0, stop = rows, tile = r[code[TILE]];
    if (partitions > 1) {
        start = boundary(rows, grain, partitions, owner);
        stop = boundary(rows, grain, partitions, owner + 1);
    }
    if (stop - start > tile)
        tile = ceiling(ceiling(stop - start, ceiling(stop - start, tile)), grain) * grain;
    for (int64_t turn = 0; !runtime->fault.failure; turn++) {
        if (region->taken) turn = atomic_fetch_add(&region->taken[owner].count, 1);
        int64_t begin = start + turn * tile;
        if (begin >= stop && turn) break; /* With no rows there is one tile, to set partials. */
        run_tile(region, seat, begin, least(stop, begin + tile), !turn, runtime);
    }
}

/* Runs `count` partitions from `first` on, or what is left of them. */
static void run_partitions(Region *region, int64_t first, int64_t count, Seat seat) {
    int64_t partitions = region->registers[region->code[PARTITIONS]];
    Runtime runtime = {{0, 0}, FIRST_FUEL, region->registers, poll, flushing, region};
    for (int64_t p = first; p < first + count; p++)
        run_tiles(region, p < partitions ? p : p - partitions, seat, &runtime);
    if (!runtime.fault.failure) return;
    while (atomic_exchange(&region->locked, true)) relax();
    if (!region->fault.failure || first < region->faulty_partition) {
        region->fault = runtime.fault;
        region->faulty_partition = first;
    }
    atomic_store(&region->locked, false);
}

static void run_partition(void *context, int64_t partition) {
    Region *region = context;
    int64_t count = region->taken ? region->registers[region->code[PARTITIONS]] : 1;
    run_partitions(region, partition, count, (Seat){partition, partition});
}

static int64_t in_turn(const Region *region, int64_t number) {
    const int64_t *code = region->code, *r = region->registers;
    int64_t first = r[code[SHARING]] - TAKES_TURNS;
    return first > 0 ? (first + number) % r[code[PARTITIONS]] : number;
}

static bool shares_tiles(const int64_t *code, const int64_t *r) {
    int64_t partitions = r[code[PARTITIONS]];
    return r[code[SHARING]] == SHARES_TILES && partitions > 1 &&
           r[code[ROWS]] / partitions > r[code[TILE]];
}

bool region_is_long(const int64_t *code, const int64_t *registers) {
    return registers[code[WORK]] > LONG_WORK;
}

Fault region_run(const int64_t *code, int64_t *registers, Caller *caller) {
    int64_t partitions = registers[code[PARTITIONS]];
    Progress taken[partitions];
    bool shares = shares_tiles(code, registers);
    for (int64_t p = 0; shares && p < partitions; p++) atomic_init(&taken[p].count, 0);
    Region region = {code, registers, shares ? taken : NULL, caller, thread_self()};
    if (partitions == 1)
        run_partitions(&region, 0, 1, (Seat){0, 0});
    else if (registers[code[SHARING]] >= TAKES_TURNS)
        for (int64_t p = 0; p < partitions; p++) run_partition(&region, in_turn(&region, p));
    else
        pool_run_waiting(run_partition, &region, partitions, look_for_signals);
    return atomic_load(&region.interrupted) ? (Fault){INTERRUPTED, 0} : region.fault;
}

typedef struct {
    Region *regions;
    int64_t threads, tasks;
    Progress *started; /* Of the tasks that were dealt to each thread. */
} Wave;

static void run_task(const Wave *wave, int64_t task, int64_t thread) {
    Region *region = wave->regions;
    const int64_t *r = region->registers;
    while (task >= r[region->code[PARTITIONS]]) task -= r[region++->code[PARTITIONS]];
    int64_t partition = in_turn(region, task);
    run_partitions(region, partition, 1, (Seat){region->taken ? thread : partition, thread});
}

/* A thread runs its own tasks, then those that others have not started, and then their tiles. */
static void run_tasks(void *context, int64_t thread) {
    const Wave *wave = context;
    for (int64_t i = 0; i < wave->threads; i++) {
        int64_t owner = (thread + i) % wave->threads;
        int64_t dealt = ceiling(wave->tasks - owner, wave->threads), turn;
        atomic_llong *started = &wave->started[owner].count;
        while (atomic_load(started) < dealt && (turn = atomic_fetch_add(started, 1)) < dealt)
            run_task(wave, owner + turn * wave->threads, thread);
    }
    if (wave->regions->taken) run_partition(wave->regions, thread);
}

Fault wave_run(const int64_t *code, int64_t *registers, Caller *caller) {
    int64_t count = code[REGIONS], threads = registers[code[THREADS]];
    Region regions[count];
    Progress started[threads], taken[threads];
    Wave wave = {regions, threads, 0, started};
    const int64_t *word = code + WAVE_HEADER;
    for (int64_t i = 0; i < count; i++, word += 2 + word[1]) {
        regions[i] = (Region){word + 2, registers, NULL, caller, thread_self()};
        wave.tasks += registers[regions[i].code[PARTITIONS]];
    }
    for (int64_t t = 0; t < threads; t++) {
        atomic_init(&started[t].count, 0);
        atomic_init(&taken[t].count, 0);
    }
    const int64_t *first = regions->code;
    if (shares_tiles(first, registers) && registers[first[PARTITIONS]] == threads)
        regions->taken = taken;
    if (registers[first[SHARING]] >= TAKES_TURNS) wave.threads = 1;
    pool_run_waiting(run_tasks, &wave, wave.threads, NULL);
    for (int64_t i = 0; i < count; i++)
        if (regions[i].fault.failure) return regions[i].fault;
    return (Fault){0, 0};
}

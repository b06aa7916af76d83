/* A region is a chain of kernels over the same rows. Each partition of the rows runs the whole
 * chain on one tile after another, so that what one kernel writes is in cache for the next.
 *
 * Its words: the registers of the row count, partition count, rows per tile, amount of work,
 * and of the rows that partitions and tiles are a multiple of; whether any thread may run
 * any tile; the number of runs. A run is some kernels that take a tile in strips: the register of
 * the rows per strip, and the number of kernels. Then for each kernel: its address, whether it
 * flushes denormals, the address of its timer or 0, a count and argument registers, and a count and
 * (argument number, bytes per partition, bytes per row, whether it holds only a strip) for those
 * that move.
 */
#include "executor.h"

#include <stdatomic.h>

#define LONG_WORK 20000
#define FIRST_FUEL (1 << 21)

enum { ROWS, PARTITIONS, TILE, WORK, GRAIN, SHARES_TILES, RUNS, HEADER };

typedef void (*Kernel)(const int64_t *arguments, int64_t begin, int64_t end, int64_t first_tile,
                       Runtime *runtime);

typedef struct {
    _Alignas(CACHE_LINE) atomic_llong tiles;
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

typedef struct {
    int64_t partition, tile_begin, begin, end;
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
        int64_t first_row = word[3] ? strip->begin : strip->tile_begin;
        arguments[word[0]] += strip->partition * r[word[1]] - first_row * r[word[2]];
    }
    uint64_t mode = flushes ? get_float_mode() : 0;
    if (flushes) set_float_mode(mode | FLUSH_DENORMALS);
    kernel(arguments, strip->begin, strip->end, strip->is_first, runtime);
    if (flushes) set_float_mode(mode);
    if (timer) tally(timer, nanoseconds() - start);
    return word;
}

static void run_tile(const Region *region, int64_t partition, int64_t begin, int64_t end,
                     bool first_tile, Runtime *runtime) {
    const int64_t *r = region->registers, *word = region->code + HEADER;
    for (int64_t runs = region->code[RUNS]; runs; runs--) {
        const int64_t rows = r[word[0]], kernels = word[1], *first = word + 2;
        Strip strip = {partition, begin, begin, begin, first_tile};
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

/* Runs tiles of partition `owner`'s rows, in the scratch of `partition`, until none is left. */
static void run_tiles(Region *region, int64_t owner, int64_t partition, Runtime *runtime) {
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
        if (region->taken) turn = atomic_fetch_add(&region->taken[owner].tiles, 1);
        int64_t begin = start + turn * tile;
        if (begin >= stop && turn) break; /* With no rows there is one tile, to set partials. */
        run_tile(region, partition, begin, least(stop, begin + tile), !turn, runtime);
    }
}

static void run_partition(void *context, int64_t partition) {
    Region *region = context;
    int64_t partitions = region->registers[region->code[PARTITIONS]];
    Runtime runtime = {{0, 0}, FIRST_FUEL, region->registers, poll, flushing, region};
    for (int64_t i = 0; i < (region->taken ? partitions : 1); i++)
        run_tiles(region, (partition + i) % partitions, partition, &runtime);
    if (!runtime.fault.failure) return;
    while (atomic_exchange(&region->locked, true)) relax();
    if (!region->fault.failure || partition < region->faulty_partition) {
        region->fault = runtime.fault;
        region->faulty_partition = partition;
    }
    atomic_store(&region->locked, false);
}

bool region_is_long(const int64_t *code, const int64_t *registers) {
    return registers[code[WORK]] > LONG_WORK;
}

Fault region_run(const int64_t *code, int64_t *registers, Caller *caller) {
    int64_t partitions = registers[code[PARTITIONS]];
    Progress taken[partitions];
    for (int64_t p = 0; p < partitions; p++) atomic_init(&taken[p].tiles, 0);
    bool shares = code[SHARES_TILES] && partitions > 1 &&
                  registers[code[ROWS]] / partitions > registers[code[TILE]];
    Region region = {code, registers, shares ? taken : NULL, caller, thread_self()};
    pool_run_waiting(run_partition, &region, partitions, look_for_signals);
    return atomic_load(&region.interrupted) ? (Fault){INTERRUPTED, 0} : region.fault;
}

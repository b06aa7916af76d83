// What every generated kernel may use. It includes nothing, so NVRTC needs no headers.

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

#define FUNCTION static __device__ __forceinline__
#define GENERIC template <class T> FUNCTION

// The 16-bit floats, which are only loaded, stored and converted. A conversion gives the nearest
// value, and the even one at a tie.

GENERIC float32 before_narrowing(T x) { return float32(x); }

// A float64 is rounded to an odd float32, which rounds onwards as the float64 itself would.
FUNCTION float32 before_narrowing(float64 x) {
    const float64 nearest = float32(x);
    const uint32 truncated = __float_as_uint(float32(x)) - (fabs(nearest) > fabs(x));
    return __uint_as_float(truncated | (nearest != x));
}

template <int FRACTION> struct Narrow {
    static constexpr uint32 DROPPED = 23 - FRACTION, INFINITE = 0x7FFF >> FRACTION << FRACTION;
    static constexpr uint32 REBIAS = (128 - (1 << (14 - FRACTION))) << 23;
    // The bits of the float32 whose last place is worth this type's least denormal.
    static constexpr uint32 ROUNDER = REBIAS + ((DROPPED + 1) << 23);
    uint16 bits;

    Narrow() = default;

    template <class T> __device__ explicit Narrow(T x) {
        const uint32 whole = __float_as_uint(before_narrowing(x)), word = whole & 0x7FFFFFFF;
        const uint32 half = (1 << (DROPPED - 1)) - 1 + (word >> DROPPED & 1);
        uint32 size = (word + half - REBIAS) >> DROPPED;
        if (word < REBIAS + (1 << 23))
            size = __float_as_uint(__uint_as_float(word) + __uint_as_float(ROUNDER)) - ROUNDER;
        if (size > INFINITE) size = INFINITE;
        if (word > 0x7F800000) size = INFINITE | 1 << (FRACTION - 1);
        bits = size | (whole >> 16 & 0x8000);
    }

    __device__ operator float32() const {
        if (REBIAS == 0) return __uint_as_float(uint32(bits) << 16);
        const uint32 size = bits & 0x7FFF;
        uint32 word = size < INFINITE ? (size << DROPPED) + REBIAS : size << DROPPED | 0x7F800000;
        if (size < 1 << FRACTION)
            word = __float_as_uint(__uint_as_float(ROUNDER + size) - __uint_as_float(ROUNDER));
        return __uint_as_float(word | uint32(bits & 0x8000) << 16);
    }
};

typedef Narrow<10> float16;
typedef Narrow<7> bfloat16;

// A store that accumulates adds them.
template <int F> FUNCTION Narrow<F> op_add(Narrow<F> a, Narrow<F> b) {
    return Narrow<F>(float32(a) + float32(b));
}

// Elementwise functions, by their NumPy names. Nothing traps: integer division by zero gives zero,
// and overflow wraps.

template <class T> constexpr bool is_float = sizeof(T) >= 4 && T(0.5) != T(0);
template <class T> constexpr bool is_signed = T(-1) < T(0);

// A type in which arithmetic on T cannot overflow, as far as the compiler is concerned.
GENERIC auto wrapping(T x) {
    if constexpr (is_float<T>) return x;
    else if constexpr (sizeof(T) == 8) return uint64(x);
    else return uint32(x);
}

GENERIC T op_add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
GENERIC T op_subtract(T a, T b) { return T(wrapping(a) - wrapping(b)); }
GENERIC T op_multiply(T a, T b) { return T(wrapping(a) * wrapping(b)); }
GENERIC T op_square(T x) { return op_multiply(x, x); }
GENERIC T op_negative(T x) { return T(-wrapping(x)); }
GENERIC T op_maximum(T a, T b) { return a != a || a > b ? a : b; }
GENERIC T op_minimum(T a, T b) { return a != a || a < b ? a : b; }
GENERIC T op_bitwise_and(T a, T b) { return a & b; }
GENERIC T op_bitwise_or(T a, T b) { return a | b; }
GENERIC T op_invert(T x) { return ~x; }
FUNCTION bool op_invert(bool x) { return !x; }
GENERIC T op_sigmoid(T x) { T e = exp(-fabs(x)); return (x < 0 ? e : T(1)) / (1 + e); }
GENERIC T op_softplus(T x) { return op_maximum(x, T(0)) + log1p(exp(-fabs(x))); }
GENERIC T op_ndtr(T x) { return T(0.5) * erfc(x * T(-0.7071067811865476)); }
GENERIC T op_gammaln(T x) { return x < 0 && x + x == x ? x : lgamma(x); }  // As SciPy at -inf.

GENERIC T op_absolute(T x) {
    if constexpr (is_float<T>) return fabs(x);
    else return x < T(0) ? op_negative(x) : x;
}

GENERIC T op_sign(T x) { return x > T(0) ? T(1) : x < T(0) ? T(-1) : op_absolute(x); }
GENERIC bool op_isinf(T x) { return is_float<T> && x != T(0) && x + x == x; }

GENERIC T op_reciprocal(T x) {
    if constexpr (is_float<T>) return 1 / x;
    else return op_absolute(x) == 1 ? x : T(0);
}

GENERIC T op_remainder(T a, T b) {
    if constexpr (is_float<T>) {
        T rest = fmod(a, b);
        return rest == 0 ? copysign(T(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
    } else {
        if (b == T(0) || (is_signed<T> && b == T(-1))) return 0;
        T rest = a % b;
        return rest != T(0) && (rest < T(0)) != (b < T(0)) ? rest + b : rest;
    }
}

GENERIC T op_floor_divide(T a, T b) {
    if constexpr (is_float<T>) {
        if (b == 0) return a / b;
        T rest = fmod(a, b), quotient = (a - rest) / b;
        if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
        if (quotient == 0) return copysign(T(0), a / b);
        T whole = floor(quotient);  // The division may have landed just below an integer.
        return quotient - whole > T(0.5) ? whole + 1 : whole;
    } else {
        if (b == T(0)) return 0;
        if (is_signed<T> && b == T(-1)) return op_negative(a);
        return a / b - (a % b != 0 && (a < T(0)) != (b < T(0)));
    }
}

GENERIC T op_power(T base, T exponent) {
    if constexpr (is_float<T>) {
        return pow(base, exponent);
    } else {
        if (exponent < T(0)) return op_absolute(base) != 1 ? T(0) : exponent & 1 ? base : T(1);
        T result = 1;
        for (uint64 bits = exponent; bits; bits >>= 1, base = op_square(base))
            if (bits & 1) result = op_multiply(result, base);
        return result;
    }
}

GENERIC T op_left_shift(T x, T count) {
    return uint64(count) < 8 * sizeof(T) ? T(wrapping(x) << count) : T(0);
}

GENERIC T op_right_shift(T x, T count) {
    return uint64(count) < 8 * sizeof(T) ? T(x >> count) : x < T(0) ? T(-1) : T(0);
}

// The first two words of Philox4x32-10, whose counter is `index` followed by `counter`.
FUNCTION uint64 op_philox(uint64 key, uint64 counter, uint64 index) {
    uint32 k0 = key, k1 = key >> 32, c0 = index, c1 = index >> 32, c2 = counter, c3 = counter >> 32;
#pragma unroll
    for (int turn = 0; turn < 10; turn++, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
        uint64 p0 = uint64(c0) * 0xD2511F53u, p1 = uint64(c2) * 0xCD9E8D57u;
        c0 = uint32(p1 >> 32) ^ c1 ^ k0, c1 = p1, c2 = uint32(p0 >> 32) ^ c3 ^ k1, c3 = p0;
    }
    return c0 | uint64(c1) << 32;
}

// Of an index that is not negative. A 32-bit division is several times cheaper.
FUNCTION int64 op_quotient(int64 a, int64 b) {
    return uint64(a | b) >> 32 ? uint64(a) / uint64(b) : uint32(a) / uint32(b);
}

// Memory.

template <class T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Four { T at[4]; };
GENERIC Four<T> load_four(const T *place) { return *(const Four<T> *)place; }
GENERIC void store_four(T *place, Four<T> four) { *(Four<T> *)place = four; }

template <int bytes> struct WordFor { using type = uint32; };
template <> struct WordFor<8> { using type = uint64; };

// Through the word that holds the place. Every allocation is a whole number of words.
template <class T, class Combine> FUNCTION void atomic_update(T *place, T value, Combine combine) {
    using Word = typename WordFor<sizeof(T)>::type;
    const uint64 offset = uint64(place) % sizeof(Word);
    Word *word = (Word *)(uint64(place) - offset), seen = 0, old;
    do {
        union { Word whole; T parts[sizeof(Word) / sizeof(T)]; } next = {old = seen};
        next.parts[offset / sizeof(T)] = combine(next.parts[offset / sizeof(T)], value);
        seen = atomicCAS(word, old, next.whole);
    } while (seen != old);
}

GENERIC void atomic_add(T *place, T value) {
    if constexpr (is_float<T>) {
        atomicAdd(place, value);
    } else if constexpr (sizeof(T) >= 4) {
        atomicAdd((decltype(wrapping(value)) *)place, wrapping(value));
    } else {
        atomic_update(place, value, [](T a, T b) { return op_add(a, b); });
    }
}

template <int F> FUNCTION void atomic_add(Narrow<F> *place, Narrow<F> value) {
    Narrow<F> old;
    uint16 seen = 0;
    do {
        old.bits = seen;
        seen = atomicCAS(&place->bits, old.bits, op_add(old, value).bits);
    } while (seen != old.bits);
}

// Faults. `fault` is the number of the first failure, or 0, and then the value to report.

FUNCTION void report(int64 *fault, int64 number, int64 value) {
    if (atomicCAS((uint64 *)fault, 0ULL, uint64(number)) == 0) fault[1] = value;
}

// The whole block gets one answer, even while another block is failing. One thread asks, since
// every such load in the grid queues at the same line of the L2 cache.
FUNCTION bool has_failed(int64 *fault) {
    __syncthreads();
    return __syncthreads_or(threadIdx.x == 0 && *(volatile int64 *)fault != 0);
}

// Reductions. A block makes `width` results at a time, with `count` threads for each, which lie
// `step` apart. This thread takes result `k`, and every `count`th term from `r`.

struct Team { int width, count, step, k, r; };

FUNCTION int threads_for(int64 work) {
    int threads = 1;
    while (threads < BLOCK && threads < work) threads *= 2;
    return threads;
}

FUNCTION Team alone() { return {BLOCK, 1, BLOCK, int(threadIdx.x), 0}; }

// Neighbouring threads take neighbouring terms.
FUNCTION Team along_rows(int64 results, int64 terms) {
    int count = op_minimum(threads_for(terms), op_maximum(32, BLOCK / threads_for(results)));
    return {BLOCK / count, count, 1, int(threadIdx.x) / count, int(threadIdx.x) % count};
}

// Neighbouring threads take neighbouring results.
FUNCTION Team down_columns(int64 results, int64 terms) {
    int width = threads_for(results);
    return {width, BLOCK / width, width, int(threadIdx.x) % width, int(threadIdx.x) / width};
}

// The team's total, in its thread with r = 0. Every thread of the block must call it.
template <class T, class Combine>
FUNCTION T team_total(T value, Team team, uint64 *scratch, Combine combine) {
    const int span = team.step * team.count;
    for (int gap = team.step; gap < span && gap < 32; gap *= 2)
        value = combine(value, T(__shfl_xor_sync(0xFFFFFFFFu, wrapping(value), gap)));
    const int gap = op_maximum(team.step, 32);
    if (span > gap) {
        T *others = (T *)scratch + threadIdx.x;
        *others = value;
        __syncthreads();
        if (team.r == 0)
            for (int i = gap; i < span; i += gap) value = combine(value, others[i]);
        __syncthreads();
    }
    return value;
}

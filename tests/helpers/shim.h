// The part of CUDA C that generated kernels use, for a host compiler. It includes no headers,
// which would take longer to compile than the kernels do.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ extern  // One block runs at a time.
#define scratch shim_scratch

struct Index3 { unsigned x; };
extern "C" {
extern Index3 threadIdx, blockIdx;
int __syncthreads_or(int predicate);
unsigned long long shim_shuffle_xor(unsigned mask, unsigned long long bits, int gap);
void shim_preempt();
void shim_atomic(void *place, unsigned long size);
}

static inline void __syncthreads() { __syncthreads_or(0); }

// CUDA has no shuffle for a type narrower than 32 bits.
#define SHUFFLE(T) \
    static inline T __shfl_xor_sync(unsigned mask, T value, int gap) { \
        unsigned long long bits = 0; \
        __builtin_memcpy(&bits, &value, sizeof value); \
        bits = shim_shuffle_xor(mask, bits, gap); \
        __builtin_memcpy(&value, &bits, sizeof value); \
        return value; \
    }
SHUFFLE(unsigned) SHUFFLE(unsigned long long) SHUFFLE(float) SHUFFLE(double)

#define UNWATCHED static __attribute__((no_sanitize("thread")))
#define ATOMIC(name, T, result) \
    UNWATCHED T name(T *place, T value) { \
        shim_atomic(place, sizeof value); \
        T old = *place; \
        *place = result; \
        return old; \
    }
ATOMIC(atomicAdd, unsigned, old + value) ATOMIC(atomicAdd, unsigned long long, old + value)
ATOMIC(atomicAdd, float, old + value) ATOMIC(atomicAdd, double, old + value)
ATOMIC(atomicMax, long long, old > value ? old : value)

// Other threads run first, so that a loop around it has to retry.
#define COMPARE_AND_SWAP(T) \
    UNWATCHED T atomicCAS(T *place, T expected, T value) { \
        shim_preempt(); \
        shim_atomic(place, sizeof value); \
        T old = *place; \
        if (old == expected) *place = value; \
        return old; \
    }
COMPARE_AND_SWAP(unsigned short) COMPARE_AND_SWAP(unsigned) COMPARE_AND_SWAP(unsigned long long)

static inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static inline double __longlong_as_double(long long bits) {
    return __builtin_bit_cast(double, bits);
}

// CUDA's transcendental functions are off by an ulp or more, where the host's are seldom off.
template <class Bits, class T> static inline T off(T y) {
    if (y != y || y == __builtin_trunc(y)) return y;
    return __builtin_bit_cast(T, __builtin_bit_cast(Bits, y) ^ 1);
}

#define EXACT(Bits, y) y
#define INEXACT(Bits, y) off<Bits>(y)
#define UNARY(kind, name) \
    static inline double name(double x) { return kind(long, __builtin_##name(x)); } \
    static inline float name(float x) { return kind(int, __builtin_##name##f(x)); }
#define BINARY(kind, name) \
    static inline double name(double x, double y) { return kind(long, __builtin_##name(x, y)); } \
    static inline float name(float x, float y) { return kind(int, __builtin_##name##f(x, y)); }
#define ROUNDED(name) UNARY(EXACT, name)
#define SMOOTH(name) UNARY(INEXACT, name)
ROUNDED(floor) ROUNDED(ceil) ROUNDED(trunc) ROUNDED(rint) ROUNDED(round) ROUNDED(fabs) ROUNDED(sqrt)
SMOOTH(exp) SMOOTH(exp2) SMOOTH(expm1) SMOOTH(log) SMOOTH(log2) SMOOTH(log10) SMOOTH(log1p)
SMOOTH(sin) SMOOTH(cos) SMOOTH(tan) SMOOTH(asin) SMOOTH(acos) SMOOTH(atan)
SMOOTH(sinh) SMOOTH(cosh) SMOOTH(tanh) SMOOTH(asinh) SMOOTH(acosh) SMOOTH(atanh)
SMOOTH(erf) SMOOTH(erfc) SMOOTH(tgamma) SMOOTH(lgamma)
BINARY(EXACT, copysign) BINARY(EXACT, fmod)
BINARY(INEXACT, pow) BINARY(INEXACT, hypot) BINARY(INEXACT, atan2)

// The part of CUDA C that generated kernels use, for a host compiler. It includes no headers,
// which would take longer to compile than the kernels do.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // One block runs at a time.

struct Index3 { unsigned x; };
extern "C" {
extern Index3 threadIdx, blockIdx;
int __syncthreads_or(int predicate);
unsigned long long shim_shuffle_xor(unsigned mask, unsigned long long bits, int gap);
void shim_preempt();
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

#define ATOMIC(name, T, result) \
    static inline T name(T *place, T value) { T old = *place; *place = result; return old; }
ATOMIC(atomicAdd, unsigned, old + value) ATOMIC(atomicAdd, unsigned long long, old + value)
ATOMIC(atomicAdd, float, old + value) ATOMIC(atomicAdd, double, old + value)
ATOMIC(atomicMax, long long, old > value ? old : value)

// Other threads run first, so that a loop around it has to retry.
#define COMPARE_AND_SWAP(T) \
    static inline T atomicCAS(T *place, T expected, T value) { \
        shim_preempt(); \
        T old = *place; \
        if (old == expected) *place = value; \
        return old; \
    }
COMPARE_AND_SWAP(unsigned) COMPARE_AND_SWAP(unsigned long long)

static inline double __longlong_as_double(long long bits) {
    return __builtin_bit_cast(double, bits);
}

#define UNARY(name) \
    extern "C" double name(double); \
    static inline float name(float x) { return __builtin_##name##f(x); }
#define BINARY(name) \
    extern "C" double name(double, double); \
    static inline float name(float x, float y) { return __builtin_##name##f(x, y); }
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(round) UNARY(fabs) UNARY(sqrt)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(tgamma) UNARY(lgamma)
BINARY(copysign) BINARY(fmod) BINARY(pow) BINARY(hypot) BINARY(atan2)

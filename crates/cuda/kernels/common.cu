// What every kernel uses. A kernel's parameters are made of pointers and u64s alone, so that they
// have no padding. Each block has THREADS threads. No kernel branches on a secret.

typedef unsigned int u32;
typedef unsigned long long u64;

constexpr u32 THREADS = 256;
constexpr u32 LANES = 32;

#define KERNEL extern "C" __global__ __launch_bounds__(THREADS, 2) void
#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

INLINE u64 thread_number() { return u64(blockIdx.x) * THREADS + threadIdx.x; }
INLINE u64 thread_count() { return u64(gridDim.x) * THREADS; }

#define FOR_EACH(index, count) for (u64 index = thread_number(); index < (count); index += thread_count())

// Applies `f` to each of four words, or to the words in the same places of several such quads.
template <typename F, typename... Quads>
INLINE uint4 map_quads(F f, Quads... quads) {
    return {f(quads.x...), f(quads.y...), f(quads.z...), f(quads.w...)};
}

INLINE u32 rotate_left(u32 word, u32 bits) { return word << bits | word >> (32 - bits); }

struct Field {
    u32 prime, reciprocal;

    INLINE explicit Field(u64 modulus) : prime(u32(modulus)), reciprocal(0xffffffffu / u32(modulus)) {}

    // A representative below twice the prime.
    INLINE u32 shrink(u32 value) const { return value - __umulhi(value, reciprocal) * prime; }

    INLINE u32 reduce(u32 value) const { return trim(shrink(value), prime); }

    // For a value below twice the modulus.
    static INLINE u32 trim(u32 value, u32 modulus) { return min(value, value - modulus); }
};

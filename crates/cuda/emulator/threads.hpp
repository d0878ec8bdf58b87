// Runs a kernel's own source on the host. Each CUDA thread is a fibre, which yields at a barrier or
// at an instruction that its whole warp executes together.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

[[noreturn]] static void fault(const char* what) {
    std::fprintf(stderr, "CUDA emulator: %s\n", what);
    std::abort();
}

struct alignas(8) uint2 {
    unsigned x, y;
};

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

static struct {
    unsigned x;
} threadIdx, blockIdx, gridDim;

enum class Wait { End, Barrier, Product, Sum, Shuffle };

struct Fibre {
    jmp_buf resume;
    Wait wait;
    unsigned a[4], b[2], sums[4];
    char stack[32 << 10];
};

static Fibre fibres[256];
static jmp_buf scheduler;

static Fibre& yield(Wait wait) {
    Fibre& self = fibres[threadIdx.x];
    self.wait = wait;
    if (!_setjmp(self.resume)) _longjmp(scheduler, 1);
    return fibres[threadIdx.x];
}

static unsigned min(unsigned a, unsigned b) { return std::min(a, b); }
static unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
static void prefetch(const uint4*) {}
static void atomicAdd(unsigned* sum, unsigned addend) { *sum += addend; }
static void atomicAdd(unsigned long long* sum, unsigned long long addend) { *sum += addend; }
static void __syncthreads() { yield(Wait::Barrier); }

static unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 0xff) * (b >> shift & 0xff);
    return sum;
}

static unsigned __reduce_add_sync(unsigned, unsigned value) {
    fibres[threadIdx.x].sums[0] = value;
    return yield(Wait::Sum).sums[0];
}

static unsigned __shfl_xor_sync(unsigned, unsigned value, unsigned distance) {
    fibres[threadIdx.x].a[0] = value;
    fibres[threadIdx.x].b[0] = distance;
    return yield(Wait::Shuffle).sums[0];
}

static void multiply_add(unsigned (&sums)[4], uint4 a, unsigned b0, unsigned b1) {
    Fibre& self = fibres[threadIdx.x];
    std::memcpy(self.a, &a, sizeof a), std::memcpy(self.sums, sums, sizeof sums);
    self.b[0] = b0, self.b[1] = b1;
    std::memcpy(sums, yield(Wait::Product).sums, sizeof sums);
}

// mma.m16n8k32 on unsigned bytes, with the fragments that the PTX manual gives for it.
static void warp_product(Fibre* warp) {
    unsigned char a[16][32], b[8][32];
    for (int lane = 0; lane < 32; lane++) {
        const int group = lane / 4, column = lane % 4 * 4;
        for (int i = 0; i < 4; i++) std::memcpy(&a[group + i % 2 * 8][column + i / 2 * 16], &warp[lane].a[i], 4);
        for (int i = 0; i < 2; i++) std::memcpy(&b[group][column + i * 16], &warp[lane].b[i], 4);
    }
    for (int lane = 0; lane < 32; lane++) {
        for (int i = 0; i < 4; i++) {
            const unsigned char *row = a[lane / 4 + i / 2 * 8], *column = b[lane % 4 * 2 + i % 2];
            int sum = 0;
            for (int k = 0; k < 32; k++) sum += row[k] * column[k];
            warp[lane].sums[i] += sum;
        }
    }
}

static void warp_sum(Fibre* warp) {
    unsigned total = 0;
    for (int lane = 0; lane < 32; lane++) total += warp[lane].sums[0];
    for (int lane = 0; lane < 32; lane++) warp[lane].sums[0] = total;
}

static void warp_shuffle(Fibre* warp) {
    for (int lane = 0; lane < 32; lane++) warp[lane].sums[0] = warp[lane ^ warp[lane].b[0]].a[0];
}

struct Launch {
    // A kernel with its arguments.
    std::function<void()> thread;
    unsigned blocks;
};

static const Launch* running;

static void fibre_main() {
    for (;;) {
        yield(Wait::End);
        running->thread();
    }
}

[[gnu::noinline]] static void enter(unsigned thread) {
    static bool started[256];
    threadIdx.x = thread;
    if (!started[thread]) {
        started[thread] = true;
        static ucontext_t context;
        getcontext(&context);
        context.uc_stack = {fibres[thread].stack, 0, sizeof fibres[thread].stack};
        makecontext(&context, fibre_main, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
    if (!_setjmp(scheduler)) _longjmp(fibres[threadIdx.x].resume, 1);
}

// Runs a warp until it ends or reaches a barrier.
static Wait run_warp(unsigned first) {
    for (Fibre* warp = &fibres[first];;) {
        for (unsigned lane = 0; lane < 32; lane++) {
            enter(first + lane);
            if (warp[lane].wait != warp->wait) fault("a warp diverged where it must not");
        }
        switch (warp->wait) {
            case Wait::End:
            case Wait::Barrier: return warp->wait;
            case Wait::Product: warp_product(warp); break;
            case Wait::Sum: warp_sum(warp); break;
            case Wait::Shuffle: warp_shuffle(warp); break;
        }
    }
}

// One launch at a time. Blocks and warps go last first, so that nothing can rely on their order.
static void run(const Launch& launch) {
    running = &launch;
    gridDim.x = launch.blocks;
    for (blockIdx.x = launch.blocks; blockIdx.x-- > 0;) {
        for (Wait wait = Wait::Barrier; wait != Wait::End;) {
            wait = run_warp(224);
            for (unsigned warp = 7; warp-- > 0;) {
                if (run_warp(32 * warp) != wait) fault("only part of a block reached a barrier");
            }
        }
    }
}

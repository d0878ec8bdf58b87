// Stands in for libcuda, libnvrtc and libnccl, so that tests run the real binary and the real kernel
// source without a card.
//
// It is as awkward as CUDA may be. A stream does nothing until it is waited for, except that frees
// happen as early as they can. New memory is junk, and ends at a page that faults. It aborts on
// memory that is freed unwiped, and on a launch with the wrong context or another card's memory.
//
//   EMULATED_CARDS   how many cards there are (1)
//   EMULATED_MB      each one's memory (1024)
//   EMULATED_FAULT   "kernel" skips the kernel that draws pads, and "nccl" corrupts a payload
//   EMULATED_FLIP    a path. When a file appears there, it is removed and a bit flips in the next tile scanned

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "threads.hpp"

#include "../kernels/common.cu"
#include "../kernels/prf.cu"
#include "../kernels/scan.cu"
#include "../kernels/seal.cu"
#include "../kernels/threshold.cu"

namespace {

constexpr int SUCCESS = 0, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_FOUND = 500, NCCL_SYSTEM_ERROR = 2;
constexpr size_t PAGE = 4096;

size_t setting(const char* name, size_t otherwise) {
    const char* value = std::getenv(name);
    return value ? std::strtoull(value, nullptr, 10) : otherwise;
}

bool has_fault(const char* name) {
    const char* value = std::getenv("EMULATED_FAULT");
    return value && std::strcmp(value, name) == 0;
}

struct Allocation {
    size_t bytes;
    Word card;
};

// Never destroyed, since threads may still be at work when the process exits.
std::mutex &memory_lock = *new std::mutex, &kernel_lock = *new std::mutex;
auto& allocations = *new std::map<Word, Allocation>;
size_t used[64];
// A context is its card's number plus one.
thread_local Word context;

struct Stream {
    Word card = context;
    std::mutex lock;
    std::deque<std::function<void()>> work;

    int later(std::function<void()> step, bool at_once_if_idle = false) {
        if (card != context) fault("a stream was used outside its context");
        const std::lock_guard guard(lock);
        at_once_if_idle && work.empty() ? step() : work.push_back(step);
        return SUCCESS;
    }

    int finish() {
        const std::lock_guard guard(lock);
        for (; !work.empty(); work.pop_front()) work.front()();
        return SUCCESS;
    }
};

size_t whole_pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

void release(Word address) {
    const std::lock_guard guard(memory_lock);
    const Allocation freed = allocations.at(address);
    char* bytes = reinterpret_cast<char*>(address);
    if (std::any_of(bytes, bytes + freed.bytes, [](char byte) { return byte; })) fault("memory was freed unwiped");
    munmap(bytes + freed.bytes - whole_pages(freed.bytes), whole_pages(freed.bytes) + PAGE);
    used[freed.card] -= freed.bytes;
    allocations.erase(address);
}

void check_card(Word parameter) {
    const std::lock_guard guard(memory_lock);
    auto found = allocations.upper_bound(parameter);
    if (found-- == allocations.begin() || parameter >= found->first + found->second.bytes) return;
    if (found->second.card != context) fault("a kernel was given another card's memory");
}

struct UniqueId {
    char name[128];
};

struct Transfer {
    Stream* stream;
    int socket;
    bool sends;
    char* bytes;
    size_t size;
};

thread_local std::deque<Transfer> group;

}  // namespace

extern "C" {

int cuInit(unsigned) { return setting("EMULATED_CARDS", 1) ? SUCCESS : NO_DEVICE; }
int cuDriverGetVersion(int* version) { return *version = 13000, SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = setting("EMULATED_CARDS", 1), SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, SUCCESS; }
int cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "emulated card"), SUCCESS; }
int cuDevicePrimaryCtxRetain(Word* made, int device) { return *made = device + 1, SUCCESS; }
int cuCtxSetCurrent(Word current) { return context = current, SUCCESS; }
int cuDeviceGetDefaultMemPool(Word* pool, int) { return *pool = 1, SUCCESS; }
int cuMemPoolSetAttribute(Word, int, void*) { return SUCCESS; }
int cuModuleLoadData(Word* module, const void*) { return *module = 1, SUCCESS; }
int cuMemPoolGetAttribute(Word, int, size_t* bytes) { return *bytes = 0, SUCCESS; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void*, int, size_t) { return *blocks = 3, SUCCESS; }

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    const std::lock_guard guard(memory_lock);
    *total = setting("EMULATED_MB", 1024) << 20;
    return *free = *total - std::min(*total, used[context]), SUCCESS;
}

int cuGetErrorString(int error, const char** text) {
    return *text = error == OUT_OF_MEMORY ? "out of memory" : "emulated error", SUCCESS;
}

// Compute capability 9.0, with one multiprocessor.
int cuDeviceGetAttribute(int* value, int attribute, int) { return *value = attribute == 75 ? 9 : attribute == 16, SUCCESS; }

int cuModuleGetFunction(void** function, Word, const char* name) {
    Dl_info self;
    dladdr(reinterpret_cast<void*>(cuInit), &self);
    *function = dlsym(dlopen(self.dli_fname, RTLD_LAZY), name);
    return *function ? SUCCESS : NOT_FOUND;
}

int cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream, SUCCESS; }
int cuStreamSynchronize(Stream* stream) { return stream->finish(); }
int cuStreamQuery(Stream* stream) { return stream->finish(); }
int cuStreamDestroy_v2(Stream* stream) { return stream->finish(), delete stream, SUCCESS; }

int cuMemAllocAsync(Word* address, size_t bytes, Stream* stream) {
    const auto fits = [&] {
        const std::lock_guard guard(memory_lock);
        return used[context] + bytes <= setting("EMULATED_MB", 1024) << 20;
    };
    // A real pool reuses what this stream has freed.
    if (!fits() && (stream->finish(), !fits())) return OUT_OF_MEMORY;
    const size_t size = whole_pages(bytes);
    char* end = static_cast<char*>(mmap(nullptr, size + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) + size;
    mprotect(end, PAGE, PROT_NONE);
    *address = reinterpret_cast<Word>(std::memset(end - bytes, 0xa5, bytes));
    const std::lock_guard guard(memory_lock);
    allocations[*address] = {bytes, context};
    return used[context] += bytes, SUCCESS;
}

int cuMemFreeAsync(Word address, Stream* stream) { return stream->later([=] { release(address); }, true); }

int cuMemsetD8Async(void* target, unsigned char byte, size_t bytes, Stream* stream) {
    return stream->later([=] { std::memset(target, byte, bytes); }, true);
}

int cuMemcpyDtoDAsync_v2(void* target, const void* source, size_t bytes, Stream* stream) {
    return stream->later([=] { std::memcpy(target, source, bytes); });
}

[[gnu::alias("cuMemcpyDtoDAsync_v2")]] int cuMemcpyHtoDAsync_v2(void*, const void*, size_t, Stream*);
[[gnu::alias("cuMemcpyDtoDAsync_v2")]] int cuMemcpyDtoHAsync_v2(void*, const void*, size_t, Stream*);

// veilmatch ends its list of parameters with a null.
int cuLaunchKernel(void* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
                   Stream* stream, const Word** parameters, void*) {
    if (threads != THREADS) fault("a block has the wrong size");
    if (kernel == reinterpret_cast<void*>(uniform) && has_fault("kernel")) return SUCCESS;
    Launch launch = {reinterpret_cast<Kernel>(kernel), blocks, {}};
    for (size_t i = 0; parameters[i]; i++) {
        if (i == std::size(launch.p)) fault("a kernel has too many parameters");
        check_card(launch.p[i] = *parameters[i]);
    }
    return stream->later([=] {
        const std::lock_guard guard(kernel_lock);
        const char* flip = std::getenv("EMULATED_FLIP");
        if (kernel == reinterpret_cast<void*>(place_sums) && flip && unlink(flip) == 0) {
            reinterpret_cast<u32**>(launch.p[3])[0][1000] ^= 1 << 20;
        }
        run(launch);
    });
}

// The kernels were compiled with this file.
int nvrtcCreateProgram(Word* program, const char*, const char*, int, const char**, const char**) { return *program = 1, SUCCESS; }
int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, SUCCESS; }
int nvrtcCompileProgram(Word, int, const char**) { return SUCCESS; }
int nvrtcGetCUBINSize(Word, size_t* size) { return *size = 1, SUCCESS; }
int nvrtcGetCUBIN(Word, char*) { return SUCCESS; }
int nvrtcDestroyProgram(Word*) { return SUCCESS; }

// A communicator is a local socket to each peer, and its id names the sockets that ranks listen on.
int ncclGetUniqueId(UniqueId* id) {
    static std::atomic<int> count;
    *id = {};
    std::snprintf(id->name, sizeof id->name, "veilmatch-emulated-nccl-%d-%d", getpid(), count++);
    return SUCCESS;
}

int ncclCommInitRank(int** communicator, int ranks, UniqueId id, int rank) {
    int* peers = *communicator = new int[ranks];
    for (int peer = 0; peer < ranks; peer++) {
        peers[peer] = -1;
        if (peer == rank) continue;
        sockaddr_un name = {AF_UNIX, {}};
        std::snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "%.64s-%d", id.name, 1 << peer | 1 << rank);
        const auto* address = reinterpret_cast<const sockaddr*>(&name);
        const int end = peers[peer] = socket(AF_UNIX, SOCK_STREAM, 0);
        while (peer < rank && connect(end, address, sizeof name)) usleep(1000);
        if (peer > rank) {
            if (bind(end, address, sizeof name) || listen(end, 1)) return NCCL_SYSTEM_ERROR;
            peers[peer] = accept(end, nullptr, nullptr);
            close(end);
        }
    }
    return SUCCESS;
}

int ncclGroupStart() { return group.clear(), SUCCESS; }

int ncclSend(char* words, size_t count, int, int peer, int* communicator, Stream* stream) {
    return group.push_back({stream, communicator[peer], true, words, 4 * count}), SUCCESS;
}

int ncclRecv(char* words, size_t count, int, int peer, int* communicator, Stream* stream) {
    return group.push_back({stream, communicator[peer], false, words, 4 * count}), SUCCESS;
}

// A group's sends and receives go on at once, each kind in order.
int ncclGroupEnd() {
    if (group.empty()) return SUCCESS;
    return group[0].stream->later([transfers = group] {
        std::map<std::pair<int, bool>, std::deque<Transfer>> lines;
        for (const Transfer& transfer : transfers) lines[{transfer.socket, transfer.sends}].push_back(transfer);
        std::deque<std::thread> threads;
        for (const auto& line : lines) {
            threads.emplace_back([&line] {
                for (const Transfer& t : line.second) {
                    t.sends ? send(t.socket, t.bytes, t.size, MSG_NOSIGNAL) : recv(t.socket, t.bytes, t.size, MSG_WAITALL);
                    if (!t.sends) t.bytes[0] ^= has_fault("nccl");
                }
            });
        }
        for (std::thread& thread : threads) thread.join();
    });
}

int ncclCommGetAsyncError(int*, int* error) { return *error = SUCCESS; }

int ncclCommAbort(int* communicator) {
    for (int peer = 0; peer < 3; peer++) close(communicator[peer]);
    return delete[] communicator, SUCCESS;
}
}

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
//   EMULATED_COUNTS  a path. Each stream that scans a chunk adds a line to it: its launches, its
//                    copies and wipes, and the bytes that all those moved

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <string_view>
#include <thread>
#include <tuple>

#include "threads.hpp"

#include "meter.hpp"

#include "../kernels/common.cu"
#include "../kernels/prf.cu"
#include "../kernels/scan.cu"
#include "../kernels/seal.cu"
#include "../kernels/threshold.cu"

namespace {

constexpr int SUCCESS = 0, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_FOUND = 500, NCCL_SYSTEM_ERROR = 2;

using Word = unsigned long long;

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
std::mutex& memory_lock = *new std::mutex;
// Held by whatever reads or writes a card's memory.
std::mutex& work_lock = *new std::mutex;
auto& allocations = *new std::map<Word, Allocation>;
size_t used[64];
// A context is its card's number plus one.
thread_local Word context;

struct Stream {
    Word card = context;
    std::mutex lock;
    std::deque<std::function<void()>> work;
    bool scans = false;
    size_t launches = 0, transfers = 0, bytes_moved = 0;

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

Pages pages_of(Word address, size_t bytes) {
    return {reinterpret_cast<char*>(address + bytes - whole_pages(bytes)), whole_pages(bytes)};
}

std::vector<Pages> all_pages() {
    const std::lock_guard guard(memory_lock);
    std::vector<Pages> pages;
    for (const auto& [address, allocation] : allocations) pages.push_back(pages_of(address, allocation.bytes));
    return pages;
}

void release(Word address) {
    const std::scoped_lock guard(work_lock, memory_lock);
    const Allocation freed = allocations.at(address);
    char* bytes = reinterpret_cast<char*>(address);
    if (std::any_of(bytes, bytes + freed.bytes, [](char byte) { return byte; })) fault("memory was freed unwiped");
    const Pages pages = pages_of(address, freed.bytes);
    munmap(pages.data(), pages.size() + PAGE);
    used[freed.card] -= freed.bytes;
    allocations.erase(address);
}

void check_card(Word parameter) {
    const std::lock_guard guard(memory_lock);
    auto found = allocations.upper_bound(parameter);
    if (found-- == allocations.begin() || parameter >= found->first + found->second.bytes) return;
    if (found->second.card != context) fault("a kernel was given another card's memory");
}

// Gives a kernel its arguments, from the bytes of a launch.
using Binder = std::function<std::function<void()>(std::span<const char>)>;

template <typename... Parameters>
Binder binder(void (*kernel)(Parameters...)) {
    return [kernel](std::span<const char> bytes) {
        if (bytes.size() != (sizeof(Parameters) + ...)) fault("a kernel was given the wrong parameters");
        std::tuple<Parameters...> arguments;
        const auto take = [&](auto& argument) {
            std::memcpy(&argument, bytes.data(), sizeof argument);
            bytes = bytes.subspan(sizeof argument);
        };
        std::apply([&](auto&... each) { (take(each), ...); }, arguments);
        return [=] { std::apply(kernel, arguments); };
    };
}

#define NAMED(kernel) {#kernel, binder(kernel)}
using Kernels = std::map<std::string_view, Binder>;
const Kernels& KERNELS = *new Kernels{
    NAMED(uniform), NAMED(below),      NAMED(prepare), NAMED(place_sums), NAMED(invert),     NAMED(sums),
    NAMED(narrow),  NAMED(widen),      NAMED(above),   NAMED(complement), NAMED(either),     NAMED(add_residues),
    NAMED(planes),  NAMED(pick_lines), NAMED(chacha),  NAMED(poly_parts), NAMED(poly_tag),   NAMED(fractions),
};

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

int cuModuleGetFunction(const Kernels::value_type** kernel, Word, const char* name) {
    const auto found = KERNELS.find(name);
    if (found == KERNELS.end()) return NOT_FOUND;
    return *kernel = &*found, SUCCESS;
}

int cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream, SUCCESS; }
int cuStreamSynchronize(Stream* stream) { return stream->finish(); }
int cuStreamQuery(Stream* stream) { return stream->finish(); }

int cuStreamDestroy_v2(Stream* stream) {
    stream->finish();
    if (const char* path = std::getenv("EMULATED_COUNTS"); path && stream->scans) {
        std::ofstream(path, std::ios::app) << stream->launches << ' ' << stream->transfers << ' ' << stream->bytes_moved << '\n';
    }
    return delete stream, SUCCESS;
}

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
    const auto wipe = [=] {
        const std::lock_guard guard(work_lock);
        std::memset(target, byte, bytes);
        stream->transfers++;
        stream->bytes_moved += bytes;
    };
    return stream->later(wipe, true);
}

int cuMemcpyDtoDAsync_v2(void* target, const void* source, size_t bytes, Stream* stream) {
    return stream->later([=] {
        const std::lock_guard guard(work_lock);
        std::memcpy(target, source, bytes);
        stream->transfers++;
        stream->bytes_moved += bytes;
    });
}

[[gnu::alias("cuMemcpyDtoDAsync_v2")]] int cuMemcpyHtoDAsync_v2(void*, const void*, size_t, Stream*);
[[gnu::alias("cuMemcpyDtoDAsync_v2")]] int cuMemcpyDtoHAsync_v2(void*, const void*, size_t, Stream*);

// veilmatch gives the parameters as one buffer, in `extra`.
int cuLaunchKernel(const Kernels::value_type* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                   unsigned, unsigned, Stream* stream, void*, void** extra) {
    const auto& [name, bind] = *kernel;
    if (threads != THREADS) fault("a block has the wrong size");
    if (name == "uniform" && has_fault("kernel")) return SUCCESS;
    const size_t size = *static_cast<size_t*>(extra[3]);
    const std::span words(static_cast<const Word*>(extra[1]), size / sizeof(Word));
    for (const Word word : words) check_card(word);
    const Launch launch = {bind({static_cast<const char*>(extra[1]), size}), blocks};
    u32** tiles = name == "place_sums" ? reinterpret_cast<u32**>(words[4]) : nullptr;
    return stream->later([=] {
        const std::lock_guard guard(work_lock);
        const char* flip = std::getenv("EMULATED_FLIP");
        if (tiles && flip && unlink(flip) == 0) tiles[0][1000] ^= 1 << 20;
        stream->scans |= tiles != nullptr;
        stream->launches++;
        if (!std::getenv("EMULATED_COUNTS")) return run(launch);
        stream->bytes_moved += bytes_touched(all_pages(), [&] { run(launch); });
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

// Measures how much of a card's memory a launch touches. Every page is locked beforehand, and the
// fault at its first use unlocks and counts it.

#include <signal.h>
#include <sys/mman.h>

#include <functional>
#include <span>
#include <vector>

constexpr size_t PAGE = 4096;

using Pages = std::span<char>;

static const std::vector<Pages>* locked;
static size_t pages_touched;

static void on_fault(int, siginfo_t* fault_info, void*) {
    char* address = static_cast<char*>(fault_info->si_addr);
    for (const Pages pages : *locked) {
        if (address < pages.data() || address >= pages.data() + pages.size()) continue;
        mprotect(pages.data() + (address - pages.data()) / PAGE * PAGE, PAGE, PROT_READ | PROT_WRITE);
        pages_touched++;
        return;
    }
    fault("a kernel went outside its memory");
}

// Nothing else may use `memory` meanwhile.
static size_t bytes_touched(const std::vector<Pages>& memory, const std::function<void()>& work) {
    struct sigaction ours = {}, theirs;
    ours.sa_sigaction = on_fault;
    ours.sa_flags = SA_SIGINFO;
    locked = &memory;
    pages_touched = 0;
    sigaction(SIGSEGV, &ours, &theirs);
    for (const Pages pages : memory) mprotect(pages.data(), pages.size(), PROT_NONE);
    work();
    for (const Pages pages : memory) mprotect(pages.data(), pages.size(), PROT_READ | PROT_WRITE);
    sigaction(SIGSEGV, &theirs, nullptr);
    return pages_touched * PAGE;
}

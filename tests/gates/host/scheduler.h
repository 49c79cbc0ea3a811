// What kernels built for the host share with the scheduler.
#pragma once
#include <cstddef>
#include <cstdint>

namespace emu {

struct Index {
    unsigned x;
};

struct Copy {
    void* to;
    const void* from;
    int group;
};

constexpr int MOST_COPIES = 256, EXCHANGE_BYTES = 32;
// A plausible number in every float type. NaN would send a row to the float64 recheck, which hides the fault.
constexpr unsigned char SHARED_POISON = 0x3c;

struct Thread {
    Index thread, block, block_size, grid_size;
    unsigned char (*exchange)[32][EXCHANGE_BYTES];  // the warp's two mailboxes, used in turn
    int turn;
    Copy copies[MOST_COPIES];
    int copy_count, groups;
};

extern thread_local Thread* self __attribute__((tls_model("initial-exec")));

// Each blocks until its whole warp or block has arrived at the same source line.
void meet_warp(int line);
int meet_block(int line, int vote);
[[noreturn]] void fail(const char* what, int line);

struct Kernel {
    void (*call)(void** arguments);
    void (*enter_block)(int shared_bytes);
    bool (*leave_block)(int shared_bytes);
};

}  // namespace emu

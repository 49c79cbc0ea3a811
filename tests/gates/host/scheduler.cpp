// Runs each CUDA thread as a fiber, and keeps device memory between guard zones.
//
// Blocks run in shuffled order on two OS threads. In a block, one warp at a time runs as far as it can, and
// warps and lanes take their turns in shuffled order, so a missing barrier reads stale or poisoned memory.
// In a kernel built to be preempted, a thread also gives way before each store and atomic.
#include "scheduler.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace emu {

thread_local Thread* self;

namespace {

constexpr size_t STACK_BYTES = 64 << 10, GUARD_BYTES = 512;
constexpr unsigned char POISON = 0xff, GUARD = 0xfb;  // as floats, NaN and huge; as integers, negative

enum State { READY, AT_WARP, AT_BLOCK, OVER, FAILED };

struct Fiber {
    Thread thread;
    jmp_buf resume;
    std::unique_ptr<char[]> stack{new char[STACK_BYTES]};
    State state;
    int line, vote;
    bool started = false;
};

// Fibers outlive launches: making one takes a system call, and switching does not.
struct Worker {
    std::vector<std::unique_ptr<Fiber>> fibers;
    unsigned char exchange[32][2][32][EXCHANGE_BYTES];
    jmp_buf scheduler;
    Fiber* running = nullptr;
    const Kernel* kernel;
    void** arguments;
    int votes;
    std::string error;
};

Worker workers[2];
thread_local Worker* worker;
std::mutex launching, allocating;
std::map<unsigned char*, size_t> allocations;

void pause(State state, int line) {
    Fiber* fiber = worker->running;
    fiber->state = state, fiber->line = line;
    if (!_setjmp(fiber->resume)) _longjmp(worker->scheduler, 1);
}

void fiber_main() {
    for (;;) {
        worker->kernel->call(worker->arguments);
        pause(OVER, 0);
    }
}

void resume(Fiber* fiber) {
    worker->running = fiber, self = &fiber->thread;
    if (_setjmp(worker->scheduler)) {
        worker->running = nullptr;
        return;
    }
    if (fiber->started) _longjmp(fiber->resume, 1);
    fiber->started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber->stack.get(), 0, STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

bool together(const std::unique_ptr<Fiber>* fibers, int count, const char* group) {
    for (int i = 1; i < count && worker->error.empty(); ++i)
        if (fibers[i]->state != fibers[0]->state || fibers[i]->line != fibers[0]->line)
            worker->error = std::string("a ") + group + " diverged: lines " + std::to_string(fibers[0]->line) + " and " +
                            std::to_string(fibers[i]->line) + " (0 is the end)";
    return worker->error.empty();
}

// Gives way to the block's other threads, unless `address` is private to this one.
void preempt(const char* address) {
    if (!worker || !worker->running) return;
    const char* stack = worker->running->stack.get();
    if (address < stack || address >= stack + STACK_BYTES) pause(READY, 0);
}

// Runs a warp up to the block's next barrier. False if a lane was preempted on the way, and needs another turn.
bool run_warp(const std::unique_ptr<Fiber>* lanes, std::minstd_rand& random) {
    for (;;) {
        const unsigned first = random(), step = random() | 1;
        bool preempted = false;
        for (unsigned i = 0; i < 32 && worker->error.empty(); ++i) {
            Fiber* lane = lanes[(first + i * step) % 32].get();
            if (lane->state == READY) resume(lane);
            preempted |= lane->state == READY;
        }
        if (preempted && worker->error.empty()) return false;
        if (!together(lanes, 32, "warp") || lanes[0]->state != AT_WARP) return true;
        for (int i = 0; i < 32; ++i) lanes[i]->state = READY;
    }
}

bool run_block(unsigned block, unsigned grid, unsigned threads, std::minstd_rand& random) {
    auto& fibers = worker->fibers;
    while (fibers.size() < threads) fibers.push_back(std::make_unique<Fiber>());
    for (unsigned i = 0; i < threads; ++i) {
        Thread& thread = fibers[i]->thread;
        thread.thread = {i}, thread.block = {block}, thread.block_size = {threads}, thread.grid_size = {grid};
        thread.exchange = worker->exchange[i / 32];
        thread.turn = thread.copy_count = thread.groups = 0;
    }
    std::vector<int> warps(threads / 32);
    std::iota(warps.begin(), warps.end(), 0);
    do {
        for (unsigned i = 0; i < threads; ++i) fibers[i]->state = READY;
        for (auto unfinished = warps.end(); unfinished != warps.begin();) {
            std::shuffle(warps.begin(), unfinished, random);
            unfinished = std::partition(warps.begin(), unfinished, [&](int warp) { return !run_warp(&fibers[warp * 32], random); });
        }
        if (!worker->error.empty()) return false;
        if (!together(fibers.data(), threads, "block")) return false;
        worker->votes = std::any_of(fibers.begin(), fibers.begin() + threads, [](auto& fiber) { return fiber->vote; });
    } while (fibers[0]->state == AT_BLOCK);
    return true;
}

}  // namespace

void meet_warp(int line) { pause(AT_WARP, line); }

int meet_block(int line, int vote) {
    worker->running->vote = vote;
    pause(AT_BLOCK, line);
    return worker->votes;
}

void fail(const char* what, int line) {
    worker->error = std::string(what) + " at line " + std::to_string(line);
    pause(FAILED, line);
    std::abort();  // a failed fiber is never resumed
}

}  // namespace emu

using namespace emu;

extern "C" {

// Runs the blocks from `skipped` on. Null if all went well, or else what went wrong.
const char* launch(const Kernel* kernel, unsigned grid, unsigned skipped, unsigned threads, int shared_bytes, void** arguments,
                   unsigned seed) {
    static thread_local std::string error;
    std::lock_guard<std::mutex> one_at_a_time(launching);
    std::vector<unsigned> blocks(grid - skipped);
    std::iota(blocks.begin(), blocks.end(), skipped);
    std::shuffle(blocks.begin(), blocks.end(), std::minstd_rand(seed + 1));
    // Each worker keeps to its own fibers. They hold no thread-local address between launches.
    std::atomic<unsigned> next{0};
    const auto work = [&](int number) {
        worker = workers + number, worker->kernel = kernel, worker->arguments = arguments;
        for (unsigned i; worker->error.empty() && (i = next++) < blocks.size();) {
            std::minstd_rand random(seed * 7919 + i + 1);
            kernel->enter_block(shared_bytes);
            if (run_block(blocks[i], grid, threads, random) && !kernel->leave_block(shared_bytes))
                worker->error = "wrote past its dynamic shared memory";
        }
    };
    std::thread second;
    if (blocks.size() >= 16) second = std::thread(work, 1);
    work(0);
    if (second.joinable()) second.join();

    error.clear();
    for (Worker& each : workers)
        if (!each.error.empty()) error = each.error, each.error.clear(), each.fibers.clear();
    std::lock_guard<std::mutex> lock(allocating);
    static const std::vector<unsigned char> intact(GUARD_BYTES, GUARD);
    for (auto [start, bytes] : allocations)
        for (unsigned char* guard : {start - GUARD_BYTES, start + bytes})
            if (std::memcmp(guard, intact.data(), GUARD_BYTES)) {
                error = "wrote outside an array of " + std::to_string(bytes) + " bytes";
                std::memset(guard, GUARD, GUARD_BYTES);
            }
    return error.empty() ? nullptr : error.c_str();
}

// Whether this thread, and those that it starts, take subnormal values for zero.
void flush_subnormals(int on) {
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(on ? __builtin_ia32_stmxcsr() | 0x8040 : __builtin_ia32_stmxcsr() & ~0x8040);
#else
    __builtin_aarch64_set_fpcr(on ? __builtin_aarch64_get_fpcr() | 1 << 24 : __builtin_aarch64_get_fpcr() & ~(1 << 24));
#endif
}

void* allocate(size_t bytes) {
    auto* start = (unsigned char*)std::aligned_alloc(256, (bytes + 2 * GUARD_BYTES + 255) / 256 * 256) + GUARD_BYTES;
    std::memset(start - GUARD_BYTES, GUARD, GUARD_BYTES);
    std::memset(start, POISON, bytes);
    std::memset(start + bytes, GUARD, GUARD_BYTES);
    std::lock_guard<std::mutex> lock(allocating);
    allocations[start] = bytes;
    return start;
}

void release(unsigned char* start) {
    std::lock_guard<std::mutex> lock(allocating);
    std::memset(start, POISON, allocations[start]);
    allocations.erase(start);
    std::free(start - GUARD_BYTES);
}

// Kernels are built with -fsanitize, whose checks call these. Each report starts with its source location.
struct Location {
    const char* file;
    unsigned line;
};
void __ubsan_handle_out_of_bounds(Location* at) { fail("index out of bounds", at->line); }
void __ubsan_handle_type_mismatch_v1(Location* at) { fail("misaligned access", at->line); }
void __ubsan_handle_add_overflow(Location* at) { fail("integer overflow", at->line); }
void __ubsan_handle_sub_overflow(Location* at) { fail("integer overflow", at->line); }
void __ubsan_handle_mul_overflow(Location* at) { fail("integer overflow", at->line); }
void __ubsan_handle_negate_overflow(Location* at) { fail("integer overflow", at->line); }
void __ubsan_handle_divrem_overflow(Location* at) { fail("integer overflow", at->line); }

// A kernel built with -fsanitize=kernel-address calls these before each store and atomic.
void __asan_store1_noabort(const char* address) { preempt(address); }
void __asan_store2_noabort(const char* address) { preempt(address); }
void __asan_store4_noabort(const char* address) { preempt(address); }
void __asan_store8_noabort(const char* address) { preempt(address); }
void __asan_store16_noabort(const char* address) { preempt(address); }
void __asan_storeN_noabort(const char* address, size_t) { preempt(address); }
void __asan_handle_no_return() {}
}

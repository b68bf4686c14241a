#include "pool.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

namespace ideep {
namespace {

constexpr std::size_t kMiB = 1 << 20, kPage = 4096, kLargest = std::size_t{1} << 47;

struct Block;

// A place in a circular list. One that links to itself is an empty list.
struct Link {
    Link *older = this, *newer = this;
    Block* block = nullptr;

    void append(Link& link) {
        link.older = older;
        link.newer = this;
        older = older->newer = &link;
    }
    void unlink() {
        older->newer = newer;
        newer->older = older;
    }
};

// The header in front of the memory that is handed out.
struct alignas(64) Block {
    std::size_t capacity, used;
    Link by_age, by_size;
};

// Capacities step by an eighth of a power of two, so that similar sizes share blocks.
struct SizeClass {
    std::size_t capacity, index;
};

SizeClass class_of(std::size_t bytes) {
    const std::size_t last = std::max(bytes, kPage) - 1;
    const std::size_t shift = 60 - __builtin_clzll(last), steps = last >> shift;
    return {(steps + 1) << shift, 8 * shift + steps % 8};
}

Link idle_by_age, idle_by_size[8 * 48];
std::size_t live = 0, peak = 0, idle = 0, limit = 1024 * kMiB;

Block* withdraw(Block* block) {
    block->by_age.unlink();
    block->by_size.unlink();
    idle -= block->capacity;
    return block;
}

void shrink_to(std::size_t bytes) {
    while (idle > bytes) std::free(withdraw(idle_by_age.newer->block));
}

Block* fresh_block(std::size_t capacity) {
    // Idle blocks of the wrong sizes may raise the process's peak by a quarter at most.
    const std::size_t needed = live + capacity, most = std::max(peak, needed);
    shrink_to(most + most / 4 + 16 * kMiB - needed);
    void* memory = std::aligned_alloc(alignof(Block), sizeof(Block) + capacity);
    if (!memory) {
        shrink_to(0);
        memory = std::aligned_alloc(alignof(Block), sizeof(Block) + capacity);
        if (!memory) return nullptr;
    }
#ifdef MADV_HUGEPAGE
    if (capacity >= 4 * kMiB) {
        const auto first_page = (reinterpret_cast<std::uintptr_t>(memory) | (kPage - 1)) + 1;
        madvise(reinterpret_cast<void*>(first_page), capacity - kPage, MADV_HUGEPAGE);
    }
#endif
    Block* block = new (memory) Block{capacity, 0, {}, {}};
    return block->by_age.block = block->by_size.block = block;
}

void* take(void*, std::size_t bytes) {
    if (bytes > kLargest) return nullptr;
    const auto [capacity, index] = class_of(bytes);
    Block* const warmest = idle_by_size[index].older->block;
    Block* const block = warmest ? withdraw(warmest) : fresh_block(capacity);
    if (!block) return nullptr;
    block->used = bytes;
    live += capacity;
    peak = std::max(peak, live);
    ASAN_POISON_MEMORY_REGION(block + 1, capacity);
    ASAN_UNPOISON_MEMORY_REGION(block + 1, bytes);
    return block + 1;
}

void give(void*, void* memory, std::size_t) {
    if (!memory) return;
    Block* const block = static_cast<Block*>(memory) - 1;
    live -= block->capacity;
    if (block->capacity > limit) return std::free(block);
    ASAN_POISON_MEMORY_REGION(memory, block->capacity);
    idle += block->capacity;
    idle_by_age.append(block->by_age);
    idle_by_size[class_of(block->capacity).index].append(block->by_size);
    shrink_to(limit);
}

void* take_zeros(void*, std::size_t count, std::size_t size) {
    void* const memory = size && count > kLargest / size ? nullptr : take(nullptr, count * size);
    return memory ? std::memset(memory, 0, count * size) : nullptr;
}

void* resize(void*, void* memory, std::size_t bytes) {
    void* const moved = take(nullptr, bytes);
    if (moved && memory) {
        std::memcpy(moved, memory, std::min(bytes, (static_cast<Block*>(memory) - 1)->used));
        give(nullptr, memory, 0);
    }
    return moved;
}

PyDataMem_Handler handler = {"kusari_ideep", 1, {nullptr, take, take_zeros, resize, give}};

}  // namespace

PoolUsage pool_usage() { return {live, idle, limit}; }

void set_pool_limit(std::size_t bytes) { shrink_to(limit = bytes); }

void empty_pool() {
    shrink_to(0);
    peak = live;
}

PooledArrays::PooledArrays() {
    static PyObject* const capsule =
        Ref::steal(PyCapsule_New(&handler, "mem_handler", nullptr)).release();
    previous_ = Ref::steal(PyDataMem_SetHandler(capsule));
}

PooledArrays::~PooledArrays() {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyDataMem_SetHandler(previous_.get()));
    PyErr_Restore(type, value, traceback);
}

Scratch::Scratch(std::size_t bytes) : block_(bytes ? take(nullptr, bytes) : nullptr) {
    if (bytes && !block_) throw std::bad_alloc();
}

Scratch::~Scratch() { give(nullptr, block_, 0); }

}  // namespace ideep

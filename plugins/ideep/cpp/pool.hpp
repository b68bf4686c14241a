// Reuses large blocks of memory, whose fresh pages would cost more than the arithmetic on them.
// The GIL guards the pool, which also keeps it consistent across a fork.
#pragma once

#include "python.hpp"

namespace ideep {

struct PoolUsage {
    std::size_t live, idle, limit;
};

PoolUsage pool_usage();
void set_pool_limit(std::size_t bytes);
void empty_pool();

// While one exists, NumPy takes this thread's new arrays from the pool. They own their memory.
class PooledArrays {
public:
    PooledArrays();
    ~PooledArrays();

private:
    Ref previous_;
};

// Uninitialized working memory, aligned to a cache line.
class Scratch {
public:
    explicit Scratch(std::size_t bytes);
    Scratch(const Scratch&) = delete;
    ~Scratch();

    template <class T = float>
    T* data() const {
        return static_cast<T*>(block_);
    }

private:
    void* block_;
};

}  // namespace ideep

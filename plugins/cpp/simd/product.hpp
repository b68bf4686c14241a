// The description of a matrix product, and of its parts.
#pragma once

#include <cstdint>

// Always inlined: the linker would keep one copy of a function, which might be the AVX-512 one.
#define INLINE inline __attribute__((always_inline))

namespace kusari {

using Index = std::int64_t;

struct Matrix {
    const float* data;
    Index row, column;  // strides

    INLINE Matrix from(Index i, Index j) const {
        return {data + i * row + j * column, row, column};
    }
    INLINE Matrix transposed() const { return {data, column, row}; }
};

// c = a @ b + start, for a (m, k) and b (k, n). The rows of c and of `start` are contiguous.
// `start` is null, or c itself, or a bias with a row stride of zero.
struct Product {
    Index m, n, k;
    Matrix a, b;
    float* c;
    Index c_row;
    const float* start = nullptr;
    Index start_row = 0;

    INLINE Product added_to_c() const { return {m, n, k, a, b, c, c_row, c, c_row}; }
    INLINE Product rows(Index i, Index count) const {
        const float* const first = start ? start + i * start_row : nullptr;
        return {count, n, k, a.from(i, 0), b, c + i * c_row, c_row, first, start_row};
    }
    INLINE Product columns(Index j, Index count) const {
        return {m, count, k, a, b.from(0, j), c + j, c_row, start ? start + j : nullptr, start_row};
    }
    // So many terms of each sum, added to those before them.
    INLINE Product terms(Index l, Index count) const {
        const Product part{m, n, count, a.from(0, l), b.from(l, 0), c, c_row, start, start_row};
        return l ? part.added_to_c() : part;
    }
};

// The floats of working memory that one thread needs for any product.
constexpr Index kProductWorkspace = 96 << 10;
// With up to so many rows of a, b is read where it lies.
constexpr Index kFewRows = 48;

}  // namespace kusari

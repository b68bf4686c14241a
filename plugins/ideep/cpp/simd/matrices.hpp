// Strided copies, and products of matrices that fit the cache.
#pragma once

#include "simd/vector.hpp"

namespace ideep {
namespace {

// One square of at most kLanes by kLanes, from contiguous columns to contiguous rows.
INLINE void transpose_square(Part rows, Part columns, const float* x, Index column, float* y,
                             Index row) {
    Vec lines[kLanes];
#pragma GCC unroll 16
    for (int j = 0; j < kLanes; ++j)
        lines[j] = j < columns.count ? rows.load(x + j * column) : Vec{};
#pragma GCC unroll 4
    for (int n = kLanes; n > 1; n /= 2) {
        Vec zipped[kLanes];
#pragma GCC unroll 8
        for (int j = 0; j < kLanes / 2; ++j) {
            zipped[2 * j] = zip_low(lines[j], lines[j + kLanes / 2]);
            zipped[2 * j + 1] = zip_high(lines[j], lines[j + kLanes / 2]);
        }
#pragma GCC unroll 16
        for (int j = 0; j < kLanes; ++j) lines[j] = zipped[j];
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
        if (i < rows.count) columns.store(y + i * row, lines[i]);
    }
}

void gather(Index rows, Index columns, const float* x, Index row, Index column, float* y) {
    if (row == 1 && column > 1 && rows >= kLanes / 2) {
        for (Index i = 0; i < rows; i += kLanes) {
            for (Index j = 0; j < columns; j += kLanes) {
                transpose_square({least(kLanes, rows - i)}, {least(kLanes, columns - j)},
                                 x + i + j * column, column, y + i * columns + j, columns);
            }
        }
        return;
    }
    for (Index i = 0; i < rows; ++i, x += row, y += columns) {
        if (column == 1) {
            sweep(columns, [&](Index j, auto lanes) { lanes.store(y + j, lanes.load(x + j)); });
        } else if (column == 0) {
            sweep(columns, [&, v = splat(*x)](Index j, auto lanes) { lanes.store(y + j, v); });
        } else {
            for (Index j = 0; j < columns; ++j) y[j] = x[j * column];
        }
    }
}

// Rows by Width vectors of the result, held in registers.
template <int Rows, int Width, class Lanes>
INLINE void product_tile(const Product& p, Index i, Index j, Lanes lanes) {
    Vec sums[Rows][Width];
#pragma GCC unroll 4
    for (int w = 0; w < Width; ++w) {
        const Vec start = p.bias ? lanes.load(p.bias + j + w * kLanes) : Vec{};
#pragma GCC unroll 6
        for (int r = 0; r < Rows; ++r) sums[r][w] = start;
    }
    const float *a = p.a + i * p.a_row, *b = p.b + j;
    for (Index left = p.k; left > 0; --left, a += p.a_column, b += p.b_row) {
        Vec line[Width];
#pragma GCC unroll 4
        for (int w = 0; w < Width; ++w) line[w] = lanes.load(b + w * kLanes);
#pragma GCC unroll 6
        for (int r = 0; r < Rows; ++r) {
            const Vec factor = splat(a[r * p.a_row]);
#pragma GCC unroll 4
            for (int w = 0; w < Width; ++w) sums[r][w] += factor * line[w];
        }
    }
    float* const c = p.c + i * p.n + j;
    const Index n = p.n;
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
        for (int w = 0; w < Width; ++w) lanes.store(c + r * n + w * kLanes, sums[r][w]);
    }
}

template <int Width, class Lanes>
void product_panel(const Product& p, Index j, Lanes lanes) {
    Index i = 0;
    for (; i + 6 <= p.m; i += 6) product_tile<6, Width>(p, i, j, lanes);
    for (; i + 2 <= p.m; i += 2) product_tile<2, Width>(p, i, j, lanes);
    if (i < p.m) product_tile<1, Width>(p, i, j, lanes);
}

void product(const Product& p) {
    Index j = 0;
    if constexpr (kLanes == 16) {  // only AVX-512 has the registers for this
        for (; j + 4 * kLanes <= p.n; j += 4 * kLanes) product_panel<4>(p, j, Whole{});
    }
    for (; j + 2 * kLanes <= p.n; j += 2 * kLanes) product_panel<2>(p, j, Whole{});
    for (; j < p.n; j += kLanes) product_panel<1>(p, j, Part{least(kLanes, p.n - j)});
}

void fill_matrices(Loops& table) {
    table.gather = gather;
    table.product = product;
}

}  // namespace
}  // namespace ideep

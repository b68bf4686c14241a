// Contiguous inner loops for every dtype. They are compiled once for each instruction set, and
// trust their arguments.
//
// Only casts know bool, float16 and bfloat16: all else computes on those as uint8 and float32.
#pragma once

#include "value.hpp"

namespace kusari {

// y[i] = f(x[0][i], x[1][i], ...). y may be one of the operands.
using Loop = void (*)(Index n, const void* const* x, void* y);
// *y = f(x[0], ..., x[n - 1]), for n of 1 or more.
using Fold = void (*)(Index n, const void* x, void* y);

// One for each dtype, or null.
template <class Function>
using ByType = Function[kDTypes];

struct TypedLoops {
    ByType<Loop> cast[kDTypes];  // [from][to]
    ByType<Loop> add, sub, mul, div, maximum, minimum;
    ByType<Loop> equal, not_equal, less, less_equal, isfinite;  // these give bool
    ByType<Loop> neg, abs, sign, sqrt, floor;
    ByType<Loop> where;  // the first operand is bool
    ByType<Fold> sum, max, min;
    ByType<Fold> argmax, argmin;  // these give int64
};

// For the instruction set that loops() has chosen.
const TypedLoops& typed_loops();

void fill_typed_baseline(TypedLoops&);
void fill_typed_avx2(TypedLoops&);
void fill_typed_avx512(TypedLoops&);

}  // namespace kusari

// Everything here is local to the file: the linker must not take one instruction set's copy of an
// inline function for another's.
#include "typed_loops.hpp"

#include <type_traits>

namespace kusari {
namespace {

using Byte = std::uint8_t;
enum class Bool : Byte {};
enum class Half : std::uint16_t {};

template <class To, class From>
To bits_as(From from) {
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

float widen(Half half) {
    const std::uint32_t bits = std::uint16_t(half), magnitude = (bits & 0x7fff) << 13;
    const std::uint32_t normal = magnitude + (magnitude >= 0x0f800000 ? 224u << 23 : 112u << 23);
    const auto subnormal = bits_as<std::uint32_t>(float(int(bits & 0x3ff)) * 0x1p-24f);
    return bits_as<float>((magnitude < 0x00800000 ? subnormal : normal) | (bits & 0x8000) << 16);
}

// To the nearest, with ties to even.
Half narrow(float x) {
    const std::uint32_t bits = bits_as<std::uint32_t>(x), magnitude = bits & 0x7fffffff;
    const std::uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Beside 0.5, the last place of a float is the step between subnormal halves.
    const auto subnormal = bits_as<std::uint32_t>(bits_as<float>(magnitude) + 0.5f) - 0x3f000000;
    const std::uint32_t beyond = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    const std::uint32_t finite = magnitude < 113u << 23 ? subnormal : normal;
    return Half((magnitude >= 143u << 23 ? beyond : finite) | (bits >> 16 & 0x8000));
}

// An inexact float in between is made odd, so that it cannot pass for a tie.
Half narrow(double x) {
    const float near = x;
    auto bits = bits_as<std::uint32_t>(near);
    if (near != x && x == x) bits = (bits - (__builtin_fabs(near) > __builtin_fabs(x))) | 1;
    return narrow(bits_as<float>(bits));
}

template <class To, class From>
To converted(From x) {
    if constexpr (std::is_same_v<From, Bool>) {
        return converted<To>(Byte(Byte(x) != 0));
    } else if constexpr (std::is_same_v<From, To>) {
        return x;
    } else if constexpr (std::is_same_v<From, Half>) {
        return converted<To>(widen(x));
    } else if constexpr (std::is_same_v<From, BFloat16>) {
        return converted<To>(bits_as<float>(std::uint32_t(x) << 16));
    } else if constexpr (std::is_same_v<To, BFloat16>) {
        return rounded(float(x));  // through float32, as ml_dtypes does
    } else if constexpr (std::is_same_v<To, Half>) {
        return narrow(std::conditional_t<std::is_same_v<From, double>, double, float>(x));
    } else if constexpr (std::is_same_v<To, Bool>) {
        return Bool(x != 0);
    } else if constexpr (std::is_floating_point_v<From> && sizeof(To) < 4) {
        return To(std::int32_t(x));
    } else {
        return To(x);
    }
}

template <class T, class Y, Y (*f)(T)>
void unary(Index n, const void* const* x, void* result) {
    const T* const a = static_cast<const T*>(x[0]);
    Y* const y = static_cast<Y*>(result);
#pragma GCC ivdep
    for (Index i = 0; i < n; ++i) y[i] = f(a[i]);
}

template <class T, class Y, Y (*f)(T, T)>
void binary(Index n, const void* const* x, void* result) {
    const T *const a = static_cast<const T*>(x[0]), *const b = static_cast<const T*>(x[1]);
    Y* const y = static_cast<Y*>(result);
#pragma GCC ivdep
    for (Index i = 0; i < n; ++i) y[i] = f(a[i], b[i]);
}

template <class T>
void choose(Index n, const void* const* x, void* result) {
    const Byte* const condition = static_cast<const Byte*>(x[0]);
    const T *const a = static_cast<const T*>(x[1]), *const b = static_cast<const T*>(x[2]);
    T* const y = static_cast<T*>(result);
#pragma GCC ivdep
    for (Index i = 0; i < n; ++i) {
        const T first = a[i], second = b[i];
        y[i] = condition[i] ? first : second;
    }
}

template <class T, class Total, Total (*f)(Total, Total)>
void fold(Index n, const void* elements, void* result) {
    constexpr Index kLanes = 128 / sizeof(Total);
    const T* const x = static_cast<const T*>(elements);
    Total total = x[0];
    Index i = 1;
    if (n > 2 * kLanes) {
        Total lanes[kLanes];
        for (Total& lane : lanes) lane = x[i++];
        for (; i + kLanes <= n; i += kLanes) {
#pragma GCC unroll 1
            for (Index lane = 0; lane < kLanes; ++lane) lanes[lane] = f(lanes[lane], x[i + lane]);
        }
#pragma GCC unroll 1
        for (Total lane : lanes) total = f(total, lane);
    }
    for (; i < n; ++i) total = f(total, x[i]);
    *static_cast<T*>(result) = total;
}

// The first NaN, if there is one.
template <class T, bool kLargest>
void extreme_position(Index n, const void* elements, void* result) {
    const T* const x = static_cast<const T*>(elements);
    T extreme = x[0];
    Index best = 0;
    for (Index i = 1; i < n && extreme == extreme; ++i) {
        if (!(kLargest ? x[i] <= extreme : x[i] >= extreme)) extreme = x[best = i];
    }
    *static_cast<Index*>(result) = best;
}

template <class T>
struct Math {
    static T add(T a, T b) { return a + b; }
    static T sub(T a, T b) { return a - b; }
    static T mul(T a, T b) { return a * b; }
    static T div(T a, T b) { return a / b; }
    static T maximum(T a, T b) { return (a > b) | (a != a) ? a : b; }
    static T minimum(T a, T b) { return (a < b) | (a != a) ? a : b; }
    static Byte equal(T a, T b) { return a == b; }
    static Byte not_equal(T a, T b) { return a != b; }
    static Byte less(T a, T b) { return a < b; }
    static Byte less_equal(T a, T b) { return a <= b; }
    static Byte isfinite(T x) { return x - x == 0; }
    static T neg(T x) { return -x; }
    static T abs(T x) { return x > T(0) ? x : T(0) - x; }
    static T sign(T x) { return x != x ? x : T(x > T(0)) - T(T(0) > x); }
    static T sqrt(T x) { return sizeof(T) == 4 ? __builtin_sqrtf(x) : __builtin_sqrt(x); }
    static T floor(T x) { return sizeof(T) == 4 ? __builtin_floorf(x) : __builtin_floor(x); }
};

template <class T>
void fill_arithmetic(TypedLoops& loops, DType dtype) {
    using M = Math<T>;
    using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    const int at = int(dtype);
    loops.add[at] = binary<T, T, M::add>;
    loops.sub[at] = binary<T, T, M::sub>;
    loops.mul[at] = binary<T, T, M::mul>;
    loops.maximum[at] = binary<T, T, M::maximum>;
    loops.minimum[at] = binary<T, T, M::minimum>;
    loops.equal[at] = binary<T, Byte, M::equal>;
    loops.not_equal[at] = binary<T, Byte, M::not_equal>;
    loops.less[at] = binary<T, Byte, M::less>;
    loops.less_equal[at] = binary<T, Byte, M::less_equal>;
    loops.neg[at] = unary<T, T, M::neg>;
    loops.abs[at] = unary<T, T, M::abs>;
    loops.sign[at] = unary<T, T, M::sign>;
    loops.where[at] = choose<T>;
    loops.sum[at] = fold<T, Total, Math<Total>::add>;
    loops.max[at] = fold<T, T, M::maximum>;
    loops.min[at] = fold<T, T, M::minimum>;
    loops.argmax[at] = extreme_position<T, true>;
    loops.argmin[at] = extreme_position<T, false>;
    if constexpr (std::is_floating_point_v<T>) {
        loops.div[at] = binary<T, T, M::div>;
        loops.isfinite[at] = unary<T, Byte, M::isfinite>;
        loops.sqrt[at] = unary<T, T, M::sqrt>;
        loops.floor[at] = unary<T, T, M::floor>;
    }
}

template <class From, class... To>
void fill_casts_from(Loop* row) {
    ((*row++ = unary<From, To, converted<To, From>>), ...);
}

template <class... Types>
void fill_casts(ByType<Loop>* rows) {
    (fill_casts_from<Types, Types...>(*rows++), ...);
}

}  // namespace

#define JOINED(prefix, isa) prefix##isa
#define FILL(isa) JOINED(fill_typed_, isa)

void FILL(ISA)(TypedLoops& loops) {
    using std::int8_t, std::int16_t, std::int32_t, std::int64_t;
    fill_casts<Bool, int8_t, int16_t, int32_t, int64_t, Byte, Half, float, double, BFloat16>(
        loops.cast);
    fill_arithmetic<int8_t>(loops, DType::kInt8);
    fill_arithmetic<int16_t>(loops, DType::kInt16);
    fill_arithmetic<int32_t>(loops, DType::kInt32);
    fill_arithmetic<int64_t>(loops, DType::kInt64);
    fill_arithmetic<Byte>(loops, DType::kUInt8);
    fill_arithmetic<float>(loops, DType::kFloat32);
    fill_arithmetic<double>(loops, DType::kFloat64);
}

}  // namespace kusari

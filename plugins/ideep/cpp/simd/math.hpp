// Transcendental functions on vectors, good to a few units in the last place. NaN stays NaN.
#pragma once

#include "simd/vector.hpp"

namespace ideep {
namespace {

constexpr std::int32_t kSignBit = INT32_MIN;

INLINE Vec magnitude(Vec x) { return (Vec)((Bits)x & ~kSignBit); }
INLINE Vec power_of_two(Bits n) { return (Vec)((n + 127) << 23); }

// exp(x) = 2 ** exponent * (1 + excess)
struct SplitExp {
    Bits exponent;
    Vec excess;
};

INLINE SplitExp split_exp(Vec x) {
    constexpr float rounder = 0x1.8p23f;  // adding it leaves a whole number in the low bits
    constexpr float ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
    const Vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    const Vec r = x - n * ln2_high - n * ln2_low;
    Vec series = r * (1.f / 5040) + 1.f / 720;
    series = (((series * r + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f;
    return {(Bits)shifted - (Bits)splat(rounder), series * (r * r) + r};
}

// Results that would be subnormal are zero: computing them takes a hundred times as long.
constexpr float kLowestExponent = -87.f;

// exp(x) for x <= 0.
INLINE Vec decay(Vec x) {
    const auto [exponent, excess] = split_exp(x < kLowestExponent ? Vec{} : x);
    return x < kLowestExponent ? Vec{} : (excess + 1.f) * power_of_two(exponent);
}

// exp(x) - 1 for x <= 0.
INLINE Vec decay_minus_one(Vec x) {
    const auto [exponent, excess] = split_exp(larger(splat(-20.f), x));
    const Vec scale = power_of_two(exponent);
    return scale * excess + (scale - 1.f);
}

INLINE Vec exp(Vec x) {
    const auto [exponent, excess] = split_exp(x < kLowestExponent ? Vec{} : smaller(splat(89), x));
    const Bits half = exponent >> 1;  // 2 ** 128 is no float
    const Vec y = (excess + 1.f) * power_of_two(half) * power_of_two(exponent - half);
    return x < kLowestExponent ? Vec{} : y;
}

INLINE Vec sigmoid(Vec x) {
    const Vec small = decay(-magnitude(x));
    return (x < 0.f ? small : splat(1)) / (small + 1.f);
}

INLINE Vec tanh(Vec x) {
    const Vec e = decay_minus_one(-2.f * magnitude(x));
    return (Vec)((Bits)magnitude(e / (e + 2.f)) | ((Bits)x & kSignBit));
}

struct Normal {
    Vec cdf, density;
};

// Abramowitz and Stegun's formula 7.1.26 for erfc, whose error is below 1.5e-7.
INLINE Normal standard_normal(Vec x) {
    const Vec bell = decay(-0.5f * x * x);
    const Vec t = 1.f / (magnitude(x) * (0.3275911f * 0.70710678f) + 1.f);
    const Vec series =
        (((1.061405429f * t - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t +
        0.254829592f;
    const Vec tail = 0.5f * t * series * bell;
    return {x < 0.f ? tail : 1.f - tail, bell * 0.39894228f};
}

}  // namespace
}  // namespace ideep

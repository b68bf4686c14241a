// Runs a contiguous inner loop over operands of any strides.
#pragma once

#include "tensor.hpp"

namespace ideep {

// y = loop(a, b). The operands broadcast to y, which is dense in `order`; b may be absent.
// `cost` is the loop's time for an element, in additions.
void traverse(MapLoop loop, Index cost, float parameter, const Tensor& a, const Tensor& b,
              const Tensor& y, const Dims& order);

Tensor copy_of(const Tensor& x, const Dims& order);

// `x` itself if it is dense in that order or absent, else a copy that is dense.
inline Tensor dense(Tensor x, const Dims& order) {
    return !x || x.is_dense(order) ? std::move(x) : copy_of(x, order);
}

inline Tensor dense(Tensor x) {
    const Dims order = c_order(x.ndim());
    return dense(std::move(x), order);
}

// These two are channels-last. An image has two or more axes.
inline Tensor dense_image(const Tensor& x) { return dense(x, channels_last(x.ndim())); }
inline Tensor empty_image(const Dims& shape) { return empty(shape, channels_last(shape.size())); }

}  // namespace ideep

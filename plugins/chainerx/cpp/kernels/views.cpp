// Kernels whose results are views.
#include "kernels/map.hpp"

namespace kusari {
namespace {

// The strides that show the elements of `x` in C order in another shape, if there are any.
bool reshaped_strides(const Geometry& x, const Dims& shape, Dims& strides) {
    strides = shape;
    int source = x.ndim();
    // The run of evenly spaced elements that is being cut up, from the innermost axis outward.
    Index step = 1, left = 1;
    for (int axis = shape.size(); axis--;) {
        const Index length = x.size ? shape[axis] : 1;
        while (left % length) {
            if (x.shape[--source] == 1) continue;
            if (left == 1) step = x.strides[source];
            if (x.strides[source] != step * left) return false;
            left *= x.shape[source];
        }
        strides[axis] = step;
        step *= std::max<Index>(shape[axis], 1);
        left /= length;
    }
    return true;
}

Value reshape(const Call& call) {
    Dims shape, strides;
    if (!call[0].is_array() || !read_dims(call[1], shape)) return hand_over();
    const Array& x = call[0].as_array();
    if (!is_addressable(shape, x.dtype) || shape.product() != x.size) return hand_over();
    if (reshaped_strides(x, shape, strides)) return new_view(call[0], 0, shape, strides);
    const Value copy = copy_as(call[0], x.dtype, c_order(x.ndim()));
    reshaped_strides(copy.as_array(), shape, strides);
    return new_view(copy, 0, shape, strides);
}

Value transpose(const Call& call) {
    Dims axes, shape, strides;
    if (!call[0].is_array() || !read_dims(call[1], axes)) return hand_over();
    const Array& x = call[0].as_array();
    if (axes.size() != x.ndim()) return hand_over();
    unsigned seen = 0;
    for (Index axis : axes) {
        if (axis >= x.ndim() || seen >> axis & 1) return hand_over();
        seen |= 1u << axis;
        shape.push(x.shape[axis]);
        strides.push(x.strides[axis]);
    }
    return new_view(call[0], 0, shape, strides);
}

Value broadcast_to(const Call& call) {
    Dims shape, common;
    if (!call[0].is_array() || !read_dims(call[1], shape)) return hand_over();
    const Array& x = call[0].as_array();
    if (!broadcast(x.shape, shape, common) || common != shape || !is_addressable(shape, x.dtype)) {
        return hand_over();
    }
    return new_view(call[0], 0, shape, x.strides_for(shape), false);
}

struct Range {
    Index start, step, count;
};

// By Python's rules.
bool read_slice(const Sequence& slice, Index length, Range& range) {
    for (const Value& part : slice) {
        if (!part.is_none() && part.kind() != Kind::kInteger) return false;
    }
    const Index step = slice[2].is_none() ? 1 : std::max(slice[2].as_integer(), -INT64_MAX);
    if (!step) return false;
    const Index low = step < 0 ? -1 : 0, high = length + low;
    const auto bound = [&](const Value& part, Index absent) {
        if (part.is_none()) return absent;
        return std::clamp(part.as_integer() + (part.as_integer() < 0 ? length : 0), low, high);
    };
    const Index start = bound(slice[0], step < 0 ? high : low);
    const Index distance = (bound(slice[1], step < 0 ? low : high) - start) * (step < 0 ? -1 : 1);
    const Index count = distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0;
    range = {count ? start : 0, count > 1 ? step : 1, count};
    return true;
}

Value get_item(const Call& call) {
    if (!call[0].is_array() || call[1].kind() != Kind::kTuple) return hand_over();
    return basic_view(call[0], call[1].items().begin(), call[1].items().size());
}

Value split(const Call& call) {
    int axis;
    if (!call[0].is_array() || !call[1].is_sequence()) return hand_over();
    const Array& x = call[0].as_array();
    if (!read_axis(call[2], x.ndim(), axis)) return hand_over();
    Value pieces = Value::sequence(Kind::kTuple, call[1].items().size());
    Dims shape = x.shape;
    Index start = 0, count = 0;
    for (const Value& size : call[1].items()) {
        if (size.kind() != Kind::kInteger) return hand_over();
        shape[axis] = size.as_integer();
        if (shape[axis] < 0 || shape[axis] > x.shape[axis] - start) return hand_over();
        const Index offset = x.size && shape[axis] ? start * x.strides[axis] : 0;
        pieces.item(count++) = new_view(call[0], offset, shape, x.strides);
        start += shape[axis];
    }
    return pieces;
}

const Registration registration{
    {"reshape", 2, reshape, kUnscreened},
    {"transpose", 2, transpose, kUnscreened},
    {"broadcast_to", 2, broadcast_to, kUnscreened},
    {"get_item", 2, get_item, kUnscreened},
    {"split", 3, split, kUnscreened},
};

}  // namespace

Value basic_view(const Value& array, const Value* index, Index count) {
    const Array& x = array.as_array();
    Index integers = 0, slices = 0, new_axes = 0, ellipses = 0;
    for (Index i = 0; i < count; ++i) {
        switch (index[i].kind()) {
            case Kind::kInteger: ++integers; break;
            case Kind::kSlice: ++slices; break;
            case Kind::kNone: ++new_axes; break;
            case Kind::kEllipsis: ++ellipses; break;
            default: return hand_over();
        }
    }
    const Index unnamed = x.ndim() - integers - slices;
    if (unnamed < 0 || ellipses > 1 || x.ndim() - integers + new_axes > kMaxAxes)
        return hand_over();
    Dims shape, strides;
    Index offset = 0, axis = 0;
    const auto keep = [&](Index axes) {
        for (; axes--; ++axis) shape.push(x.shape[axis]), strides.push(x.strides[axis]);
    };
    for (const Value* entry = index; entry != index + count; ++entry) {
        if (entry->kind() == Kind::kEllipsis) {
            keep(unnamed);
        } else if (entry->is_none()) {
            shape.push(1), strides.push(0);
        } else if (entry->kind() == Kind::kInteger) {
            const Index at = entry->as_integer(), length = x.shape[axis];
            if (at < -length || at >= length) return hand_over();
            offset += (at < 0 ? at + length : at) * x.strides[axis++];
        } else {
            Range range;
            if (!read_slice(entry->items(), x.shape[axis], range)) return hand_over();
            shape.push(range.count), strides.push(range.step * x.strides[axis]);
            offset += range.start * x.strides[axis++];
        }
    }
    keep(x.ndim() - axis);
    return new_view(array, x.size ? offset : 0, shape, strides);
}

}  // namespace kusari

#include "tensor.hpp"

#include <optional>

#include "pool.hpp"

namespace ideep {

// Below so many elements, NumPy's allocator is the quicker one.
constexpr Index kPooledSize = 1 << 12;

Index Dims::product() const {
    Index result = 1;
    for (Index value : *this) {
        if (__builtin_mul_overflow(result, value, &result)) throw std::bad_alloc();
    }
    return result;
}

Dims c_order(int ndim) {
    Dims order;
    for (int axis = 0; axis < ndim; ++axis) order.push(axis);
    return order;
}

Dims axis_last(int ndim, int last) {
    Dims order;
    for (int axis = 0; axis < ndim; ++axis) {
        if (axis != last) order.push(axis);
    }
    order.push(last);
    return order;
}

Dims Tensor::order() const {
    Dims order = c_order(ndim());
    if (is_dense(order) || repeats()) return order;
    for (int i = 1; i < ndim(); ++i) {
        for (int j = i; j && std::abs(strides[order[j - 1]]) < std::abs(strides[order[j]]); --j) {
            std::swap(order[j - 1], order[j]);
        }
    }
    return order;
}

bool Tensor::is_dense(const Dims& order) const {
    Index expected = 1;
    for (int i = ndim(); i--;) {
        if (shape[order[i]] != 1 && strides[order[i]] != expected) return size == 0;
        expected *= shape[order[i]];
    }
    return true;
}

bool Tensor::repeats() const {
    for (int axis = 0; axis < ndim(); ++axis) {
        if (shape[axis] > 1 && strides[axis] == 0) return true;
    }
    return false;
}

std::pair<const float*, const float*> Tensor::extent() const {
    if (!size) return {data, data};
    const float *low = data, *high = data + 1;
    for (int axis = 0; axis < ndim(); ++axis) {
        (strides[axis] < 0 ? low : high) += (shape[axis] - 1) * strides[axis];
    }
    return {low, high};
}

Dims Tensor::strides_for(const Dims& target) const {
    Dims result;
    for (int axis = ndim() - target.size(); axis < ndim(); ++axis) {
        result.push(axis < 0 || shape[axis] == 1 ? 0 : strides[axis]);
    }
    return result;
}

Tensor view_of(Ref owner) {
    PyArrayObject* const array = owner.array();
    Tensor tensor{std::move(owner), static_cast<float*>(PyArray_DATA(array)), {}, {}, 1};
    for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
        tensor.shape.push(PyArray_DIM(array, axis));
        tensor.strides.push(PyArray_STRIDE(array, axis) / Index{sizeof(float)});
        tensor.size *= PyArray_DIM(array, axis);
    }
    return tensor;
}

Tensor empty(const Dims& shape, const Dims& order) {
    npy_intp lengths[kMaxAxes], strides[kMaxAxes], bytes = sizeof(float);
    for (int i = shape.size(); i--;) {
        lengths[order[i]] = shape[order[i]];
        strides[order[i]] = bytes;
        if (__builtin_mul_overflow(bytes, shape[order[i]], &bytes)) throw std::bad_alloc();
    }
    std::optional<PooledArrays> pooled;
    if (bytes >= kPooledSize * Index{sizeof(float)}) pooled.emplace();
    return view_of(Ref::steal(PyArray_NewFromDescr(&PyArray_Type, PyArray_DescrFromType(NPY_FLOAT),
                                                   shape.size(), lengths, bytes ? strides : nullptr,
                                                   nullptr, 0, nullptr)));
}

bool broadcast(const Dims& a, const Dims& b, Dims& result) {
    const Dims& shorter = a.size() < b.size() ? a : b;
    result = a.size() < b.size() ? b : a;
    for (int axis = 0; axis < shorter.size(); ++axis) {
        Index& length = result[result.size() - shorter.size() + axis];
        if (length == 1) length = shorter[axis];
        if (shorter[axis] != 1 && shorter[axis] != length) return false;
    }
    return true;
}

}  // namespace ideep

// A float32 array as kernels see it, and the orders in which its axes can lie in memory.
#pragma once

#include "python.hpp"
#include "simd/loops.hpp"

namespace ideep {

constexpr int kMaxAxes = 8;

// One number for each axis.
class Dims {
public:
    Dims() = default;
    Dims(std::initializer_list<Index> values) {
        for (Index value : values) push(value);
    }

    int size() const { return size_; }
    void push(Index value) {
        if (size_ == kMaxAxes) throw Unsupported{"more than 8 axes"};
        values_[size_++] = value;
    }
    Index& operator[](Index axis) { return values_[axis]; }
    Index operator[](Index axis) const { return values_[axis]; }
    Index& back() { return values_[size_ - 1]; }
    const Index* begin() const { return values_; }
    const Index* end() const { return values_ + size_; }
    bool operator==(const Dims& other) const {
        return std::equal(begin(), end(), other.begin(), other.end());
    }
    Index product() const;

private:
    int size_ = 0;
    Index values_[kMaxAxes] = {};
};

// An order lists the axes from the outermost to the innermost.
Dims c_order(int ndim);
Dims axis_last(int ndim, int axis);
inline Dims channels_last(int ndim) { return axis_last(ndim, 1); }

struct Tensor {
    Ref owner;  // empty for an absent argument, and for a view of a C++ variable
    float* data = nullptr;
    Dims shape, strides;  // strides count elements
    Index size = 0;

    explicit operator bool() const { return data != nullptr; }
    int ndim() const { return shape.size(); }
    // The order that the strides suggest.
    Dims order() const;
    // Whether the elements lie in that order without gaps.
    bool is_dense(const Dims& order) const;
    // Whether some axis has a stride of zero.
    bool repeats() const;
    // The first byte and the one past the last.
    std::pair<const float*, const float*> extent() const;
    // The strides that broadcast this tensor to `target`.
    Dims strides_for(const Dims& target) const;
};

// Whether `object` is an array of float32 in the machine's byte order.
inline bool is_float32(PyObject* object) {
    auto* const array = reinterpret_cast<PyArrayObject*>(object);
    return PyArray_Check(object) && PyArray_TYPE(array) == NPY_FLOAT && PyArray_ISNOTSWAPPED(array);
}

// `array` must be float32 and aligned.
Tensor view_of(Ref array);

Tensor empty(const Dims& shape, const Dims& order);
inline Tensor empty(const Dims& shape) { return empty(shape, c_order(shape.size())); }

// The shape that both broadcast to; false if there is none.
bool broadcast(const Dims& a, const Dims& b, Dims& result);

// A tuple of the tensors' arrays, with None for each absent one.
template <class... Tensors>
Ref tuple_of(const Tensors&... tensors) {
    return Ref::steal(
        PyTuple_Pack(sizeof...(tensors), (tensors ? tensors.owner.get() : Py_None)...));
}

}  // namespace ideep

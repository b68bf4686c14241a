// A mask is a hash of each element's place and one random key, so that it does not depend on the
// number of threads or on the instruction set.
#include "call.hpp"

namespace ideep {
namespace {

constexpr Index kBlock = 1 << 12;

// From the stream behind numpy.random.seed, which Device.random_state saves and restores.
std::uint64_t random_key() {
    const Ref random = Ref::steal(PyImport_ImportModule("numpy.random"));
    const Ref drawn = Ref::steal(PyObject_CallMethod(random.get(), "random_sample", nullptr));
    const double fraction = PyFloat_AsDouble(drawn.get());
    if (PyErr_Occurred()) throw PythonError{};
    return std::uint64_t(fraction * 0x1p53) * 0x9e3779b97f4a7c15;
}

Ref mask_like(const Tensor& y) {
    return Ref::steal(
        PyArray_NewLikeArray(y.owner.array(), NPY_KEEPORDER, PyArray_DescrFromType(NPY_BOOL), 0));
}

// Call body(offset, length) for each block of `size` elements.
template <class Body>
void each_block(Index size, Index cost, const Body& body) {
    parallel_each((size + kBlock - 1) / kBlock, std::min(size, kBlock) * cost,
                  [&](Index i) { body(i * kBlock, std::min(kBlock, size - i * kBlock)); });
}

Ref dropout(const Call& call) {
    const double ratio = call.number(1);
    expect(0 <= ratio && ratio < 1, "a ratio from 0 to below 1");
    const std::uint64_t key = random_key();
    const Tensor given = call.input(0);
    const Dims order = given.order();
    const Tensor x = dense(given, order), y = empty(x.shape, order);
    const Ref mask = mask_like(y);
    auto* const keep = static_cast<std::uint8_t*>(PyArray_DATA(mask.array()));
    each_block(x.size, 4, [&, &simd = loops()](Index at, Index n) {
        simd.draw_mask(n, key + (at >> 32 << 32), at, std::uint32_t(ratio * 0x1p32), keep + at);
        simd.apply_mask(n, x.data + at, keep + at, 1 / (1 - ratio), y.data + at);
    });
    return Ref::steal(PyTuple_Pack(2, y.owner.get(), mask.get()));
}

Ref apply_mask(const Call& call) {
    const Tensor given = call.input(0);
    const float scale = call.number(2);
    auto* const mask = reinterpret_cast<PyArrayObject*>(call[1]);
    expect(PyArray_Check(call[1]) && PyArray_TYPE(mask) == NPY_BOOL &&
               PyArray_SAMESHAPE(mask, given.owner.array()),
           "a boolean mask of the shape of x");
    Tensor layout{{}, nullptr, given.shape, {}, given.size};
    for (int axis = 0; axis < given.ndim(); ++axis) layout.strides.push(PyArray_STRIDE(mask, axis));
    const Dims order = layout.order();
    if (!layout.is_dense(order)) return hand_over();
    const auto* const keep = static_cast<const std::uint8_t*>(PyArray_DATA(mask));
    const Tensor x = dense(given, order), y = empty(x.shape, order);
    each_block(x.size, 1, [&, &simd = loops()](Index at, Index n) {
        simd.apply_mask(n, x.data + at, keep + at, scale, y.data + at);
    });
    return y.owner;
}

const Registration registration{
    {"dropout", 2, dropout},
    {"apply_mask", 3, apply_mask},
};

}  // namespace
}  // namespace ideep

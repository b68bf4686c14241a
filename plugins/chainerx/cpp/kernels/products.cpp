// Matrix products that are over before NumPy's would have begun, and those of float16, for which
// NumPy has no quick loop.
#include "kernels/map.hpp"

namespace kusari {
namespace {

constexpr double kSmallProduct = 4096;  // multiplications

// `y` is contiguous. `a` and `b` have strides for each of its axes.
template <class T>
void multiply(const T* a, const Dims& a_strides, const T* b, const Dims& b_strides, Index depth,
              const Array& y) {
    const int last = y.ndim() - 1;
    const Index columns = y.shape[last];
    for (Index row = 0; row < y.size / columns; ++row) {
        const T *left = a, *right = b;
        Index rest = row;
        for (int axis = last; axis--; rest /= y.shape[axis]) {
            left += rest % y.shape[axis] * a_strides[axis];
            if (axis < last - 1) right += rest % y.shape[axis] * b_strides[axis];
        }
        for (Index column = 0; column < columns; ++column) {
            T total = 0;
            for (Index i = 0; i < depth; ++i) {
                total += left[i * a_strides[last]] *
                         right[i * b_strides[last - 1] + column * b_strides[last]];
            }
            y.elements<T>()[row * columns + column] = total;
        }
    }
}

Value converted(const Value& x, DType dtype) {
    return x.is_array(dtype) ? x : copy_as(x, dtype, x.as_array().order());
}

Dims leading(const Dims& shape) {
    Dims batch;
    for (int axis = 0; axis + 2 < shape.size(); ++axis) batch.push(shape[axis]);
    return batch;
}

Value through_float32(const Call& call) {
    static const Kernel* const product = find_kernel(shared_kernels(), "matmul");
    if (!product) return hand_over();
    const Value args[] = {converted(call[0], DType::kFloat32), converted(call[1], DType::kFloat32)};
    const Value y = Bound{product}(args);
    return y.is_passed() ? hand_over() : converted(y, DType::kFloat16);
}

Value matmul(const Call& call) {
    if (!call[0].is_array() || !call[1].is_array(call[0].as_array().dtype)) return hand_over();
    const Array &a = call[0].as_array(), &b = call[1].as_array();
    Dims shape;
    if (a.ndim() < 2 || b.ndim() < 2 || !a.size || !b.size || !a.plain || !b.plain ||
        a.shape.back() != b.shape[b.ndim() - 2] ||
        !broadcast(leading(a.shape), leading(b.shape), shape)) {
        return hand_over();
    }
    if (a.dtype == DType::kFloat16) return through_float32(call);
    shape.push(a.shape[a.ndim() - 2]);
    shape.push(b.shape.back());
    double work = a.shape.back();
    for (Index length : shape) work *= length;
    if (work > kSmallProduct) return hand_over();

    const DType working = is_floating(a.dtype) ? DType::kFloat64 : DType::kInt64;
    const Value left = converted(call[0], working), right = converted(call[1], working);
    const Value y = new_array(working, shape);
    const auto run = [&](auto zero) {
        using T = decltype(zero);
        multiply(left.as_array().elements<T>(), left.as_array().strides_for(shape),
                 right.as_array().elements<T>(), right.as_array().strides_for(shape),
                 a.shape.back(), y.as_array());
    };
    is_floating(working) ? run(0.0) : run(std::uint64_t{0});  // which wraps around
    return converted(y, a.dtype);
}

const Registration registration{{"matmul", 2, matmul, kUnscreened}};

}  // namespace
}  // namespace kusari

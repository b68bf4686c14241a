// Large copies, which gain from the pool and the threads. NumPy does the small ones as well.
#include "call.hpp"

namespace ideep {
namespace {

Ref full(const Call& call) {
    auto* const dtype = reinterpret_cast<PyArray_Descr*>(call[2]);
    const bool single = PyArray_DescrCheck(call[2]) && dtype->type_num == NPY_FLOAT &&
                        PyArray_ISNBO(dtype->byteorder);
    float value;
    const Tensor source = plain_operand(call[1], value);
    if (!single || !source || source.ndim() || !PyTuple_Check(call[0]) ||
        PyTuple_GET_SIZE(call[0]) > kMaxAxes) {
        return hand_over();
    }
    const Tensor y = empty(dims_of(call[0]));
    parallel_for(y.size, 1, [&](Index i, Index end, int) {
        loops().gather(1, end - i, {source.data, 0, 0}, y.data + i, 0);
    });
    return y.owner;
}

// The result lies as the first array does, so that channels stay last.
Ref concat(const Call& call) {
    const Ref items = items_of(call[0]);
    const Index axis = call.integer(1);
    std::vector<Tensor> xs;
    Dims shape;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
        Tensor x = plain_array(PyTuple_GET_ITEM(items.get(), i));
        if (!x || !x.size || axis < 0 || axis >= x.ndim()) return hand_over();
        Dims frame = x.shape;
        frame[axis] = i ? shape[axis] : 0;
        if (i && !(frame == shape)) return hand_over();
        shape = frame;
        if (__builtin_add_overflow(shape[axis], x.shape[axis], &shape[axis])) return hand_over();
        xs.push_back(std::move(x));
    }
    if (xs.empty() || shape.product() < kParallelWork) return hand_over();
    const Dims order = xs[0].order();
    const Tensor y = empty(shape, order);
    const Index row = shape[axis] * y.strides[axis], rows = y.size / row, count = xs.size();
    std::vector<Index> starts{0};
    for (Tensor& x : xs) {
        x = dense(std::move(x), order);
        starts.push_back(starts.back() + x.size / rows);
    }
    parallel_each(rows * count, row / count, [&](Index piece) {
        const Index i = piece / count, j = piece % count, n = starts[j + 1] - starts[j];
        std::copy_n(xs[j].data + i * n, n, y.data + i * row + starts[j]);
    });
    return y.owner;
}

const Registration registration{
    {"full", 3, full, kUnscreened},
    {"concat", 2, concat, kUnscreened},
};

}  // namespace
}  // namespace ideep

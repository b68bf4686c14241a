// Softmax along any axis, which becomes the innermost one in memory, and attention's weights.
#include "call.hpp"

namespace ideep {
namespace {

constexpr Index kCost = 6;

// The order that makes rows along the axis contiguous and otherwise follows x.
Dims row_order(const Tensor& x, Index axis) {
    expect(0 <= axis && axis < x.ndim(), "an axis that the array has");
    Dims order;
    for (Index other : x.order()) {
        if (other != axis) order.push(other);
    }
    order.push(axis);
    return order;
}

template <auto Loop>
Ref forward(const Call& call) {
    const Tensor given = call.input(0);
    Dims order = row_order(given, call.integer(1));
    const Tensor x = dense(given, order), y = empty(x.shape, order);
    const Index n = x.shape[order.back()];
    parallel_each(n ? x.size / n : 0, kCost * n,
                  [&, loop = loops().*Loop](Index i) { loop(n, x.data + i * n, y.data + i * n); });
    return y.owner;
}

template <auto Loop>
Ref backward(const Call& call) {
    const Tensor output = call.input(0), gradient = call.input(1);
    expect(gradient.shape == output.shape, "arrays of one shape");
    Dims order = row_order(output, call.integer(2));
    const Tensor y = dense(output, order), gy = dense(gradient, order), gx = empty(y.shape, order);
    const Index n = y.shape[order.back()];
    parallel_each(n ? y.size / n : 0, kCost * n, [&, loop = loops().*Loop](Index i) {
        loop(n, y.data + i * n, gy.data + i * n, gx.data + i * n);
    });
    return gx.owner;
}

Ref attention_weights(const Call& call) {
    const Tensor scores = dense(call.input(0));
    Tensor bias = call.optional(1);
    const bool causal = call.flag(2);
    const float scale = call.number(3);
    Dims shape;
    expect(
        scores.ndim() == 4 && broadcast(scores.shape, bias.shape, shape) && shape == scores.shape,
        "scores (B, H, L, S) and a bias that broadcasts to them");
    const Index queries = shape[2], keys = shape[3];
    if (bias && keys > 1 && bias.strides_for(shape).back() != 1) {  // the loop reads whole rows
        Dims rows = bias.ndim() ? bias.shape : Dims{keys};
        rows.back() = keys;
        bias.strides = bias.strides_for(rows);
        bias.size = (bias.shape = rows).product();
        bias = dense(bias);
    }
    const Dims steps = bias.strides_for(shape);
    const Tensor y = empty(shape);
    parallel_each(keys ? y.size / keys : 0, kCost * keys, [&, &simd = loops()](Index i) {
        const Index query = i % queries, head = i / queries;
        const float* row = bias.data;
        if (row) row += head / shape[1] * steps[0] + head % shape[1] * steps[1] + query * steps[2];
        simd.attention_weights(keys, causal ? std::min(keys, query + 1) : keys,
                               scores.data + i * keys, row, scale, y.data + i * keys);
    });
    return y.owner;
}

const Registration registration{
    {"softmax", 2, forward<&Loops::softmax>},
    {"log_softmax", 2, forward<&Loops::log_softmax>},
    {"softmax_grad", 3, backward<&Loops::softmax_grad>},
    {"log_softmax_grad", 3, backward<&Loops::log_softmax_grad>},
    {"attention_weights", 4, attention_weights},
};

}  // namespace
}  // namespace ideep

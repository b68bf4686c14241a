#include "epilogue.hpp"
#include "product.hpp"

namespace kusari {
namespace {

Value matmul(const Call& call) {
    return multiply(call.input(0), call.input(1), nullptr, call.always).owner;
}

Value linear(const Call& call) {
    const Tensor x = call.input(0), W = call.input(1);
    expect(x.ndim() == 2 && W.ndim() == 2, "x (N, I) and W (O, I)");
    const Tensor b = call.optional_vector(2, W.shape[0]);
    return multiply(x, transposed(W), b.data, call.always).owner;
}

Value linear_epilogue(const Call& call) {
    const Array &x = float32_of(call[0]), &W = float32_of(call[1]);
    const Epilogue epilogue(call, 3, {x.shape[0], W.shape[0]});
    const Tensor y(linear(call));
    epilogue.apply(y);
    return y.owner;
}

Tensor column_sums(const Tensor& matrix) {
    const Tensor x = dense(matrix);
    const Index n = x.shape[1];
    const auto totals =
        parallel_totals(n ? x.shape[0] : 0, n, n, [&](Index i, Index end, double* to) {
            loops().column_sums(end - i, n, x.data + i * n, to);
        });
    Tensor sums = empty({n});
    std::copy_n(totals.begin(), n, sums.data);
    return sums;
}

Value linear_grad(const Call& call) {
    const Tensor x = call.input(0), W = call.input(1), gy = call.input(2);
    expect(x.ndim() == 2 && W.ndim() == 2 && x.shape[1] == W.shape[1] &&
               gy.shape == Dims{x.shape[0], W.shape[0]},
           "x (N, I), W (O, I) and gy (N, O)");
    const Sequence& flags = items_of(call[3]);
    expect(flags.size() == 3, "three flags");
    const auto needed = [&](int i) { return truth_of(flags[i]); };
    const Tensor gx = needed(0) ? multiply(gy, W, nullptr, call.always) : Tensor{};
    const Tensor gW = needed(1) ? multiply(transposed(gy), x, nullptr, call.always) : Tensor{};
    return tuple_of(gx, gW, needed(2) ? column_sums(gy) : Tensor{});
}

const SharedRegistration registration{
    {"matmul", 2, matmul},
    {"linear", 3, linear},
    {"linear_epilogue", 6, linear_epilogue},
    {"linear_grad", 4, linear_grad},
};

}  // namespace
}  // namespace kusari

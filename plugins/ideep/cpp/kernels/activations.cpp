// Activations and their gradients. A result lies in memory as the first argument does.
//
// oneDNN's relu, exact gelu and gradients lose NaN or make it of infinity, and its elu is
// inaccurate near zero, so those have no primitive here.
#include "call.hpp"
#include "preferred.hpp"

namespace ideep {
namespace {

constexpr Index kCheap = 1, kTranscendental = 4;
constexpr dnnl_alg_kind_t kNoPrimitive = dnnl_alg_kind_undef;

template <int Operands, MapLoop Loops::* Loop, Index Cost, dnnl_alg_kind_t Function>
Ref apply(const Call& call, float parameter) {
    const Tensor x = call.input(0), g = Operands == 2 ? call.input(1) : Tensor{};
    expect(!g || g.shape == x.shape, "arrays of one shape");
    const Dims order = x.order();
    const Tensor y = empty(x.shape, order);
    // With a slope of zero, oneDNN's leaky relu is its relu.
    const bool primitive =
        Function != kNoPrimitive && call.always && parameter != 0 && x.size && x.is_dense(order);
    if (!primitive || !onednn::activate(Function, parameter, x, y)) {
        traverse(loops().*Loop, Cost, parameter, x, g, y, order);
    }
    return y.owner;
}

template <int Operands, MapLoop Loops::* Loop, Index Cost, dnnl_alg_kind_t Function = kNoPrimitive>
Ref plain(const Call& call) {
    return apply<Operands, Loop, Cost, Function>(call, 1);
}

template <int Operands, MapLoop Loops::* Loop, Index Cost, dnnl_alg_kind_t Function = kNoPrimitive>
Ref parametric(const Call& call) {
    return apply<Operands, Loop, Cost, Function>(call, call.number(Operands));
}

// NumPy has a loop for other dtypes, so they are no fallback.
Ref tanh(const Call& call) {
    if (!is_float32(call[0])) return hand_over();
    return plain<1, &Loops::tanh, kTranscendental, dnnl_eltwise_tanh>(call);
}

Ref gelu(const Call& call) {
    return call.flag(1) ? plain<1, &Loops::gelu_tanh, kTranscendental, dnnl_eltwise_gelu_tanh>(call)
                        : plain<1, &Loops::gelu, kTranscendental>(call);
}

Ref gelu_grad(const Call& call) {
    return call.flag(2) ? plain<2, &Loops::gelu_tanh_grad, kTranscendental>(call)
                        : plain<2, &Loops::gelu_grad, kTranscendental>(call);
}

const Registration registration{
    {"relu", 1, plain<1, &Loops::relu, kCheap>},
    {"relu_grad", 2, plain<2, &Loops::relu_grad, kCheap>},
    {"leaky_relu", 2, parametric<1, &Loops::leaky_relu, kCheap, dnnl_eltwise_relu>},
    {"leaky_relu_grad", 3, parametric<2, &Loops::leaky_relu_grad, kCheap>},
    {"elu", 2, parametric<1, &Loops::elu, kTranscendental>},
    {"elu_grad", 3, parametric<2, &Loops::elu_grad, kTranscendental>},
    {"tanh", 1, tanh, kUnscreened},
    {"sigmoid", 1, plain<1, &Loops::sigmoid, kTranscendental, dnnl_eltwise_logistic>},
    {"sigmoid_grad", 2, plain<2, &Loops::sigmoid_grad, kCheap>},
    {"silu", 1, plain<1, &Loops::silu, kTranscendental, dnnl_eltwise_swish>},
    {"silu_grad", 2, plain<2, &Loops::silu_grad, kTranscendental>},
    {"gelu", 2, gelu},
    {"gelu_grad", 3, gelu_grad},
};

}  // namespace
}  // namespace ideep

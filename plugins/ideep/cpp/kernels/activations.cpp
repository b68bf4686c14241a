// Activations and their gradients. A result lies in memory as the first argument does.
#include "call.hpp"

namespace ideep {
namespace {

constexpr Index kCheap = 1, kTranscendental = 4;

Ref apply(const Call& call, int operands, MapLoop loop, Index cost, float parameter) {
    const Tensor x = call.input(0), g = operands == 2 ? call.input(1) : Tensor{};
    expect(!g || g.shape == x.shape, "arrays of one shape");
    const Dims order = x.order();
    Tensor y = empty(x.shape, order);
    traverse(loop, cost, parameter, x, g, y, order);
    return y.owner;
}

template <int Operands, MapLoop Loops::* Loop, Index Cost>
Ref plain(const Call& call) {
    return apply(call, Operands, loops().*Loop, Cost, 0);
}

template <int Operands, MapLoop Loops::* Loop, Index Cost>
Ref parametric(const Call& call) {
    return apply(call, Operands, loops().*Loop, Cost, call.number(Operands));
}

template <int Operands, MapLoop Loops::* Exact, MapLoop Loops::* Approximate>
Ref gelu(const Call& call) {
    const MapLoop loop = loops().*(call.flag(Operands) ? Approximate : Exact);
    return apply(call, Operands, loop, kTranscendental, 0);
}

const Registration registration{
    {"relu", 1, plain<1, &Loops::relu, kCheap>},
    {"relu_grad", 2, plain<2, &Loops::relu_grad, kCheap>},
    {"leaky_relu", 2, parametric<1, &Loops::leaky_relu, kCheap>},
    {"leaky_relu_grad", 3, parametric<2, &Loops::leaky_relu_grad, kCheap>},
    {"elu", 2, parametric<1, &Loops::elu, kTranscendental>},
    {"elu_grad", 3, parametric<2, &Loops::elu_grad, kTranscendental>},
    {"sigmoid", 1, plain<1, &Loops::sigmoid, kTranscendental>},
    {"sigmoid_grad", 2, plain<2, &Loops::sigmoid_grad, kCheap>},
    {"silu", 1, plain<1, &Loops::silu, kTranscendental>},
    {"silu_grad", 2, plain<2, &Loops::silu_grad, kTranscendental>},
    {"gelu", 2, gelu<1, &Loops::gelu, &Loops::gelu_tanh>},
    {"gelu_grad", 3, gelu<2, &Loops::gelu_grad, &Loops::gelu_tanh_grad>},
};

}  // namespace
}  // namespace ideep

// Elementwise kernels, over arrays that share one memory order.

// y = f(a, b, p). An operand that is null stands for the number p.
template <class F>
INLINE void map(T* y, const T* a, const T* b, double p, Index size, F f) {
  const auto run = [&](auto lanes, Index at) {
    constexpr int N = decltype(lanes)::count;
    const Vec<N> left = a ? load<N>(a + at) : splat<N>(A(p));
    const Vec<N> right = b ? load<N>(b + at) : splat<N>(A(p));
    Vec<N> result;
    EACH_LANE(i) result[i] = f(left[i], right[i], A(p));
    store(y + at, result);
  };
  // From the end: what the kernel before wrote last is still in the cache.
  const Index first = (Index(gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x) * LANES;
  if (first + LANES <= size) run(Lanes<LANES>{}, first);
  else ROLLED for (Index at = first; at < size; ++at) run(Lanes<1>{}, at);
}

#define POINTWISE(name, formula)                                               \
  KERNEL pointwise_##name(T* y, const T* left, const T* right, double number, Index size) { \
    map(y, left, right, number, size, [](A a, A b, A p) -> A { return formula; });          \
  }

INLINE A gelu_inner(A x) { return A(0.7978845608028654) * x * (1 + A(0.044715) * x * x); }

INLINE A gelu_cdf(A x, bool approximate) {
  return A(0.5) * (1 + (approximate ? tanh(gelu_inner(x)) : erf(x * A(0.7071067811865476))));
}

INLINE A gelu_density(A x, bool approximate) {
  if (!approximate) return A(0.3989422804014327) * exp(A(-0.5) * x * x);
  const A t = tanh(gelu_inner(x));
  return A(0.3989422804014327) * (1 - t * t) * (1 + A(3 * 0.044715) * x * x);
}

POINTWISE(add, a + b)
POINTWISE(sub, a - b)
POINTWISE(mul, a * b)
POINTWISE(div, a / b)
POINTWISE(neg, -a)
POINTWISE(exp, exp(a))
POINTWISE(log, log(a))
POINTWISE(sqrt, sqrt(a))
POINTWISE(erf, erf(a))

// In each gradient, b is gy.
POINTWISE(relu, larger(a, 0))
POINTWISE(relu_grad, a > 0 ? b : 0)
POINTWISE(leaky_relu, a > 0 ? a : a * p)
POINTWISE(leaky_relu_grad, a > 0 ? b : b * p)
POINTWISE(elu, a < 0 ? p * expm1(a) : a)
POINTWISE(elu_grad, a < 0 ? b * p * exp(a) : b)
POINTWISE(tanh, tanh(a))
POINTWISE(tanh_grad, b * (1 - a * a))
POINTWISE(sigmoid, logistic(a))
POINTWISE(sigmoid_grad, b * a * (1 - a))
POINTWISE(softplus, (larger(a * p, 0) + log1p(exp(-fabs(a * p)))) / p)
POINTWISE(softplus_grad, b * logistic(a * p))
POINTWISE(silu, a * logistic(a))
POINTWISE(silu_grad, b * logistic(a) * (1 + a * logistic(-a)))
POINTWISE(gelu, a * gelu_cdf(a, p != 0))
POINTWISE(gelu_grad, b * (gelu_cdf(a, p != 0) + a * gelu_density(a, p != 0)))

// A unit's candidate and its input, forget and output gates, after their activations.
INLINE Vec<4> lstm_gates(const T* x, Index unit) {
  const Vec<4> raw = load<4>(x + 4 * unit);
  return {{tanh(raw[0]), logistic(raw[1]), logistic(raw[2]), logistic(raw[3])}};
}

KERNEL lstm(T* c, T* h, const T* c_prev, const T* x, Index size) {
  const Index unit = thread_index();
  if (unit >= size) return;
  const Vec<4> gate = lstm_gates(x, unit);
  const A cell = gate[0] * gate[1] + gate[2] * A(c_prev[unit]);
  c[unit] = T(cell);
  h[unit] = T(gate[3] * tanh(cell));
}

KERNEL lstm_grad(T* gc_prev, T* gx, const T* c_prev, const T* x, const T* c, const T* gc,
                 const T* gh, Index size) {
  const Index unit = thread_index();
  if (unit >= size) return;
  const Vec<4> gate = lstm_gates(x, unit);
  const A a = gate[0], i = gate[1], f = gate[2], o = gate[3];
  const A squashed = tanh(A(c[unit])), out = A(gh[unit]);
  const A total = out * o * (1 - squashed * squashed) + (gc ? A(gc[unit]) : A(0));
  gc_prev[unit] = T(total * f);
  store(gx + 4 * unit, Vec<4>{{total * i * (1 - a * a), total * a * i * (1 - i),
                               total * A(c_prev[unit]) * f * (1 - f), out * squashed * o * (1 - o)}});
}

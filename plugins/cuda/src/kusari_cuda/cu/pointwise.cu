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

#include "formulas.cuh"

template <class To, class From>
INLINE void convert(To* y, const From* x, Index size) {
  const Index first = thread_index() * LANES;
  if (first + LANES <= size) store(y + first, load<LANES>(x + first));
  else ROLLED for (Index at = first; at < size; ++at) y[at] = To(A(x[at]));
}

KERNEL widen(A* y, const T* x, Index size) { convert(y, x, size); }
KERNEL narrow(T* y, const A* x, Index size) { convert(y, x, size); }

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

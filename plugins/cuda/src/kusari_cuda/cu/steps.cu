// Optimizer steps over many parameters in one launch. The arrays need not be aligned.

constexpr int MAX_PARAMETERS = 80;  // a launch's arguments must fit in 4 KiB
constexpr int CHUNK = 4096;         // elements for each block

struct Parameters {
  Index count, first_block[MAX_PARAMETERS], size[MAX_PARAMETERS], address[4][MAX_PARAMETERS];
};

// Sets each parameter value to step(value, gradient, first state, second state). The states are
// references, and only the first `States` of them are loaded and stored.
template <int States, class Step>
INLINE void each_value(const Parameters& all, Step step) {
  int n = 0;
  for (int stop = all.count; stop - n > 1;) {
    const int middle = (n + stop) / 2;
    if (all.first_block[middle] <= blockIdx.x) n = middle;
    else stop = middle;
  }
  T* __restrict__ values = reinterpret_cast<T*>(all.address[0][n]);
  const T* __restrict__ grads = reinterpret_cast<const T*>(all.address[1][n]);
  A* __restrict__ firsts = reinterpret_cast<A*>(all.address[2][n]);
  A* __restrict__ seconds = reinterpret_cast<A*>(all.address[3][n]);
  const Index start = (blockIdx.x - all.first_block[n]) * CHUNK;
  const Index stop = start + CHUNK < all.size[n] ? start + CHUNK : all.size[n];
#pragma unroll 4
  for (Index at = start + threadIdx.x; at < stop; at += blockDim.x) {
    A first = States > 0 ? firsts[at] : A(0), second = States > 1 ? seconds[at] : A(0);
    values[at] = T(step(A(values[at]), A(grads[at]), first, second));
    if (States > 0) firsts[at] = first;
    if (States > 1) seconds[at] = second;
  }
}

KERNEL add_scaled(const Parameters all, double scale) {
  each_value<0>(all, [=](A p, A g, A&, A&) { return p + A(scale) * g; });
}

KERNEL momentum_step(const Parameters all, double lr, double momentum) {
  each_value<1>(all, [=](A p, A g, A& v, A&) { return p + (v = A(momentum) * v - A(lr) * g); });
}

KERNEL adam_step(const Parameters all, double step_size, double beta1, double beta2, double eps,
                 double decay) {
  const A rate1 = 1 - beta1, rate2 = 1 - beta2;
  each_value<2>(all, [=](A p, A g, A& m, A& v) {
    m += rate1 * (g - m);
    v += rate2 * (g * g - v);
    return p - (A(step_size) * m / (sqrt(v) + A(eps)) + A(decay) * p);
  });
}

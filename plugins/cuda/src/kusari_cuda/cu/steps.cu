// Optimizer steps and casts over many arrays in one launch. The arrays need not be aligned.

constexpr int MAX_PARAMETERS = KUSARI_PARAMETERS;
constexpr int CHUNK = 4096;  // elements for each block

struct Parameters {
  Index count, first_block[MAX_PARAMETERS], size[MAX_PARAMETERS], address[4][MAX_PARAMETERS];
};

// Calls body(lanes, addresses, position) over this block's chunk of one parameter.
template <class Body>
INLINE void each_pack(const Parameters& all, Body body) {
  int n = 0;
  for (int stop = all.count; stop - n > 1;) {
    const int middle = (n + stop) / 2;
    if (all.first_block[middle] <= blockIdx.x) n = middle;
    else stop = middle;
  }
  const Index address[4] = {all.address[0][n], all.address[1][n], all.address[2][n], all.address[3][n]};
  const Index start = (blockIdx.x - all.first_block[n]) * CHUNK;
  const Index stop = start + CHUNK < all.size[n] ? start + CHUNK : all.size[n];
  const bool aligned = (address[0] | address[1] | address[2] | address[3]) % 16 == 0;
  const Index whole = aligned ? stop - (stop - start) % LANES : start;
  for (Index at = start + threadIdx.x * LANES; at < whole; at += blockDim.x * LANES)
    body(Lanes<LANES>{}, address, at);
  ROLLED for (Index at = whole + threadIdx.x; at < stop; at += blockDim.x) body(Lanes<1>{}, address, at);
}

// Sets each parameter value to step(value, gradient, first state, second state). The states are
// references, and only the first `States` of them are loaded and stored.
template <int States, class Step>
INLINE void each_value(const Parameters& all, Step step) {
  each_pack(all, [&](auto lanes, const Index (&address)[4], Index at) {
    constexpr int N = decltype(lanes)::count;
    T* values = reinterpret_cast<T*>(address[0]) + at;
    A *firsts = reinterpret_cast<A*>(address[2]) + at, *seconds = reinterpret_cast<A*>(address[3]) + at;
    const Vec<N> grad = load<N>(reinterpret_cast<const T*>(address[1]) + at);
    Vec<N> value = load<N>(values);
    Vec<N> first = States > 0 ? load<N>(firsts) : value, second = States > 1 ? load<N>(seconds) : value;
    EACH_LANE(i) value[i] = step(value[i], grad[i], first[i], second[i]);
    store(values, value);
    if (States > 0) store(firsts, first);
    if (States > 1) store(seconds, second);
  });
}

KERNEL add_scaled(const Parameters all, const double* live, double scale) {
  const A factor = current(live, 0, scale);
  each_value<0>(all, [=](A p, A g, A&, A&) { return p + factor * g; });
}

KERNEL momentum_step(const Parameters all, const double* live, double lr, double momentum) {
  const A rate = current(live, 0, lr), kept = current(live, 1, momentum);
  each_value<1>(all, [=](A p, A g, A& v, A&) { return p + (v = kept * v - rate * g); });
}

KERNEL adam_step(const Parameters all, const double* live, double step_size, double beta1,
                 double beta2, double eps, double decay) {
  const A size = current(live, 0, step_size), least = current(live, 3, eps);
  const A rate1 = 1 - current(live, 1, beta1), rate2 = 1 - current(live, 2, beta2);
  const A shrink = current(live, 4, decay);
  each_value<2>(all, [=](A p, A g, A& m, A& v) {
    m += rate1 * (g - m);
    v += rate2 * (g * g - v);
    return p - (size * m / (sqrt(v) + least) + shrink * p);
  });
}

// Rounds each second array into the first.
KERNEL narrow_all(const Parameters all) {
  each_pack(all, [&](auto lanes, const Index (&address)[4], Index at) {
    store(reinterpret_cast<T*>(address[0]) + at,
          load<decltype(lanes)::count>(reinterpret_cast<const A*>(address[1]) + at));
  });
}

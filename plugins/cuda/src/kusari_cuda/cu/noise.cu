// Random numbers from Philox-4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
// Each thread draws four, with its own index as the counter and the launch's seed as the key.

INLINE Pack<float, 4> four_uniforms(Index seed) {
  const Index counter = thread_index();
  unsigned word[4] = {unsigned(counter), unsigned(counter >> 32), 0, 0};
  unsigned key[2] = {unsigned(seed), unsigned(seed >> 32)};
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const unsigned long long p = 0xD2511F53ull * word[0], q = 0xCD9E8D57ull * word[2];
    word[0] = unsigned(q >> 32) ^ word[1] ^ key[0];
    word[2] = unsigned(p >> 32) ^ word[3] ^ key[1];
    word[1] = unsigned(q);
    word[3] = unsigned(p);
    key[0] += 0x9E3779B9u;
    key[1] += 0xBB67AE85u;
  }
  Pack<float, 4> uniforms;
  for (int i = 0; i < 4; ++i) uniforms[i] = float(word[i] >> 8) * (1.0f / (1 << 24));
  return uniforms;
}

// Calls body(lanes, position, lane) for this thread's four elements: at once if it has all four.
template <class Body>
INLINE void each_four(Index size, Body body) {
  const Index first = thread_index() * 4;
  if (first + 4 <= size) return body(Lanes<4>{}, first, 0);
#pragma unroll
  for (int lane = 0; lane < 3; ++lane)
    if (first + lane < size) body(Lanes<1>{}, first + lane, lane);
}

template <int N>
INLINE void mask(T* y, const T* x, Pack<bool, N> keep, double scale) {
  Vec<N> v = load<N>(x);
  EACH_LANE(i) v[i] = keep[i] ? v[i] * A(scale) : A(0);
  store(y, v);
}

KERNEL random_uniform(float* y, const Index* live, Index seed, Index size) {
  const Pack<float, 4> draws = four_uniforms(current(live, 0, seed));
  each_four(size, [&](auto lanes, Index at, int lane) {
    constexpr int N = decltype(lanes)::count;
    EACH_LANE(i) y[at + i] = draws[lane + i];
  });
}

KERNEL dropout(T* y, bool* keep, const T* x, double ratio, const Index* live, Index seed,
               Index size) {
  const Pack<float, 4> draws = four_uniforms(current(live, 0, seed));
  each_four(size, [&](auto lanes, Index at, int lane) {
    constexpr int N = decltype(lanes)::count;
    Pack<bool, N> kept;
    EACH_LANE(i) kept[i] = draws[lane + i] >= float(ratio);
    pack_at<N>(keep + at) = kept;
    mask(y + at, x + at, kept, A(1) / A(1 - ratio));
  });
}

KERNEL apply_mask(T* y, const T* x, const bool* keep, double scale, Index size) {
  each_four(size, [&](auto lanes, Index at, int) {
    mask(y + at, x + at, pack_at<decltype(lanes)::count>(keep + at), scale);
  });
}

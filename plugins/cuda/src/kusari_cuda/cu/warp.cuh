// Reductions over the 32 threads of a warp, each of which gets the result.

struct Plus {
  INLINE A operator()(A a, A b) const { return a + b; }
};

struct Larger {
  INLINE A operator()(A a, A b) const { return larger(a, b); }
};

template <class Combine>
INLINE A across_warp(A value, Combine combine) {
  for (int distance = 16; distance; distance /= 2)
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  return value;
}

// Small attention in as few launches as can be, for steps whose time goes to launching. A warp has
// one row, and reads the operands where they lie. Their rows are dense and aligned.
#include "warp.cuh"

struct Operand {  // (batch, heads, length, width), with strides in elements
  Index length, width, stride[3];
};

struct Problem {
  Index batch, heads, causal;
  Operand query, key, value, output;  // output describes y, or its gradient
};

// One head of one example.
struct Head {
  const Problem& p;
  Index number;

  INLINE Index start(const Operand& x, Index row) const {
    return number / p.heads * x.stride[0] + number % p.heads * x.stride[1] + row * x.stride[2];
  }

  // In a dense result with the shape of x.
  INLINE Index dense_start(const Operand& x, Index row) const {
    return (number * x.length + row) * x.width;
  }

  INLINE Index seen_by(Index query) const {
    return p.causal && query < p.key.length ? query + 1 : p.key.length;
  }

  INLINE A dot(const T* vector, const T* data, const Operand& x, Index row) const {
    A sum = 0;
    data += start(x, row);
    for (Index d = 0; d < x.width; d += LANES) {
      const Vec<LANES> a = load<LANES>(vector + d), b = load<LANES>(data + d);
      for (int i = 0; i < LANES; ++i) sum += a[i] * b[i];
    }
    return sum;
  }

  // y is `scale` times the sum of shares[r * step] * x[r] over the rows `first` to `stop`.
  INLINE void mix(T* y, const A* shares, Index step, const T* data, const Operand& x, Index first,
                  Index stop, A scale) const {
    data += start(x, 0);
    for (Index d = threadIdx.x; d < x.width; d += 32) {
      A sum = 0;
#pragma unroll 8
      for (Index r = first; r < stop; ++r) sum += shares[r * step] * A(data[r * x.stride[2] + d]);
      y[d] = T(sum * scale);
    }
  }
};

template <class Body>
INLINE void each_row(const Problem& p, Index length, Body body) {
  const Index row = Index(blockIdx.x) * blockDim.y + threadIdx.y;
  if (row < p.batch * p.heads * length) body(Head{p, row / length}, row % length);
}

#define EACH_KEY(c) for (Index c = threadIdx.x; c < seen; c += 32)

// Of the weights (batch, heads, queries, keys), those that the mask hides are never touched.
// With a null y, only the weights are computed.
KERNEL attend(const Problem p, T* y, A* weights, const T* query, const T* key, const T* value,
              double scale) {
  each_row(p, p.query.length, [&](const Head& h, Index row) {
    const Index seen = h.seen_by(row);
    A* w = weights + (h.number * p.query.length + row) * p.key.length;
    A top = -infinity(), total = 0;
    EACH_KEY(c) top = larger(top, w[c] = A(scale) * h.dot(query + h.start(p.query, row), key, p.key, c));
    top = across_warp(top, Larger{});
    EACH_KEY(c) total += w[c] = exp(w[c] - top);
    total = across_warp(total, Plus{});
    EACH_KEY(c) w[c] /= total;
    __syncwarp();
    if (y) h.mix(y + h.start(p.output, row), w, 1, value, p.value, 0, seen, 1);
  });
}

KERNEL attend_grad_query(const Problem p, T* gquery, A* gscores, const A* weights, const T* gy,
                         const T* key, const T* value, double scale) {
  each_row(p, p.query.length, [&](const Head& h, Index row) {
    const Index seen = h.seen_by(row), at = (h.number * p.query.length + row) * p.key.length;
    const A* w = weights + at;
    A *g = gscores + at, mean = 0;
    EACH_KEY(c) mean += w[c] * (g[c] = h.dot(gy + h.start(p.output, row), value, p.value, c));
    mean = across_warp(mean, Plus{});
    EACH_KEY(c) g[c] = w[c] * (g[c] - mean);
    __syncwarp();
    h.mix(gquery + h.dense_start(p.query, row), g, 1, key, p.key, 0, seen, A(scale));
  });
}

KERNEL attend_grad_key_value(const Problem p, T* gkey, T* gvalue, const A* gscores,
                             const A* weights, const T* gy, const T* query, double scale) {
  each_row(p, p.key.length, [&](const Head& h, Index row) {
    const Index first = p.causal ? row : 0, stop = p.query.length, step = p.key.length;
    const Index at = h.number * stop * step + row;
    h.mix(gkey + h.dense_start(p.key, row), gscores + at, step, query, p.query, first, stop, A(scale));
    h.mix(gvalue + h.dense_start(p.value, row), weights + at, step, gy, p.output, first, stop, 1);
  });
}

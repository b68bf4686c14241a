// Kernels that reduce along the rows of a matrix. A row belongs to one warp (blockDim.x == 32,
// with several rows in a block) or to one whole block.
#include "labels.cuh"
#include "warp.cuh"

template <class Combine>
INLINE A across_row(A value, Combine combine) {
  value = across_warp(value, combine);
  if (blockDim.x == 32) return value;
  __shared__ A of_warp[32];
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  ROLLED for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

struct Matrix {
  Index rows, columns, lanes;
};

// One thread's share of one row. Its callbacks get the values of a and b, and their column.
template <int Count>
struct Row {
  static constexpr int N = Count;
  Index number, start, columns;

  template <class Body>
  INLINE void each(Body body) const {
    for (Index c = threadIdx.x * N; c < columns; c += blockDim.x * N) body(c);
  }

  INLINE Vec<N> read(const T* matrix, Index c) const { return load<N>(matrix + start + c); }

  // Zeroes what a row of only `kept` columns would not write.
  INLINE void clear(T* y, Index kept) const {
    each([&](Index c) {
      if (c >= kept) store(y + start + c, splat<N>(0));
    });
  }

  // b may be null in these two.
  template <class F>
  INLINE void write(T* y, const T* a, const T* b, F f) const {
    each([&](Index c) {
      Vec<N> v = read(a, c);
      const Vec<N> w = b ? read(b, c) : v;
      EACH_LANE(i) v[i] = f(v[i], w[i], c + i);
      store(y + start + c, v);
    });
  }

  template <class F>
  INLINE A sum(const T* a, const T* b, F f) const {
    A total = 0;
    each([&](Index c) {
      const Vec<N> v = read(a, c), w = b ? read(b, c) : v;
      EACH_LANE(i) total += f(v[i], w[i], c + i);
    });
    return across_row(total, Plus{});
  }

  // The maximum of f(x), and the sum of exp(f(x) - maximum), in one pass over the first `stop`.
  template <class F>
  INLINE Vec<2> exponentials(const T* x, Index stop, F f) const {
    A top = -infinity(), total = 0;
    for (Index c = threadIdx.x * N; c < stop; c += blockDim.x * N) {
      Vec<N> v = read(x, c);
      A higher = top;
      EACH_LANE(i) higher = larger(higher, v[i] = f(v[i], c + i));
      if (higher == -infinity()) continue;
      total *= exp(top - higher);
      EACH_LANE(i) total += exp(v[i] - higher);
      top = higher;
    }
    const A highest = across_row(top, Larger{});
    total = top == -infinity() ? 0 : total * exp(top - highest);
    return {{highest, across_row(total, Plus{})}};
  }

  INLINE Vec<2> exponentials(const T* x) const {
    return exponentials(x, columns, [](A value, Index) { return value; });
  }
};

template <class Body>
INLINE void each_row(const Matrix& m, Body body) {
  const Index number = Index(blockIdx.x) * blockDim.y + threadIdx.y;
  if (number >= m.rows) return;
  by_lanes(m.lanes, [&](auto lanes) { body(Row<decltype(lanes)::count>{number, number * m.columns, m.columns}); });
}

KERNEL softmax(const Matrix m, T* y, const T* x) {
  each_row(m, [&](auto row) {
    const Vec<2> e = row.exponentials(x);
    const A share = 1 / e[1];
    row.write(y, x, nullptr, [&](A v, A, Index) { return exp(v - e[0]) * share; });
  });
}

KERNEL log_softmax(const Matrix m, T* y, const T* x) {
  each_row(m, [&](auto row) {
    const Vec<2> e = row.exponentials(x);
    const A log_total = log(e[1]);
    row.write(y, x, nullptr, [&](A v, A, Index) { return v - e[0] - log_total; });
  });
}

KERNEL softmax_grad(const Matrix m, T* gx, const T* y, const T* gy) {
  each_row(m, [&](auto row) {
    const A dot = row.sum(y, gy, [](A p, A g, Index) { return p * g; });
    row.write(gx, y, gy, [&](A p, A g, Index) { return p * (g - dot); });
  });
}

KERNEL log_softmax_grad(const Matrix m, T* gx, const T* y, const T* gy) {
  each_row(m, [&](auto row) {
    const A total = row.sum(gy, nullptr, [](A g, A, Index) { return g; });
    row.write(gx, y, gy, [&](A log_p, A g, Index) { return g - exp(log_p) * total; });
  });
}

struct Heads {  // of the scores (batch, heads, queries, keys), with the bias's strides in elements
  Index heads, queries, stride[4];
};

// Under a causal mask, query 0 sees `first_sees` keys and each other one more. 0 means no mask.
INLINE Index visible_keys(const Matrix& m, Index query, Index first_sees) {
  return first_sees && first_sees + query < m.columns ? first_sees + query : m.columns;
}

// y may be scores itself. The bias need not be dense or aligned.
KERNEL attention_weights(const Matrix m, T* y, const T* scores, const T* bias, const Heads h,
                         Index first_sees, double scale) {
  each_row(m, [&](auto row) {
    const Index query = row.number % h.queries, head = row.number / h.queries;
    const Index visible = visible_keys(m, query, first_sees);
    const Index offset = head / h.heads * h.stride[0] + head % h.heads * h.stride[1] + query * h.stride[2];
    const auto score = [&](A v, Index c) {
      const A shift = c >= visible ? -infinity() : bias ? A(bias[offset + c * h.stride[3]]) : A(0);
      return shift == -infinity() ? shift : v * A(scale) + shift;
    };
    const Vec<2> e = row.exponentials(scores, visible, score);
    const bool blind = e[0] == -infinity();
    const A share = 1 / e[1];
    auto seen = row;
    seen.columns = visible;
    seen.write(y, scores, nullptr,
               [&](A v, A, Index c) { return blind ? A(0) : exp(score(v, c) - e[0]) * share; });
    row.clear(y, visible);
  });
}

// In place, from the gradient of the weights to that of the scores.
KERNEL attention_weights_grad(const Matrix m, T* g, const T* weights, Index queries,
                              Index first_sees) {
  each_row(m, [&](auto row) {
    auto seen = row;
    seen.columns = visible_keys(m, row.number % queries, first_sees);
    const A dot = seen.sum(weights, g, [](A p, A gp, Index) { return p * gp; });
    seen.write(g, weights, g, [&](A p, A gp, Index) { return p * (gp - dot); });
    row.clear(g, seen.columns);
  });
}

// Saves each row's exponentials. A label out of range gives NaN, until its error is raised.
KERNEL cross_entropy(const Matrix m, A* loss, A* saved, const T* x, const void* labels, Index bytes,
                     Index ignore) {
  each_row(m, [&](auto row) {
    const Vec<2> e = row.exponentials(x);
    if (threadIdx.x) return;
    const Index t = read_label(labels, bytes, row.number);
    store(saved + 2 * row.number, e);
    if (t == ignore) loss[row.number] = 0;
    else if (t < 0 || t >= m.columns) loss[row.number] = infinity() - infinity();
    else loss[row.number] = e[0] - A(x[row.start + t]) + log(e[1]);
  });
}

KERNEL cross_entropy_grad(const Matrix m, T* gx, const A* saved, const T* x, const void* labels,
                          Index bytes, Index ignore, const A* gy, Index gy_stride) {
  each_row(m, [&](auto row) {
    const Vec<2> e = saved ? load<2>(saved + 2 * row.number) : row.exponentials(x);
    const Index t = read_label(labels, bytes, row.number);
    const bool counts = t != ignore && t >= 0 && t < m.columns;
    const A g = gy[row.number * gy_stride], share = 1 / e[1];
    row.write(gx, x, nullptr, [&](A v, A, Index c) {
      return counts ? g * (exp(v - e[0]) * share - (c == t)) : A(0);
    });
  });
}

// Saves each row's mean and inverse deviation. With a null y, that is all it does.
KERNEL layer_norm(const Matrix m, T* y, A* saved, const T* x, const T* gamma, const T* beta,
                  double eps) {
  each_row(m, [&](auto row) {
    const A mean = row.sum(x, nullptr, [](A v, A, Index) { return v; }) / m.columns;
    const A squares = row.sum(x, nullptr, [&](A v, A, Index) { return (v - mean) * (v - mean); });
    const A inv_std = 1 / sqrt(squares / m.columns + A(eps));
    if (threadIdx.x == 0) store(saved + 2 * row.number, Vec<2>{{mean, inv_std}});
    if (y)
      row.write(y, x, nullptr,
                [&](A v, A, Index c) { return (v - mean) * inv_std * A(gamma[c]) + A(beta[c]); });
  });
}

KERNEL layer_norm_grad(const Matrix m, T* gx, const A* saved, const T* x, const T* gamma,
                       const T* gy) {
  each_row(m, [&](auto row) {
    const A mean = saved[2 * row.number], inv_std = saved[2 * row.number + 1];
    const A level = row.sum(gy, nullptr, [&](A g, A, Index c) { return g * A(gamma[c]); }) / m.columns;
    const A slope = inv_std * inv_std / m.columns *
                    row.sum(x, gy, [&](A v, A g, Index c) { return g * A(gamma[c]) * (v - mean); });
    row.write(gx, x, gy, [&](A v, A g, Index c) {
      return inv_std * (g * A(gamma[c]) - level - (v - mean) * slope);
    });
  });
}

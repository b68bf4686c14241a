// Kernels that work down the columns of a matrix: channels-last batch normalization, and the
// gradients of per-column vectors. threadIdx.x picks the columns, and the y axis of both block and
// grid shares out the rows. A sum has two launches, so that its order is fixed: each block leaves
// partial sums (gridDim.y, 2, columns), and a small kernel adds those up.

constexpr int BLOCK = 256;

struct Matrix {
  Index rows, columns, lanes;
};

// A per-channel vector of T or, if `wide`, of A. It need not be aligned.
INLINE A read(const void* vector, Index wide, Index c) {
  return wide ? static_cast<const A*>(vector)[c] : A(static_cast<const T*>(vector)[c]);
}

INLINE void write(void* vector, Index wide, Index c, A value) {
  if (wide) static_cast<A*>(vector)[c] = value;
  else static_cast<T*>(vector)[c] = T(value);
}

// The sum over threadIdx.y, for the threads where that is 0.
template <int N>
INLINE Vec<N> down_block(Vec<N> value) {
  __shared__ Vec<N> tile[BLOCK];
  const int own = threadIdx.y * blockDim.x + threadIdx.x;
  __syncthreads();
  tile[own] = value;
  for (unsigned distance = blockDim.y / 2; distance; distance /= 2) {
    __syncthreads();
    if (threadIdx.y < distance) {
      EACH_LANE(i) value[i] += tile[own + distance * blockDim.x][i];
      tile[own] = value;
    }
  }
  return value;
}

// `prepare(lanes, column)` returns `add(row, position, first, second)`, which adds a row's terms.
template <class Prepare>
INLINE void partial_sums(const Matrix& m, A* partial, Prepare prepare) {
  by_lanes(m.lanes, [&](auto lanes) {
    constexpr int N = decltype(lanes)::count;
    const Index c = thread_index() * N;
    Vec<N> first = splat<N>(0), second = splat<N>(0);
    if (c < m.columns) {
      const auto add = prepare(lanes, c);
#pragma unroll 4
      for (Index r = blockIdx.y * blockDim.y + threadIdx.y; r < m.rows; r += gridDim.y * blockDim.y)
        add(r, r * m.columns + c, first, second);
    }
    first = down_block(first);
    second = down_block(second);
    if (c < m.columns && threadIdx.y == 0) {
      store(partial + 2 * blockIdx.y * m.columns + c, first);
      store(partial + (2 * blockIdx.y + 1) * m.columns + c, second);
    }
  });
}

// Calls `finish(column, first, second)` once for each column, with the totals.
template <class Finish>
INLINE void totals(const A* partial, Index splits, Index columns, Finish finish) {
  const Index c = thread_index();
  Vec<2> sums = splat<2>(0);
  if (c < columns)
    for (Index s = threadIdx.y; s < splits; s += blockDim.y) {
      sums[0] += partial[2 * s * columns + c];
      sums[1] += partial[(2 * s + 1) * columns + c];
    }
  sums = down_block(sums);
  if (c < columns && threadIdx.y == 0) finish(c, sums[0], sums[1]);
}

// `prepare(lanes, column)` returns `update(position)`. The last rows go first: a sum has just read
// them, so they are still in the cache.
template <class Prepare>
INLINE void each_element(const Matrix& m, Prepare prepare) {
  by_lanes(m.lanes, [&](auto lanes) {
    const Index c = thread_index() * decltype(lanes)::count;
    if (c >= m.columns) return;
    const auto update = prepare(lanes, c);
#pragma unroll 2
    for (Index r = blockIdx.y * blockDim.y + threadIdx.y; r < m.rows; r += gridDim.y * blockDim.y)
      update((m.rows - 1 - r) * m.columns + c);
  });
}

// Any of the outputs may be null. `exact` (2, columns) gets both totals in A.
KERNEL column_totals(const A* partial, Index splits, Index columns, void* first, void* second,
                     Index wide, A* exact) {
  totals(partial, splits, columns, [&](Index c, A a, A b) {
    if (first) write(first, wide, c, a);
    if (second) write(second, wide, c, b);
    if (exact) exact[c] = a, exact[columns + c] = b;
  });
}

KERNEL column_sums(const Matrix m, A* partial, const T* x) {
  partial_sums(m, partial, [&](auto lanes, Index) {
    constexpr int N = decltype(lanes)::count;
    return [=](Index, Index at, Vec<N>& sum, Vec<N>&) {
      const Vec<N> v = load<N>(x + at);
      EACH_LANE(i) sum[i] += v[i];
    };
  });
}

KERNEL add_bias(const Matrix m, T* y, const T* bias) {
  each_element(m, [&](auto lanes, Index c) {
    constexpr int N = decltype(lanes)::count;
    const Vec<N> b = load<N>(bias + c);
    return [=](Index at) {
      Vec<N> v = load<N>(y + at);
      EACH_LANE(i) v[i] += b[i];
      store(y + at, v);
    };
  });
}

// The gradients of layer normalization's gamma and beta.
KERNEL layer_norm_sums(const Matrix m, A* partial, const T* x, const T* gy, const A* saved) {
  partial_sums(m, partial, [&](auto lanes, Index) {
    constexpr int N = decltype(lanes)::count;
    return [=](Index r, Index at, Vec<N>& ggamma, Vec<N>& gbeta) {
      const Vec<N> v = load<N>(x + at), g = load<N>(gy + at);
      const Vec<2> moments = load<2>(saved + 2 * r);
      EACH_LANE(i) ggamma[i] += g[i] * (v[i] - moments[0]) * moments[1], gbeta[i] += g[i];
    };
  });
}

// Moments about a pivot near the mean, so that the variance does not cancel. The pivot comes from
// rows far apart, because the first alone is an image's corner and can be untypical.
INLINE A pivot(const T* x, Index rows, Index columns, Index c) {
  A sum = 0;
  for (int part = 1; part < 8; part += 2) sum += A(x[rows * part / 8 * columns + c]);
  return sum / 4;
}

KERNEL batch_norm_sums(const Matrix m, A* partial, const T* x) {
  partial_sums(m, partial, [&](auto lanes, Index c) {
    constexpr int N = decltype(lanes)::count;
    Vec<N> origin;
    EACH_LANE(i) origin[i] = pivot(x, m.rows, m.columns, c + i);
    return [=](Index, Index at, Vec<N>& sum, Vec<N>& squares) {
      const Vec<N> v = load<N>(x + at);
      EACH_LANE(i) sum[i] += v[i] - origin[i], squares[i] += (v[i] - origin[i]) * (v[i] - origin[i]);
    };
  });
}

// `saved` (2, columns) gets the mean and the inverse deviation.
KERNEL batch_norm_moments(const A* partial, Index splits, Index columns, A* saved, const T* x,
                          Index rows, void* running_mean, void* running_var, Index wide, double eps,
                          double decay) {
  totals(partial, splits, columns, [&](Index c, A sum, A squares) {
    const A shift = sum / rows, mean = pivot(x, rows, columns, c) + shift;
    const A var = larger(squares / rows - shift * shift, 0);
    saved[c] = mean;
    saved[columns + c] = 1 / sqrt(var + A(eps));
    if (!running_mean) return;
    const A unbiased = rows > 1 ? var * rows / (rows - 1) : var;
    write(running_mean, wide, c, A(decay) * read(running_mean, wide, c) + A(1 - decay) * mean);
    write(running_var, wide, c, A(decay) * read(running_var, wide, c) + A(1 - decay) * unbiased);
  });
}

// Uses `saved` if it is not null, and else the fixed mean and var.
KERNEL batch_norm(const Matrix m, T* __restrict__ y, const T* __restrict__ x, const void* gamma,
                  const void* beta, const A* saved, const void* mean, const void* var, Index wide,
                  double eps) {
  each_element(m, [&](auto lanes, Index c) {
    constexpr int N = decltype(lanes)::count;
    Vec<N> centre, scale, shift;
    EACH_LANE(i) {
      centre[i] = saved ? saved[c + i] : read(mean, wide, c + i);
      scale[i] = saved ? saved[m.columns + c + i] : 1 / sqrt(read(var, wide, c + i) + A(eps));
      scale[i] *= read(gamma, wide, c + i);
      shift[i] = read(beta, wide, c + i);
    }
    return [=](Index at) {
      Vec<N> v = load<N>(x + at);
      EACH_LANE(i) v[i] = (v[i] - centre[i]) * scale[i] + shift[i];
      store(y + at, v);
    };
  });
}

KERNEL batch_norm_grad_sums(const Matrix m, A* partial, const T* x, const T* gy, const A* saved) {
  partial_sums(m, partial, [&](auto lanes, Index c) {
    constexpr int N = decltype(lanes)::count;
    const Vec<N> mean = load<N>(saved + c), inv_std = load<N>(saved + m.columns + c);
    return [=](Index, Index at, Vec<N>& ggamma, Vec<N>& gbeta) {
      const Vec<N> v = load<N>(x + at), g = load<N>(gy + at);
      EACH_LANE(i) ggamma[i] += g[i] * (v[i] - mean[i]) * inv_std[i], gbeta[i] += g[i];
    };
  });
}

// `sums` (2, columns) holds the gradients of gamma and beta.
KERNEL batch_norm_grad(const Matrix m, T* __restrict__ gx, const T* __restrict__ x,
                       const T* __restrict__ gy, const void* gamma, Index wide, const A* saved,
                       const A* sums) {
  each_element(m, [&](auto lanes, Index c) {
    constexpr int N = decltype(lanes)::count;
    const Vec<N> mean = load<N>(saved + c);
    Vec<N> scale = load<N>(saved + m.columns + c);
    Vec<N> slope = load<N>(sums + c), level = load<N>(sums + m.columns + c);
    EACH_LANE(i) {
      slope[i] *= scale[i] / m.rows;
      level[i] /= m.rows;
      scale[i] *= read(gamma, wide, c + i);
    }
    return [=](Index at) {
      const Vec<N> v = load<N>(x + at);
      Vec<N> g = load<N>(gy + at);
      EACH_LANE(i) g[i] = (g[i] - level[i] - (v[i] - mean[i]) * slope[i]) * scale[i];
      store(gx + at, g);
    };
  });
}
